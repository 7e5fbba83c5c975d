//! Puts events into the order that the engine expects.

use super::{Event, Observation, Span, Time};

/// Events that wait for those of other processors, which may have happened earlier.
#[derive(Default)]
pub struct EventQueue {
    /// In any order.
    pub waiting: Vec<Event>,
    released_until: Time,
}

impl EventQueue {
    /// How long after its moment an event may still be on its way from another processor.
    pub const LONGEST_STRAGGLE: Span = Span::millis(5);

    /// Gives out, in order, all up to a moment before which no more is expected.
    pub fn release(&mut self, settled: Time) -> Vec<Event> {
        // A run of counted failures began in time even if it ends later, and a healthy count has no order to keep.
        let is_ready = |event: &mut Event| match event.attempt() {
            Some(attempt) if attempt.busy.is_some() => attempt.start <= settled,
            _ => event.served().is_some() || matches!(event, Event::Unread(_)) || event.at() <= settled,
        };
        let mut ready: Vec<_> = self.waiting.extract_if(.., is_ready).collect();
        // A success that comes too late to end its episode does the same harm as one that is lost.
        let until = self.released_until + Span(1);
        let late =
            ready.iter().filter_map(Event::attempt).filter(|it| it.failure.is_none() && it.end < self.released_until);
        let doubts =
            late.map(|late| Observation::Lost { since: late.end, until, events: 0, pid: Some(late.pid) }.into());
        ready.extend(doubts.collect::<Vec<_>>());
        // Of a count of successes, the engine must first know how many were not read.
        ready.sort_by_key(|event| (event.at(), !matches!(event, Event::Unread(_))));
        self.released_until = self.released_until.max(settled);
        ready
    }
}
