//! Puts observations into the order that the engine expects.

use crate::{Observation, Span, Time};

#[derive(Default)]
pub struct Sequencer {
    /// In any order.
    pub waiting: Vec<Observation>,
    released_until: Time,
}

impl Sequencer {
    /// How long after its moment an event may still be on its way from another processor.
    pub const LONGEST_STRAGGLE: Span = Span::millis(5);

    /// Gives out, in order, all up to a moment before which no more is expected.
    pub fn release(&mut self, settled: Time) -> Vec<Observation> {
        // A run of counted failures began in time even if it ends later, and a healthy count has no order to keep.
        let is_ready = |observation: &mut Observation| match observation {
            Observation::Attempt(attempt) if attempt.busy.is_some() => attempt.start <= settled,
            Observation::Served(_) => true,
            _ => observation.at() <= settled,
        };
        let mut ready: Vec<_> = self.waiting.extract_if(.., is_ready).collect();
        // A success that comes too late to end its episode does the same harm as one that is lost.
        let until = self.released_until + Span(1);
        let doubts = ready.iter().filter_map(|observation| match observation {
            Observation::Attempt(late) if late.failure.is_none() && late.end < self.released_until => {
                Some(Observation::Lost { since: late.end, until, events: 0, pid: Some(late.pid) })
            }
            _ => None,
        });
        ready.extend(doubts.collect::<Vec<_>>());
        ready.sort_by_key(Observation::at);
        self.released_until = self.released_until.max(settled);
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Address, Attempt, Failure, Pid, Served, Target};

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
