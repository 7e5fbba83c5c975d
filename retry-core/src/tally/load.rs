//! One peer's load over time, who causes it, and what it would be in an outage.

use std::sync::Arc;

use super::callers::Callers;
use super::capacity::Capacity;
use super::timeline::{self, Second, Timeline, rounded};
use crate::link::LoopId;
use crate::model::report::{Forecast, LoadReport, Series};
use crate::model::{Attempt, Class, Failure, Replies, Served, Span, Time, Unread};

/// The sliding window of the reported rates.
const WINDOW: usize = 10;

/// What an attempt is to the load.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    First,
    /// It follows a like failure, and may or may not be its retry.
    Vague,
    /// The same in a server, where a rise in load may be its own callers'.
    Unconfirmed,
    Retry {
        id: LoopId,
        /// When the loop last retried, if it has.
        previous: Option<Time>,
        wait: Span,
        is_shown: bool,
    },
}

#[derive(Clone)]
pub(crate) struct Load {
    pub timeline: Timeline,
    pub callers: Callers,
    capacity: Capacity,
    pub(super) active_at: Time,
    /// When an attempt last succeeded.
    pub served_at: Option<Time>,
    /// Above zero while a finding about it stands, and the higher the worse that is.
    pub(super) priority: u8,
    latest_fault: Option<Failure>,
    /// The same, or a refused login while there are no faults.
    pub latest_unserved: Option<Failure>,
    /// Why its latest unread replies were not read, and the most that has been read to be served in a second.
    replies: Replies,
    peak_read: f64,
    /// Inferred retries that are still to be counted. It is negative for those that have been counted as linked first.
    uncounted: f64,
    /// Those of the present rise in load that have been counted, and not linked since.
    unconfirmed: u64,
    /// The most attempts for each call that a rise in load has been seen to make.
    inferred_amplification: f64,
    /// The same for a rise that was too brief to show its full height.
    brief_amplification: f64,
}

impl Load {
    pub(super) fn new(at: Time) -> Self {
        Self {
            timeline: Timeline::new(at),
            callers: Callers::default(),
            capacity: Capacity::default(),
            active_at: at,
            served_at: None,
            priority: 0,
            latest_fault: None,
            latest_unserved: None,
            replies: Replies::Read,
            peak_read: 0.0,
            uncounted: 0.0,
            unconfirmed: 0,
            inferred_amplification: 0.0,
            brief_amplification: 0.0,
        }
    }

    pub fn served(&mut self, served: &Served, busy: Option<Span>, caller: &Arc<str>) {
        self.active_at = self.active_at.max(served.last);
        self.served_at = self.served_at.max(Some(served.last));
        self.callers.attempted(caller, served.count, 0);
        self.timeline.count(served.count, [served.first, served.last], |second, share| {
            second.goodput += share;
            if let Some(busy) = busy {
                second.timed += share;
                second.busy_s += busy.as_seconds() * share / served.count.max(1) as f64;
            }
        });
    }

    pub fn unread(&mut self, unread: &Unread) {
        self.replies = unread.replies;
        self.timeline.count_unread(unread.count, [unread.first, unread.last]);
    }

    /// None if all its latest replies were read.
    pub fn unread_rate(&self) -> Option<(Replies, f64)> {
        let rate = Second::mean(self.timeline.last(WINDOW)).unread;
        (rate > 0.0).then(|| (self.replies, rounded(rate)))
    }

    pub fn attempted(&mut self, attempt: &Attempt, role: Role, caller: &Arc<str>) {
        let Attempt { count, start, end, failure, .. } = *attempt;
        self.active_at = self.active_at.max(end);
        self.served_at = self.served_at.max(failure.is_none().then_some(end));
        self.latest_fault = failure.filter(|it| it.is_fault()).or(self.latest_fault);
        self.latest_unserved =
            failure.filter(|it| it.is_fault() || (it.is_denial() && !self.is_failing())).or(self.latest_unserved);
        self.callers.attempted(caller, count, if matches!(role, Role::First) { 0 } else { count });
        if let Some(failure) = failure {
            self.callers.failed(caller, count);
            self.timeline.note_failure(failure, start, end);
        }
        self.capacity.attempted(attempt, || self.timeline.healthy_rate());
        let waited = attempt.busy.map_or(end - start, |busy| busy / count);
        let origin = self.timeline.closed_until;
        let second_of = |at: Time| (at >= origin).then(|| (at - origin).0 / timeline::SECOND.0);
        self.timeline.count(count, [if count > 1 { start } else { end }, end], |second, share| {
            match failure.map(Failure::class) {
                None => second.goodput += share,
                Some(Class::Late) => {
                    second.timeouts += share;
                    second.first_timeouts += if matches!(role, Role::First) { share as f32 } else { 0.0 };
                    second.waited_s = second.waited_s.max(waited.as_seconds() as u32);
                }
                Some(Class::Shed) => second.shed += share,
                Some(_) => {}
            }
            second.faults += if failure.is_some_and(Failure::is_fault) { share } else { 0.0 };
            second.denials += if failure.is_some_and(Failure::is_denial) { share } else { 0.0 };
            match role {
                Role::First => {}
                Role::Vague => second.vague += share,
                Role::Unconfirmed => second.suspected += share,
                Role::Retry { previous, is_shown, .. } => {
                    second.shown += if is_shown { share } else { 0.0 };
                    second.retries += share;
                    second.loops += u32::from(previous.is_none_or(|previous| second_of(previous) != second_of(end)));
                    second.new_loops += u32::from(previous.is_none());
                }
            }
        });
    }

