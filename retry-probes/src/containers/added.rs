//! The cgroups that are observed beside the command's own.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, ensure};
use aya::Ebpf;
use aya::maps::{CgroupArray, MapData};
use retry_ebpf::containers::MOST_ADDED_CGROUPS;

use crate::load::{self, CgroupLink};
use crate::threads::locked;

struct Added {
    path: PathBuf,
    inode: u64,
    _links: Vec<CgroupLink>,
}

pub struct AddedCgroups {
    ebpf: Arc<Mutex<Ebpf>>,
    /// The command's own cgroup is first in it, and these follow.
    scope: CgroupArray<MapData>,
    all: Vec<Added>,
}

impl Added {
    fn exists(&self) -> bool {
        self.path.metadata().is_ok_and(|found| found.ino() == self.inode)
    }
}

impl AddedCgroups {
    pub fn new(ebpf: Arc<Mutex<Ebpf>>, scope: CgroupArray<MapData>) -> Self {
        Self { ebpf, scope, all: Vec::new() }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.all.iter().filter(|it| it.exists()).map(|it| it.path.as_path())
    }

    /// Below one that has the hooks, a second set would count each packet twice.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        if self.paths().any(|above| path.starts_with(above)) {
            return Ok(());
        }
        let place = self.all.iter().position(|it| !it.exists()).unwrap_or(self.all.len());
        ensure!(place < MOST_ADDED_CGROUPS as usize, "{MOST_ADDED_CGROUPS} others are watched already");
        let folder = File::open(path)?;
        let links = load::attach_to_another(&mut locked(&self.ebpf), folder.as_fd())
            .map_err(|error| anyhow!(load::explain(&error)))?;
        self.scope.set(place as u32 + 1, folder.as_fd(), 0)?;
        let added = Added { path: path.to_owned(), inode: folder.metadata()?.ino(), _links: links };
        self.all.splice(place..self.all.len().min(place + 1), [added]);
        Ok(())
    }
}
