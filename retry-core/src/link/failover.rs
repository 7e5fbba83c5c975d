//! Failures that were made good at once by another replica, or by the same host's other address.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::LoopId;
use crate::context::processes::Serial;
use crate::model::{Address, Attempt, Failure, Span, Target, Time};

const MOST_PER_PROCESS: usize = 64;
/// At a faster pace than this, chance puts a success right after any failure, and only their numbers can tell.
const CROWDED: Span = Span::millis(1);

struct Unfollowed {
    id: LoopId,
    target: Target,
    operation: Option<Arc<str>>,
    start: Time,
    end: Time,
    timed_out: bool,
    /// Between its loop's attempts.
    spacing: Span,
}

/// Each process's latest failures.
#[derive(Default)]
pub(crate) struct Failovers(HashMap<Serial, VecDeque<Unfollowed>>);

impl Failovers {
    pub fn failed(&mut self, process: Serial, id: LoopId, attempt: &Attempt, spacing: Span) {
        if !attempt.target.is_socket() {
            return;
        }
        let recent = self.0.entry(process).or_default();
        if recent.len() == MOST_PER_PROCESS {
            recent.pop_front();
        }
        recent.push_back(Unfollowed {
            id,
            target: attempt.target.clone(),
            operation: attempt.request.as_ref().map(|request| request.operation.clone()),
            start: attempt.start,
            end: attempt.end,
            timed_out: attempt.failure == Some(Failure::Timeout),
            spacing,
        });
    }

    /// The loops whose last failure this success made good, going back through each replica that was tried.
    /// `interval` is how often the process succeeds on this target anyway.
    pub fn succeeded(
        &mut self,
        process: Serial,
        success: &Attempt,
        replicas: &[Target],
        interval: Option<Span>,
        within: Span,
    ) -> Vec<LoopId> {
        let Some(recent) = self.0.get_mut(&process).filter(|_| success.target.is_socket()) else {
            return Vec::new();
        };
        let (mut tried, mut made_good, mut next_start) = (vec![success.target.clone()], Vec::new(), success.start);
        while let Some(place) = recent.iter().rposition(|failure| {
            // Between one name's addresses, a quick success is no chance.
            let interval = interval.filter(|_| !replicas.contains(&failure.target));
            !tried.contains(&failure.target)
                && failure.asked_the_same(success)
                && (failure.lost_a_race(success) || failure.led_to(next_start, success, interval, within))
        }) {
            let Some(failure) = recent.remove(place) else { break };
            next_start = failure.start;
            tried.push(failure.target);
            made_good.push(failure.id);
        }
        made_good
    }

    pub fn forget_before(&mut self, time: Time) {
        self.0.retain(|_, recent| recent.back().is_some_and(|failure| failure.end >= time));
    }
}

impl Unfollowed {
    /// Replicas have names of their own, so only the operation is compared.
    fn asked_the_same(&self, success: &Attempt) -> bool {
        self.operation.as_ref().is_none_or(|asked| success.request.as_ref().is_some_and(|it| it.operation == *asked))
    }

    fn led_to(&self, next_start: Time, success: &Attempt, interval: Option<Span>, within: Span) -> bool {
        let gap = next_start - self.end;
        let waited = success.pauses.timer_at > self.end && gap >= CROWDED * 5;
        let is_no_chance =
            interval.is_none_or(|usual| gap * 2 <= usual || (usual < CROWDED && self.spacing <= usual * 8));
        self.end <= next_start && gap < within && !waited && is_no_chance
    }

    /// Happy Eyeballs: a second address is tried while the first is silent, which is then abandoned.
    fn lost_a_race(&self, success: &Attempt) -> bool {
        let ports_match = matches!(
            (&self.target.address, &success.target.address),
            (Address::Peer(first), Address::Peer(second)) if first.port() == second.port()
        );
        self.timed_out && self.operation.is_none() && ports_match && (self.start..self.end).contains(&success.start)
    }
}
