//! Loads the probes and attaches them. Each probe stands or falls by itself.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::maps::CgroupArray;
use aya::programs::{
    BtfTracePoint, CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, CgroupSock, Program, ProgramError,
};
use aya::{Btf, Ebpf, EbpfLoader, Endianness, VerifierLogLevel};
use retry_ebpf::layout::Viewpoint;
use zerocopy::IntoBytes;

use super::{Probe, ProbeStatus, btf, calls, layout};
use crate::host;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../probes/probes.bpf.o");

/// Room for 25,000 refusals or 6,000 failed requests between two visits of the reader.
const RING_BYTES: u32 = 4 << 20;
const TLS_CONNECTIONS: u32 = 4096;

enum Hook {
    Tracepoint(&'static str),
    Packets(CgroupSkbAttachType),
    SocketRelease,
    /// It is only loaded here, and attached to each file as that is found.
    Function,
}

fn programs(probe: Probe) -> &'static [(&'static str, Hook)] {
    match probe {
        Probe::Tls => &[
            ("tls_entry", Hook::Function),
            ("tls_wrote", Hook::Function),
            ("tls_read", Hook::Function),
            ("go_writes", Hook::Function),
            ("go_read", Hook::Function),
        ],
        Probe::Sockets => &[
            ("packet_in", Hook::Packets(CgroupSkbAttachType::Ingress)),
            ("packet_out", Hook::Packets(CgroupSkbAttachType::Egress)),
            ("socket_state", Hook::Tracepoint("inet_sock_set_state")),
            ("socket_error", Hook::Tracepoint("inet_sk_error_report")),
            ("socket_release", Hook::SocketRelease),
        ],
        Probe::Syscalls => &[("syscall_exit", Hook::Tracepoint("sys_exit"))],
        Probe::Processes => &[
            ("process_exit", Hook::Tracepoint("sched_process_exit")),
            ("process_exec", Hook::Tracepoint("sched_process_exec")),
            ("process_fork", Hook::Tracepoint("sched_process_fork")),
        ],
    }
}

pub fn load(cgroup: BorrowedFd, chosen: &[Probe], pid_namespace: u32) -> Result<(Ebpf, Vec<ProbeStatus>)> {
    let unreadable = || format!("cannot read the kernel's types in {}; upgrade retryscope", host::BTF_PATH);
    let bytes = host::read_btf()?;
    let (layout, missing) = layout::find(&btf::Types::parse(&bytes).with_context(unreadable)?);
    let btf = Btf::parse(&bytes, Endianness::default()).with_context(unreadable)?;
    drop(bytes);

    let reads_tls = chosen.contains(&Probe::Tls);
    ensure!(
        !reads_tls || chosen.contains(&Probe::Sockets),
        "the tls probe needs the sockets probe; pass --probes sockets,tls"
    );
    let verbose = log::log_enabled!(log::Level::Debug);
    let mut ebpf = EbpfLoader::new()
        .btf(Some(&btf))
        .verifier_log_level(if verbose { VerifierLogLevel::default() } else { VerifierLogLevel::DISABLE })
        .override_global("LAYOUT", layout.as_bytes(), true)
        .override_global(
            "VIEWPOINT",
            Viewpoint { pid_namespace, wake_at_bytes: RING_BYTES / 8, reads_tls: reads_tls.into() }.as_bytes(),
            true,
        )
        .override_global("CALLS", calls::classes().as_bytes(), true)
        .override_global(aya_log::LEVEL, &(log::max_level() as u8 * u8::from(verbose)), true)
        .map_max_entries("EVENTS", RING_BYTES)
        .map_max_entries("PLAINTEXTS", if reads_tls { TLS_CONNECTIONS } else { 1 })
        .map_max_entries("TLS_CALLS", if reads_tls { 2 * TLS_CONNECTIONS } else { 1 })
        .load(OBJECT)
        .map_err(|error| anyhow!("the kernel refused the probes' tables: {}", explain(&error.into())))?;
    CgroupArray::try_from(ebpf.map_mut("SCOPE").context("the probes lack SCOPE")?)?.set(0, cgroup, 0)?;

    let mut statuses = Vec::new();
    for name in [Probe::Processes, Probe::Sockets, Probe::Syscalls, Probe::Tls] {
        if name != Probe::Processes && !chosen.contains(&name) {
            continue;
        }
        let has_failed = |probe| statuses.iter().any(|it: &ProbeStatus| it.name == probe && it.problem.is_some());
        let problem = match missing.iter().find(|(user, _)| *user == name) {
            Some((_, member)) => Some(format!("this kernel has no {member}; upgrade retryscope")),
            None if name == Probe::Tls && has_failed(Probe::Sockets) => Some("it needs the sockets probe".to_owned()),
            None if name == Probe::Tls
                && let Err(problem) = host::check_uprobes() =>
            {
                Some(problem.to_string())
            }
            None => attach(&mut ebpf, name, &btf, cgroup).err().map(|error| {
                log::debug!("the {name} probe: {error:#}");
                detach(&mut ebpf, name);
                explain(&error)
            }),
        };
        statuses.push(ProbeStatus { name, problem });
    }
    Ok((ebpf, statuses))
}

fn attach(ebpf: &mut Ebpf, probe: Probe, btf: &Btf, cgroup: BorrowedFd) -> Result<()> {
    for (name, hook) in programs(probe) {
        match (ebpf.program_mut(name), hook) {
            (Some(Program::BtfTracePoint(program)), Hook::Tracepoint(tracepoint)) => {
                program.load(tracepoint, btf)?;
                program.attach()?;
            }
            (Some(Program::CgroupSkb(program)), &Hook::Packets(direction)) => {
                program.load()?;
                // A link coexists with other programs on the cgroup in this mode too.
                program.attach(cgroup, direction, CgroupAttachMode::Single)?;
            }
            (Some(Program::CgroupSock(program)), Hook::SocketRelease) => {
                program.load()?;
                program.attach(cgroup, CgroupAttachMode::Single)?;
            }
            (Some(Program::UProbe(program)), Hook::Function) => program.load()?,
            _ => bail!("the probes lack {name}"),
        }
        log::debug!("attached {name}");
    }
    Ok(())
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
fn explain(error: &anyhow::Error) -> String {
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>());
    match (cause, error.downcast_ref::<ProgramError>()) {
        (Some(cause), _) if cause.raw_os_error() == Some(nix::libc::EPERM) => {
            format!("eBPF is not permitted; {}", host::PRIVILEGE_REMEDY)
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
