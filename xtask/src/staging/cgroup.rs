//! Cgroups that take their processes with them when they are dropped.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

pub struct Cgroup(PathBuf);

impl Cgroup {
    /// One at the top of the v2 hierarchy.
    pub fn top(name: &str) -> Result<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, path, "cgroup2", ..] => Some(path),
            _ => None,
        });
        Self::create(Path::new(mount.context("mount cgroup v2, then run this again")?).join(name))
    }

    /// It must be dropped before its parent.
    pub fn child(&self, name: &str) -> Result<Self> {
        Self::create(self.0.join(name))
    }

    fn create(path: PathBuf) -> Result<Self> {
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn members(&self) -> PathBuf {
        self.0.join("cgroup.procs")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // In rounds, since a server may fork while it is being killed.
        for _ in 0..500 {
            let members = fs::read_to_string(self.members()).unwrap_or_default();
            for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
                let _ = kill_process(pid, Signal::KILL);
            }
            if fs::remove_dir(&self.0).is_ok() {
                return;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        eprintln!("xtask: cannot remove {}", self.0.display());
    }
}
