//! A thread or a goroutine: how it spends its time, and what the kernel's accounts then say of it.

use std::cell::RefCell;

use retry_core::model::{CallId, Caller, ThreadState};
use retry_core::{Pauses, Span, Tid, Time, model};

use super::World;
use super::process::Process;

const SCHEDULER_TICK: Span = Span::millis(4);
const TIMER_SLACK_MS: f64 = 0.08;
const GO_THREADS: f64 = 4.0;
const GOROUTINES_NOT_FOUND: f64 = 0.02;
const STACK_DEPTH: u32 = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Thread,
    EventLoop,
    Goroutine,
}

pub struct Task {
    id: u64,
    kind: Kind,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// An event loop's callbacks run one after another.
    busy_until: Time,
    on_cpu: Span,
    /// The part of `on_cpu` from before it last got the processor. The rest is accounted only at ticks.
    settled: Span,
    queued: Span,
    slept: Span,
    rested: Span,
    timer_at: Time,
    socket_read_at: Time,
    has_blocked: bool,
    last_request: Option<(CallId, Time)>,
    has_attempted: bool,
}

/// What can be read of a task as it starts an attempt.
pub struct Reading {
    pub tid: Tid,
    pub pauses: Pauses,
    pub caller: Caller,
    pub read_at: Time,
}

impl Task {
    pub fn new(id: u64, kind: Kind) -> Self {
        Self { id, kind, state: RefCell::default() }
    }

    /// Works on the processor, after any time in the run queue.
    pub async fn work(&self, world: &World, millis: f64) {
        let (now, cpu) = (world.clock.now(), world.about(millis));
        let was_idle = now > self.state.borrow().busy_until;
        let is_switched = was_idle || world.chance() < cpu.as_seconds() / SCHEDULER_TICK.as_seconds();
        // Most delays are short.
        let delay_ms = if is_switched { world.scenario.run_queue_ms * world.chance().powi(3) } else { 0.0 };
        let delay = Span::from_millis(delay_ms);
        let done = self.state.borrow().busy_until.max(now) + delay + cpu;
        self.state.borrow_mut().busy_until = done;
        world.clock.pass(done - now).await;

        let mut state = self.state.borrow_mut();
        if is_switched {
            state.settled = state.on_cpu;
        }
        state.has_blocked |= was_idle;
        state.queued += delay;
        state.on_cpu += cpu;
    }

    /// Spends time in a system call that does not block.
    pub async fn enter_kernel(&self, world: &World, span: Span) {
        {
            let mut state = self.state.borrow_mut();
            state.busy_until = state.busy_until.max(world.clock.now()) + span;
            state.on_cpu += span;
        }
        world.clock.pass(span).await;
    }

    pub async fn sleep(&self, process: &Process, span: Span) {
        if span == Span::ZERO {
            return;
        }
        process.world.clock.pass(span + process.world.about(TIMER_SLACK_MS)).await;
        self.time_out(process, span);
        let mut state = self.state.borrow_mut();
        if self.kind == Kind::Thread && state.has_attempted && !process.program.parks {
            state.slept += span;
        }
    }

    /// A wait of this length has just run to its time-out.
    pub fn time_out(&self, process: &Process, span: Span) {
        let mut state = self.state.borrow_mut();
        state.timer_at = process.world.clock.now();
        process.timer_at.set(state.timer_at);
        // The probes start a thread's clocks at its first attempt.
        if self.kind == Kind::Thread && state.has_attempted {
            state.rested += span;
        }
    }

    /// Wakes, and reads a reply or the request `call`.
    pub async fn read(&self, world: &World, call: Option<CallId>) {
        self.work(world, 0.02).await;
        let (mut state, now) = (self.state.borrow_mut(), world.clock.now());
        (state.socket_read_at, state.has_blocked) = (now, false);
        state.last_request = call.map(|call| (call, now)).or(state.last_request);
    }

    /// `place` stands for the code that makes the attempt.
    pub fn start_attempt(&self, process: &Process, place: u64) -> Reading {
        let (mut state, world, tick) = (self.state.borrow_mut(), &process.world, process.last_tick());
        let mut caller = Caller::default();
        caller.call = state.last_request.map(|(call, _)| call);
        caller.is_event_loop = self.kind == Kind::EventLoop && process.serves;
        caller.depth = STACK_DEPTH;
        let mut tid = self.id as u32;
        if self.kind == Kind::Goroutine {
            tid = process.pid.0 * 10_000 + (world.chance() * GO_THREADS) as u32;
            if world.chance() < GOROUTINES_NOT_FOUND {
                (caller.task, caller.call, caller.depth) = (model::Task::Unknown, None, 0);
            } else {
                (caller.task, caller.stack) = (model::Task::Goroutine(self.id), place);
            }
        } else {
            let mut thread = ThreadState::default();
            thread.on_cpu = state.on_cpu - Span((state.on_cpu - state.settled).0 % SCHEDULER_TICK.0);
            thread.queued = state.queued;
            // An event loop runs the unrelated timers itself.
            thread.timer_at = if self.kind == Kind::EventLoop { state.timer_at.max(tick) } else { state.timer_at };
            thread.has_blocked = state.has_blocked;
            thread.woke_on_timer = thread.timer_at > state.socket_read_at;
            caller.thread = Some(thread);
        }
        (state.has_blocked, state.has_attempted) = (false, true);
        Reading {
            tid: Tid(tid),
            pauses: Pauses { slept: state.slept, rested: state.rested, timer_at: process.timer_at.get().max(tick) },
            caller,
            read_at: state.last_request.map(|(_, at)| at).unwrap_or_default(),
        }
    }
}