    /// Closes the seconds that have ended. `each_second` gives its priority.
    pub(super) fn advance(&mut self, now: Time, is_final: bool, mut each_second: impl FnMut(&mut Self) -> u8) {
        while self.timeline.close_one(now, is_final) {
            let second = self.timeline.closed[self.timeline.closed.len() - 1];
            self.peak_read = self.peak_read.max(second.read_goodput());
            if self.latest_unserved.is_some() || second.retries > 0.0 {
                self.weigh(&second);
            }
            self.priority = each_second(self);
            self.callers.age_one_second();
            self.timeline.skip_silence(now);
        }
    }

    fn weigh(&mut self, second: &Second) {
        self.capacity.second_closed(&self.timeline);
        self.callers.is_inferring = self.timeline.last(WINDOW).any(|second| second.inferred + second.suspected > 0.0);
        self.uncounted = if second.inferred > 0.0 { self.uncounted + second.inferred } else { self.uncounted.max(0.0) };
        if second.attempts > 0.0 && self.timeline.closed.iter().all(|second| second.inferred == 0.0) {
            self.unconfirmed = 0;
        }
        match self.timeline.running(|second| second.inferred > 0.0) {
            0 => {}
            1 | 2 => self.brief_amplification = self.brief_amplification.max(second.amplification()),
            _ => {
                let amplification = Second::mean(self.timeline.last(3)).amplification();
                self.inferred_amplification = self.inferred_amplification.max(amplification);
            }
        }
    }

    /// The whole retries that have been inferred since the last call.
    pub(super) fn take_inferred(&mut self) -> u64 {
        let whole = self.uncounted.round().max(0.0);
        self.uncounted -= whole;
        self.unconfirmed = self.unconfirmed.saturating_add(whole as u64);
        whole as u64
    }

    /// Takes retries that were linked late, and says how many of them had been counted as inferred meanwhile.
    pub(super) fn confirm(&mut self, retries: u64) -> u64 {
        let inferred = retries.min(self.unconfirmed);
        self.unconfirmed -= inferred;
        self.uncounted -= (retries - inferred) as f64;
        inferred
    }

    /// `budget` gives the retries that a second may have.
    pub fn rates(&self, budget: impl Fn(&Second) -> f64) -> LoadReport {
        let recent = Second::mean(self.timeline.last(WINDOW));
        LoadReport {
            window_ms: (timeline::SECOND * self.timeline.last(WINDOW).count() as u64).as_millis(),
            first_attempts_per_s: rounded(recent.first_attempts()),
            retries_per_s: rounded(recent.retries),
            goodput_per_s: rounded(recent.read_goodput()),
            faults_per_s: rounded(recent.faults),
            fault: self.latest_fault.filter(|_| recent.faults > 0.0).map(|fault| fault.to_string()),
            amplification: rounded(recent.amplification()),
            budget_used: (100.0 * recent.retries / budget(&recent).max(0.01)).round() / 100.0 + 0.0,
            inferred: recent.inferred > 0.0,
            top_retrier: self.callers.loudest().filter(|_| recent.retries > 0.0).map(|(name, _)| name.to_string()),
            healthy_per_s: self.timeline.healthy_rate().map(rounded),
            peak_goodput_per_s: rounded(self.timeline.peak_goodput.min(self.peak_read)),
        }
    }

    /// Whether it has met a fault within the window of its rates.
    pub fn is_failing(&self) -> bool {
        self.timeline.last(WINDOW).any(|second| second.faults > 0.0)
    }

    pub fn series(&self, began: Time) -> Series {
        let line = |of: fn(&Second) -> f64| self.timeline.closed.iter().map(|second| rounded(of(second))).collect();
        let start = self.timeline.closed_until - timeline::SECOND * self.timeline.closed.len() as u64;
        Series {
            start_ms: (start - began).as_millis(),
            step_ms: timeline::SECOND.as_millis(),
            first_attempts: line(Second::first_attempts),
            retries: line(|second| second.retries),
            goodput: line(Second::read_goodput),
        }
    }

    /// `nested` is a caller whose attempts other services multiply, with the number that they make of one call.
    pub fn forecast(&self, nested: Option<(&str, u64)>) -> Option<Forecast> {
        let is_brief = self.inferred_amplification == 0.0;
        let from_load = if is_brief { self.brief_amplification } else { self.inferred_amplification };
        let (seen, is_lower_bound) = self.callers.worst_case(nested).or((from_load > 0.0).then_some((1.0, is_brief)))?;
        let amplification = seen.max(from_load);
        // A target that has since served more than when it was pushed has shown that it can.
        let capacity = self.capacity.per_second().map(|capacity| capacity.max(self.timeline.peak_goodput));
        Some(Forecast {
            amplification: rounded(amplification),
            at_least: is_lower_bound,
            inferred: amplification > seen,
            attempts_per_s: self.timeline.healthy_rate().map(|rate| rounded(rate * amplification)),
            capacity_per_s: capacity.map(rounded),
            hidden_capacity_per_s: capacity.map(|capacity| rounded(capacity / amplification)),
        })
    }
}
