//! Decides, as news comes, which uprobes are to be in place, and sees to it.

use std::fs;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::{Arc, Mutex};

use aya::Ebpf;
use aya::maps::{HashMap as KernelMap, MapData, PerCpuArray};
use foldhash::{HashMap, HashSet};
use retry_core::model::{Cache, Pid, Span, Target, Time};
use retry_ebpf::wire::{PLAINTEXT_BYTES, Sighting, trap};
use retry_symbols::Opened;

use super::attachments::Attachments;
use super::files::Files;
use super::sampler::{Opaque, Sampler, Subject};
use crate::host;

/// What those who are not wanted may pay for uprobes on whole files. It comes to about 1% of one processor.
const TRAPS_PER_SECOND: f64 = 3000.0;
const MEASURED_OVER: Span = Span::millis(200);
/// Whole files are tried again after this long, and after twice as long each time.
const FIRST_PAUSE: Span = Span::seconds(10);
const LONGEST_PAUSE: Span = Span::seconds(600);
const MOST_PROCESSES: usize = 65_536;

pub enum News {
    /// With its id in our own namespace.
    Started(Pid, u32, Time),
    Exited(Pid),
    Failed(Pid, Target),
    Served(Pid, Target, u64),
    Opaque(Opaque),
}

pub struct Tables {
    pub traps: PerCpuArray<MapData, u64>,
    pub plaintexts: KernelMap<MapData, u64, [u8; PLAINTEXT_BYTES]>,
}

pub struct Prober {
    tables: Tables,
    files: Files,
    attachments: Attachments,
    /// None where all that is observed is read.
    sampler: Option<Sampler>,
    /// Each living process's id in our own namespace, and its start.
    processes: HashMap<Pid, (u32, Time)>,
    /// Those whose libraries have been looked for, by that id.
    searched: Cache<u32, (), MOST_PROCESSES>,
    /// Those that have uprobes of their own, by that id.
    probed: HashSet<u32>,
    is_for_all: bool,
    /// When the traps were last counted, and how many there had been.
    counted: (Time, u64),
    /// Until when no file is probed for all, and for how long that was.
    pause: (Time, Span),
}

impl Prober {
    pub fn new(ebpf: Arc<Mutex<Ebpf>>, tables: Tables, needs_reason: bool) -> Self {
        let mut prober = Self {
            tables,
            files: Files::default(),
            attachments: Attachments::new(ebpf),
            sampler: needs_reason.then(Sampler::default),
            processes: HashMap::default(),
            searched: Cache::default(),
            probed: HashSet::default(),
            is_for_all: !needs_reason,
            counted: (host::now(), 0),
            pause: (Time(0), FIRST_PAUSE / 2),
        };
        prober.files.search(Path::new("/"), None);
        prober.probe_files();
        prober
    }

    pub fn expect(&mut self, program: &Path) {
        self.files.search(Path::new("/"), fs::canonicalize(program).ok().as_deref());
        Opened::at(program).and_then(|file| self.files.consider(file));
        self.probe_files();
    }

    pub fn sighted(&mut self, Sighting { pid, speaks_tls }: Sighting) {
        match (speaks_tls != 0, self.sampler.is_some()) {
            (false, false) => self.files.look_around(pid),
            (true, false) if !self.is_for_all => self.probe_process(pid),
            (true, needs_reason) if self.searched.insert(pid, ()).is_none() || !needs_reason => {
                _ = self.files.of_process(pid)
            }
            _ => {}
        }
        self.probe_files();
    }

    pub fn take(&mut self, news: News, now: Time) {
        let born = |pid| self.processes.get(&pid).map(|&(_, born)| born);
        match (news, &mut self.sampler) {
            (News::Started(pid, shown, at), _) if self.processes.len() < MOST_PROCESSES => {
                self.processes.entry(pid).or_insert((shown, at));
            }
            (News::Exited(pid), sampler) => {
                sampler.iter_mut().for_each(|sampler| sampler.end(Subject::Process(pid)));
                if let Some((shown, _)) = self.processes.remove(&pid) {
                    _ = (self.searched.remove(&shown), self.probed.remove(&shown));
                }
            }
            (News::Failed(pid, target), Some(sampler)) => sampler.failed(pid, &target, born(pid), now),
            (News::Served(pid, target, count), Some(sampler)) => sampler.served(pid, &target, count, born(pid), now),
            (News::Opaque(opaque), Some(sampler)) => sampler.opaque(&opaque, born(opaque.pid), now),
            _ => {}
        }
    }

