//! The cgroup that marks a command and its descendants.
//!
//! Its owner holds a lock on it, so one that can be locked was left by a retryscope that was killed.

mod scope;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::Pid;
use procfs_core::process::MountInfos;
use procfs_core::{FromRead, ProcessCGroups};

pub use self::scope::CgroupScope;

const PREFIX: &str = "retryscope-run-";
/// Bounds a search of the hierarchy, which has thousands of cgroups on a busy host.
const MOST_SEARCHED: usize = 1000;
/// Processes may fork, or be slow to die, while a cgroup is emptied.
const REMOVAL_ROUNDS: u32 = 100;

/// A cgroup of our own, which is removed when this is dropped.
pub struct Cgroup {
    path: PathBuf,
    folder: File,
}

/// Where the cgroup v2 hierarchy is mounted, and this process's own cgroup in it.
pub struct Hierarchy {
    /// The mount point.
    pub mount: PathBuf,
    own: PathBuf,
}

struct Mount {
    point: PathBuf,
    /// The cgroup that is at `point`.
    root: String,
}

/// The mounts of cgroup v2 that can be reached. `ip netns exec` hides ours under a new /sys, but init still has it.
fn mounts() -> Vec<Mount> {
    let views = [("/proc/self/mountinfo", "/"), ("/proc/1/mountinfo", "/proc/1/root")];
    let of_view = |(table, root): (&str, &'static str)| {
        MountInfos::from_file(table).into_iter().flatten().filter(|mount| mount.fs_type == "cgroup2").filter_map(
            move |mount| {
                let point = Path::new(root).join(mount.mount_point.strip_prefix("/").ok()?);
                (statfs(&point).ok()?.filesystem_type() == CGROUP2_SUPER_MAGIC)
                    .then_some(Mount { point, root: mount.root })
            },
        )
    };
    views.into_iter().flat_map(of_view).collect()
}

impl Hierarchy {
    /// Fails, with the remedy, if cgroup v2 is not mounted.
    pub fn find() -> Result<Self> {
        let own = ProcessCGroups::from_file("/proc/self/cgroup").map(|groups| groups.0).unwrap_or_default();
        let own = own.into_iter().find(|group| group.hierarchy == 0).map_or("/".into(), |group| group.pathname);
        let found = mounts().into_iter().find_map(|mount| {
            let own = mount.point.join(Path::new(&own).strip_prefix(&mount.root).ok()?);
            own.exists().then_some(Self { mount: mount.point, own })
        });
        found.context(
            "cgroup v2 is not mounted; mount it with `mkdir -p /run/cgroup2 && mount -t cgroup2 none /run/cgroup2`",
        )
    }

    fn clear_abandoned(&self) {
        for path in subtree(&self.own).into_iter().chain(subtree(&self.mount)) {
            let is_ours = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()));
            if is_ours && !self.own.starts_with(&path) {
                drop(Cgroup::lock(path));
            }
        }
    }
}

/// A cgroup and those below it, parents first.
fn subtree(top: &Path) -> Vec<PathBuf> {
    let (mut found, mut waiting) = (Vec::new(), VecDeque::from([top.to_owned()]));
    while let Some(path) = waiting.pop_front() {
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        waiting.extend(children.map(|entry| entry.path()).take(MOST_SEARCHED - found.len() - waiting.len() - 1));
        found.push(path);
    }
    found
}

impl Cgroup {
    /// Below this process's own cgroup, so that its limits still apply.
    pub fn create() -> Result<Self> {
        let hierarchy = Hierarchy::find()?;
        hierarchy.clear_abandoned();
        // Until it is locked, another retryscope may take it for abandoned.
        for _ in 0..8 {
            let suffix = getrandom::u32().map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
            let path = hierarchy.own.join(format!("{PREFIX}{suffix:08x}"));
            if let Err(error) = fs::create_dir(&path) {
                let own = hierarchy.own.display();
                bail!("cannot create a cgroup in {own}: {error}; {}", crate::host::PRIVILEGE_REMEDY);
            }
            if let Some(cgroup) = Self::lock(path).filter(|cgroup| cgroup.path.exists()) {
                return Ok(cgroup);
            }
        }
        bail!("new cgroups in {} vanish at once; stop whatever removes them", hierarchy.own.display())
    }

    fn lock(path: PathBuf) -> Option<Self> {
        let folder = File::open(&path).ok()?;
        folder.try_lock().ok()?;
        Some(Self { path, folder })
    }

    /// A process joins by writing `0` to this.
    pub fn procs_file(&self) -> Result<File> {
        let path = self.path.join("cgroup.procs");
        File::options().write(true).open(&path).with_context(|| format!("cannot open {}", path.display()))
    }

    /// The processes in it and below it.
    pub fn members(&self) -> Vec<Pid> {
        let lists =
            subtree(&self.path).into_iter().filter_map(|path| fs::read_to_string(path.join("cgroup.procs")).ok());
        // A process outside our PID namespace is listed as zero, which would mean ourselves.
        let parse = |list: String| list.lines().filter_map(|pid| pid.parse().ok()).collect::<Vec<i32>>();
        lists.flat_map(parse).filter(|&pid| pid > 0).map(Pid::from_raw).collect()
    }

    /// Signals every member.
    pub fn signal(&self, signal: Signal) {
        if signal == Signal::SIGKILL && fs::write(self.path.join("cgroup.kill"), "1").is_ok() {
            return;
        }
        for member in self.members() {
            // It may have exited since.
            let _ = kill(member, signal);
        }
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

impl Drop for Cgroup {
    /// Processes that are still running go back where they came from, unharmed.
    fn drop(&mut self) {
        let way_back = self.path.with_file_name("cgroup.procs");
        for _ in 0..REMOVAL_ROUNDS {
            for member in self.members() {
                let _ = fs::write(&way_back, member.to_string());
            }
            for path in subtree(&self.path).iter().rev() {
                let _ = fs::remove_dir(path);
            }
            if !self.path.exists() {
                return;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        log::warn!("cannot remove the cgroup {}; the next run will try again", self.path.display());
    }
}
