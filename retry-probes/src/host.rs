//! What retryscope needs of the machine that it runs on.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use nix::time::{ClockId, clock_gettime};
use procfs_core::FromRead;
use procfs_core::process::{Stat, Status};
use retry_core::{Scope, Time};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// Where the kernel describes its own types.
pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
pub(crate) const PRIVILEGE_REMEDY: &str = "run with sudo, or in a container with --privileged";
const PROC_REMEDY: &str = "cannot read /proc/self; mount proc at /proc";

/// The probes' clock.
pub fn now() -> Time {
    let since_boot = clock_gettime(ClockId::CLOCK_MONOTONIC).map(std::time::Duration::from).unwrap_or_default();
    Time((since_boot.as_nanos() as u64).wrapping_add_signed(-*CLOCK_OFFSET))
}

/// How far a time namespace has put this process's clock ahead of the kernel's, in nanoseconds.
static CLOCK_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let mut numbers = offsets.lines().filter_map(|line| line.strip_prefix("monotonic")).flat_map(str::split_whitespace);
    let [seconds, nanoseconds] = [(); 2].map(|()| numbers.next().and_then(|it| it.parse::<i64>().ok()).unwrap_or(0));
    seconds * 1_000_000_000 + nanoseconds
});

/// A process's PID, network and mount namespaces, by their inode numbers.
#[derive(Clone, Copy)]
pub struct Namespaces {
    pub(crate) pid: u32,
    pub(crate) net: u32,
    pub(crate) mount: u32,
}

impl Namespaces {
    /// This process's.
    pub fn own() -> Result<Self> {
        Self::of("self").context(PROC_REMEDY)
    }

    /// The first process's, where they can be read. A daemon's own may be those of a sandbox or a pod.
    pub(crate) fn of_host() -> Result<Self> {
        let own = Self::own()?;
        Ok(Self::of("1").filter(|first| first.pid == own.pid).unwrap_or(own))
    }

    /// What qualifies a process's loopback addresses and its paths, as seen from these. None if that cannot be read.
    pub fn scopes_of(&self, pid: u32) -> Option<[Option<Scope>; 2]> {
        let Self { net, mount, .. } = Self::of(&pid.to_string())?;
        Some([(net != self.net).then_some(Scope::Net(net)), (mount != self.mount).then_some(Scope::Mount(mount))])
    }

    fn of(process: &str) -> Option<Self> {
        let inode = |kind| fs::metadata(format!("/proc/{process}/ns/{kind}")).ok().map(|found| found.ino() as u32);
        Some(Self { pid: inode("pid")?, net: inode("net")?, mount: inode("mnt")? })
    }
}

/// Fails, with the remedy, unless this thread may load and attach the probes.
pub fn check_privileges() -> Result<()> {
    let mut held = thread::capabilities(None)?.effective;
    if held.contains(CapabilitySet::SYS_ADMIN) {
        held |= CapabilitySet::BPF | CapabilitySet::PERFMON;
    }
    let needed = [
        ("CAP_BPF", CapabilitySet::BPF),
        ("CAP_PERFMON", CapabilitySet::PERFMON),
        ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
    ];
    let lacking: Vec<_> = needed.iter().filter(|&&(_, it)| !held.contains(it)).map(|&(name, _)| name).collect();
    ensure!(lacking.is_empty(), "observing needs {}; {PRIVILEGE_REMEDY}", lacking.join(", "));
    Ok(())
}

/// For a refusal that comes although the capabilities are there.
pub(crate) fn remedy_for_refusal() -> &'static str {
    let is_filtered = Status::from_file("/proc/self/status").is_ok_and(|status| status.seccomp == Some(2));
    match is_filtered {
        true => "use a seccomp profile that allows `bpf`, as older container runtimes' do only with CAP_SYS_ADMIN",
        false => PRIVILEGE_REMEDY,
    }
}

/// Lockdown takes away the helper that reads kernel memory. Asking for that works where securityfs is not mounted too.
pub(crate) fn check_lockdown() -> Result<()> {
    let is_withheld =
        matches!(is_helper_supported(ProgramType::TracePoint, BpfHelper::BPF_FUNC_probe_read_kernel), Ok(false));
    let is_permitted =
        || matches!(is_helper_supported(ProgramType::TracePoint, BpfHelper::BPF_FUNC_get_current_task), Ok(true));
    ensure!(
        !(is_withheld && is_permitted()),
        "the kernel is locked down, so not even root may read its memory; boot with lockdown=integrity in place of \
         lockdown=confidentiality"
    );
    Ok(())
}

/// A moment by which a process had started, on the probes' clock. The kernel tells that only to a hundredth of a second.
pub(crate) fn started_by(pid: nix::unistd::Pid) -> Option<Time> {
    let ticks = Stat::from_file(format!("/proc/{pid}/stat")).ok()?.starttime + 1;
    let since_boot = std::time::Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?).as_nanos() as u64;
    let started = ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second());
    Some(Time((now().0 + started).saturating_sub(since_boot)))
}

/// Drops the calling thread's other capabilities, for good.
pub fn keep_only(wanted: CapabilitySet) -> Result<()> {
    let kept = thread::capabilities(None)?.permitted & wanted;
    thread::set_no_new_privs(true)?;
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )
    .context("cannot drop capabilities; allow the capset system call")
}

/// The kernel's release, and its first three numbers.
pub fn kernel() -> (String, [u32; 3]) {
    let release =
        nix::sys::utsname::uname().map(|name| name.release().to_string_lossy().into_owned()).unwrap_or_default();
    let mut numbers = release.split(|character: char| !character.is_ascii_digit());
    let version = [(); 3].map(|()| numbers.next().and_then(|part| part.parse().ok()).unwrap_or(0));
    (release, version)
}

pub(crate) fn check_uprobes() -> Result<()> {
    let held = thread::capabilities(None)?.effective;
    ensure!(held.contains(CapabilitySet::SYS_ADMIN), "uprobes need CAP_SYS_ADMIN; {PRIVILEGE_REMEDY}");
    ensure!(
        Path::new("/sys/bus/event_source/devices/uprobe").exists(),
        "the kernel has no uprobes; use one built with CONFIG_UPROBE_EVENTS"
    );
    Ok(())
}

/// The kernel's BTF, unparsed.
pub fn read_btf() -> Result<Vec<u8>> {
    fs::read(BTF_PATH).ok().filter(|btf| !btf.is_empty()).with_context(|| {
        format!("there is no BTF at {BTF_PATH}; mount sysfs, or boot a kernel built with CONFIG_DEBUG_INFO_BTF=y")
    })
}

/// Gives the heap's free pages back to the system. glibc keeps them otherwise, and reading the kernel's types leaves 35 MB.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
