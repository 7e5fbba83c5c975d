//! Finds an attempt's place among the requests that its process is serving.
//!
//! A thread or goroutine that has read a request works for that call. Where that is not known, as in an event loop,
//! requests in are set against attempts out: each open request may ask once, or as often as its route does when all is
//! well, and only an attempt beyond that is a retry.

use std::cell::LazyCell;
use std::sync::Arc;

use super::grounds::{Link, Tie};
use super::index::Owner;
use super::likeness::Likeness;
use super::{Loop, LoopId, Parent, Place, Seen, Stitcher};
use crate::context::calls::{Call, Calls};
use crate::model::{CallId, Span, Target, Task};

/// For this long after a loss, a request that was read may be missing.
const DOUBT_AFTER_LOSS: Span = Span::seconds(5);

impl Stitcher {
    pub(super) fn place(&mut self, seen: &Seen) -> Place {
        let own = seen
            .calls
            .of_task(seen.caller)
            .filter(|_| seen.caller.message.is_none())
            .and_then(|call| self.in_own_call(call, seen));
        own.or_else(|| self.for_message(seen))
            .or_else(|| self.among_open_calls(seen))
            .or_else(|| self.after_redelivery(seen))
            .unwrap_or_else(|| self.outside_calls(seen))
    }

    pub(super) fn loops_of(&self, call: CallId) -> impl Iterator<Item = &Loop> {
        self.index.of_call(call).iter().filter_map(|id| self.loops.get(id)).map(Box::as_ref)
    }

