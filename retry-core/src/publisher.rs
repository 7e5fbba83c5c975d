//! Turns loops into episodes and findings. What a loop is may change as it goes on, so its counts can be taken back.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::archive::{Archive, Judged};
use crate::board::{FoldKey, Sighting};
use crate::findings::{self, Finding, Kind, Severity};
use crate::hostnames::Hostnames;
use crate::lookalike::Nature;
use crate::meter::Meter;
use crate::overview::EpisodeRow;
use crate::processes::{Processes, Serial};
use crate::report::{DelayReport, EpisodeReport, ErrorCount, Outcome, ProcessReport};
use crate::sites::Sites;
use crate::stitch::{Loop, LoopId, Stitcher};
use crate::targets::{Counts, Targets};
use crate::{Frame, Settings, Span, Target, Time};

/// Findings that nobody has collected. Later ones are still in the report.
const MOST_UNCOLLECTED: usize = 1024;
const MOST_ENDED_ROWS: usize = 1000;
const WAITS_SHOWN: usize = 10;
/// Until a loop is this old or this long, it may yet turn out to be many callers, and is not announced.
const SURE_AFTER: (Span, u64) = (Span::seconds(2), 100);

/// What a loop is judged in the light of.
pub(crate) struct Scene<'a> {
    pub processes: &'a Processes,
    pub hostnames: &'a Hostnames,
    pub sites: &'a Sites,
    pub settings: &'a Settings,
    pub began: Time,
    pub now: Time,
}

/// What has been told to others of a loop.
struct Published {
    /// Given when it is first shown as an episode.
    id: Option<u64>,
    is_shown: bool,
    target: Target,
    counted: Counts,
    /// Its repeats at the replicas where it was before.
    elsewhere: u64,
    announced: Vec<(Kind, Severity)>,
}

pub(crate) struct Publisher {
    published: HashMap<LoopId, Published>,
    episode_count: u64,
    unjudged: BTreeSet<LoopId>,
    sightings: BTreeMap<FoldKey, Sighting>,
    archive: Archive,
    /// Each process's latest recovery, for as long as a crash would be held against it.
    recovered: HashMap<Serial, (Box<Loop>, Published)>,
}

impl Scene<'_> {
    pub fn outcome(&self, open: &Loop, may_go_on: bool) -> Outcome {
        match self.processes.get(open.actor.serial).unwrap_or(&open.actor).ended {
            _ if open.episode.recovered() => Outcome::Recovered,
            // Stopped while its next attempt was still to be expected.
            Some((at, exit)) if exit.is_interruption() && open.expects_retry_at(at) => Outcome::Ongoing,
            None if may_go_on && open.expects_retry_at(self.now) => Outcome::Ongoing,
            _ => Outcome::GaveUp,
        }
    }

    fn judge(&self, open: &Loop, id: u64, may_go_on: bool) -> Judged {
        let (episode, delays) = (&open.episode, &open.episode.delays);
        let (service, shown) = (&open.actor.service, self.settings.shown(&open.target));
        let script = open.actor.script.as_deref();
        let mut report = EpisodeReport {
            id,
            process: ProcessReport {
                name: open.actor.name.to_string(),
                pid: open.actor.shown_pid,
                service: service.to_string(),
            },
            target: shown.address.to_string(),
            address: (shown != open.target).then(|| open.target.address.to_string()),
            hostname: self.hostnames.of(&open.target, Some(&open.service)).map(|name| name.to_string()),
            scope: open.target.scope.map(|scope| scope.to_string()),
            operation: episode.operation.as_deref().unwrap_or("connect").to_owned(),
            error: episode.error().to_string(),
            errors: episode
                .errors
                .iter()
                .map(|&(error, count)| ErrorCount { error: error.to_string(), count })
                .collect(),
            attempts: episode.attempts,
            outcome: self.outcome(open, may_go_on),
            start_ms: (episode.start - self.began).as_millis(),
            duration_ms: episode.duration().as_millis(),
            delay: DelayReport {
                shape: delays.shape(),
                total_ms: delays.total.as_millis(),
                sleep_ms: delays.slept.as_millis(),
                median_ms: delays.typical().as_millis(),
                longest_ms: delays.longest.as_millis(),
                first_ms: delays.first_waits().iter().take(WAITS_SHOWN).map(|wait| wait.as_millis()).collect(),
            },
            threads: episode.threads.iter().map(|tid| tid.0).collect(),
            processes: episode.processes,
            doubt: if let Nature::Doubtful(why) = episode.nature() { Some(why.to_owned()) } else { None },
            inferred: episode.is_inferred(),
            // What a loop of many processes retries is in the script that starts them.
            call_site: script.filter(|_| episode.processes > 1).map(|script| Frame::script(script).into()),
            stack: Arc::default(),
            sites: episode.sites.clone(),
        };
        self.sites.fill(&mut report, &mut []);
        let mut findings = findings::judge(episode, &report, &self.settings.of(service, &open.target).findings);
        let ignored =
            findings.extract_if(.., |it| self.settings.ignores(it.kind, service, &open.target)).count() as u64;
        findings.shrink_to_fit();
        Judged { findings, ignored, episode: report, beats: episode.beats.iter().copied().collect() }
    }
}

