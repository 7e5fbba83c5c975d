//! How often a server asks each peer of its own accord while all is well, as a health check does. Its users' traffic
//! hides that pace, so it is taken from the sampled attempts that were for no request.

use crate::model::{Span, Target, Time};

const MOST_PEERS: usize = 32;
/// Attempts closer than this belong to one round.
const ONE_ROUND: Span = Span::millis(100);

struct Poll {
    target: Target,
    /// When the latest began. None if it failed, or may not be the latest.
    last: Option<Time>,
    /// The shortest time between two that succeeded, and the same without the latest, which may yet fail.
    interval: Option<Span>,
    settled: Option<Span>,
}

/// Of one process.
#[derive(Default)]
pub(super) struct Polls(Vec<Poll>);

impl Polls {
    pub fn began(&mut self, target: &Target, at: Time) {
        if let Some(poll) = self.0.iter_mut().find(|poll| poll.target == *target) {
            let gap = poll.last.replace(at).map(|last| at - last).filter(|&gap| gap >= ONE_ROUND);
            (poll.settled, poll.interval) = (poll.interval, poll.interval.into_iter().chain(gap).min());
        } else if self.0.len() < MOST_PEERS {
            self.0.push(Poll { target: target.clone(), last: Some(at), interval: None, settled: None });
        }
    }

    pub fn failed(&mut self, target: &Target, start: Time) {
        let is_it = |poll: &&mut Poll| poll.target == *target && poll.last.is_some_and(|last| start - last < ONE_ROUND);
        if let Some(poll) = self.0.iter_mut().find(is_it) {
            (poll.last, poll.interval) = (None, poll.settled);
        }
    }

    /// Polls may have passed unseen, so the time to the next is no interval.
    pub fn interrupt(&mut self) {
        self.0.iter_mut().for_each(|poll| poll.last = None);
    }

    pub fn interval(&self, target: &Target) -> Option<Span> {
        self.0.iter().find(|poll| poll.target == *target)?.settled
    }
}
