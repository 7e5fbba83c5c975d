//! Each actor's healthy pace at each target. A health check that goes on failing at that pace adds no load, and so is
//! not retrying.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::processes::{Known, Serial};
use crate::model::time::evict_oldest_quarter;
use crate::model::{Span, Target, Time};
use crate::thresholds::Lookalikes;

const INTERVALS_KEPT: usize = 9;
const POOLED_OVER: Span = Span::seconds(10);
/// With more than this many of a flow's 64 bits set, its requests are many.
const FEW_LINES: u32 = 32;
/// A smaller share of an actor's traffic than this is lost in its noise.
const SMALLEST_SHARE: f64 = 0.2;
/// From this pace on, whatever follows a failure would have come anyway.
const BUSY: Span = Span::millis(50);
/// A new process that fails this soon after its program last attempted is taking over that traffic.
const TAKES_OVER_WITHIN: Span = Span::seconds(2);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Actor {
    Process(Serial),
    /// All runs of a program, for a shell loop.
    Program(Arc<str>),
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    successes: u64,
    failures: u64,
}

#[derive(Clone, Default)]
struct Pace {
    totals: Totals,
    active_at: Time,
    /// Before its latest failure.
    silence: Span,
    /// The last success, and the failures by then.
    last_success: Option<(Time, u64)>,
    /// Between successes with no failure among them: how many there were, the latest intervals, and their median.
    clean: u64,
    intervals: VecDeque<Span>,
    interval: Span,
    /// The same over a longer time, for callers that come in bunches: steps, and the time that they took.
    pooled: (u64, Span),
    /// The latest successes that repeated no failure: when, and how far apart attempts were then.
    fresh: Option<(Time, Span)>,
    lines: u64,
    lines_from: u64,
    first_success: Option<Time>,
    /// While its latest successes are unread: the last of them, and what was known before the first.
    unread: Option<(Time, Box<Pace>)>,
}

/// Where an actor's totals stood as a loop began, for its process and for its program.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    at: Time,
    totals: [Totals; 2],
    /// Its process has had no success, and its program was failing here until just now.
    is_taking_over: bool,
}

/// A loop beside its actor's other traffic to the target.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Comparison {
    /// Between healthy attempts, if there have been enough.
    pub interval: Option<Span>,
    /// Its failures take the place of the successes that are missing.
    pub keeps_pace: bool,
    /// They are no more than that.
    pub adds_no_load: bool,
    /// Its failures over those missing successes.
    pub added_load: Option<f64>,
    /// The actor sends many different requests while healthy, so one that is repeated stands out.
    pub requests_vary: bool,
    /// Between attempts, if the actor is busy with a few requests that often succeed.
    pub busy_spacing: Option<Span>,
    /// The actor's successes are nearly all younger than the loop.
    pub has_no_past: bool,
}

/// What is needed of the loop.
pub(crate) struct Progress {
    pub now: Time,
    pub recovered: bool,
    pub restarted: bool,
    /// The share of its time that it did not spend waiting for answers.
    pub idle_share: f64,
}

pub(crate) struct Paces {
    paces: HashMap<(Actor, Target), Pace>,
    limit: usize,
}

fn keys(process: &Known, target: &Target) -> [(Actor, Target); 2] {
    [Actor::Process(process.serial), Actor::Program(process.service.clone())].map(|actor| (actor, target.clone()))
}

impl Paces {
    pub fn new(limit: usize) -> Self {
        Self { paces: HashMap::default(), limit: limit.max(2) }
    }

    /// `lines` is set for successes that the kernel only counted.
    pub fn succeeded(&mut self, process: &Known, target: &Target, count: u64, span: [Time; 2], lines: Option<u64>) {
        self.make_room();
        for key in keys(process, target) {
            self.paces.entry(key).or_default().succeeded(count, span, lines);
        }
    }

    /// Call this before telling of them as successes.
    pub fn unread(&mut self, process: &Known, target: &Target, last: Time) {
        self.make_room();
        for key in keys(process, target) {
            let pace = self.paces.entry(key).or_default();
            let before = pace.unread.take().map_or_else(|| pace.clone().into(), |(_, before)| before);
            (pace.unread, pace.active_at) = (Some((last, before)), pace.active_at.max(last));
        }
    }

    /// A reply has been read to be an error. The unread ones just before it may have been so too, and are no healthy pace.
    pub fn forget_unread(&mut self, process: &Known, target: &Target) {
        for key in keys(process, target) {
            if let Some(pace) = self.paces.get_mut(&key)
                && let Some((_, before)) = pace.unread.take()
            {
                *pace = Pace { totals: pace.totals, ..*before };
            }
        }
    }

    pub fn failed(&mut self, process: &Known, target: &Target, count: u64, at: Time) {
        for key in keys(process, target) {
            if let Some(pace) = self.paces.get_mut(&key) {
                pace.silence = at - pace.active_at;
                (pace.totals.failures, pace.active_at) = (pace.totals.failures.saturating_add(count), at);
            }
        }
    }

    pub fn interval(&self, process: &Known, target: &Target, rules: &Lookalikes) -> Option<Span> {
        self.paces.get(&(Actor::Process(process.serial), target.clone()))?.healthy_interval(rules)
    }

    /// When the target last served the process.
    pub fn last_success(&self, process: &Known, target: &Target) -> Option<Time> {
        Some(self.paces.get(&(Actor::Process(process.serial), target.clone()))?.last_success?.0)
    }

