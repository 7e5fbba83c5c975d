//! Turns loops into episodes and findings. What a loop is may change as it goes on, so its counts can be taken back.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::archive::{Archive, Judged};
use crate::findings::{self, Finding, Kind, Severity};
use crate::lookalike::Nature;
use crate::processes::Processes;
use crate::report::{DelayReport, EpisodeReport, ErrorCount, Outcome, ProcessReport};
use crate::stitch::{Loop, LoopId, Stitcher};
use crate::targets::{Counts, Targets};
use crate::{Settings, Span, Target, Time};

/// Findings that nobody has collected. Later ones are still in the report.
const MOST_UNCOLLECTED: usize = 1024;
const WAITS_SHOWN: usize = 10;
/// Until a loop is this old or this long, it may yet turn out to be many callers, and is not announced.
const SURE_AFTER: (Span, u64) = (Span::seconds(2), 100);

/// What a loop is judged in the light of.
pub(crate) struct Scene<'a> {
    pub processes: &'a Processes,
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
    announced: Vec<(Kind, Severity)>,
}

pub(crate) struct Publisher {
    published: HashMap<LoopId, Published>,
    episode_count: u64,
    unjudged: BTreeSet<LoopId>,
    uncollected: Vec<Finding>,
    archive: Archive,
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
        let report = EpisodeReport {
            id,
            process: ProcessReport { name: open.actor.name.to_string(), pid: open.actor.shown_pid },
            target: open.target.address.to_string(),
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
            call_site: None,
        };
        Judged { findings: findings::judge(episode, &report, &self.settings.findings), episode: report }
    }
}

impl Publisher {
    pub fn new(most_episodes: usize) -> Self {
        Self {
            published: HashMap::default(),
            episode_count: 0,
            unjudged: BTreeSet::new(),
            uncollected: Vec::new(),
            archive: Archive::new(most_episodes),
        }
    }

    /// `open` is None for a loop that has turned out not to be one.
    pub fn update(&mut self, id: LoopId, open: Option<&Loop>, targets: &mut Targets) {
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
            target: open.target.clone(),
            counted: Counts::default(),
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
        let repeats = open.episode.attempts - open.episode.calls();
        let (retries, unclear) = if nature == Nature::Retries { (repeats, 0) } else { (0, repeats) };
        let counts = Counts { attempts, failures, retries, unclear };
        targets.of(&open.target).replace(std::mem::replace(&mut published.counted, counts), counts);
        if nature == Nature::Retries {
            self.unjudged.insert(id);
        }
    }

    pub fn close(&mut self, closed: &Loop, scene: &Scene) {
        self.unjudged.remove(&closed.id);
        if let Some(mut published) = self.published.remove(&closed.id)
            && let Some(id) = published.shown_id()
        {
            let judged = scene.judge(closed, id, false);
            announce(&judged.findings, &mut published, &mut self.uncollected);
            self.archive.add(judged);
        }
    }

    /// The findings that have arisen or grown worse since the last call.
    pub fn take_news(&mut self, stitcher: &Stitcher, scene: &Scene) -> Vec<Finding> {
        self.unjudged.retain(|&id| {
            let Some((open, published)) = stitcher.get(id).zip(self.published.get_mut(&id)) else { return false };
            let episode = &open.episode;
            let is_sure = episode.local
                || episode.was_slept_through()
                || scene.now - episode.start >= SURE_AFTER.0
                || episode.attempts >= SURE_AFTER.1;
            if let Some(id) = published.shown_id().filter(|_| is_sure && open.is_settled()) {
                announce(&scene.judge(open, id, true).findings, published, &mut self.uncollected);
            }
            !is_sure
        });
        std::mem::take(&mut self.uncollected)
    }

    /// Every episode, with those that are still open as they stand.
    pub fn archive(&self, stitcher: &Stitcher, scene: &Scene) -> Archive {
        let mut archive = self.archive.clone();
        for open in stitcher.open() {
            if let Some(id) = self.published.get(&open.id).and_then(Published::shown_id) {
                archive.add(scene.judge(open, id, open.deadline(scene.settings) >= scene.now));
            }
        }
        archive
    }
}

impl Published {
    fn shown_id(&self) -> Option<u64> {
        self.id.filter(|_| self.is_shown)
    }
}

fn announce(findings: &[Finding], published: &mut Published, uncollected: &mut Vec<Finding>) {
    for finding in findings {
        let known =
            published.announced.iter().any(|&(kind, severity)| kind == finding.kind && severity >= finding.severity);
        if !known && uncollected.len() < MOST_UNCOLLECTED {
            published.announced.push((finding.kind, finding.severity));
            uncollected.push(finding.clone());
        }
    }
}
