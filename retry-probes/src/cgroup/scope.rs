//! What is observed: the host, or one cgroup subtree. A daemon that could not see it refuses to start.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, fstatfs};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::host::Namespaces;

/// The kernel gives these inode numbers to the first namespaces, and to the root of the hierarchy.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;
const HOST_CGROUP_NAMESPACE: u64 = 0xefff_fffb;
const ROOT_CGROUP: u64 = 1;

/// An existing cgroup to observe, with all below it.
pub struct CgroupScope {
    /// For people: "this host", or "the cgroup PATH".
    pub name: String,
    folder: File,
    /// None for the host.
    path: Option<PathBuf>,
}

fn is_in(kind: &str, namespace: u64) -> bool {
    fs::metadata(format!("/proc/self/ns/{kind}")).is_ok_and(|found| found.ino() == namespace)
}

fn open_cgroup(path: &Path) -> Option<File> {
    let folder = File::open(path).ok()?;
    (fstatfs(&folder).ok()?.filesystem_type() == CGROUP2_SUPER_MAGIC && path.is_dir()).then_some(folder)
}

/// `path` is a folder, or a path within the hierarchy as /proc/PID/cgroup gives it.
pub(super) fn find_folder(path: &Path) -> Result<(File, PathBuf)> {
    let within = super::mounts().into_iter().map(|mount| mount.point.join(path.strip_prefix("/").unwrap_or(path)));
    [path.to_owned()].into_iter().chain(within).find_map(|it| Some((open_cgroup(&it)?, it))).with_context(|| {
        format!("{} is no cgroup v2 folder; create it, or see `findmnt -t cgroup2` for where they are", path.display())
    })
}

impl CgroupScope {
    /// The whole host, unless a cgroup is given.
    pub fn find(cgroup: Option<&Path>) -> Result<Self> {
        cgroup.map_or_else(Self::host, Self::under)
    }

    fn under(path: &Path) -> Result<Self> {
        let (folder, found) = find_folder(path)?;
        Ok(Self { name: format!("the cgroup {}", found.display()), folder, path: Some(found) })
    }

    fn host() -> Result<Self> {
        ensure!(
            is_in("pid", HOST_PID_NAMESPACE),
            "the host's processes cannot be seen from this PID namespace; pass --pid=host to Docker or set hostPID: true, or watch one subtree with --cgroup"
        );
        ensure!(
            Path::new("/proc/1/cgroup").exists(),
            "other processes are hidden in /proc; mount it without hidepid, or unset ProtectProc"
        );
        let mounts = super::mounts();
        let is_root = |folder: &File| folder.metadata().is_ok_and(|found| found.ino() == ROOT_CGROUP);
        let folder = match mounts.iter().filter_map(|mount| open_cgroup(&mount.point)).find(is_root) {
            Some(folder) => folder,
            None if mounts.is_empty() && is_in("cgroup", HOST_CGROUP_NAMESPACE) => mount_privately()
                .map_err(|error| {
                    anyhow!(
                        "cgroup v2 is not mounted, and mounting it failed: {error}; grant CAP_SYS_ADMIN, or mount it"
                    )
                })?
                .into(),
            None => bail!(
                "only part of the host's cgroups can be seen; mount the host's /sys/fs/cgroup here, or pass --cgroupns=host to Docker"
            ),
        };
        Ok(Self { name: "this host".into(), folder, path: None })
    }

    /// The namespaces whose targets need no qualifying.
    pub fn home(&self) -> Result<Namespaces> {
        if self.path.is_none() { Namespaces::of_host() } else { Namespaces::own() }
    }

    /// Why nothing can be seen at present, if so. It is an error if only a new start would mend that.
    pub fn check(&self) -> Result<Option<String>> {
        let Some(path) = &self.path else { return Ok(None) };
        match fs::metadata(path) {
            Ok(found) if found.ino() == self.folder.metadata()?.ino() => Ok(None),
            Ok(_) => {
                bail!("{} has been made anew, and the probes are on the old one; start retryscope again", self.name)
            }
            Err(_) => Ok(Some(format!("{} is gone, so nothing is being observed", self.name))),
        }
    }
}

impl AsFd for CgroupScope {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

/// A mount that is attached nowhere: no other process sees it, and it goes with its last descriptor.
fn mount_privately() -> rustix::io::Result<OwnedFd> {
    let context = fsopen("cgroup2", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    rustix::fs::openat(&mount, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}
