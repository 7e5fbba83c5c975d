//! Gives episodes their ids, and has them judged as they go on and when they end.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::archive::{Archive, Judged};
use super::board::Sighting;
use super::outbox::{Outbox, Published};
use super::overview::EpisodeRow;
use super::summary::judge;
use crate::classify::{self, Classification, SURE_AFTER};
use crate::context::processes::Serial;
use crate::judge::{Finding, Judge, Progress, Scene, Tracked};
use crate::link::{Loop, LoopId, Stitcher};
use crate::model::{Evidence, Exit, Span, Time};

const MOST_ENDED_ROWS: usize = 1000;

pub(crate) struct Publisher {
    published: HashMap<LoopId, Published>,
    episode_count: u64,
    unjudged: BTreeSet<LoopId>,
    outbox: Outbox,
    archive: Archive,
    /// Each process's latest recovery, for as long as a crash would be held against it.
    recovered: HashMap<Serial, (Box<Loop>, Box<Tracked>, Published)>,
}

impl Publisher {
    pub fn new(most_episodes: usize) -> Self {
        Self {
            published: HashMap::default(),
            episode_count: 0,
            unjudged: BTreeSet::new(),
            outbox: Outbox::default(),
            archive: Archive::new(most_episodes),
            recovered: HashMap::default(),
        }
    }

    pub fn update(&mut self, id: LoopId, class: Classification) {
        if class.is_listed() && !self.published.contains_key(&id) {
            self.episode_count += 1;
            self.published.insert(id, Published { id: self.episode_count, ..Published::default() });
        }
        if let Some(published) = self.published.get_mut(&id) {
            published.is_listed = class.is_listed();
            self.unjudged.insert(id);
        }
    }

    pub fn close(&mut self, closed: Box<Loop>, tracked: Option<Box<Tracked>>, scene: &Scene) {
        self.unjudged.remove(&closed.id);
        let Some(mut published) = self.published.remove(&closed.id) else { return };
        let tracked = tracked.unwrap_or_default();
        let judged = judge(&closed, &tracked, published.id, false, scene);
        self.outbox.tell(&judged, &closed, &mut published, scene);
        if published.is_listed {
            if closed.episode.recovered() && judged.episode.doubt.is_none() && closed.process_retried {
                self.recovered.insert(closed.process, (closed, tracked, published));
            }
            self.archive.add(judged);
        }
    }

    /// Holds an exit against a process's latest recovery, unless that was before `since`. Says whether it did.
    pub fn exited(&mut self, process: Serial, at: Time, exit: Exit, since: Time, scene: &Scene) -> bool {
        let latest = self.recovered.remove(&process).filter(|(closed, ..)| closed.episode.last.end > since);
        let Some((closed, mut tracked, mut published)) = latest else { return false };
        tracked.track(&Progress::Exited(at - closed.episode.last.end, exit), scene.rules_of(&closed));
        let judged = judge(&closed, &tracked, published.id, false, scene);
        self.outbox.tell(&judged, &closed, &mut published, scene);
        self.archive.replace(judged);
        true
    }

    pub fn sweep(&mut self, scene: &Scene) {
        self.outbox.spreads.forget(scene.now);
        self.recovered.retain(|_, (closed, ..)| {
            scene.now - closed.episode.last.end <= scene.rules_of(closed).crash_after_retry.within
        });
    }

    /// Word of the findings of the episodes that have gone on or ended since the last call. Withdrawals come first.
    pub fn take_sightings(&mut self, stitcher: &Stitcher, findings: &Judge, scene: &Scene) -> Vec<Sighting> {
        self.unjudged.retain(|&id| {
            let Some((open, published)) = stitcher.get(id).zip(self.published.get_mut(&id)) else { return false };
            let episode = &open.episode;
            let is_sure = episode.local
                || classify::classify(episode).evidence() == Evidence::Shown
                || scene.now - episode.start >= SURE_AFTER.0
                || episode.attempts >= SURE_AFTER.1;
            if (is_sure && open.is_settled() && published.is_listed) || !published.announced.is_empty() {
                self.outbox.tell(&judge_open(open, findings, published.id, true, scene), open, published, scene);
            }
            !is_sure
        });
        self.outbox.take()
    }

    pub fn withdrawn(&self) -> Vec<Finding> {
        self.outbox.withdrawn.clone()
    }

    pub fn locate(&mut self, scene: &Scene) {
        self.archive.locate(scene);
    }

    pub fn forget_before(&mut self, since_beginning: Span) {
        let start_ms = since_beginning.as_millis();
        self.archive.forget_before(start_ms);
        self.outbox.withdrawn.retain(|finding| finding.start_ms + finding.duration_ms >= start_ms);
    }

    fn open(
        &self,
        stitcher: &Stitcher,
        findings: &Judge,
        scene: &Scene,
        is_wanted: impl Fn(u64) -> bool,
    ) -> impl Iterator<Item = Judged> {
        stitcher.open().filter_map(move |open| {
            let id = self.published.get(&open.id).filter(|it| it.is_listed && is_wanted(it.id))?.id;
            Some(judge_open(open, findings, id, open.deadline(&stitcher.rules) >= scene.now, scene))
        })
    }

    /// All open episodes and the latest of the others, and how many were left out.
    pub fn rows(&self, stitcher: &Stitcher, findings: &Judge, scene: &Scene) -> (Vec<EpisodeRow>, u64) {
        let mut ended: Vec<_> = self.archive.iter().collect();
        ended.sort_unstable_by_key(|judged| Reverse((!judged.findings.is_empty(), judged.episode.id)));
        let open = self.open(stitcher, findings, scene, |_| true).map(|judged| EpisodeRow::of(&judged));
        let omitted = ended.len().saturating_sub(MOST_ENDED_ROWS) as u64;
        (open.chain(ended.into_iter().take(MOST_ENDED_ROWS).map(EpisodeRow::of)).collect(), omitted)
    }

    pub fn find(&self, id: u64, stitcher: &Stitcher, findings: &Judge, scene: &Scene) -> Option<Judged> {
        let ended = self.archive.iter().find(|judged| judged.episode.id == id).cloned();
        ended.or_else(|| self.open(stitcher, findings, scene, |other| other == id).next())
    }

    /// Every episode, with those that are still open as they stand.
    pub fn archive(&self, stitcher: &Stitcher, findings: &Judge, scene: &Scene) -> Archive {
        let mut archive = self.archive.clone();
        archive.locate(scene);
        self.open(stitcher, findings, scene, |_| true).for_each(|judged| archive.add(judged));
        archive
    }
}

fn judge_open(open: &Loop, findings: &Judge, id: u64, may_go_on: bool, scene: &Scene) -> Judged {
    match findings.tracked.get(&open.id) {
        Some(tracked) => judge(open, tracked, id, may_go_on, scene),
        None => judge(open, &Tracked::default(), id, may_go_on, scene),
    }
}
