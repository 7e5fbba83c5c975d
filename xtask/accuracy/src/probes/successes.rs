//! The probes only count successes. After a failure they also send the next matching one, to show a retry recover.

use std::collections::HashMap;

use retry_core::model::{CallId, Caller, Event};
use retry_core::{Attempt, Failure, Observation, Served};

const MOST_WANTED: u32 = 1024;
const WANTED_AFTER_TIMEOUT: u32 = 3;

#[derive(PartialEq, Eq, Hash)]
enum Wanted {
    Request(u64),
    AfterRefusal,
    AfterTimeout,
    OfCall(CallId),
    /// In an event loop.
    AfterTimer,
}

/// Those of one process on one target. Each attempt is taken to have a connection of its own.
#[derive(Default)]
pub struct Successes {
    wanted: HashMap<Wanted, u32>,
    counted: Option<Served>,
    lines: u64,
}

impl Successes {
    /// Takes note of any attempt, and counts it if it is not to be sent.
    pub fn is_sent(&mut self, attempt: &Attempt, caller: &Caller) -> bool {
        let retry = if caller.is_event_loop { Some(Wanted::AfterTimer) } else { caller.call.map(Wanted::OfCall) };
        let line = attempt.request.as_ref().map(|request| request.head);
        let own = line.map_or(Wanted::AfterRefusal, Wanted::Request);
        if let Some(failure) = attempt.failure {
            [own].into_iter().chain(retry).for_each(|what| self.want(what, 1));
            self.want(Wanted::AfterTimeout, if failure == Failure::Timeout { WANTED_AFTER_TIMEOUT } else { 0 });
            return true;
        }
        let may_be_retry = !caller.is_event_loop || caller.thread.is_some_and(|thread| thread.woke_on_timer);
        let is_retry = retry.is_some_and(|retry| may_be_retry && self.take(&retry));
        if is_retry | self.take(&own) | self.take(&Wanted::AfterRefusal) | self.take(&Wanted::AfterTimeout) {
            return true;
        }
        self.lines |= line.map_or(0, |line| 1 << (line % 64));
        let (count, first) = self.counted.as_ref().map_or((0, attempt.end), |served| (served.count, served.first));
        let (pid, target) = (attempt.pid, attempt.target.clone());
        self.counted = Some(Served { pid, target, count: count + 1, first, last: attempt.end, lines: self.lines });
        false
    }

    pub fn take_counted(&mut self) -> Option<Event> {
        self.counted.take().map(|served| Observation::Served(served).into())
    }

    fn want(&mut self, what: Wanted, more: u32) {
        let wanted = self.wanted.entry(what).or_default();
        *wanted = (*wanted + more).min(MOST_WANTED);
    }

    fn take(&mut self, what: &Wanted) -> bool {
        self.wanted.get_mut(what).filter(|wanted| **wanted > 0).map(|wanted| *wanted -= 1).is_some()
    }
}
