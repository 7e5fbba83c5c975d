//! What retryscope needs of the machine that it runs on.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, anyhow, ensure};
use nix::time::{ClockId, clock_gettime};
use procfs_core::FromRead;
use procfs_core::process::Status;
use retry_core::Time;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
pub const PRIVILEGE_REMEDY: &str = "run with sudo, or in a container with --privileged";
const PROC_REMEDY: &str = "cannot read /proc/self; mount proc at /proc";

/// The probes' clock.
pub fn now() -> Time {
    let since_boot = clock_gettime(ClockId::CLOCK_MONOTONIC).map(std::time::Duration::from).unwrap_or_default();
    Time(since_boot.as_nanos() as u64)
}

/// Inode numbers.
#[derive(Clone, Copy)]
pub struct Namespaces {
    pub pid: u32,
    pub net: u32,
    pub mount: u32,
}

impl Namespaces {
    pub fn own() -> Result<Self> {
        let inode = |kind| fs::metadata(format!("/proc/self/ns/{kind}")).map(|found| found.ino() as u32);
        let own = || std::io::Result::Ok(Self { pid: inode("pid")?, net: inode("net")?, mount: inode("mnt")? });
        own().map_err(|_| anyhow!(PROC_REMEDY))
    }
}

pub fn check_privileges() -> Result<()> {
    const NET_ADMIN: u32 = 12;
    const SYS_ADMIN: u32 = 21;
    let held = Status::from_file("/proc/self/status").ok().context(PROC_REMEDY)?.capeff;
    let needed = [("CAP_BPF", 39), ("CAP_PERFMON", 38), ("CAP_NET_ADMIN", NET_ADMIN)];
    let has = |bit: u32| held >> bit & 1 != 0 || (bit != NET_ADMIN && held >> SYS_ADMIN & 1 != 0);
    let lacking: Vec<_> = needed.iter().filter(|&&(_, bit)| !has(bit)).map(|&(name, _)| name).collect();
    ensure!(lacking.is_empty(), "observing needs {}; {PRIVILEGE_REMEDY}", lacking.join(", "));
    Ok(())
}

pub fn read_btf() -> Result<Vec<u8>> {
    fs::read(BTF_PATH).ok().filter(|btf| !btf.is_empty()).with_context(|| {
        format!("there is no BTF at {BTF_PATH}; mount sysfs, or boot a kernel built with CONFIG_DEBUG_INFO_BTF=y")
    })
}

pub fn resident_bytes() -> u64 {
    Status::from_file("/proc/self/status").ok().and_then(|status| status.vmrss).unwrap_or(0) * 1024
}
