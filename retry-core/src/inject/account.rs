//! A run's attempts, set against those of the untouched run. That tells a retry from the next call, and many calls that
//! each gave up from one that never did.

use super::{End, Evidence, Fault, Point, Trial};

/// More would hide whole calls that gave up, and their failures would pass for one call's.
const MOST_LEEWAY: u64 = 3;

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
    /// Attempts that got past the faults, if consecutive calls used those up and the command then ran to its end.
    pub served_after: Option<u64>,
    /// How many calls shared the failures, and so how many each had, where that is known.
    pub calls: Option<u64>,
    pub each: Option<u64>,
}

impl Account {
    /// `last` is the run before, with fewer of the same fault.
    pub fn of(point: &Point, evidence: &Evidence, last: Option<&Trial>) -> Self {
        let Evidence { fault, times, peer, progress, end, census, .. } = evidence;
        let (lane, failed) = (peer.and_then(|peer| census.lane(&point.program, peer)), u64::from(progress.failed));
        // A refused attempt has not said what it asks for.
        let unread = if *fault == Fault::Refused && point.operation.is_some() { failed.min(1) } else { 0 };
        let (attempts, alike) = lane.map_or((0, 0), |lane| (lane.attempts, lane.alike(&point.operation) + unread));
        // Turns in an unknown protocol vary a little.
        let leeway = if point.operation.is_none() { (point.attempts / 5).min(MOST_LEEWAY) } else { 0 };
        let unserved = point.attempts.saturating_sub(attempts.saturating_sub(failed) + leeway);
        let (is_spent, has_exited) = (progress.failed >= *times, matches!(end, End::Exited(_)));
        let shared = last.filter(|last| last.was_shared());
        let calls = match point.is_concurrent {
            _ if !point.has_later_calls() || failed == 1 => Some(1),
            true if has_exited && !is_spent => Some(unserved.max(1)),
            true => Some(point.remaining.min(failed).max(1)),
            false if *end == End::Capless => Some(1),
            // Unless it is known to go on after a failed call, it may have stopped at its first.
            false => ((is_spent || shared.is_some()) && has_exited).then_some(unserved.max(1)),
        };
        let served_after = (is_spent && has_exited && !point.is_concurrent).then_some(attempts.saturating_sub(failed));
        // Failures that cost no further call its answer all fell to one call, which outlasted them.
        let outlasted = shared.filter(|last| served_after > Some(0) && last.served_after == served_after);
        Self {
            has_added: alike > point.alike || (failed > 1 && attempts > point.attempts),
            has_moved: census.elsewhere(&point.program, lane) > point.elsewhere,
            was_served: attempts > failed,
            unserved,
            is_spent,
            served_after,
            calls: outlasted.map_or(calls, |_| Some(1)),
            each: match outlasted {
                Some(last) => Some(failed.saturating_sub(last.failed.into())),
                None => calls.map(|calls| (failed + calls / 2) / calls),
            },
        }
    }
}
