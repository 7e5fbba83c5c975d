//! Finds an attempt's place among those that are made for one message, whichever worker has it.

use super::grounds::{Link, Tie};
use super::likeness::Likeness;
use super::{Parent, Place, Seen, Stitcher};

impl Stitcher {
    /// None if the attempt is for no message.
    pub(super) fn for_message(&self, seen: &Seen) -> Option<Place> {
        let (Seen { attempt, caller, process, .. }, message) = (*seen, seen.message?);
        let is_delivery = caller.message.is_some();
        // An event loop's own retries go on whichever message it holds.
        if !is_delivery && self.is_own_loop_outside_calls(seen) {
            return None;
        }
        let there =
            self.loops_of(message.id).filter(|open| open.target == attempt.target && open.has_ended_by(attempt));
        let alike = there.filter_map(|open| Some((open, Likeness::of(open.request.as_ref(), attempt)?)));
        let repeated = alike.filter(|(open, _)| match is_delivery {
            true => caller.headers.is_retry && open.episode.last.caller.message.is_some(),
            false => open.episode.last.caller.message.is_none() && !open.is_from_elsewhere(seen, true, &self.rules),
        });
        Some(match repeated.max_by_key(|(open, likeness)| (*likeness, open.turn)) {
            Some((open, likeness)) => Place::Continues(
                open.id,
                Link { tie: Tie::Task, restarted: open.process != process.serial, ..Link::of(likeness) },
            ),
            None => Place::Begins(Some(Parent::of_message(message))),
        })
    }
}
