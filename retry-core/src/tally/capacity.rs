//! What a target can serve. That shows only while it is offered more: as it works off a backlog, or sheds an excess.

use super::timeline::{Timeline, is_well_above};
use crate::model::{Attempt, Failure, Span, Time};

const FEWEST_IN_BACKLOG: u64 = 12;

/// Successes in a row that came after a time-out, and had each waited for a good part of one.
#[derive(Clone, Copy)]
struct Backlog {
    since: Time,
    first_latency: Span,
    served: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Capacity {
    /// The length of the last time-out, until the backlog behind it has gone.
    timeout: Option<Span>,
    backlog: Option<Backlog>,
    /// The rate of the backlog that was measured over the most successes, and how many.
    draining: Option<(f64, u64)>,
    shedding: Option<f64>,
}

impl Capacity {
    pub fn attempted(&mut self, attempt: &Attempt, healthy_rate: impl Fn() -> Option<f64>) {
        let latency = attempt.end - attempt.start;
        if attempt.failure == Some(Failure::Timeout) {
            (self.timeout, self.backlog) = (Some(latency), None);
        } else if attempt.failure.is_some() || self.timeout.is_none_or(|timeout| latency < timeout / 5) {
            (self.timeout, self.backlog) = (None, None);
        } else {
            let backlog = self.backlog.get_or_insert(Backlog { since: attempt.end, first_latency: latency, served: 0 });
            let rate = backlog.served as f64 / (attempt.end - backlog.since).max(Span::micros(100)).as_seconds();
            // A target that is always this slow has no queue, and its latency does not fall.
            let is_draining = latency * 4 <= backlog.first_latency * 3;
            let is_best = backlog.served >= self.draining.map_or(FEWEST_IN_BACKLOG, |(_, served)| served);
            if is_draining && is_best && healthy_rate().is_some_and(|healthy| rate > healthy * 1.1) {
                self.draining = Some((rate, backlog.served));
            }
            backlog.served += 1;
        }
    }

    pub fn second_closed(&mut self, timeline: &Timeline) {
        let Some(healthy) = timeline.healthy_rate() else { return };
        // Only the middle one of three such seconds is sure to have been full.
        let running =
            timeline.running(|second| second.shed * 10.0 > second.attempts && is_well_above(second.goodput, healthy));
        if let Some(middle) = timeline.last(2).next().filter(|_| running >= 3) {
            self.shedding = Some(self.shedding.unwrap_or(0.0).max(middle.goodput));
        }
    }

    pub fn per_second(&self) -> Option<f64> {
        self.shedding.or(self.draining.map(|(rate, _)| rate))
    }
}
