//! Loads the probes and attaches them. Each probe stands or falls by itself.

pub mod btf;
mod coexistence;
pub mod diverter;
pub mod layout;
pub mod teardown;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::maps::{CgroupArray, Map, MapError, ProgramArray};
use aya::programs::uprobe::{UProbe, UProbeAttachPoint, UProbeScope};
use aya::programs::{
    BtfTracePoint, CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, CgroupSock, Program, ProgramError,
};
use aya::{Btf, Ebpf, EbpfLoader, Endianness, VerifierLogLevel};
use foldhash::HashMap;
use retry_ebpf::context::follow;
use retry_ebpf::layout::Viewpoint;
use retry_ebpf::returns::Watched;
use retry_ebpf::samples::look;
use retry_ebpf::wire::STREAM_PROGRAMS;
use retry_symbols::functions::Found;
use zerocopy::IntoBytes;

use self::coexistence::{Occupied, Point, attach_beside};
use crate::probe::{Probe, ProbeStatus};
use crate::{host, system_calls};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../probes/probes.bpf.o");

const TLS_CONNECTIONS: u32 = 4096;

enum Hook {
    Tracepoint(&'static str),
    /// It is only loaded here, since a daemon attaches it as there is need.
    SystemCalls,
    Packets(CgroupSkbAttachType),
    SocketRelease,
    /// The system call probe hands over to it, by this index.
    TailCall(u32),
    /// It is only loaded here, and attached to each file as that is found.
    Function,
}

fn programs(probe: Probe) -> &'static [(&'static str, Hook)] {
    match probe {
        Probe::Tls => &[
            ("tls_entry", Hook::Function),
            ("tls_wrote", Hook::Function),
            ("tls_read", Hook::Function),
            ("tls_verified", Hook::Function),
        ],
        Probe::Sockets => &[
            ("packet_in", Hook::Packets(CgroupSkbAttachType::Ingress)),
            ("packet_out", Hook::Packets(CgroupSkbAttachType::Egress)),
            ("socket_state", Hook::Tracepoint("inet_sock_set_state")),
            ("socket_error", Hook::Tracepoint("inet_sk_error_report")),
            ("socket_release", Hook::SocketRelease),
        ],
        Probe::Syscalls => &[
            (STREAM_PROGRAMS[0], Hook::TailCall(0)),
            (STREAM_PROGRAMS[1], Hook::TailCall(1)),
            (STREAM_PROGRAMS[2], Hook::TailCall(2)),
            ("syscall_exit", Hook::SystemCalls),
        ],
        Probe::Processes => &[
            ("process_exit", Hook::Tracepoint("sched_process_exit")),
            ("process_exec", Hook::Tracepoint("sched_process_exec")),
            ("process_fork", Hook::Tracepoint("sched_process_fork")),
        ],
    }
}

