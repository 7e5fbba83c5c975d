//! Call sites. A failure names a stack sample in the kernel, or frames that a hook has sent; this fetches it, once, and has it read on another thread.

mod files;
mod python;
mod worker;

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::maps::{Array, MapData};
use foldhash::HashSet;
use hashlink::LinkedHashMap;
use retry_core::model::{Event, Frame, Observation, Origin, REMEMBERED_SITES, SiteId, Time, Trace};
use retry_ebpf::samples::{self, IMAGES, Image, SAMPLES, Sample, look};
use zerocopy::transmute;

use crate::decode::notes::Notes;

/// Each takes 60 KB.
const MOST_WAITING: usize = 128;
const LAST_WITHIN: Duration = Duration::from_secs(10);
/// The engine may forget a site early to make room, so each is told again now and then.
const TOLD_FOR: Duration = Duration::from_secs(600);

/// Whom call sites are found for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Audience {
    /// Whoever ran the command. Source and debug files are read, with that user's rights.
    Invoker,
    /// The same, for every site that reaches a peer. `inject` needs that, and so does telling which code was reached.
    Injector,
    /// A service. Nothing is opened that a program has not mapped, but for its JIT's map.
    Daemon,
}

impl Audience {
    pub(crate) fn looks(self) -> u32 {
        match self {
            Self::Invoker => look::AHEAD,
            Self::Injector => look::EVERYWHERE,
            Self::Daemon => look::ON_TROUBLE,
        }
    }
}

pub type Table<T> = Array<MapData, T>;

enum Job {
    Sampled(Box<Sample>, Box<Image>),
    Noted(SiteId, Vec<Frame>),
}

type Answer = (Trace, Origin);

pub struct Locator {
    audience: Audience,
    samples: Table<[u8; size_of::<Sample>()]>,
    images: Table<[u8; size_of::<Image>()]>,
    asked: LinkedHashMap<SiteId, Instant>,
    jobs: SyncSender<Job>,
    /// There are never more of them than there were jobs waiting.
    answers: Receiver<(SiteId, Answer)>,
    unanswered: usize,
}

impl Locator {
    pub fn start(
        samples: Table<[u8; size_of::<Sample>()]>,
        images: Table<[u8; size_of::<Image>()]>,
        audience: Audience,
    ) -> Result<Self> {
        let ((jobs, waiting), (answered, answers)) = (mpsc::sync_channel(MOST_WAITING), mpsc::channel());
        crate::threads::spawn("sites", move || worker::run(audience, &waiting, &answered))?;
        Ok(Self { audience, samples, images, asked: LinkedHashMap::new(), jobs, answers, unanswered: 0 })
    }

    /// Takes note of the sites that attempts name. One that there is no room for is asked for by a later attempt.
    pub fn ask(&mut self, events: &[Event], notes: &Notes) {
        while self.asked.front().is_some_and(|(_, at)| at.elapsed() > TOLD_FOR) {
            self.asked.pop_front();
        }
        let mut gone = HashSet::default();
        let named = events.iter().flat_map(|event| match event {
            Event::Attempt(attempt, caller) if !attempt.target.is_optional_service() => {
                [attempt.site, caller.wait_site]
            }
            Event::Observed(Observation::Reached(reach)) => [reach.site, SiteId::default()],
            _ => Default::default(),
        });
        for site in named {
            let is_new = site.is_known() && !self.asked.contains_key(&site) && !gone.contains(&site);
            if !is_new || self.unanswered >= MOST_WAITING {
                continue;
            }
            let job = notes.frames(site).map(|frames| Job::Noted(site, frames)).or_else(|| self.fetch(site));
            if job.is_none_or(|job| self.jobs.try_send(job).is_err()) {
                gone.insert(site);
                continue;
            }
            self.unanswered += 1;
            self.asked.insert(site, Instant::now());
            if self.asked.len() > REMEMBERED_SITES / 2 {
                self.asked.pop_front();
            }
        }
    }

    /// None if it has been overwritten.
    fn fetch(&self, SiteId(id): SiteId) -> Option<Job> {
        let sample: Box<Sample> = Box::new(transmute!(self.samples.get(&samples::index(id, SAMPLES), 0).ok()?));
        let image: Box<Image> = Box::new(transmute!(self.images.get(&samples::index(sample.image, IMAGES), 0).ok()?));
        ([sample.id, sample.id_again] == [id; 2] && [image.id, image.id_again] == [sample.image; 2])
            .then_some(Job::Sampled(sample, image))
    }

    /// The sites that have been found. Whoever ran a command can wait for the rest too.
    pub fn answers(&mut self, at: Time, wants_all: bool) -> Vec<Event> {
        let patience = if wants_all && self.audience != Audience::Daemon { LAST_WITHIN } else { Duration::ZERO };
        let (deadline, mut found) = (Instant::now() + patience, Vec::new());
        while self.unanswered > 0
            && let Ok((site, (trace, origin))) =
                self.answers.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.unanswered -= 1;
            found.push(Event::Located { at, site, trace, origin });
        }
        found
    }
}