impl Publisher {
    pub fn new(most_episodes: usize) -> Self {
        Self {
            published: HashMap::default(),
            episode_count: 0,
            unjudged: BTreeSet::new(),
            sightings: BTreeMap::new(),
            archive: Archive::new(most_episodes),
            recovered: HashMap::default(),
        }
    }

    /// `open` is None for a loop that has turned out not to be one.
    pub fn update(
        &mut self,
        id: LoopId,
        open: Option<&Loop>,
        targets: &mut Targets,
        meter: &mut Meter,
        settings: &Settings,
    ) {
        let Some((open, nature)) = open.map(|open| (open, open.episode.nature())).filter(|it| it.1 != Nature::Innocent)
        else {
            self.unjudged.remove(&id);
            if let Some(withdrawn) = self.published.remove(&id) {
                targets.of(&withdrawn.target).replace(withdrawn.counted, Counts::default());
            }
            return;
        };
        let published = self.published.entry(id).or_insert_with(|| Published {
            id: None,
            is_shown: false,
            target: settings.shown(&open.target),
            counted: Counts::default(),
            elsewhere: 0,
            announced: Vec::new(),
        });
        published.is_shown = nature != Nature::UsualTraffic;
        if published.is_shown && published.id.is_none() {
            self.episode_count += 1;
            published.id = Some(self.episode_count);
        }
        // Local successes are not seen, nor most local failures, so there only episodes are counted.
        let attempts = if open.target.is_local() { open.episode.attempts } else { 0 };
        let failures = attempts.saturating_sub(open.episode.recovered().into());
        if !open.target.is_local()
            && published.target != open.target
            && published.target != settings.shown(&open.target)
        {
            let left = std::mem::take(&mut published.counted);
            (published.target, published.elsewhere) =
                (settings.shown(&open.target), published.elsewhere + left.retries + left.unclear);
        }
        let repeats = (open.episode.attempts - open.episode.calls()).saturating_sub(published.elsewhere);
        let (retries, unclear) = if nature == Nature::Retries { (repeats, 0) } else { (0, repeats) };
        let counts = Counts { attempts, failures, retries, unclear };
        let before = std::mem::replace(&mut published.counted, counts);
        targets.of(&published.target).replace(before, counts);
        if attempts > before.attempts {
            let failures = open.episode.last.failure.unwrap_or(open.episode.error());
            let failures = Some((failures, counts.failures.saturating_sub(before.failures)));
            let retries = retries.saturating_sub(before.retries) as f64;
            meter.traffic(&open.service, &open.target, attempts - before.attempts, retries, failures);
        }
        if nature == Nature::Retries {
            self.unjudged.insert(id);
        }
    }

    pub fn close(&mut self, closed: Box<Loop>, meter: &mut Meter, scene: &Scene) {
        self.unjudged.remove(&closed.id);
        if let Some(mut published) = self.published.remove(&closed.id)
            && let Some(id) = published.shown_id()
        {
            let judged = scene.judge(&closed, id, false);
            if judged.episode.doubt.is_none() {
                meter.episode(&closed.actor.service, judged.episode.outcome, judged.episode.attempts);
            }
            sight(&judged, &closed, &mut published, &mut self.sightings, scene);
            if closed.episode.recovered() && judged.episode.doubt.is_none() && closed.process_retried {
                self.recovered.insert(closed.process, (closed, published));
            }
            self.archive.add(judged);
        }
    }

