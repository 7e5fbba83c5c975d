//! Finds the loop of an attempt that is for no known call: its process's own, or one of an earlier run of its program.

use super::grounds::Link;
use super::handover::Handover;
use super::index::Owner;
use super::likeness::Likeness;
use super::{Loop, LoopId, Place, Seen, Stitcher};
use crate::model::{Attempt, Exit, Failure, Task};

/// From this many loops with one request in flight at once, which continues which is a guess.
const CROWD: usize = 4;

impl Stitcher {
    pub(super) fn outside_calls(&mut self, seen: &Seen) -> Place {
        self.outside_calls_despite(false, seen)
    }

    /// `has_other_call` says that an open request would explain the attempt as well.
    pub(super) fn outside_calls_despite(&mut self, has_other_call: bool, seen: &Seen) -> Place {
        let own = self
            .own_loop(seen)
            .and_then(|(id, link, returns)| Some((if returns { self.separate_tasks(id, seen)? } else { id }, link)));
        let found = own.or_else(|| self.inherited_loop(seen)).or_else(|| self.loop_at_replica(seen));
        found.map_or(Place::Begins(None), |(id, link)| Place::Continues(id, Link { has_other_call, ..link }))
    }

    /// Whether the attempt's task shows that it goes on with a loop of its own.
    pub(super) fn is_own_loop_outside_calls(&self, seen: &Seen) -> bool {
        self.own_loop(seen).is_some_and(|(id, _, returns)| {
            returns || self.loops.get(&id).is_some_and(|open| open.is_plainly_retried_by(seen))
        })
    }

    /// Whether the actor asks many different things, so that asking this again is hardly chance.
    pub(super) fn is_distinct(&self, likeness: Likeness, seen: &Seen) -> bool {
        let Seen { attempt, process, .. } = *seen;
        let vary = || {
            self.index.requests_vary(process.serial, &attempt.target)
                || seen.paces.requests_vary(process, &attempt.target)
        };
        attempt.request.is_some() && likeness == Likeness::Same && vary()
    }

    /// The loop of this process that the attempt continues, and whether its task comes back to it after another's.
    fn own_loop(&self, seen: &Seen) -> Option<(LoopId, Link, bool)> {
        let Seen { attempt, caller, .. } = *seen;
        let mut best = None;
        let mut in_flight = 0;
        for (open, likeness) in self.alike(Owner::Process(seen.process.serial), seen) {
            // A thread that comes back to its own attempts may overlap the others that they were mixed with.
            // Time-outs overlap in crowds, where a thread that seems to come back does so by chance.
            let returns = open.handover.is_returning(attempt, caller);
            let may_overlap = returns && (attempt.failure != Some(Failure::Timeout) || caller.task != Task::Thread);
            if !may_overlap && !open.has_ended_by(attempt) {
                in_flight += 1;
                continue;
            }
            let is_same = open.episode.last.is_same_task(attempt, caller);
            let run_length = attempt.busy.map(|_| open.episode.attempts);
            let rank = (is_same && open.handover.is_pinned(), returns, likeness, is_same, run_length, open.turn);
            if (returns || open.admits_task(attempt, caller)) && best.is_none_or(|(best, _)| rank > best) {
                best = Some((rank, open.id));
            }
        }
        let ((pinned, returns, likeness, ..), id) = best?;
        let link = Link { crowded: !pinned && !returns && in_flight + 1 >= CROWD, ..Link::of(likeness) };
        Some((id, Link { is_distinct: self.is_distinct(likeness, seen), ..link }, returns))
    }

