//! The attempt that the next one would repeat, and what the facts of the two say of the time between them.

use super::delay::Gaps;
use crate::model::{Attempt, Caller, Descriptors, Failure, Pauses, Span, Task, ThreadState, Thrown, Tid, Time};
use crate::thresholds::Stitching;

/// Timers run out in a process all the time. A gap that is shorter than any of them was not spent waiting for one.
const SHORTEST_TIMER: Span = Span::micros(900);
/// No sleep is shorter, so a run of shorter gaps did not each hold one.
const SHORTEST_SLEEP: Span = Span::micros(20);
/// Where the scheduler does not say whether a task stopped: what it takes to go straight to the next attempt.
const BACK_TO_BACK: Span = Span::millis(3);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Last {
    pub tid: Tid,
    pub start: Time,
    pub end: Time,
    pub failure: Option<Failure>,
    pub retry_after: Option<Span>,
    pub pauses: Pauses,
    pub descriptors: Descriptors,
    pub has_request: bool,
    pub caller: Caller,
}

impl Last {
    pub(super) fn of(attempt: &Attempt, caller: &Caller) -> Self {
        let Attempt { tid, start, end, failure, retry_after, pauses, descriptors, .. } = *attempt;
        let has_request = attempt.request.is_some();
        Self { tid, start, end, failure, retry_after, pauses, descriptors, has_request, caller: *caller }
    }

    /// How long its peer asked it to wait.
    pub fn asked_wait(&self) -> Span {
        self.retry_after.filter(|&wait| wait != Attempt::NEVER).unwrap_or_default()
    }

    /// None if that cannot be said, as when one of the two is a goroutine that was not found.
    fn has_task_of(&self, next: &Attempt, caller: &Caller) -> Option<bool> {
        match (self.caller.task, caller.task) {
            (Task::Thread, Task::Thread) => Some(self.tid == next.tid),
            (Task::Goroutine(one), Task::Goroutine(other)) | (Task::Async(one), Task::Async(other)) => {
                Some(one == other)
            }
            _ => None,
        }
    }

    pub fn is_same_task(&self, next: &Attempt, caller: &Caller) -> bool {
        self.has_task_of(next, caller) == Some(true)
    }

    pub fn is_other_task(&self, next: &Attempt, caller: &Caller) -> bool {
        self.has_task_of(next, caller) == Some(false)
    }

    /// Whether its task is a goroutine or the like, which unlike a thread does one piece of work.
    pub fn has_own_task(&self) -> bool {
        matches!(self.caller.task, Task::Goroutine(_) | Task::Async(_))
    }

    /// Whether an exception is of its task. A runner may report one from outside the task, but within the test.
    pub fn may_precede(&self, thrown: &Thrown) -> bool {
        match (self.caller.task, thrown.task, self.caller.test.zip(thrown.test)) {
            (.., Some((one, other))) => one == other,
            (Task::Async(one), Task::Async(other), _) => one == other,
            // Which of a server's tasks has thrown cannot be guessed.
            _ => self.tid == thrown.tid && !self.caller.is_event_loop,
        }
    }

    /// Whether the next attempt is made deeper in the stack.
    pub fn is_above(&self, caller: &Caller) -> bool {
        self.caller.depth != 0 && caller.depth.wrapping_sub(self.caller.depth) as i32 > 0
    }

    pub fn is_declared_retry(&self, caller: &Caller) -> bool {
        caller.headers.is_retry || (caller.headers.key != 0 && caller.headers.key == self.caller.headers.key)
    }

    /// Whether its process has started some other attempt in between, or may have.
    pub fn may_precede_other_exchanges(&self, caller: &Caller) -> bool {
        self.caller.followed_since.is_none() || caller.exchanges.wrapping_sub(self.caller.exchanges) > 1
    }

    fn thread_of(&self, next: &Attempt, caller: &Caller) -> Option<ThreadState> {
        caller.thread.filter(|_| self.tid == next.tid && self.is_same_task(next, caller))
    }

    /// Whether a timer ran out anywhere in the process between this attempt and that one.
    pub fn timer_before(&self, next: &Attempt) -> bool {
        next.pauses.timer_at > self.end && next.start - self.end >= SHORTEST_TIMER
    }

    /// Whether the next attempt's thread was led to it by a timer, and not by something that it read.
    pub fn has_timer_woken(&self, caller: &Caller) -> bool {
        caller.thread.is_some_and(|thread| thread.woke_on_timer && thread.timer_at > self.end)
    }