pub fn load(
    cgroup: BorrowedFd,
    chosen: &[Probe],
    pid_namespace: u32,
    looks: u32,
    ring_kib: usize,
) -> Result<(Ebpf, Vec<ProbeStatus>)> {
    host::check_lockdown()?;
    let unreadable = || format!("cannot read the kernel's types in {}; upgrade retryscope", host::BTF_PATH);
    let bytes = host::read_btf()?;
    let types = btf::Types::parse(&bytes).with_context(unreadable)?;
    let layout::Found { layout, missing, shows_stacks } = layout::find(&types);
    let follows = match looks {
        _ if !chosen.contains(&Probe::Syscalls) || missing.iter().any(|it| it.0 != Probe::Tls) => follow::NEVER,
        look::ON_TROUBLE => follow::ON_FAILURE,
        _ => follow::ALWAYS,
    };
    let context = layout::context(&types, follows);
    drop(types);
    let btf = Btf::parse(&bytes, Endianness::default()).with_context(unreadable)?;
    drop(bytes);

    let reads_tls = chosen.contains(&Probe::Tls);
    ensure!(
        !reads_tls || chosen.contains(&Probe::Sockets),
        "the tls probe needs the sockets probe; pass --probes sockets,tls"
    );
    let (sites, takes_census) = (if shows_stacks { looks } else { look::NEVER }, (looks == look::EVERYWHERE).into());
    let ring_bytes = (ring_kib << 10).max(rustix::param::page_size()).next_power_of_two() as u32;
    let verbose = log::log_enabled!(log::Level::Debug);
    // The whole log can overflow on Linux 6.1, which then fails the load. The short one still has the error.
    let verifier_log = match log::max_level() {
        log::LevelFilter::Trace => VerifierLogLevel::default(),
        log::LevelFilter::Debug => VerifierLogLevel::STATS,
        _ => VerifierLogLevel::DISABLE,
    };
    let mut ebpf = EbpfLoader::new()
        .btf(Some(&btf))
        .verifier_log_level(verifier_log)
        .override_global("LAYOUT", layout.as_bytes(), true)
        .override_global(
            "VIEWPOINT",
            Viewpoint { pid_namespace, ring_bytes, reads_tls: reads_tls.into(), sites, takes_census }.as_bytes(),
            true,
        )
        .override_global("ADDS_CGROUPS", &u32::from(looks != look::ON_TROUBLE), true)
        .override_global("CONTEXT", context.as_bytes(), true)
        .override_global("TRANSFERS", system_calls::transfers().as_bytes(), true)
        .override_global("CALLS", system_calls::classes().as_bytes(), true)
        .override_global(aya_log::LEVEL, &(log::max_level() as u8 * u8::from(verbose)), true)
        .map_max_entries("EVENTS", ring_bytes)
        .map_max_entries("PLAINTEXTS", if reads_tls { TLS_CONNECTIONS } else { 1 })
        .map_max_entries("TLS_CALLS", if reads_tls { 2 * TLS_CONNECTIONS } else { 1 })
        .map_max_entries("ROUTES", if looks == look::EVERYWHERE { 1 << 12 } else { 1 })
        .map_max_entries("DIVERTED", if looks == look::EVERYWHERE { 1 << 14 } else { 1 })
        .load(OBJECT)
        .map_err(|error| anyhow!("the kernel refused the probes' tables: {}", explain(&error.into())))?;
    CgroupArray::try_from(ebpf.map_mut("SCOPE").context("the probes lack SCOPE")?)?.set(0, cgroup, 0)?;

    let problem_before_loading = |probe| match missing.iter().find(|(user, _)| *user == probe) {
        Some((_, member)) => Some(format!("this kernel has no {member}; upgrade retryscope")),
        None if probe == Probe::Tls => host::check_uprobes().err().map(|problem| problem.to_string()),
        None => None,
    };
    let mut statuses: Vec<_> = [Probe::Processes, Probe::Sockets, Probe::Syscalls, Probe::Tls]
        .into_iter()
        .filter(|probe| *probe == Probe::Processes || chosen.contains(probe))
        .map(|name| ProbeStatus { name, problem: problem_before_loading(name) })
        .collect();
    let wanted: Vec<_> = statuses.iter().filter(|it| it.problem.is_none()).flat_map(|it| programs(it.name)).collect();
    let mut refused = verify(&mut ebpf, &wanted, &btf);
    let mut has_sockets = false;
    for ProbeStatus { name, problem } in statuses.iter_mut().filter(|status| status.problem.is_none()) {
        let refusal = programs(*name).iter().find_map(|(program, _)| refused.remove(program));
        *problem = match refusal.map_or_else(|| attach(&mut ebpf, *name, cgroup), Err) {
            Ok(()) => (*name == Probe::Tls && !has_sockets).then(|| "it needs the sockets probe".to_owned()),
            Err(error) => {
                log::debug!("the {name} probe: {error:#}");
                detach(&mut ebpf, *name);
                Some(explain(&error))
            }
        };
        has_sockets |= *name == Probe::Sockets && problem.is_none();
    }
    Ok((ebpf, statuses))
}