    /// The call's loops that ask what the attempt asks.
    fn alike_in<'a>(&'a self, call: &Call, seen: &'a Seen) -> impl Iterator<Item = (&'a Loop, Likeness)> + use<'a> {
        let there = self
            .loops_of(call.id)
            .filter(|open| open.target == seen.attempt.target || seen.replicas.contains(&open.target));
        there.filter_map(|open| Some((open, Likeness::of(open.request.as_ref(), seen.attempt)?)))
    }

    /// Whether the attempt may be one that the call would have made anyway.
    fn has_room(&self, call: &Call, seen: &Seen) -> bool {
        let own =
            self.alike_in(call, seen).filter(|(open, _)| open.target == seen.attempt.target && !open.is_disowned());
        let usual = |route| seen.calls.fan_outs.of(&seen.process.service, route, &seen.attempt.target);
        let made = own.filter(|(open, _)| !open.is_from_elsewhere(seen, true, &self.rules)).count();
        made == 0 || (seen.attempt.request.is_none() && call.name.as_ref().is_some_and(|route| made < usual(route)))
    }

    /// Whether the call is taken up with a failure of another peer, or its route asks only others.
    fn is_elsewhere(&self, call: &Call, calls: &Calls, service: &Arc<str>, target: &Target) -> bool {
        self.loops_of(call.id).any(|open| open.target != *target && !open.is_inherited())
            || calls.avoids(call, service, target)
    }

    fn may_continue(&self, open: &Loop, seen: &Seen) -> bool {
        let is_here = open.target == seen.attempt.target || open.may_move_to_replica(seen, &self.rules);
        is_here && open.has_ended_by(seen.attempt) && !open.is_from_elsewhere(seen, true, &self.rules)
    }

    /// None if the task has finished with its request, and is doing something else.
    fn in_own_call(&self, call: &Call, seen: &Seen) -> Option<Place> {
        let alike = self.alike_in(call, seen).filter(|(open, _)| self.may_continue(open, seen));
        let is_own = |open: &Loop| open.episode.last.is_same_task(seen.attempt, seen.caller);
        let repeated = alike.max_by_key(|(open, likeness)| (*likeness, is_own(open), open.turn)).filter(|(open, _)| {
            let (last, is_for_it) = (&open.episode.last, seen.caller.task != Task::Thread || seen.caller.is_call_known);
            let has_waited = last.is_waited_for_by(seen.attempt, seen.caller, &self.rules);
            if call.is_answered {
                has_waited || is_for_it || last.is_followed_at_once_by(seen.attempt, seen.caller)
            } else {
                has_waited
                    || seen.attempt.busy.is_some()
                    || !self.has_room(call, seen)
                    || seen.attempt.request.is_some()
            }
        });
        match repeated {
            Some((open, likeness)) => {
                Some(Place::Continues(open.id, Link::within(call, open, Tie::Task, likeness, seen)))
            }
            None => (!call.is_answered).then(|| Place::Begins(Some(Parent::new(call, Tie::Task)))),
        }
    }

    /// None if no open request explains the attempt.
    fn among_open_calls(&mut self, seen: &Seen) -> Option<Place> {
        let (calls, tie) = possible_calls(seen)?;
        let attempt = seen.attempt;
        let failures = calls.iter().flat_map(|&call| self.alike_in(call, seen).map(move |(open, it)| (call, open, it)));
        let failures: Vec<_> = failures
            .filter(|(_, open, _)| self.may_continue(open, seen) && !open.is_other_callers(seen, true, &self.rules))
            .filter(|(_, open, _)| {
                open.parent.as_ref().is_some_and(|it| it.tie != Tie::Task)
                    || !open.episode.last.is_other_task(attempt, seen.caller)
            })
            .collect();
        let link = |&(call, open, likeness): &(&Call, &Loop, Likeness), rivals: usize| {
            let tie = match tie {
                _ if seen.processes.unseen(seen.process.serial).lost > attempt.start - DOUBT_AFTER_LOSS => Tie::None,
                Tie::Count if rivals > 1 => Tie::Guess,
                tie => tie,
            };
            Place::Continues(open.id, Link::within(call, open, tie, likeness, seen))
        };
        // After a wait it is the longest one's turn. A call that has been left may have stopped.
        let is_at_once = |open: &Loop| open.episode.last.is_followed_at_once_by(attempt, seen.caller);
        let is_same_user = |open: &Loop| open.episode.last.caller.headers.credential == seen.caller.headers.credential;
        let rank = |(call, open, _): &&(&Call, &Loop, Likeness)| {
            (
                call.ended.is_none(),
                is_same_user(open),
                !open.is_disowned(),
                if is_at_once(open) { open.turn } else { !open.turn },
            )
        };

        // An id that came with no request is the process's own, and stands for one call.
        let trace = seen.caller.headers.trace;
        let is_own_id = trace != 0 && calls.iter().all(|call| call.trace != trace);
        let is_own = |open: &Loop| open.is_plainly_retried_by(seen) || (is_own_id && open.trace() == trace);
        if let Some(own) = failures.iter().filter(|(_, open, _)| is_own(open)).max_by_key(|it| it.1.turn) {
            return Some(link(own, 1));
        }
        let is_timed = !seen.calls.delays_first_attempts(seen.process.serial);
        // A busy event loop shows no timers. But once each open request has asked, a repeat is nobody's first attempt.
        let has_asked =
            |call: &&Call| self.loops_of(call.id).any(|open| open.target == attempt.target && !open.is_inherited());
        let avoids = |call: &Call| seen.calls.avoids(call, &seen.process.service, &attempt.target);
        let is_elsewhere = |call: &Call| self.is_elsewhere(call, seen.calls, &seen.process.service, &attempt.target);
        let have_all_asked = LazyCell::new(|| calls.iter().all(|call| has_asked(call) || is_elsewhere(call)));
        let may_go_on = |open: &Loop| !open.is_disowned() || (is_same_user(open) && *have_all_asked);
        let is_telling = |(call, open, likeness): &&(&Call, &Loop, Likeness)| {
            (is_timed && open.episode.last.has_timer_woken(seen.caller))
                || (call.ended.is_none() && self.is_distinct(*likeness, seen) && may_go_on(open))
        };
        if let Some(repeated) = failures.iter().filter(is_telling).max_by_key(rank) {
            return Some(link(repeated, failures.len()));
        }
        let with_room: Vec<_> = calls.iter().copied().filter(|call| self.has_room(call, seen)).collect();
        if self.is_own_loop_outside_calls(seen) {
            return Some(self.outside_calls_despite(!with_room.is_empty(), seen));
        }
        if attempt.count > 1 && with_room.len() as u64 * 2 >= attempt.count {
            return Some(Place::Nowhere);
        }
        // A request is mostly acted on as soon as it is read.
        let busy =
            |call: &Call| self.loops_of(call.id).filter(|it| it.target == attempt.target && !it.is_disowned()).count();
        let newest = with_room
            .iter()
            .filter(|_| attempt.count == 1)
            .min_by_key(|it| (it.ended.is_some(), busy(it), has_asked(it), avoids(it), !it.began.0));
        if let Some(call) = newest {
            if failures.is_empty() && self.alike_in(call, seen).next().is_none() {
                return Some(Place::First(Parent::new(call, tie)));
            }
            let replaced = self.alike_in(call, seen).find(|(open, _)| open.is_disowned()).map(|(open, _)| open.id);
            replaced.into_iter().for_each(|id| self.close(id));
            return Some(Place::Begins(Some(Parent::new(call, tie))));
        }
        let repeated = failures.iter().max_by_key(rank)?;
        let is_plain = is_at_once(repeated.1)
            && !seen.calls.has_read_between(
                seen.process.serial,
                [repeated.1.episode.last.end, attempt.end],
                seen.caller,
            );
        Some(link(repeated, if is_plain { 1 } else { failures.len() }))
    }

    /// Takes note of a call's answer. Says whether it still has loops, which may yet go on.
    pub fn answered(&mut self, call: &Call, calls: &Calls) -> bool {
        let Some((at, _)) = call.ended else { return true };
        let could_be_its = |open: &&Loop| {
            let vary = self.index.requests_vary(call.process, &open.target);
            let is_like = |own: &Loop| (own.is_like(open) || (vary && own.target == open.target)) && !own.is_disowned();
            open.episode.last.end >= call.began
                && open.may_belong_to(call, calls)
                && !self.loops_of(call.id).any(is_like)
                && !(open.request.is_some() && self.is_elsewhere(call, calls, &open.service, &open.target))
        };
        // Its own attempt may have been counted against another call.
        let others =
            calls.open(call.process, at).filter(|_| call.name.is_some()).flat_map(|other| self.loops_of(other.id));
        let disowned: Vec<_> = others.filter(could_be_its).map(|open| open.id).collect();
        for id in disowned {
            self.loops
                .get_mut(&id)
                .and_then(|open| open.parent.as_mut())
                .into_iter()
                .for_each(|it| it.is_disowned = true);
        }
        for id in self.index.of_call(call.id).to_vec() {
            let Some(mut open) = self.take(id) else { continue };
            // And its loop may be another's.
            let is_heir = |other: &&Call| {
                open.may_belong_to(other, calls) && !self.loops_of(other.id).any(|own| own.is_like(&open))
            };
            let heir = calls.open(call.process, open.episode.start).filter(is_heir).last();
            match (open.parent.as_mut(), heir) {
                (Some(parent), _) if parent.tie == Tie::Task => parent.answered_at = Some(at),
                (Some(parent), Some(heir)) => {
                    *parent = Parent { is_disowned: true, is_inherited: true, ..Parent::new(heir, parent.tie) }
                }
                // A thread or goroutine of its own will show whether it goes on.
                (Some(parent), None) if !parent.tie.is_sure() && !open.episode.last.caller.is_event_loop => {
                    (open.parent, open.owner) = (None, Owner::Process(call.process));
                    open.handover.pin();
                }
                (parent, _) => {
                    parent.into_iter().for_each(|parent| parent.answered_at = Some(at));
                    self.changes.closed.push(open);
                    continue;
                }
            }
            self.insert(open);
        }
        !self.index.of_call(call.id).is_empty()
    }

    /// Closes the loops of a call that has been forgotten.
    pub fn close_call(&mut self, call: CallId) {
        let ids: Vec<LoopId> = self.index.of_call(call).to_vec();
        ids.into_iter().for_each(|id| self.close(id));
    }
}

