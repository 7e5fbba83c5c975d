//! Finds the failure that an attempt repeats although it has lost its body, as when the first attempt drained a stream.

use super::grounds::{Link, Tie};
use super::index::Owner;
use super::{Loop, Place, Seen, Stitcher};

/// A body that is no more than half as long, and shorter by this many bytes, is much shorter.
const LEAST_LOSS: u64 = 256;

impl Stitcher {
    pub(super) fn drained(&self, seen: &Seen) -> Option<Place> {
        let Seen { attempt, caller, process, .. } = *seen;
        let (request, content) = (attempt.request.as_ref()?, caller.content?);
        let call = seen.calls.of_task(caller).map(|call| call.id).or(seen.message.map(|message| message.id));
        let ids = match call {
            Some(call) => self.index.of_call(call),
            None => self.index.recent(Owner::Process(process.serial), &attempt.target),
        };
        let own = ids.iter().filter_map(|id| self.loops.get(id)).map(Box::as_ref);
        let own = own.filter(|open| open.target == attempt.target && open.episode.last.is_same_task(attempt, caller));
        let open: &Loop = own.max_by_key(|open| open.turn)?;
        let (last, before) = (&open.episode.last, open.episode.last.caller.content?);
        // The next piece of work may well be smaller, so it takes more to call a shorter body a retry than an empty one.
        let is_one_thing = call.is_some() || request.operation.starts_with("PUT");
        let is_retry =
            last.is_declared_retry(caller) || (is_one_thing && last.is_waited_for_by(attempt, caller, &self.rules));
        let is_next = caller.followed_since.is_none()
            || last.caller.followed_since.is_none()
            || !last.may_precede_other_exchanges(caller);
        let is_lost = match content {
            0 => before > 0 && (is_retry || is_next),
            _ => is_retry && content <= before / 2 && before - content >= LEAST_LOSS,
        };
        let is_same_url = open.request.as_ref().is_some_and(|asked| asked.head == request.head);
        let is_in_time = open.has_ended_by(attempt) && attempt.start <= open.deadline(&self.rules);
        let is_other =
            open.is_other_callers(seen, true, &self.rules) || open.is_from_elsewhere(seen, true, &self.rules);
        let tie = if call.is_some() { Tie::Task } else { Tie::None };
        (is_lost && is_same_url && is_in_time && !is_other)
            .then(|| Place::Continues(open.id, Link { tie, is_drained: true, ..Link::default() }))
    }
}
