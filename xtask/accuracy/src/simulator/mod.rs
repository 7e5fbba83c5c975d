//! Runs a scenario's programs on virtual time, and keeps all that they did and why.

mod attempt;
mod call;
mod clock;
mod load;
mod process;
mod task;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures::executor::LocalPool;
use retry_core::{Pid, Span, Time};

use self::clock::Clock;
use self::process::Process;
use super::history::{DEPENDENCY_PORT, History, Step};
use super::scenario::Scenario;

/// How long calls may go on after the last has begun.
const DRAIN: Span = Span::seconds(2);
const FIRST_SERVER_PORT: u16 = 8000;

struct World {
    scenario: Scenario,
    clock: Clock,
    random: RefCell<fastrand::Rng>,
    last_id: Cell<u64>,
    history: RefCell<History>,
}

pub fn simulate(scenario: &Scenario, seed: u64) -> History {
    let mut pool = LocalPool::new();
    let end = at_second(scenario.seconds) + DRAIN;
    let world = Rc::new(World {
        scenario: scenario.clone(),
        clock: Clock::new(&pool),
        random: fastrand::Rng::with_seed(seed).into(),
        last_id: Cell::new(100),
        history: History { end, ..History::default() }.into(),
    });
    load::start(&world);
    world.clock.run_until(&mut pool, end);
    world.history.take()
}

pub fn at_second(second: f64) -> Time {
    Time(0) + Span::from_millis(second * 1e3)
}

impl World {
    /// Starts the chain's programs, and returns the first.
    fn start_chain(self: &Rc<Self>) -> Rc<Process> {
        let programs: Vec<_> = self.scenario.chain().collect();
        let (mut next, mut port) = (None, DEPENDENCY_PORT);
        for (place, program) in programs.into_iter().enumerate().rev() {
            let pid = Pid(self.new_id() as u32);
            self.history.borrow_mut().processes.push(pid);
            let serves = place > 0 || !self.scenario.load.own;
            next = Some(Process::start(self, pid, program.clone(), serves, port, next));
            port = FIRST_SERVER_PORT + place as u16;
        }
        next.expect("every chain has an app")
    }

    fn new_id(&self) -> u64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    /// From zero up to one.
    fn chance(&self) -> f64 {
        self.random.borrow_mut().f64()
    }

    /// From half of this to one and a half times it.
    fn about(&self, millis: f64) -> Span {
        Span::from_millis(millis * (0.5 + self.chance()))
    }

    fn new_sequence(&self) -> u32 {
        self.random.borrow_mut().u32(1..)
    }

    fn note(&self, step: Step) {
        self.history.borrow_mut().steps.push((self.clock.now(), step));
    }
}

/// Stands for a keyed hash. It is never zero.
fn hash(parts: [u64; 3]) -> u64 {
    parts.into_iter().fold(0, |hash, part| fastrand::Rng::with_seed(hash ^ part).u64(1..))
}
