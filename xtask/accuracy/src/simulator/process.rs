//! A running program, and which of its tasks gets each call.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use futures::channel::oneshot;
use retry_core::{Pid, Span, Time};

use super::World;
use super::task::{Kind, Task};
use crate::scenario::{Program, Runtime};

pub struct Process {
    pub world: Rc<World>,
    pub pid: Pid,
    pub program: Program,
    pub serves: bool,
    /// The port that it asks, and who listens there unless that is the dependency.
    pub port: u16,
    pub next: Option<Rc<Process>>,
    /// When a timer of one of its calls last ran out.
    pub timer_at: Cell<Time>,
    pub exchanges: Cell<u32>,
    /// The attempt that was refused last, until its task has seen so.
    pub unread_refusal: Cell<Option<usize>>,
    pub event_loop: Rc<Task>,
    idle_workers: RefCell<VecDeque<Rc<Task>>>,
    backlog: RefCell<VecDeque<oneshot::Sender<Rc<Task>>>>,
}

impl Process {
    pub fn start(
        world: &Rc<World>,
        pid: Pid,
        program: Program,
        serves: bool,
        port: u16,
        next: Option<Rc<Self>>,
    ) -> Rc<Self> {
        let workers = (0..program.workers).map(|_| Rc::new(Task::new(world.new_id(), Kind::Thread)));
        Rc::new(Self {
            world: world.clone(),
            pid,
            serves,
            port,
            next,
            timer_at: Cell::default(),
            exchanges: Cell::new(0),
            unread_refusal: Cell::new(None),
            event_loop: Rc::new(Task::new(pid.0.into(), Kind::EventLoop)),
            idle_workers: RefCell::new(workers.collect()),
            backlog: RefCell::default(),
            program,
        })
    }

    /// When its unrelated timer last ran out.
    pub fn last_tick(&self) -> Time {
        let now = self.world.clock.now();
        self.program.ticks_ms.map_or(Time(0), |period| now - Span(now.0 % Span::from_millis(period).0))
    }

    fn has_pool(&self) -> bool {
        matches!(self.program.runtime, Runtime::Pool | Runtime::Handoff | Runtime::Relay)
    }

    pub async fn take_task(&self) -> Rc<Task> {
        if self.has_pool() {
            let (give, take) = oneshot::channel();
            self.backlog.borrow_mut().push_back(give);
            self.assign_worker();
            return take.await.expect("a process outlives its calls");
        }
        match self.program.runtime {
            Runtime::Threads => Rc::new(Task::new(self.world.new_id(), Kind::Thread)),
            Runtime::Goroutines => Rc::new(Task::new(self.world.new_id(), Kind::Goroutine)),
            _ => self.event_loop.clone(),
        }
    }

    pub fn return_task(&self, task: Rc<Task>) {
        if self.has_pool() {
            self.idle_workers.borrow_mut().push_back(task);
            self.assign_worker();
        }
    }

    fn assign_worker(&self) {
        let (mut idle, mut backlog) = (self.idle_workers.borrow_mut(), self.backlog.borrow_mut());
        let pairs = idle.len().min(backlog.len());
        for (worker, call) in idle.drain(..pairs).zip(backlog.drain(..pairs)) {
            // A call never leaves the backlog by itself.
            let _ = call.send(worker);
        }
    }
}