    /// The loop at another of a name's addresses that the attempt continues.
    fn loop_at_replica(&self, seen: &Seen) -> Option<(LoopId, Link)> {
        // Traffic that goes to this address anyway says nothing of another.
        if seen.replicas.is_empty()
            || seen.paces.interval(seen.process, &seen.attempt.target, seen.lookalikes).is_some()
        {
            return None;
        }
        seen.replicas.iter().find_map(|replica| {
            let attempt = &Attempt { target: replica.clone(), ..seen.attempt.clone() };
            let there = Seen { attempt, ..*seen };
            self.alike(Owner::Process(seen.process.serial), &there)
                .filter(|(open, _)| {
                    open.may_move_to_replica(seen, &self.rules) && open.admits_task(attempt, seen.caller)
                })
                .max_by_key(|(open, likeness)| (*likeness, open.turn))
                .map(|(open, likeness)| (open.id, Link { moved: true, ..Link::of(likeness) }))
        })
    }

    /// The loop of an earlier run of the same program that the attempt continues.
    fn inherited_loop(&self, seen: &Seen) -> Option<(LoopId, Link)> {
        let Seen { attempt, process, processes, .. } = *seen;
        let is_predecessor = |open: &Loop| {
            processes.get(open.process).is_some_and(|earlier| {
                open.may_be_inherited(earlier, &self.rules)
                    && !attempt.target.is_program()
                    && earlier.name == process.name
                    && processes.restarter(earlier.serial, process.serial).is_some()
            })
        };
        // A parent that starts a run while another is under way is not waiting to see how they end.
        let is_beside = |open: &Loop| {
            processes.get(open.process).is_some_and(|other| {
                (&other.name, other.parent) == (&process.name, process.parent)
                    && other.ended.is_some_and(|(at, _)| at > process.started)
            })
        };
        if self.alike(Owner::Exited, seen).any(|(open, _)| is_beside(open)) {
            return None;
        }
        let alike = self.alike(Owner::Exited, seen).filter(|(open, _)| is_predecessor(open));
        let (open, likeness) = alike.max_by_key(|(open, likeness)| (*likeness, open.turn))?;
        let exit = processes.get(open.process).and_then(|earlier| earlier.ended).map(|(_, exit)| exit);
        Some((open.id, Link { restarted: true, after_success: exit == Some(Exit::Code(0)), ..Link::of(likeness) }))
    }

    fn alike<'a>(&'a self, owner: Owner, seen: &'a Seen) -> impl Iterator<Item = (&'a Loop, Likeness)> {
        let loops = move || self.index.candidates(owner, seen.attempt).filter_map(|id| self.loops.get(&id));
        let is_own = |open: &Loop| open.episode.last.is_same_task(seen.attempt, seen.caller);
        let latest = loops().filter(|open| is_own(open)).map(|open| open.turn).max().unwrap_or(0);
        loops().filter(|open| seen.attempt.start <= open.deadline(&self.rules)).filter_map(move |open| {
            let (likeness, is_next) = (Likeness::of(open.request.as_ref(), seen.attempt)?, open.turn >= latest);
            let is_other =
                open.is_other_callers(seen, is_next, &self.rules) || open.is_from_elsewhere(seen, is_next, &self.rules);
            (!is_other && !open.is_of_earlier_outage(seen)).then_some((&**open, likeness))
        })
    }

    /// Splits a loop into one for each of its tasks, and gives that of the attempt's task.
    fn separate_tasks(&mut self, id: LoopId, seen: &Seen) -> Option<LoopId> {
        let mixed = self.take(id)?;
        self.changes.touched.push(id);
        self.changes.split.push(id);
        let mut own = None;
        for (place, part) in mixed.handover.separate(&self.rules).into_iter().enumerate() {
            // What has been counted of it was counted while it had only its first task.
            self.issued += u64::from(place > 0);
            let id = if place == 0 { id } else { LoopId(self.issued) };
            own = own.or(part.episode.last.is_same_task(seen.attempt, seen.caller).then_some(id));
            self.changes.touched.push(id);
            self.changes.steps.extend(part.steps.into_iter().map(|step| (id, step)));
            self.insert(Box::new(Loop {
                id,
                target: mixed.target.clone(),
                episode: part.episode,
                request: part.request,
                actor: mixed.actor.clone(),
                service: mixed.service.clone(),
                parent: None,
                test: mixed.test.clone(),
                handover: Handover::Pinned,
                ..*mixed
            }));
        }
        own
    }
}