pub fn take_map<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("the probes lack {name}"))?.try_into()?)
}

pub fn program_mut<'a, T>(ebpf: &'a mut Ebpf, name: &str) -> Result<T>
where
    T: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf.program_mut(name).with_context(|| format!("the probes lack {name}"))?.try_into()?)
}

/// Loads programs side by side, since the verifier takes most of the time to start. Gives those that were refused.
fn verify(
    ebpf: &mut Ebpf,
    wanted: &[&'static (&'static str, Hook)],
    btf: &Btf,
) -> HashMap<&'static str, anyhow::Error> {
    let load = |program: &mut Program, hook: &Hook| match (program, hook) {
        (Program::BtfTracePoint(program), Hook::Tracepoint(tracepoint)) => program.load(tracepoint, btf),
        (Program::BtfTracePoint(program), Hook::TailCall(_) | Hook::SystemCalls) => program.load("sys_exit", btf),
        (Program::CgroupSkb(program), Hook::Packets(_)) => program.load(),
        (Program::CgroupSock(program), Hook::SocketRelease) => program.load(),
        (Program::UProbe(program), Hook::Function) => program.load(),
        _ => Err(ProgramError::UnexpectedProgramType),
    };
    std::thread::scope(|scope| {
        let started = ebpf.programs_mut().filter_map(|(name, program)| {
            let (name, hook) = wanted.iter().find(|(wanted, _)| *wanted == name)?;
            Some((*name, scope.spawn(move || load(program, hook).inspect(|()| log_effort(name, program)))))
        });
        let started: Vec<_> = started.collect();
        started.into_iter().filter_map(|(name, thread)| Some((name, thread.join().ok()?.err()?.into()))).collect()
    })
}

/// The verifier gives up at a million instructions.
fn log_effort(name: &str, program: &Program) {
    log::debug!(
        "verified {name} in {} instructions",
        program.info().ok().and_then(|it| it.verified_instruction_count()).unwrap_or(0)
    );
}

fn attach(ebpf: &mut Ebpf, probe: Probe, cgroup: BorrowedFd) -> Result<()> {
    for (name, hook) in programs(probe) {
        match (ebpf.program_mut(name), hook) {
            (Some(Program::BtfTracePoint(program)), &Hook::TailCall(index)) => {
                let program = program.fd()?.try_clone()?;
                let table = ebpf.map_mut("STREAM_PROGRAMS").context("the probes lack STREAM_PROGRAMS")?;
                ProgramArray::try_from(table)?.set(index, &program, 0)?;
            }
            (Some(Program::UProbe(_)), _) | (Some(_), Hook::SystemCalls) => continue,
            (Some(Program::BtfTracePoint(program)), _) => _ = program.attach()?,
            // A link coexists with other programs on the cgroup in this mode too.
            (Some(Program::CgroupSkb(program)), &Hook::Packets(direction)) => {
                attach_beside(cgroup, direction.into(), || {
                    program.attach(cgroup, direction, CgroupAttachMode::Single)
                })?;
            }
            (Some(Program::CgroupSock(program)), _) => {
                attach_beside(cgroup, Point::SocketRelease, || program.attach(cgroup, CgroupAttachMode::Single))?;
            }
            _ => bail!("the probes lack {name}"),
        }
        log::debug!("attached {name}");
    }
    Ok(())
}

/// A hook on a cgroup, which ends when this is dropped.
pub type CgroupLink = Box<dyn Send>;

