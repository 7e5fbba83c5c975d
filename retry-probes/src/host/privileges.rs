//! What this process may do with eBPF, and the remedy where it may not.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use procfs_core::FromRead;
use procfs_core::process::Status;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

pub(crate) const PRIVILEGE_REMEDY: &str = "run with sudo, or in a container with --privileged";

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

pub(crate) fn check_uprobes() -> Result<()> {
    let held = thread::capabilities(None)?.effective;
    ensure!(held.contains(CapabilitySet::SYS_ADMIN), "uprobes need CAP_SYS_ADMIN; {PRIVILEGE_REMEDY}");
    ensure!(
        Path::new("/sys/bus/event_source/devices/uprobe").exists(),
        "the kernel has no uprobes; use one built with CONFIG_UPROBE_EVENTS"
    );
    Ok(())
}
