//! A failure that may yet be retried, and what it takes for an attempt to continue it.

use std::sync::Arc;

use super::episode::{Episode, Step};
use super::grounds::{Link, Tie};
use super::handover::Handover;
use super::index::Owner;
use super::{Seen, likeness};
use crate::context::calls::{Call, Calls};
use crate::context::messages::Handling;
use crate::context::pace::{Mark, Progress};
use crate::context::processes::{Known, Serial};
use crate::model::{Attempt, CallId, Caller, Context, Exit, Failure, Request, Span, Target, Task, Time};
use crate::thresholds::Stitching;

/// A client may open its next connection just before it closes the one that timed out.
const LATE_CLOSE: Span = Span::millis(50);
/// A target that serves this long after a failure has recovered from it.
const HEALTHY_FOR: Span = Span::seconds(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LoopId(pub u64);

/// A failure that may yet be retried, with its retries so far.
pub(crate) struct Loop {
    pub id: LoopId,
    pub target: Target,
    pub episode: Episode,
    /// The most that has been seen of what it asks.
    pub(super) request: Option<Request>,
    /// Who made the last attempt, and who is retrying. They differ for a shell loop.
    pub process: Serial,
    pub actor: Known,
    /// The service of `process`.
    pub service: Arc<str>,
    /// `process` made more than one of the attempts.
    pub process_retried: bool,
    pub parent: Option<Parent>,
    /// The test that made its first attempt, if a hook has named that.
    pub(super) test: Option<Context>,
    /// Where it is indexed if it has no parent.
    pub(super) owner: Owner,
    /// Its place in the order of all attempts.
    pub turn: u64,
    pub(super) handover: Handover,
    pub(super) mark: Mark,
    /// A loop with the same request has been evicted.
    pub(super) has_lost_twin: bool,
}

/// The call that a loop is for, or is counted against.
#[derive(Clone)]
pub(crate) struct Parent {
    pub call: CallId,
    pub tie: Tie,
    pub(super) context: Option<Context>,
    pub answered_at: Option<Time>,
    /// It may have been another call's, which has since been answered.
    pub(super) is_disowned: bool,
    /// It was counted against another call first, which has been answered.
    pub is_inherited: bool,
    pub(super) is_message: bool,
}

impl Parent {
    fn of(call: CallId, tie: Tie, context: Option<Context>) -> Self {
        Self { call, tie, context, answered_at: None, is_disowned: false, is_inherited: false, is_message: false }
    }

    pub(super) fn new(call: &Call, tie: Tie) -> Self {
        Self::of(call.id, tie, call.context())
    }

    pub(super) fn of_message(message: &Handling) -> Self {
        Self { is_message: true, ..Self::of(message.id, Tie::Task, message.context.clone()) }
    }
}

impl Loop {
    /// The call that it is for, if that is known and not just worked out from counts.
    pub fn context(&self) -> Option<&Context> {
        let request = self.parent.as_ref().filter(|parent| parent.tie.is_sure()).and_then(|it| it.context.as_ref());
        request.or(self.test.as_ref())
    }

    /// Whether any worker may carry it on.
    pub(super) fn is_for_message(&self) -> bool {
        self.parent.as_ref().is_some_and(|parent| parent.is_message)
    }

    pub(super) fn is_disowned(&self) -> bool {
        self.parent.as_ref().is_some_and(|parent| parent.is_disowned)
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.parent.as_ref().is_some_and(|parent| parent.is_inherited)
    }

    pub(super) fn trace(&self) -> u64 {
        self.episode.last.caller.headers.trace
    }

    pub(super) fn may_belong_to(&self, call: &Call, calls: &Calls) -> bool {
        let Some(parent) = self.parent.as_ref().filter(|parent| !parent.tie.is_sure()) else { return false };
        let route = parent.context.as_ref().map(|context| &context.name);
        let is_proxied = route == self.request.as_ref().map(|request| &request.operation)
            && route.is_some_and(|route| calls.is_passed_on(self.process, route, self.episode.last.end));
        (self.trace() == 0 || call.trace == 0 || self.trace() == call.trace)
            && (!is_proxied || call.name.as_ref() == route)
    }

    /// Whether the two ask the same, as far as can be seen.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.target == other.target
            && self.request.as_ref().zip(other.request.as_ref()).is_none_or(|(a, b)| a.key() == b.key())
    }

    /// Whether a new run of its program may carry it on, once `process` has exited.
    pub(super) fn may_be_inherited(&self, process: &Known, rules: &Stitching) -> bool {
        process.ended.is_some_and(|(at, exit)| {
            // A check that a database is up takes a refused login for a yes.
            let is_check = self.episode.operation.as_deref() == Some("login") && !self.episode.error().is_fault();
            // A program that exits well after a local failure did without. One that fetches need not say so.
            let is_optional = self.process_retried || is_check || self.episode.is_system_call();
            let has_done_without = exit == Exit::Code(0) && is_optional;
            self.parent.is_none() && !has_done_without && at - process.started <= rules.short_process
        })
    }

    /// Whether frames that are still being read may show its attempts to be different callers'.
    pub fn awaits_frames(&self) -> bool {
        let episode = &self.episode;
        episode.processes == 1 && !episode.delays.has_waits() && episode.grounds.stacks.may_differ()
    }

    /// When it will have ended, if no retry comes.
    pub fn deadline(&self, rules: &Stitching) -> Time {
        let is_lone = self.episode.delays.waits == 0 && self.episode.attempts < 3;
        let floor = if is_lone { rules.first_retry_within } else { Span::ZERO };
        self.episode.last.end + self.quiet_for(rules).max(floor)
    }

    /// A retry is told of only as it ends, so one that began in time is given as long as the last took, and more.
    pub(super) fn closes_at(&self, rules: &Stitching) -> Time {
        let took = self.episode.last.end - self.episode.last.start;
        self.deadline(rules) + (took * 2).min(rules.quiet_at_most) + Span::millis(250)
    }

    /// The silence that shows a loop with its waits to have ended.
    pub fn quiet_for(&self, rules: &Stitching) -> Span {
        let expected = self.episode.delays.longest.max(self.episode.last.asked_wait());
        (expected * 4).min(rules.quiet_at_most).max(rules.quiet_at_least)
    }

    /// Whether its next attempt would not be overdue at this moment, going by its call and by its pace so far.
    pub fn expects_retry_at(&self, at: Time) -> bool {
        let (last, delays) = (&self.episode.last, &self.episode.delays);
        let is_answered = self.parent.as_ref().and_then(|parent| parent.answered_at).is_some_and(|at| at >= last.start);
        let wait = delays.longest.max(last.asked_wait());
        let one_attempt = (self.episode.duration() - delays.total) / self.episode.attempts;
        !is_answered && at - last.end <= (wait + one_attempt) * 4 + Span::seconds(1)
    }

    /// Whether it can be judged: it will not turn out to be several tasks' loops.
    pub fn is_settled(&self) -> bool {
        self.owner == Owner::Exited || self.handover.is_settled()
    }

    pub(super) fn has_ended_by(&self, attempt: &Attempt) -> bool {
        let last = &self.episode.last;
        let is_late = last.failure == Some(Failure::Timeout);
        let grace = if is_late { LATE_CLOSE.min((last.end - last.start) / 4) } else { Span::ZERO };
        let is_call = !attempt.target.is_peer() && !attempt.target.is_program();
        attempt.busy.is_some() || is_call || last.end <= attempt.start + grace
    }

    /// Whether an attempt of the same process may be this loop's, going by its task.
    pub(super) fn admits_task(&self, attempt: &Attempt, caller: &Caller) -> bool {
        let last = &self.episode.last;
        // A task that works on one request at a time has gone on to the next.
        let is_one_call = !caller.is_event_loop || (caller.is_call_known && last.caller.is_call_known);
        let has_moved_on = is_one_call && last.caller.call.zip(caller.call).is_some_and(|(a, b)| a != b);
        // A runtime moves a loop to another thread when it waits. Without a wait, system calls are their thread's own.
        let may_hand_over = !self.handover.is_pinned() && (attempt.target.is_peer() || last.timer_before(attempt));
        !has_moved_on && (!last.is_other_task(attempt, caller) || may_hand_over)
    }

    /// Moving on to another replica with no wait is no retry.
    pub(super) fn may_move_to_replica(&self, seen: &Seen, rules: &Stitching) -> bool {
        let last = &self.episode.last;
        (last.timer_before(seen.attempt) || seen.attempt.start - last.end >= rules.shortest_wait)
            && !self.episode.fails_over()
    }

    /// Whether the attempt's own task or headers say that it goes on with this loop.
    pub(super) fn is_plainly_retried_by(&self, seen: &Seen) -> bool {
        let (Seen { attempt, caller, .. }, last) = (*seen, &self.episode.last);
        let is_task_itself = last.has_own_task() || (attempt.busy.is_some() && !caller.is_event_loop);
        last.is_declared_retry(caller)
            || last.is_slept_after_by(attempt, caller)
            || (is_task_itself && last.is_same_task(attempt, caller))
    }

    /// Whether the attempt's headers say that it is made for someone else. `is_next` says that its task has made no like
    /// attempt since this loop's last.
    pub(super) fn is_other_callers(&self, seen: &Seen, is_next: bool, rules: &Stitching) -> bool {
        let (Seen { attempt, caller, .. }, last) = (*seen, &self.episode.last);
        let (before, now) = (last.caller.headers, caller.headers);
        let differ = |one: u64, other: u64| one != 0 && other != 0 && one != other;
        if !(differ(before.trace, now.trace) || differ(before.credential, now.credential))
            || last.is_declared_retry(caller)
        {
            return false;
        }
        // A client may make a new id for each attempt, and may fetch a new token.
        let has_waited =
            self.process != seen.process.serial || (is_next && last.is_waited_for_by(attempt, caller, rules));
        let is_renewed = now.is_token && (has_waited || (is_next && last.may_precede_other_exchanges(caller)));
        (differ(before.trace, now.trace) && !has_waited)
            || (differ(before.credential, now.credential) && !is_renewed && attempt.failure.is_some())
    }

    /// Whether the attempt is made by another test, or from another place in the code. Recursion and unrolled retries are
    /// from another place too, but those go deeper, or come next after a wait.
    pub(super) fn is_from_elsewhere(&self, seen: &Seen, is_next: bool, rules: &Stitching) -> bool {
        let (Seen { attempt, caller, .. }, last) = (*seen, &self.episode.last);
        let is_other_test = last.caller.test.zip(caller.test).is_some_and(|(one, other)| one != other);
        let is_comparable =
            last.caller.stack != 0 && caller.stack != 0 && last.has_request == attempt.request.is_some();
        let is_other_place = is_comparable
            && last.caller.stack != caller.stack
            && !last.is_above(caller)
            && !last.is_declared_retry(caller)
            && !(is_next && last.may_be_waited_for_by(attempt, caller, rules));
        self.process == seen.process.serial && (is_other_test || is_other_place)
    }

    /// A refusal shows no request. It is no retry of one that the target had time to serve, and that was not sent again then.
    pub(super) fn is_of_earlier_outage(&self, seen: &Seen) -> bool {
        let last = &self.episode.last;
        let served_at = || seen.paces.last_success(seen.process, &self.target);
        last.has_request
            && seen.attempt.request.is_none()
            && self.process == seen.process.serial
            && served_at().is_some_and(|at| at - last.end > HEALTHY_FOR)
    }

    /// Whether an attempt could hardly be another loop's.
    pub(super) fn plainly_owns(&self, seen: &Seen) -> bool {
        let is_same_request = self.request.is_some() && seen.attempt.request.is_some();
        !self.has_lost_twin && is_same_request && self.episode.last.is_same_task(seen.attempt, seen.caller)
    }

    pub(super) fn extend(&mut self, seen: &Seen, link: Link, rules: &Stitching) -> Step {
        let Seen { attempt, caller, process, calls, .. } = *seen;
        let link = Link { after_request: seen.may_be_new_work(&self.episode.last), ..link };
        self.process_retried = !link.restarted;
        match &mut self.parent {
            Some(parent) => {
                parent.is_disowned = false;
                parent.context = parent.context.take().or_else(|| seen.message?.context.clone());
                parent.tie = if link.tie.is_sure() && !parent.tie.is_sure() { link.tie } else { parent.tie };
            }
            None if link.restarted || caller.task == Task::Unknown => {}
            None => self.handover.note(&self.episode, self.request.as_ref(), attempt, caller, link),
        }
        let step = self.episode.extend(attempt, caller, link, rules);
        self.request.take_if(|_| link.is_drained);
        likeness::refine(&mut self.request, attempt);

        let episode = &mut self.episode;
        let progress = Progress {
            now: episode.last.end,
            recovered: episode.recovered(),
            restarted: episode.processes > 1,
            idle_share: (episode.delays.total.as_seconds() / episode.duration().max(Span(1)).as_seconds()).min(1.0),
        };
        episode.grounds.comparison = seen.paces.compare(process, &self.target, &self.mark, &progress, seen.lookalikes);
        episode.grounds.serves = seen.takes_work(episode.start);
        episode.grounds.polled_every = calls.polls_every(process.serial, &self.target);
        step
    }
}
