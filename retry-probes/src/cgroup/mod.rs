//! The cgroup that marks a command and its descendants.
//!
//! Its owner holds a lock on it, so one that can be locked was left by a retryscope that was killed.

mod scope;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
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

pub(crate) struct ContainerCgroup {
    pub id: String,
    pub path: PathBuf,
    pub inode: u64,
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

    /// The folder of a cgroup that is to be observed beside a command's own.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let found = scope::find_folder(path)?.1.canonicalize()?;
        let holds_us = members(&found).contains(&Pid::this()) || self.own.starts_with(&found);
        ensure!(!holds_us, "{} holds retryscope itself; name a cgroup beside it or below it", path.display());
        Ok(found)
    }

    /// The cgroups of all containers but those that this process is in.
    pub(crate) fn containers(&self) -> Vec<ContainerCgroup> {
        let of_container = |path: PathBuf| {
            let id = container_id(path.file_name()?.to_str()?).filter(|_| !self.own.starts_with(&path))?.to_owned();
            Some(ContainerCgroup { id, inode: path.metadata().ok()?.ino(), path })
        };
        subtree(&self.mount).into_iter().filter_map(of_container).collect()
    }

    /// Whether it lies within a cgroup that was made here for a command.
    pub(crate) fn is_of_a_run(&self, path: &Path) -> bool {
        path.strip_prefix(&self.own)
            .is_ok_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(PREFIX.as_bytes()))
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

/// The id of the container that a cgroup of this name holds. conmon watches a container from outside, and has its id too.
pub fn container_id(name: &str) -> Option<&str> {
    let is_id = |word: &&str| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.split(['-', '.', ':']).rfind(is_id).filter(|_| !name.contains("conmon"))
}

pub(crate) fn members(cgroup: &Path) -> Vec<Pid> {
    let lists = subtree(cgroup).into_iter().filter_map(|path| fs::read_to_string(path.join("cgroup.procs")).ok());
    // A process outside our PID namespace is listed as zero, which would mean ourselves.
    let parse = |list: String| list.lines().filter_map(|pid| pid.parse().ok()).collect::<Vec<i32>>();
    lists.flat_map(parse).filter(|&pid| pid > 0).map(Pid::from_raw).collect()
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
        members(&self.path)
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
