//! Puts the TLS probes on libraries and programs as they are found. A thread of its own does that, since it races the
//! process that has just started, and since a file may be slow to read.

mod places;
pub mod points;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope};
use foldhash::HashSet;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use retry_ebpf::wire::{Sighting, tls_call};
use retry_symbols::{Identity, Opened};
use zerocopy::FromBytes;

use crate::threads::locked;

/// Each takes about a dozen descriptors.
const MOST_PROBED: usize = 48;
const MOST_REMEMBERED: usize = 16_384;

struct Probed {
    file: Opened,
    _links: Vec<UProbeLink>,
}

struct Finder {
    ebpf: Arc<Mutex<Ebpf>>,
    probed: VecDeque<Probed>,
    attachments: u64,
    /// Files with nothing to probe, and folders that have been searched, by the root that they are under.
    without_tls: HashSet<Identity>,
    searched: HashSet<(u64, u64, PathBuf)>,
}

/// The thread ends with this.
pub struct Libraries {
    finder: Arc<Mutex<Finder>>,
    _alive: PipeWriter,
}

impl Libraries {
    pub fn start(ebpf: Arc<Mutex<Ebpf>>, sightings: RingBuf<MapData>) -> Result<Self> {
        let mut finder = Finder {
            ebpf,
            probed: VecDeque::new(),
            attachments: 0,
            without_tls: HashSet::default(),
            searched: HashSet::default(),
        };
        finder.search(Path::new("/"), None);
        let (finder, (ended, alive)) = (Arc::new(Mutex::new(finder)), std::io::pipe()?);
        let shared = finder.clone();
        std::thread::Builder::new().name("tls".into()).spawn(move || follow(&shared, sightings, &ended))?;
        Ok(Self { finder, _alive: alive })
    }

    /// Probes the programs that a command is likely to run, so that there is no race with them.
    pub fn expect<'a>(&self, arguments: impl Iterator<Item = &'a OsStr>) {
        let mut finder = locked(&self.finder);
        for program in places::named(arguments) {
            finder.search(Path::new("/"), fs::canonicalize(&program).ok().as_deref());
            Opened::at(&program).into_iter().for_each(|file| finder.consider(file));
        }
    }
}

fn follow(finder: &Mutex<Finder>, mut sightings: RingBuf<MapData>, ended: &PipeReader) {
    loop {
        let mut waited =
            [sightings.as_fd(), ended.as_fd()].map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
        if poll(&mut waited, PollTimeout::NONE).is_ok() && waited[1].any() == Some(true) {
            return;
        }
        while let Some(Ok(sighting)) = sightings.next().map(|record| Sighting::read_from_bytes(&record).map_err(drop)) {
            locked(finder).look_at(sighting);
        }
    }
}

impl Finder {
    fn look_at(&mut self, Sighting { pid, speaks_tls }: Sighting) {
        let process = PathBuf::from(format!("/proc/{pid}"));
        Opened::at(&process.join("exe")).into_iter().for_each(|file| self.consider(file));
        self.search(&process.join("root"), fs::read_link(process.join("exe")).ok().as_deref());
        if speaks_tls != 0 {
            places::mapped(pid).for_each(|file| self.consider(file));
        }
    }

    /// Looks where a program under this root would find its libraries. A container's first process thus prepares for all.
    fn search(&mut self, root: &Path, program: Option<&Path>) {
        let Ok((found, root)) = File::open(root).and_then(|root| Ok((root.metadata()?, root))) else { return };
        let beside = program.and_then(Path::parent).and_then(Path::parent).map(|prefix| prefix.join("lib"));
        if self.searched.len() >= MOST_REMEMBERED {
            self.searched.clear();
        }
        for folder in places::usual_folders().into_iter().chain(beside) {
            if self.searched.insert((found.dev(), found.ino(), folder.clone())) {
                places::libraries(&root, &folder).into_iter().for_each(|file| self.consider(file));
            }
        }
    }

    fn consider(&mut self, file: Opened) {
        if self.without_tls.contains(&file.identity)
            || self.probed.iter().any(|probed| probed.file.identity == file.identity)
        {
            return;
        }
        let points = file.read(points::find).unwrap_or_default();
        self.attachments += 1;
        let links = points.iter().map(|point| self.attach(&file, point)).collect::<Result<Vec<_>>>();
        let name = || fs::read_link(file.path()).unwrap_or_default();
        match links {
            Ok(links) if !links.is_empty() => {
                log::debug!("probing TLS in {:?}", name());
                self.make_room();
                return self.probed.push_back(Probed { file, _links: links });
            }
            Ok(_) => {}
            Err(error) => log::warn!("cannot probe TLS in {:?}, so only its records are seen: {error:#}", name()),
        }
        if self.without_tls.len() >= MOST_REMEMBERED {
            self.without_tls.clear();
        }
        self.without_tls.insert(file.identity);
    }

    fn attach(&self, file: &Opened, point: &points::Point) -> Result<UProbeLink> {
        let mut ebpf = locked(&self.ebpf);
        let program: &mut UProbe = ebpf.program_mut(point.program).context("the probes lack a program")?.try_into()?;
        let cookie = Some(point.kind | self.attachments << tls_call::BITS);
        let link = program.attach(
            UProbeAttachPoint { location: point.offset.into(), cookie },
            file.path(),
            UProbeScope::AllProcesses,
        )?;
        Ok(program.take_link(link)?)
    }

    /// A file that loses its probes gets them again when a process next starts a connection through it.
    fn make_room(&mut self) {
        if self.probed.len() == MOST_PROBED {
            self.probed.remove(self.probed.iter().position(|probed| probed.file.is_deleted()).unwrap_or(0));
        }
    }
}
