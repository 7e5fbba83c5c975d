//! The part of a history that the probes would tell the engine.

mod following;
mod successes;

use std::collections::{BTreeMap, HashSet};

use retry_core::model::{CallId, Caller, Event, Task};
use retry_core::{Attempt, Observation, Pid, Process, Span, Time};

use self::following::Following;
pub use self::following::Mode;
use self::successes::Successes;
use super::history::{History, Step, TrueAttempt};

const POLL_EVERY: Span = Span::millis(100);
/// After this many fast refusals in a row, the rest are only counted.
const SENT_SINGLY: u32 = 32;
const FAST: Span = Span::millis(1);

/// What the probes keep for one process. Each process has one target.
struct Probes {
    following: Following,
    successes: Successes,
    told_calls: HashSet<CallId>,
    /// For each open attempt, what was known as it started.
    callers: BTreeMap<usize, Caller>,
    /// By thread or goroutine.
    streaks: BTreeMap<u64, Streak>,
}

/// Refusals in a row, of one task and call.
#[derive(Default)]
struct Streak {
    call: Option<CallId>,
    last_end: Time,
    fast_run: u32,
    counted: Option<(Attempt, Caller)>,
}

pub fn observe(history: &History, mode: Mode) -> Vec<Event> {
    let mut events: Vec<_> = history.processes.iter().map(|&pid| forked(pid)).collect();
    let mut processes: BTreeMap<_, _> = history.processes.iter().map(|&pid| (pid, Probes::new(mode))).collect();
    let (mut steps, mut now) = (history.steps.iter().peekable(), Time(0));
    while now < history.end {
        now = now + POLL_EVERY;
        while let Some((at, step)) = steps.next_if(|(at, _)| *at < now) {
            let pid = match step {
                Step::Read(incoming) => incoming.pid,
                Step::CallEnded(pid, ..) => *pid,
                Step::Started(place) | Step::Ended(place) => history.attempts[*place].attempt.pid,
            };
            processes.get_mut(&pid).expect("every process is listed").see(*at, step, history, &mut events);
        }
        processes.values_mut().for_each(|probes| probes.poll(&mut events));
        events.push(Observation::Tick(now).into());
    }
    events.sort_by_key(Event::at);
    events
}

fn forked(pid: Pid) -> Event {
    let name = format!("program{}", pid.0).into();
    Observation::Forked(Process { at: Time(0), pid, parent: Pid(1), shown_pid: pid.0, name, cgroup: "".into() }).into()
}

impl Probes {
    fn new(mode: Mode) -> Self {
        Self {
            following: Following::new(mode),
            successes: Successes::default(),
            told_calls: HashSet::new(),
            callers: BTreeMap::new(),
            streaks: BTreeMap::new(),
        }
    }

    fn see(&mut self, at: Time, step: &Step, history: &History, events: &mut Vec<Event>) {
        match *step {
            Step::Read(ref incoming) => {
                if let Some(since) = self.following.read_request(at) {
                    self.told_calls.insert(incoming.call);
                    let mut incoming = incoming.clone();
                    incoming.followed_since = since;
                    events.push(Event::Incoming(incoming));
                }
            }
            Step::CallEnded(_, call, how) => {
                if self.following.since(at).is_some() && self.told_calls.contains(&call) {
                    events.push(Event::CallEnded { at, call, how });
                }
            }
            Step::Started(place) => {
                let caller = self.start(&history.attempts[place], events);
                self.callers.insert(place, caller);
            }
            Step::Ended(place) => {
                let caller = self.callers.remove(&place).expect("an attempt starts before it ends");
                self.end(&history.attempts[place].attempt, caller, events);
            }
        }
    }

    fn start(&mut self, truth: &TrueAttempt, events: &mut Vec<Event>) -> Caller {
        let Attempt { start: at, pid, ref target, .. } = truth.attempt;
        let Some(since) = self.following.start_attempt(at, truth.is_by_server) else {
            let mut caller = Caller::default();
            caller.headers = truth.caller.headers;
            return caller;
        };
        let mut caller = truth.caller;
        (caller.followed_since, caller.call) = (Some(since), caller.call.filter(|_| truth.read_at >= since));
        if truth.is_by_server && self.following.take_sample() {
            let call = caller.call.filter(|_| !caller.is_event_loop);
            events.push(Event::Sampled { at, pid, target: target.clone(), call });
        }
        caller
    }

    fn end(&mut self, attempt: &Attempt, caller: Caller, events: &mut Vec<Event>) {
        if attempt.failure.is_some() {
            self.following.fail(attempt.end);
        }
        // Only attempts without a request are counted in the kernel.
        if attempt.request.is_none() && self.count_in_streak(attempt, caller, events) {
            return;
        }
        if self.successes.is_sent(attempt, &caller) {
            events.push(Event::Attempt(attempt.clone(), caller));
        }
    }

    fn count_in_streak(&mut self, attempt: &Attempt, caller: Caller, events: &mut Vec<Event>) -> bool {
        let task = if let Task::Goroutine(id) = caller.task { id } else { attempt.tid.0.into() };
        let streak = self.streaks.entry(task).or_default();
        let (gap, took) = (attempt.end - streak.last_end, attempt.end - attempt.start);
        let is_alike = streak.call == caller.call && gap < FAST * 100;
        (streak.call, streak.last_end) = (caller.call, attempt.end);
        if is_alike && gap < FAST && streak.fast_run >= SENT_SINGLY {
            let (run, _) = streak.counted.get_or_insert_with(|| (Attempt { count: 0, ..attempt.clone() }, caller));
            (run.count, run.end, run.pauses.slept) = (run.count + 1, attempt.end, attempt.pauses.slept);
            run.busy = Some(run.busy.unwrap_or_default() + took);
            return true;
        }
        // A spin that was preempted is still a spin.
        streak.fast_run = if is_alike { streak.fast_run + u32::from(gap < FAST) } else { 1 };
        events.extend(streak.take_counted());
        false
    }

    fn poll(&mut self, events: &mut Vec<Event>) {
        events.extend(self.streaks.values_mut().filter_map(Streak::take_counted));
        events.extend(self.successes.take_counted());
    }
}

impl Streak {
    fn take_counted(&mut self) -> Option<Event> {
        self.counted.take().map(|(run, caller)| Event::Attempt(run, caller))
    }
}