    /// Whether this thread spent most of the time until the next attempt in a sleep of its own.
    pub fn is_slept_after_by(&self, next: &Attempt, caller: &Caller) -> bool {
        let rested = (next.pauses.rested - self.pauses.rested).max(next.pauses.slept - self.pauses.slept);
        let idle = next.start - self.end - self.busy_before(next, caller, true);
        self.is_same_task(next, caller) && caller.task == Task::Thread && rested > Span::ZERO && rested * 2 >= idle
    }

    /// Whether the task itself waited before the next attempt. No wait of a goroutine is seen, but for its length.
    pub fn is_waited_for_by(&self, next: &Attempt, caller: &Caller, rules: &Stitching) -> bool {
        match caller.task {
            Task::Thread => self.is_slept_after_by(next, caller) || self.has_timer_woken(caller),
            _ => self.may_be_waited_for_by(next, caller, rules) && caller.stack == self.caller.stack,
        }
    }

    /// The same, wherever the next attempt is made from. Time on a processor is no wait, however long.
    pub fn may_be_waited_for_by(&self, next: &Attempt, caller: &Caller, rules: &Stitching) -> bool {
        let is_long = next.start - self.end >= rules.shortest_wait;
        match caller.task {
            Task::Thread => self.is_waited_for_by(next, caller, rules),
            // An event loop's timers run out for its other tasks too.
            Task::Async(_) => {
                is_long && self.timer_before(next) && (!caller.is_event_loop || self.has_timer_woken(caller))
            }
            _ => is_long,
        }
    }

    /// Whether the task went on to the next attempt without stopping, but to wait for replies.
    pub fn is_followed_at_once_by(&self, next: &Attempt, caller: &Caller) -> bool {
        let is_short = next.busy.is_some() || next.start - self.end < BACK_TO_BACK;
        match self.thread_of(next, caller) {
            _ if next.overlaps && caller.task == Task::Thread => false,
            Some(thread) => !thread.has_blocked && thread.timer_at <= self.end,
            None => is_short && self.is_same_task(next, caller),
        }
    }

    /// How much of the gap the thread surely spent in the run queue, and perhaps on a processor.
    pub fn busy_before(&self, next: &Attempt, caller: &Caller, with_cpu: bool) -> Span {
        let Some((now, then)) = self.thread_of(next, caller).zip(self.caller.thread) else { return Span::ZERO };
        let on_cpu = if with_cpu { now.on_cpu - then.on_cpu } else { Span::ZERO };
        // The totals are read as attempts start, so this attempt's own time may be among them.
        on_cpu + (now.queued - then.queued) - (self.end - self.start)
    }

    pub(super) fn gaps_before(&self, next: &Attempt, caller: &Caller, rules: &Stitching) -> Gaps {
        let slept = if next.tid == self.tid && caller.task == Task::Thread {
            next.pauses.slept - self.pauses.slept
        } else {
            Span::ZERO
        };
        let mut total = next.busy.map_or(next.start - self.end, |busy| next.end - self.end - busy);
        // Some clients sleep first and only then close the socket that timed out.
        if self.failure == Some(Failure::Timeout) {
            total = total.max(slept.min(next.start - self.start));
        }
        let slept = slept.min(total);
        let (timed, waited) = match self.thread_of(next, caller) {
            _ if next.busy.is_some() => (slept > total / 16 && total / next.count >= SHORTEST_SLEEP, total),
            None => (slept > Span::ZERO || self.timer_before(next), total),
            Some(thread) => {
                // Another thread's timer says nothing of one that has kept running.
                let has_own_timer = thread.timer_at > self.end;
                let timed = slept > Span::ZERO || ((has_own_timer || thread.has_blocked) && self.timer_before(next));
                // An event loop works for others while it waits.
                let is_shared = caller.is_event_loop
                    || self.may_precede_other_exchanges(caller)
                    || (has_own_timer && slept == Span::ZERO);
                let is_straight = !timed && !thread.has_blocked && total < rules.shortest_wait;
                (
                    timed,
                    if is_straight {
                        Span::ZERO
                    } else {
                        slept.max(total - self.busy_before(next, caller, !is_shared))
                    },
                )
            }
        };
        let are_waits = timed || waited / next.count >= rules.shortest_wait;
        Gaps { count: next.count, total, waited, slept, timed, are_waits }
    }
}
