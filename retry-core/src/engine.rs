//! Takes observations, and gives findings as they arise and a report at any time.

use std::cmp::Reverse;

use crate::findings::{Finding, nested_retries};
use crate::load::{Loads, Role};
use crate::lookalike::Nature;
use crate::lookalike::failover::Failovers;
use crate::lookalike::pace::Paces;
use crate::processes::{Processes, Serial};
use crate::publisher::{Publisher, Scene};
use crate::report::{Outcome, Report};
use crate::stitch::{Loop, Stitched, Stitcher};
use crate::targets::{Counts, Targets};
use crate::{Attempt, Observation, Served, Settings, Span, Time};

const SWEEP_EVERY: Span = Span::millis(500);
/// How long another replica may take to make a failure good.
const SLOWEST_REPLICA: Span = Span::seconds(30);

pub struct Engine {
    settings: Settings,
    began: Time,
    now: Time,
    next_sweep: Time,
    processes: Processes,
    process_count: u64,
    stitcher: Stitcher,
    paces: Paces,
    failovers: Failovers,
    nesting: nested_retries::Tracker,
    publisher: Publisher,
    targets: Targets,
    loads: Loads,
    lost_events: u64,
}

macro_rules! scene {
    ($engine:expr) => {
        &Scene { processes: &$engine.processes, settings: &$engine.settings, began: $engine.began, now: $engine.now }
    };
}

impl Engine {
    pub fn new(settings: Settings, began: Time) -> Self {
        let limits = &settings.limits;
        Self {
            began,
            now: began,
            next_sweep: began,
            processes: Processes::new(limits.processes),
            process_count: 0,
            stitcher: Stitcher::default(),
            paces: Paces::new(limits.paces),
            failovers: Failovers::default(),
            nesting: nested_retries::Tracker::default(),
            publisher: Publisher::new(limits.episodes),
            targets: Targets::new(limits.targets),
            loads: Loads::new(limits.loads, began),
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
            Observation::Served(served) => self.served(served),
            &Observation::Lost { since, until, events } => {
                self.lost_events = self.lost_events.saturating_add(events);
                self.stitcher.lost(since, until);
            }
        }
        if self.now >= self.next_sweep {
            self.next_sweep = self.now + SWEEP_EVERY;
            self.stitcher.sweep(self.now, &self.settings);
            self.processes.forget_dead(self.now, self.settings.stitching.quiet_at_most * 2);
            self.failovers.forget_before(self.now - SLOWEST_REPLICA);
            self.loads.advance(self.now, false, &self.settings.findings);
        }
        self.publish_changes();
    }

    fn served(&mut self, served: &Served) {
        self.targets.of(&served.target).add(Counts { attempts: served.count, ..Counts::default() });
        let process = self.processes.resolve(served.pid);
        let Some(process) = self.processes.get(process) else { return };
        self.paces.succeeded(process, &served.target, served.count, [served.first, served.last], Some(served.lines));
        self.loads.of(&served.target, served.first, self.now, &self.settings.findings).served(served, &process.name);
    }

    fn attempt(&mut self, attempt: &Attempt) {
        if attempt.count == 0 || attempt.target.is_optional_service() {
            return;
        }
        let process = self.processes.resolve(attempt.pid);
        if !attempt.target.is_local() {
            self.count_exchange(attempt, process);
        }
        let stitched = self.stitcher.attempt(attempt, process, &self.processes, &self.paces, &self.settings);
        if !attempt.target.is_local() {
            self.weigh_exchange(attempt, process, stitched);
        }
    }

    /// What must be known of an attempt on a peer before it is stitched.
    fn count_exchange(&mut self, attempt: &Attempt, process: Serial) {
        let (target, rules) = (&attempt.target, &self.settings.lookalikes);
        let failures = attempt.failure.map_or(0, |_| attempt.count);
        self.targets.of(target).add(Counts { attempts: attempt.count, failures, ..Counts::default() });
        let Some(known) = self.processes.get(process) else { return };
        if attempt.failure.is_some() {
            return self.paces.failed(known, target, attempt.count, attempt.end);
        }
        let interval = self.paces.interval(known, target, rules);
        for id in self.failovers.succeeded(process, attempt, interval, rules.failover_within) {
            self.stitcher.failed_over(id);
        }
        self.paces.succeeded(known, target, attempt.count, [attempt.end; 2], None);
    }

