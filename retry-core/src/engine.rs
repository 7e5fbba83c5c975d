//! Takes observations, and gives findings as they arise and a report at any time.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::archive::{Archive, Judged};
use crate::findings::{self, Finding, Kind, Severity};
use crate::processes::Processes;
use crate::report::{DelayReport, EpisodeReport, ErrorCount, Outcome, ProcessReport, Report};
use crate::stitch::{Loop, LoopId, Stitcher};
use crate::targets::{Counts, Targets};
use crate::{Attempt, Observation, Settings, Span, Target, Time};

const SWEEP_EVERY: Span = Span::seconds(1);
/// Findings that nobody has collected. Later ones are still in the report.
const MOST_UNCOLLECTED: usize = 1024;
const WAITS_SHOWN: usize = 10;

/// What has been told to others of a loop that is an episode.
struct Published {
    id: u64,
    target: Target,
    counted: Counts,
    announced: Vec<(Kind, Severity)>,
}

pub struct Engine {
    settings: Settings,
    began: Time,
    now: Time,
    next_sweep: Time,
    processes: Processes,
    process_count: u64,
    stitcher: Stitcher,
    published: HashMap<LoopId, Published>,
    episode_count: u64,
    unjudged: BTreeSet<LoopId>,
    uncollected: Vec<Finding>,
    targets: Targets,
    archive: Archive,
    lost_events: u64,
}

impl Engine {
    pub fn new(settings: Settings, began: Time) -> Self {
        Self {
            began,
            now: began,
            next_sweep: began,
            processes: Processes::new(settings.limits.processes),
            process_count: 0,
            stitcher: Stitcher::default(),
            published: HashMap::default(),
            episode_count: 0,
            unjudged: BTreeSet::new(),
            uncollected: Vec::new(),
            targets: Targets::new(settings.limits.targets),
            archive: Archive::new(settings.limits.episodes),
            lost_events: 0,
            settings,
        }
    }

    pub fn handle(&mut self, observation: &Observation) {
        self.now = self.now.max(observation.at());
        match observation {
            Observation::Tick(_) => {}
            Observation::Forked(process) => {
                self.process_count += 1;
                self.processes.forked(process);
            }
            Observation::Executed(process) => self.process_count += u64::from(self.processes.executed(process)),
            &Observation::Exited { at, pid, exit } => {
                if let Some(process) =
                    self.processes.exited(pid, at, exit).and_then(|serial| self.processes.get(serial))
                {
                    self.stitcher.exited(process, &self.settings);
                }
            }
            Observation::Attempt(attempt) => self.attempt(attempt),
            Observation::Served(served) => {
                self.targets
                    .of(&served.target)
                    .replace(Counts::default(), Counts { attempts: served.count, ..Counts::default() });
            }
            &Observation::Lost { since, until, events } => {
                self.lost_events = self.lost_events.saturating_add(events);
                self.stitcher.lost(since, until);
            }
        }
        if self.now >= self.next_sweep {
            self.next_sweep = self.now + SWEEP_EVERY;
            self.stitcher.sweep(self.now, &self.settings);
            self.processes.forget_dead(self.now, self.settings.stitching.quiet_at_most * 2);
        }
        self.publish_changes();
    }

    fn attempt(&mut self, attempt: &Attempt) {
        if attempt.count == 0 || attempt.target.is_optional_service() {
            return;
        }
        // Local successes are not seen, nor most local failures, so there only episodes are counted.
        if !attempt.target.is_local() {
            let failures = attempt.failure.map_or(0, |_| attempt.count);
            self.targets
                .of(&attempt.target)
                .replace(Counts::default(), Counts { attempts: attempt.count, failures, retries: 0 });
        }
        let process = self.processes.resolve(attempt.pid);
        self.stitcher.attempt(attempt, process, &self.processes, &self.settings);
    }

    fn publish_changes(&mut self) {
        let mut changes = std::mem::take(&mut self.stitcher.changes);
        for id in changes.touched.drain(..) {
            let open = self.stitcher.get(id).or_else(|| changes.closed.iter().find(|closed| closed.id == id));
            let Some(open) = open.filter(|open| open.episode.is_retrying()) else {
                self.unjudged.remove(&id);
                if let Some(withdrawn) = self.published.remove(&id) {
                    self.targets.of(&withdrawn.target).replace(withdrawn.counted, Counts::default());
                }
                continue;
            };
            let published = self.published.entry(id).or_insert_with(|| {
                self.episode_count += 1;
                Published {
                    id: self.episode_count,
                    target: open.target.clone(),
                    counted: Counts::default(),
                    announced: Vec::new(),
                }
            });
            let attempts = if open.target.is_local() { open.episode.attempts } else { 0 };
            let failures = attempts.saturating_sub(open.episode.recovered().into());
            let counts = Counts { attempts, failures, retries: open.episode.attempts - 1 };
            self.targets.of(&open.target).replace(std::mem::replace(&mut published.counted, counts), counts);
            self.unjudged.insert(id);
        }
        for closed in changes.closed.drain(..) {
            self.unjudged.remove(&closed.id);
            if let Some(mut published) = self.published.remove(&closed.id) {
                let judged = self.judge(&closed, published.id, false);
                announce(&judged.findings, &mut published, &mut self.uncollected);
                self.archive.add(judged);
            }
        }
        self.stitcher.changes = changes;
    }

    /// The findings that have arisen or grown worse since the last call.
    pub fn poll_findings(&mut self) -> Vec<Finding> {
        for id in std::mem::take(&mut self.unjudged) {
            let Some((open, published)) = self.stitcher.get(id).zip(self.published.get(&id)) else { continue };
            if open.is_settled() {
                let findings = self.judge(open, published.id, true).findings;
                self.published.entry(id).and_modify(|published| announce(&findings, published, &mut self.uncollected));
            }
        }
        std::mem::take(&mut self.uncollected)
    }

    /// Everything so far, with loops that are still open as they stand.
    pub fn report(&self) -> Report {
        let mut archive = self.archive.clone();
        for open in self.stitcher.open() {
            if let Some(published) = self.published.get(&open.id) {
                archive.add(self.judge(open, published.id, open.deadline(&self.settings) >= self.now));
            }
        }
        let (judged, omitted_episodes) = archive.into_ranked();
        let (episodes, findings): (Vec<_>, Vec<_>) =
            judged.into_iter().map(|judged| (judged.episode, judged.findings)).unzip();
        let mut findings: Vec<Finding> = findings.into_iter().flatten().collect();
        findings.sort_by_key(|finding| Reverse(finding.severity));
        Report {
            lost_events: self.lost_events,
            evictions: self.stitcher.evicted + self.processes.evicted,
            processes: self.process_count,
            omitted_episodes,
            episodes,
            targets: self.targets.report(),
            findings,
        }
    }

    fn judge(&self, open: &Loop, id: u64, may_go_on: bool) -> Judged {
        let (episode, delays) = (&open.episode, &open.episode.delays);
        let actor = self.processes.get(open.actor.serial).unwrap_or(&open.actor);
        let outcome = match actor.ended {
            _ if episode.recovered() => Outcome::Recovered,
            // Stopped while its next attempt was still to be expected.
            Some((at, exit)) if exit.is_interruption() && open.expects_retry_at(at) => Outcome::Ongoing,
            None if may_go_on && open.expects_retry_at(self.now) => Outcome::Ongoing,
            _ => Outcome::GaveUp,
        };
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
            outcome,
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
            doubt: episode.doubt().map(str::to_owned),
            call_site: None,
        };
        Judged { findings: findings::judge(episode, &report, &self.settings.findings), episode: report }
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
