//! Finds an attempt's place among those that are made for one message, whichever worker has it.

use super::grounds::{Link, Tie};
use super::index::Owner;
use super::likeness::Likeness;
use super::{Loop, Parent, Place, Seen, Stitcher};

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

    /// In a pool, it is not known which worker has which message. But if tasks ask different things, a request that
    /// comes again after a message has come again is that message's. None if that does not decide the attempt's place.
    pub(super) fn after_redelivery(&self, seen: &Seen) -> Option<Place> {
        let Seen { attempt, caller, process, .. } = *seen;
        let consumer = seen.consumer.filter(|it| it.has_redelivery_after(attempt.start - self.rules.quiet_at_most))?;
        let request = attempt.request.as_ref().filter(|_| !self.is_own_loop_outside_calls(seen))?;
        let asking = |&worker| self.index.asking(Owner::Process(worker), &attempt.target, request);
        let alike: Vec<&Loop> = (consumer.workers.iter().flat_map(asking))
            .filter_map(|id| self.loops.get(id).map(Box::as_ref))
            .filter(|open| open.has_ended_by(attempt))
            .collect();
        if alike.iter().any(|open| open.episode.last.is_followed_at_once_by(attempt, caller)) {
            return None;
        }
        // The message's own count keeps the tasks that ask for one popular thing from becoming one long loop.
        let redelivered = alike.iter().filter_map(|open| {
            let (last, previous) = (&open.episode.last, open.episode.grounds.redelivery);
            let is_distinct = previous > 0 || self.index.requests_vary(open.process, &open.target);
            Some((open, consumer.redelivery([last.start, last.end], previous).filter(|_| is_distinct)?))
        });
        let Some((open, redelivery)) = redelivered.min_by_key(|(open, _)| open.turn) else {
            return alike.iter().any(|open| open.episode.grounds.redelivery > 0).then_some(Place::Begins(None));
        };
        let link = Link { tie: Tie::Count, redelivery, ..Link::of(Likeness::Same) };
        Some(Place::Continues(open.id, Link { restarted: open.process != process.serial, ..link }))
    }
}