    /// Adds a stitched attempt to its peer's load.
    fn weigh_exchange(&mut self, attempt: &Attempt, process: Serial, stitched: Option<Stitched>) {
        let Some(known) = self.processes.get(process) else { return };
        let (rules, mut role, mut nesting) = (&self.settings.findings, Role::First, None);
        if let Some(Stitched { id, previous, is_overflow }) = stitched
            && let Some(open) = self.stitcher.get_mut(id)
        {
            let nature = open.episode.nature();
            let is_alike = open.episode.is_like_usual_calls();
            let starts_call =
                open.episode.clues.attempts_per_call.is_some_and(|each| open.episode.attempts % each == 1);
            role = match (nature, previous) {
                _ if starts_call => Role::First,
                (Nature::Retries, Some((end, was_retry))) => {
                    Role::Retry { id, previous: was_retry.then_some(end), wait: attempt.start - end, is_alike }
                }
                (_, None) if is_overflow => Role::Vague,
                (Nature::Innocent, _) | (_, None) => Role::First,
                _ => Role::Vague,
            };
            if attempt.busy.is_none() {
                nesting =
                    self.nesting.attempted(open, attempt, &rules.nested_retries).filter(|_| nature == Nature::Retries);
                if attempt.failure.is_some() {
                    self.failovers.failed(process, id, attempt, open.episode.duration() / open.episode.attempts);
                }
            }
        }
        self.loads.of(&attempt.target, attempt.end, self.now, rules).attempted(attempt, role, &known.name);
        if let Some(nesting) = nesting {
            self.loads.nested(&nesting.target, nesting.attempts, nesting.reading, self.now);
        }
    }

    fn publish_changes(&mut self) {
        for &id in &self.stitcher.changes.touched {
            self.publisher.update(id, self.stitcher.get(id), &mut self.targets);
        }
        self.stitcher.changes.touched.clear();
        for closed in self.stitcher.changes.closed.drain(..) {
            self.publisher.close(&closed, scene!(self));
            note_policy(&mut self.loads, &closed, false, scene!(self));
        }
    }

    /// The findings that have arisen or grown worse since the last call, and those on targets that have cleared.
    pub fn poll_findings(&mut self) -> Vec<Finding> {
        let mut news = self.loads.take_news();
        news.extend(self.publisher.take_news(&self.stitcher, scene!(self)));
        news
    }

    /// Everything so far, with loops that are still open as they stand.
    pub fn report(&self) -> Report {
        let rules = &self.settings.findings;
        let mut loads = self.loads.clone();
        loads.advance(self.now, true, rules);
        self.stitcher.open().for_each(|open| note_policy(&mut loads, open, true, scene!(self)));
        let (episodes, on_episodes, omitted_episodes) =
            self.publisher.archive(&self.stitcher, scene!(self)).into_ranked();
        let mut findings: Vec<_> = loads.findings().collect();
        findings.sort_by_key(|finding| finding.kind);
        findings.extend(on_episodes);
        findings.sort_by_key(|finding| Reverse(finding.severity));
        Report {
            lost_events: self.lost_events,
            evictions: self.stitcher.evicted + self.processes.evicted + loads.evicted,
            processes: self.process_count,
            omitted_episodes,
            episodes,
            targets: self.targets.report(|target, report| loads.describe(target, report, rules)),
            findings,
        }
    }
}

/// A call that met a fault shows what its program would do in an outage, even if it did not retry.
fn note_policy(loads: &mut Loads, open: &Loop, may_go_on: bool, scene: &Scene) {
    let episode = &open.episode;
    let is_one_call = episode.nature() == Nature::Retries || (episode.attempts == 1 && !episode.fails_over());
    let outcome = scene.outcome(open, may_go_on);
    if let Some(load) = loads.get_mut(&open.target)
        && is_one_call
        && episode.error().is_fault()
        && (episode.attempts > 1 || outcome == Outcome::GaveUp)
    {
        // A chain of like calls is no worse than the load that it was seen to add.
        let added = episode.clues.comparison.added_load.filter(|&added| added >= 1.0 && episode.is_like_usual_calls());
        let attempts = added.map_or(episode.attempts, |added| episode.attempts.min(added.ceil() as u64));
        let (attempts, gave_up) =
            episode.clues.attempts_per_call.map_or((attempts, outcome == Outcome::GaveUp), |each| (each, true));
        load.callers.called(&open.program, attempts, gave_up);
    }
}