    /// Whether the process sends many different requests there while all is well.
    pub fn requests_vary(&self, process: &Known, target: &Target) -> bool {
        self.paces.get(&(Actor::Process(process.serial), target.clone())).is_some_and(Pace::requests_vary)
    }

    pub fn mark(&self, process: &Known, target: &Target, at: Time) -> Mark {
        let paces = keys(process, target).map(|key| self.paces.get(&key));
        let was_failing = |pace: &Pace| {
            let in_a_row = pace.last_success.map_or(0, |(_, before)| pace.totals.failures - before);
            pace.silence <= TAKES_OVER_WITHIN && in_a_row > 1
        };
        Mark {
            at,
            totals: paces.map(|pace| pace.map(|pace| pace.totals).unwrap_or_default()),
            is_taking_over: matches!(paces, [None, Some(program)] if was_failing(program)),
        }
    }

    pub fn compare(
        &self,
        process: &Known,
        target: &Target,
        mark: &Mark,
        progress: &Progress,
        rules: &Lookalikes,
    ) -> Comparison {
        let which = usize::from(progress.restarted || mark.is_taking_over);
        let Some(pace) = self.paces.get(&keys(process, target)[which]) else { return Comparison::default() };
        let (before, own_success) = (mark.totals[which], u64::from(progress.recovered));
        let failing = pace.totals.failures.saturating_sub(before.failures).saturating_add(own_success) as f64;
        let others = pace.totals.successes.saturating_sub(before.successes).saturating_sub(own_success) as f64;
        let interval = pace.healthy_interval(rules);
        let expected = |interval: Span| (progress.now - mark.at).as_seconds() / interval.max(Span(1)).as_seconds();
        let fits = |interval| {
            let (missing, tolerance) = (expected(interval) - others, rules.pace_tolerance);
            // Slow failures slow down a caller that waits for each.
            (missing * progress.idle_share / tolerance..=missing * tolerance).contains(&failing)
                && failing >= expected(interval) * progress.idle_share * SMALLEST_SHARE
        };
        let pooled = interval.map(|_| pace.pooled.1 / pace.pooled.0);
        let keeps_pace = interval.is_some_and(fits) || pooled.is_some_and(fits);
        let added_load = pooled.map(|pooled| failing / (expected(pooled) - others)).filter(|&added| added > 0.0);
        let adds_no_load = added_load.is_some_and(|added| added <= rules.pace_tolerance);
        let requests_vary = pace.requests_vary();
        let is_busy = |&(at, spacing): &(Time, Span)| {
            spacing <= BUSY && mark.at - at <= BUSY * 20 && pace.lines_from >= rules.healthy_successes
        };
        let busy_spacing = pace.fresh.filter(|fresh| is_busy(fresh) && !requests_vary).map(|(_, spacing)| spacing);
        // Counts come in batches, so the time of the first says more than how many had been told by then.
        let had_time = |first: Time| interval.is_some_and(|each| mark.at - first >= each * rules.healthy_successes);
        let has_no_past = before.successes < rules.healthy_successes && !pace.first_success.is_some_and(had_time);
        Comparison { has_no_past, interval, keeps_pace, adds_no_load, added_load, requests_vary, busy_spacing }
    }

    /// Forgets the idlest quarter.
    fn make_room(&mut self) {
        if self.paces.len() + 2 > self.limit {
            evict_oldest_quarter(&mut self.paces, |pace| pace.active_at);
        }
    }
}

impl Pace {
    fn succeeded(&mut self, count: u64, [first, last]: [Time; 2], lines: Option<u64>) {
        self.unread.take_if(|(until, _)| last > *until);
        let (since, steps, failures) = match self.last_success {
            Some((at, failures)) => (at, count, self.totals.failures - failures),
            None => (first, count.saturating_sub(1), 0),
        };
        if steps > 0 && failures == 0 && last > since {
            if self.intervals.len() == INTERVALS_KEPT {
                self.intervals.pop_front();
            }
            self.intervals.push_back((last - since) / steps);
            self.clean = self.clean.saturating_add(steps);
            let (count, time) = if self.pooled.0 > 64 && self.pooled.1 > POOLED_OVER {
                (self.pooled.0 / 2, self.pooled.1 / 2)
            } else {
                self.pooled
            };
            self.pooled = (count.saturating_add(steps), time + (last - since));
            let mut sorted: Vec<_> = self.intervals.iter().copied().collect();
            self.interval = *sorted.select_nth_unstable(self.intervals.len() / 2).1;
        }
        if let Some(lines) = lines {
            (self.lines, self.lines_from) = (self.lines | lines, self.lines_from.saturating_add(count));
            if steps > 0 {
                // Single readings are noisy, so each moves the spacing only part of the way.
                let spacing = (last - since) / steps.saturating_add(failures);
                self.fresh = Some((last, self.fresh.map_or(spacing, |(_, old)| (old.min(BUSY * 2) * 3 + spacing) / 4)));
            }
        }
        self.first_success.get_or_insert(first);
        self.totals.successes = self.totals.successes.saturating_add(count);
        (self.last_success, self.active_at) = (Some((last.max(since), self.totals.failures)), last);
    }

    fn requests_vary(&self) -> bool {
        let distinct = self.lines.count_ones();
        distinct > FEW_LINES || u64::from(distinct) * 2 > self.lines_from.max(2)
    }

    fn healthy_interval(&self, rules: &Lookalikes) -> Option<Span> {
        (self.clean > 0 && self.clean.saturating_add(1) >= rules.healthy_successes).then_some(self.interval)
    }
}