    pub fn review(&mut self, now: Time) {
        let was_for_all = self.is_for_all;
        if self.is_over_budget(now) && was_for_all {
            let pause = (self.pause.1 * 2).min(LONGEST_PAUSE);
            self.pause = (now + pause, pause);
        }
        self.is_for_all = now >= self.pause.0;
        let wanted: Vec<Pid> = match &mut self.sampler {
            Some(sampler) => {
                let subjects = sampler.subjects(now);
                self.is_for_all &= subjects.contains(&Subject::Newcomers);
                subjects
                    .into_iter()
                    .filter_map(|it| if let Subject::Process(pid) = it { Some(pid) } else { None })
                    .collect()
            }
            // Connections that are being read go on being read.
            None if was_for_all && !self.is_for_all => self.streams().map(owner).collect(),
            None => Vec::new(),
        };
        let wanted: HashSet<_> = wanted.iter().filter_map(|pid| Some(self.processes.get(pid)?.0)).collect();
        self.probed.retain(|pid| self.sampler.is_none() || wanted.contains(pid));
        (&wanted - &self.probed).into_iter().for_each(|pid| self.probe_process(pid));
        self.probe_files();

        let is_known = |file| self.files.libraries.iter().any(|library| library.file.identity == file);
        let links = self.attachments.remove(|whom, file| match whom {
            Some(pid) => self.probed.contains(&pid.get()),
            None => self.is_for_all && is_known(file),
        });
        if !links.is_empty() {
            drop(links);
            self.end_streams();
        }
        if was_for_all && !self.is_for_all {
            log::debug!("no longer probing TLS for all");
        }
    }

    fn is_over_budget(&mut self, now: Time) -> bool {
        if now - self.counted.0 < MEASURED_OVER {
            return false;
        }
        let count = |whose| self.tables.traps.get(&whose, 0).map_or(0, |per_cpu| per_cpu.iter().sum::<u64>());
        // A daemon that looks at newcomers has no reason to read the others that it observes.
        let traps = count(trap::OUTSIDE) + if self.sampler.is_some() { count(trap::OBSERVED) } else { 0 };
        let (since, before) = std::mem::replace(&mut self.counted, (now, traps));
        traps.saturating_sub(before) as f64 > TRAPS_PER_SECOND * (now - since).as_seconds()
    }

    fn probe_files(&mut self) {
        for library in if self.is_for_all { self.files.libraries.clone() } else { Default::default() } {
            if let Err(error) = self.attachments.add(None, &library) {
                log::warn!("{error:#}; only its records are seen");
                self.files.give_up(library.file.identity);
            }
        }
    }

    fn probe_process(&mut self, pid: u32) {
        let Some(whom) = NonZeroU32::new(pid) else { return };
        self.probed.insert(pid);
        for library in self.files.of_process(pid) {
            // It may have exited since.
            let _ = self.attachments.add(Some(whom), &library).inspect_err(|error| log::debug!("{error:#}"));
        }
    }

    fn streams(&self) -> impl Iterator<Item = u64> + use<> {
        self.tables.plaintexts.keys().map_while(Result::ok).collect::<Vec<_>>().into_iter()
    }

    /// A connection whose plaintext is no longer seen has to be judged by its records again.
    fn end_streams(&mut self) {
        let is_read =
            |pid| self.is_for_all || self.processes.get(&pid).is_some_and(|(shown, _)| self.probed.contains(shown));
        for key in self.streams().filter(|&key| !is_read(owner(key))).collect::<Vec<_>>() {
            // The kernel may have dropped it since.
            let _ = self.tables.plaintexts.remove(&key);
        }
    }
}

fn owner(stream: u64) -> Pid {
    Pid((stream >> 32) as u32)
}
