//! The first release's ways to feed the engine, which know only observations.

use crate::model::{Caller, Event, EventQueue, Observation, Span, Time};
use crate::protocols::{Listener, Piece};

/// As [`EventQueue`], for observations.
#[derive(Default)]
pub struct Sequencer {
    /// In any order.
    pub waiting: Vec<Observation>,
    queue: EventQueue,
}

impl Sequencer {
    /// How long after its moment an event may still be on its way from another processor.
    pub const LONGEST_STRAGGLE: Span = EventQueue::LONGEST_STRAGGLE;

    /// Gives out, in order, all up to a moment before which no more is expected.
    pub fn release(&mut self, settled: Time) -> Vec<Observation> {
        self.queue.waiting.extend(self.waiting.drain(..).map(Event::from));
        let ready = self.queue.release(settled);
        self.waiting.extend(self.queue.waiting.drain(..).filter_map(Event::into_observation));
        ready.into_iter().filter_map(Event::into_observation).collect()
    }
}

impl Listener {
    /// As [`read`](Self::read), for a piece whose caller is not known.
    pub fn take(&mut self, piece: &Piece, out: &mut Vec<Observation>) {
        let mut events = Vec::new();
        self.read(&piece.into(), Caller::default(), &mut events);
        out.extend(events.into_iter().filter_map(Event::into_observation));
    }

    /// As [`flush`](Self::flush), without the callers.
    pub fn tick(&mut self, now: Time, out: &mut Vec<Observation>) -> Time {
        let mut events = Vec::new();
        let settled = self.flush(now, &mut events);
        out.extend(events.into_iter().filter_map(Event::into_observation));
        settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Address, Attempt, Failure, Pid, Served, Target};

    fn attempt(at: u64, failure: Option<Failure>) -> Attempt {
        Attempt::bare(Pid(1), Target { address: Address::Descriptor(3), scope: None }, Time(at), failure)
    }

    #[test]
    fn only_counts_leave_before_their_time() {
        let one = attempt(20, Some(Failure::Closed));
        let run = |start| Observation::Attempt(Attempt { start: Time(start), busy: Some(Span::ZERO), ..one.clone() });
        let served =
            Served { pid: Pid(1), target: one.target.clone(), count: 1, first: Time(30), last: Time(30), lines: 0 };
        let waiting = vec![Observation::Served(served.clone()), run(10), run(11), Observation::Attempt(one.clone())];
        assert_eq!(
            Sequencer { waiting, ..Sequencer::default() }.release(Time(10)),
            [run(10), Observation::Served(served)]
        );
    }

    #[test]
    fn a_success_past_the_bound_casts_doubt_on_its_process() {
        let mut sequencer = Sequencer::default();
        sequencer.release(Time(10));
        sequencer
            .waiting
            .extend([attempt(8, Some(Failure::Closed)), attempt(9, None), attempt(10, None)].map(Observation::Attempt));
        let mut doubts = sequencer.release(Time(20));
        doubts.retain(|observation| !matches!(observation, Observation::Attempt(_)));
        assert_eq!(doubts, [Observation::Lost { since: Time(9), until: Time(11), events: 0, pid: Some(Pid(1)) }]);
    }
}
