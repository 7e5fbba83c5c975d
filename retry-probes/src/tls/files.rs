//! The files that hold a TLS library, as they are found.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use retry_core::model::Cache;
use retry_symbols::{Identity, Opened};

use super::places;
use super::points::{self, Point};

/// Each takes about a dozen descriptors while it is probed.
const MOST_FILES: usize = 32;
const MOST_REMEMBERED: usize = 16_384;

pub struct Library {
    pub file: Opened,
    pub points: Vec<Point>,
}

#[derive(Default)]
pub struct Files {
    /// The one that was last found to be in use comes last.
    pub libraries: VecDeque<Arc<Library>>,
    /// Files with nothing to probe, and folders that have been searched, by the root that they are under.
    without_tls: Cache<Identity, (), MOST_REMEMBERED>,
    searched: Cache<(u64, u64, PathBuf), (), MOST_REMEMBERED>,
}

impl Files {
    /// Looks at a process's program, and where it would find its libraries. A container's first process thus prepares for all.
    pub fn look_around(&mut self, pid: u32) {
        let process = PathBuf::from(format!("/proc/{pid}"));
        Opened::at(&process.join("exe")).and_then(|file| self.consider(file));
        self.search(&process.join("root"), fs::read_link(process.join("exe")).ok().as_deref());
    }

    /// The libraries that a process has loaded.
    pub fn of_process(&mut self, pid: u32) -> Vec<Arc<Library>> {
        places::mapped(pid).filter_map(|file| self.consider(file)).collect()
    }

    /// Looks where a program under this root would find its libraries.
    pub fn search(&mut self, root: &Path, program: Option<&Path>) {
        let Ok((found, root)) = File::open(root).and_then(|root| Ok((root.metadata()?, root))) else { return };
        let beside = program.and_then(Path::parent).and_then(Path::parent).map(|prefix| prefix.join("lib"));
        for folder in places::usual_folders().into_iter().chain(beside) {
            if self.searched.insert((found.dev(), found.ino(), folder.clone()), ()).is_none() {
                places::libraries(&root, &folder).into_iter().for_each(|file| _ = self.consider(file));
            }
        }
    }

    /// A file that makes way is found again when a process next starts a connection through it.
    pub fn consider(&mut self, file: Opened) -> Option<Arc<Library>> {
        if self.without_tls.contains_key(&file.identity) {
            return None;
        }
        let known = self.libraries.iter().position(|library| library.file.identity == file.identity);
        let library = known.and_then(|place| self.libraries.remove(place)).unwrap_or_else(|| {
            let points = file.read(points::find).unwrap_or_default();
            Arc::new(Library { file, points })
        });
        if library.points.is_empty() {
            self.give_up(library.file.identity);
            return None;
        }
        if self.libraries.len() == MOST_FILES {
            self.libraries.remove(self.libraries.iter().position(|library| library.file.is_deleted()).unwrap_or(0));
        }
        self.libraries.push_back(library.clone());
        Some(library)
    }

    pub fn give_up(&mut self, file: Identity) {
        self.without_tls.insert(file, ());
        self.libraries.retain(|library| library.file.identity != file);
    }
}