    /// Holds a crash against a process's latest recovery, unless that was before `since`. Says whether it did.
    pub fn crashed(&mut self, process: Serial, crash: (Time, &'static str), since: Time, scene: &Scene) -> bool {
        let latest = self.recovered.remove(&process).filter(|(closed, _)| closed.episode.last.end > since);
        let Some((mut closed, mut published @ Published { id: Some(id), .. })) = latest else { return false };
        closed.episode.crashed(crash.0, crash.1);
        let judged = scene.judge(&closed, id, false);
        sight(&judged, &closed, &mut published, &mut self.sightings, scene);
        self.archive.replace(judged);
        true
    }

    pub fn forget_recoveries(&mut self, now: Time, settings: &Settings) {
        self.recovered.retain(|_, (closed, _)| {
            now - closed.episode.last.end
                <= settings.of(&closed.actor.service, &closed.target).findings.crash_after_retry.within
        });
    }

    /// The findings of the episodes that have gone on or ended since the last call.
    pub fn take_sightings(&mut self, stitcher: &Stitcher, scene: &Scene) -> impl Iterator<Item = Sighting> + use<> {
        self.unjudged.retain(|&id| {
            let Some((open, published)) = stitcher.get(id).zip(self.published.get_mut(&id)) else { return false };
            let episode = &open.episode;
            let is_sure = episode.local
                || episode.was_slept_through()
                || scene.now - episode.start >= SURE_AFTER.0
                || episode.attempts >= SURE_AFTER.1;
            if let Some(id) = published.shown_id().filter(|_| is_sure && open.is_settled()) {
                sight(&scene.judge(open, id, true), open, published, &mut self.sightings, scene);
            }
            !is_sure
        });
        std::mem::take(&mut self.sightings).into_values()
    }

    pub fn locate(&mut self, sites: &Sites) {
        self.archive.locate(sites);
    }

    pub fn forget_before(&mut self, since_beginning: Span) {
        self.archive.forget_before(since_beginning.as_millis());
    }

    fn open(
        &self,
        stitcher: &Stitcher,
        scene: &Scene,
        is_wanted: impl Fn(u64) -> bool,
    ) -> impl Iterator<Item = Judged> {
        stitcher.open().filter_map(move |open| {
            let id = self.published.get(&open.id)?.shown_id().filter(|&id| is_wanted(id))?;
            Some(scene.judge(open, id, open.deadline(scene.settings) >= scene.now))
        })
    }

    /// All open episodes and the latest of the others, and how many were left out.
    pub fn rows(&self, stitcher: &Stitcher, scene: &Scene) -> (Vec<EpisodeRow>, u64) {
        let mut ended: Vec<_> = self.archive.iter().collect();
        ended.sort_unstable_by_key(|judged| Reverse((!judged.findings.is_empty(), judged.episode.id)));
        let open = self.open(stitcher, scene, |_| true).map(|judged| EpisodeRow::of(&judged));
        let omitted = ended.len().saturating_sub(MOST_ENDED_ROWS) as u64;
        (open.chain(ended.into_iter().take(MOST_ENDED_ROWS).map(EpisodeRow::of)).collect(), omitted)
    }

    pub fn find(&self, id: u64, stitcher: &Stitcher, scene: &Scene) -> Option<Judged> {
        let ended = self.archive.iter().find(|judged| judged.episode.id == id).cloned();
        ended.or_else(|| self.open(stitcher, scene, |other| other == id).next())
    }

    /// Every episode, with those that are still open as they stand.
    pub fn archive(&self, stitcher: &Stitcher, scene: &Scene) -> Archive {
        let mut archive = self.archive.clone();
        archive.locate(scene.sites);
        self.open(stitcher, scene, |_| true).for_each(|judged| archive.add(judged));
        archive
    }
}

impl Published {
    fn shown_id(&self) -> Option<u64> {
        self.id.filter(|_| self.is_shown)
    }
}

fn sight(
    judged: &Judged,
    open: &Loop,
    published: &mut Published,
    all: &mut BTreeMap<FoldKey, Sighting>,
    scene: &Scene,
) {
    for finding in &judged.findings {
        let before = published.announced.iter().rfind(|(kind, _)| *kind == finding.kind).map(|(_, severity)| *severity);
        let sighting = Sighting {
            finding: Finding { episodes: before.is_none().into(), ..finding.clone() },
            episode: Some(judged.episode.clone()),
            is_news: before < Some(finding.severity),
            since: open.episode.start,
            seen: open.episode.last.end,
            until: open.episode.last.end + open.quiet_for(scene.settings),
        };
        // A loop that is closed for its silence was told of while it ran.
        if !sighting.is_news && sighting.until <= scene.now {
            continue;
        }
        published.announced.extend(sighting.is_news.then_some((finding.kind, finding.severity)));
        let has_room = all.len() < MOST_UNCOLLECTED;
        match all.entry(sighting.fold_key()) {
            Entry::Occupied(mut known) => known.get_mut().absorb(sighting),
            Entry::Vacant(place) if has_room => _ = place.insert(sighting),
            Entry::Vacant(_) => {}
        }
    }
}