/// The open requests that the attempt may be for, and what says so. None if there are none.
fn possible_calls<'a>(seen: &Seen<'a>) -> Option<(Vec<&'a Call>, Tie)> {
    // An answer may have gone unseen while the process was not followed.
    let since = seen.caller.followed_since.filter(|_| !seen.is_tests_own())?;
    let open = seen.calls.open(seen.process.serial, seen.attempt.start);
    let mut calls: Vec<_> = open.filter(|call| call.began >= since).collect();
    let (trace, operation) = (seen.caller.headers.trace, seen.attempt.request.as_ref().map(|it| &it.operation));
    let operation = operation.filter(|it| seen.calls.is_passed_on(seen.process.serial, it, seen.attempt.start));
    let mut narrow = |fits: &dyn Fn(&Call) -> bool| {
        let has_any = calls.iter().any(|call| fits(call));
        calls.retain(|call| !has_any || fits(call));
        has_any
    };
    // One trace covers a call's siblings too, and a proxy may be asked the same by many.
    let is_named = narrow(&|call| trace != 0 && call.trace == trace) | narrow(&|call| call.name.as_ref() == operation);
    let tie = if is_named && calls.len() == 1 { Tie::Request } else { Tie::Count };
    (!calls.is_empty()).then_some((calls, tie))
}
