//! A run's attempts, set against those of the untouched run. That tells a retry from the next call, and many calls that
//! each gave up from one that never did.

use super::{End, Evidence, Fault, Point};

pub(super) struct Account {
    /// The program made attempts that it does not make untouched: here, and on other peers.
    pub has_added: bool,
    pub has_moved: bool,
    /// Some attempt got past the faults.
    pub was_served: bool,
    /// Attempts that were served when untouched, and now were not.
    pub unserved: u64,
    /// There are no more faults to come.
    pub is_spent: bool,
    /// How many calls shared the failures, and so how many each had, where that is known.
    pub calls: Option<u64>,
    pub each: Option<u64>,
}

impl Account {
    pub fn of(point: &Point, Evidence { fault, times, peer, progress, end, census, .. }: &Evidence) -> Self {
        let (lane, failed) = (peer.and_then(|peer| census.lane(&point.program, peer)), u64::from(progress.failed));
        // A refused attempt has not said what it asks for.
        let unread = if *fault == Fault::Refused && point.operation.is_some() { failed.min(1) } else { 0 };
        let (attempts, alike) = lane.map_or((0, 0), |lane| (lane.attempts, lane.alike(&point.operation) + unread));
        // Turns in an unknown protocol vary a little.
        let leeway = if point.operation.is_none() { point.attempts / 5 } else { 0 };
        let unserved = point.attempts.saturating_sub(attempts.saturating_sub(failed) + leeway);
        let (is_spent, has_exited) = (progress.failed >= *times, matches!(end, End::Exited(_)));
        let calls = match point.is_concurrent {
            _ if !point.has_later_calls() || failed == 1 => Some(1),
            true if has_exited && !is_spent => Some(unserved.max(1)),
            true => Some(point.remaining.min(failed).max(1)),
            false if *end == End::Capless => Some(1),
            false => (is_spent && has_exited).then_some(unserved.max(1)),
        };
        Self {
            has_added: alike > point.alike || (failed > 1 && attempts > point.attempts),
            has_moved: census.elsewhere(&point.program, lane) > point.elsewhere,
            was_served: attempts > failed,
            unserved,
            is_spent,
            calls,
            each: calls.map(|calls| (failed + calls / 2) / calls),
        }
    }
}
