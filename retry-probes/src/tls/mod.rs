//! Puts the TLS probes on libraries and programs as they are found. A thread of its own does that, since it races the
//! process that has just started, and since a file may be slow to read.
//!
//! A uprobe on a file is in place before a new process can speak, but every process that uses the file pays for it. One for
//! a single process costs no other, and comes too late for a short one. So files are probed for all only while that is cheap.

mod attachments;
mod files;
mod places;
pub mod points;
mod prober;
pub mod sampler;

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use retry_core::model::{Event, Observation};
use retry_ebpf::wire::Sighting;
use rustix::thread::CapabilitySet;
use zerocopy::FromBytes;

use self::prober::{News, Prober};
use self::sampler::Opaque;
use crate::host;
use crate::load::take_map;
use crate::threads::{StopSignal, ThreadGuard, locked};

const REVIEW_EVERY_MS: u16 = 250;
/// Polls whose news the thread has not taken yet.
const MOST_WAITING: usize = 256;

pub struct Tables {
    sightings: RingBuf<MapData>,
    prober: prober::Tables,
}

/// The thread ends with this.
pub struct Libraries {
    prober: Arc<Mutex<Prober>>,
    news: SyncSender<Vec<News>>,
    _thread: ThreadGuard,
}

impl Tables {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let prober = prober::Tables { traps: take_map(ebpf, "TLS_TRAPS")?, plaintexts: take_map(ebpf, "PLAINTEXTS")? };
        Ok(Self { sightings: take_map(ebpf, "SIGHTINGS")?, prober })
    }
}

impl Libraries {
    /// With `needs_reason`, TLS is read only where [`sampler`] says so.
    pub fn start(ebpf: Arc<Mutex<Ebpf>>, tables: Tables, needs_reason: bool) -> Result<Self> {
        let prober = Arc::new(Mutex::new(Prober::new(ebpf, tables.prober, needs_reason)));
        let (shared, (news, inbox)) = (prober.clone(), mpsc::sync_channel(MOST_WAITING));
        let thread = ThreadGuard::spawn("tls", move |stop| follow(&shared, tables.sightings, &inbox, &stop))?;
        Ok(Self { prober, news, _thread: thread })
    }

    /// Probes the programs that a command is likely to run, so that there is no race with them.
    pub fn expect<'a>(&self, arguments: impl Iterator<Item = &'a OsStr>) {
        places::named(arguments).for_each(|program| locked(&self.prober).expect(&program));
    }

    /// Passes on what bears on whose TLS is to be read.
    pub fn tell(&self, events: &[Event], opaque: impl Iterator<Item = Opaque>) {
        let of_event = |event: &Event| match event {
            Event::Observed(Observation::Forked(it) | Observation::Executed(it)) => {
                Some(News::Started(it.pid, it.shown_pid, it.at))
            }
            Event::Observed(Observation::Exited { pid, .. }) => Some(News::Exited(*pid)),
            Event::Attempt(it, _) if it.failure.is_some() && it.request.is_some() && it.target.is_peer() => {
                Some(News::Failed(it.pid, it.target.clone()))
            }
            Event::Served(it, _) => Some(News::Served(it.pid, it.target.clone(), it.count)),
            _ => None,
        };
        let mut news: Vec<_> = events.iter().filter_map(of_event).collect();
        news.dedup_by(
            |one, other| matches!((one, other), (News::Failed(a, b), News::Failed(c, d)) if (&a, &b) == (&c, &d)),
        );
        // A look that these begin must not take them for exchanges that it has read.
        news.extend(opaque.map(News::Opaque));
        // Without it, a look only comes later or lasts longer.
        let _ = self.news.try_send(news);
    }
}

fn follow(prober: &Mutex<Prober>, mut sightings: RingBuf<MapData>, inbox: &Receiver<Vec<News>>, stop: &StopSignal) {
    let opening = CapabilitySet::DAC_READ_SEARCH | CapabilitySet::SYS_PTRACE | CapabilitySet::CHECKPOINT_RESTORE;
    if let Err(error) =
        host::keep_only(opening | CapabilitySet::SYS_ADMIN | CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        log::warn!("{error:#}");
    }
    while stop.wait_for(sightings.as_fd(), REVIEW_EVERY_MS) {
        while let Some(Ok(sighting)) = sightings.next().map(|record| Sighting::read_from_bytes(&record).map_err(drop)) {
            locked(prober).sighted(sighting);
        }
        inbox.try_iter().flatten().for_each(|news| locked(prober).take(news, host::now()));
        locked(prober).review(host::now());
    }
}
