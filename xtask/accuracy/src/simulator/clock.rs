//! Virtual time, on which simulated programs are written as plain `async` functions.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use futures::channel::oneshot;
use futures::executor::{LocalPool, LocalSpawner};
use futures::task::LocalSpawnExt;
use retry_core::{Span, Time};

pub struct Clock {
    now: Cell<Time>,
    /// Timers that run out together do so in the order in which they were set.
    timers: RefCell<BTreeMap<(Time, u64), oneshot::Sender<()>>>,
    timers_set: Cell<u64>,
    spawner: LocalSpawner,
}

impl Clock {
    pub fn new(pool: &LocalPool) -> Self {
        Self { now: Cell::default(), timers: RefCell::default(), timers_set: Cell::new(0), spawner: pool.spawner() }
    }

    pub fn now(&self) -> Time {
        self.now.get()
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        self.spawner.spawn_local(work).expect("the pool outlives its tasks");
    }

    pub async fn pass(&self, span: Span) {
        let (ring, bell) = oneshot::channel();
        self.timers_set.update(|count| count + 1);
        self.timers.borrow_mut().insert((self.now() + span, self.timers_set.get()), ring);
        bell.await.expect("a timer is dropped only after the last task has run");
    }

    pub fn run_until(&self, pool: &mut LocalPool, end: Time) {
        loop {
            pool.run_until_stalled();
            let Some(((at, _), ring)) = self.timers.borrow_mut().pop_first().filter(|((at, _), _)| *at < end) else {
                return;
            };
            self.now.set(at);
            // Nobody listens for the time-out of a request that was answered.
            let _ = ring.send(());
        }
    }
}
