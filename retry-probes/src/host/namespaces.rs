//! The namespaces that give a process's addresses and paths their meaning.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use retry_core::Scope;

const PROC_REMEDY: &str = "cannot read /proc/self; mount proc at /proc";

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