/// Gives a further cgroup each hook that the first has.
pub fn attach_to_another(ebpf: &mut Ebpf, cgroup: BorrowedFd) -> Result<Vec<CgroupLink>> {
    let (mut links, mode) = (Vec::<CgroupLink>::new(), CgroupAttachMode::Single);
    for (name, hook) in programs(Probe::Sockets) {
        match (ebpf.program_mut(name).filter(|program| program.fd().is_ok()), hook) {
            (Some(Program::CgroupSkb(program)), &Hook::Packets(direction)) => {
                let attach = || program.attach(cgroup, direction, mode).and_then(|link| program.take_link(link));
                links.push(Box::new(attach_beside(cgroup, direction.into(), attach)?));
            }
            (Some(Program::CgroupSock(program)), _) => {
                let attach = || program.attach(cgroup, mode).and_then(|link| program.take_link(link));
                links.push(Box::new(attach_beside(cgroup, Point::SocketRelease, attach)?));
            }
            _ => {}
        }
    }
    for (name, point) in diverter::HOOKS {
        if let Some(Program::CgroupSockAddr(program)) = ebpf.program_mut(name).filter(|it| it.fd().is_ok()) {
            let attach = || program.attach(cgroup, mode).and_then(|link| program.take_link(link));
            links.push(Box::new(attach_beside(cgroup, point, attach)?));
        }
    }
    Ok(links)
}

pub fn attach_functions(ebpf: &mut Ebpf, functions: &[Found]) -> Result<()> {
    if functions.is_empty() {
        return Ok(());
    }
    host::check_uprobes()?;
    let mut attach = |name: &str, offsets: fn(&Found) -> &[u64]| {
        let program: &mut UProbe = program_mut(ebpf, name)?;
        program.load()?;
        for (number, function) in (0..).zip(functions) {
            let cookie = Some(zerocopy::transmute!(Watched { number, ..function.watched }));
            for &offset in offsets(function) {
                program.attach(
                    UProbeAttachPoint { location: offset.into(), cookie },
                    function.file.path(),
                    UProbeScope::AllProcesses,
                )?;
            }
        }
        anyhow::Ok(())
    };
    attach("function_end", |function| &function.ends)
        .and_then(|()| attach("function_entry", |function| &function.entries))
        .inspect_err(|error| log::debug!("the probes on functions: {error:#}"))
        .map_err(|error| anyhow!(explain(&error)))
}

/// Half a probe would see attempts begin and never end.
fn detach(ebpf: &mut Ebpf, probe: Probe) {
    for (name, _) in programs(probe) {
        // Unloading fails only for a program that was never loaded.
        let _ = match ebpf.program_mut(name) {
            Some(Program::BtfTracePoint(program)) => BtfTracePoint::unload(program),
            Some(Program::CgroupSkb(program)) => CgroupSkb::unload(program),
            Some(Program::CgroupSock(program)) => CgroupSock::unload(program),
            _ => Ok(()),
        };
    }
}

/// One line, with the remedy.
pub fn explain(error: &anyhow::Error) -> String {
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>());
    match (cause, error.downcast_ref::<ProgramError>()) {
        _ if error.is::<Occupied>() => error.to_string(),
        (Some(cause), _) if cause.raw_os_error() == Some(nix::libc::EPERM) => {
            format!("eBPF is not permitted; {}", host::remedy_for_refusal())
        }
        (Some(cause), Some(ProgramError::LoadError { .. })) => {
            format!("the kernel's verifier refused it ({cause}); use Linux 6.1 or later, or run with -v to see why")
        }
        (_, Some(ProgramError::Btf(cause))) => {
            format!("the kernel lacks its tracepoint ({cause}); use a kernel with CONFIG_FTRACE_SYSCALLS")
        }
        _ => format!("{error:#}; use Linux 6.1 or later").replace('\n', " "),
    }
}

/// How often the kernel skipped a hook because it had interrupted itself.
pub fn skipped_runs(ebpf: &Ebpf) -> u64 {
    let of = |program: &Program| {
        let info = format!("/proc/self/fdinfo/{}", program.fd().ok()?.as_fd().as_raw_fd());
        let info = std::fs::read_to_string(info).ok()?;
        info.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse::<u64>().ok())
    };
    ebpf.programs().filter_map(|(_, program)| of(program)).sum()
}
