//! Random histories, biased toward trouble: reused ids, exits amid episodes, interleaved threads, and values at each
//! threshold. A history is a list of steps, so that a failing one shrinks to a few.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::sample::select;
use retry_core::{
    Address, Attempt, Exit, Failure, Lookalikes, Observation, Pauses, Pid, Scope, Settings, Span, Target, Tid, Time,
};

use crate::model::findings::{EACCES, SEGFAULT};
use crate::model::{History, Life};
use crate::scene::*;

const SHELL: u32 = 100;
/// Each of these is a threshold of `settings`, or beside one.
const GAPS_MS: [u64; 16] = [1, 1, 2, 19, 20, 33, 34, 49, 50, 100, 100, 150, 250, 499, 500, 1000];
const SILENCES_MS: [u64; 8] = [1000, 14_999, 15_000, 15_001, 90_000, 90_001, 180_000, 600_001];

#[derive(Clone, Debug)]
pub struct Try {
    slot: usize,
    thread: u32,
    target: usize,
    request: Option<u64>,
    failure: Option<Failure>,
    after_ms: u64,
    sleeps: bool,
    /// It began this much earlier than that, and so may overlap those before it.
    early_ms: u64,
    retry_after_ms: Option<u64>,
    times: usize,
}

#[derive(Clone, Debug)]
pub enum Step {
    Try(Try),
    /// The process in this slot exits, and the shell starts another.
    Restart {
        slot: usize,
        exit: Exit,
        reuses_id: bool,
    },
    Silence {
        ms: u64,
    },
}

/// Thresholds that a short history reaches. What the model leaves out is turned off.
pub fn settings() -> Settings {
    let lookalikes = Lookalikes { failover_within: Span::ZERO, healthy_successes: u64::MAX, ..Lookalikes::default() };
    let mut settings = Settings { lookalikes, ..Settings::default() };
    let rules = &mut settings.findings;
    (rules.tight_loop.waits, rules.tight_loop.total_wait) = (3, Span::millis(100));
    (rules.tight_loop.rate, rules.tight_loop.critical_rate) = (50.0, 1000.0);
    (rules.unbounded.attempts, rules.unbounded.duration) = (6, Span::seconds(2));
    (rules.unbounded.grown_wait, rules.unbounded.long_wait) = (Span::millis(150), Span::millis(500));
    rules.permanent_error.attempts = 3;
    settings
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let failures = vec![None, None, REFUSED, UNAVAILABLE, UNAVAILABLE, Some(Failure::Http(401)), Some(EACCES)];
    let what = (
        0..2_usize,
        0..2_u32,
        select(vec![0, 0, 0, 0, 1, 2, 3]),
        prop::option::weighted(0.7, 0..3_u64),
        select(failures),
    );
    let when = (
        select(&GAPS_MS[..]),
        any::<bool>(),
        select(vec![0, 0, 0, 0, 25, 95]),
        prop::option::weighted(0.1, select(vec![100, 150, 30_000])),
        select(vec![1, 1, 1, 1, 2, 3, 5]),
    );
    let tries = (what, when).prop_map(
        |((slot, thread, target, request, failure), (after_ms, sleeps, early_ms, retry_after_ms, times))| {
            Step::Try(Try { slot, thread, target, request, failure, after_ms, sleeps, early_ms, retry_after_ms, times })
        },
    );
    let restarts = (0..2_usize, select(vec![Exit::Code(1), Exit::Code(0), SEGFAULT, Exit::Signal(9)]), any::<bool>())
        .prop_map(|(slot, exit, reuses_id)| Step::Restart { slot, exit, reuses_id });
    let silences = select(&SILENCES_MS[..]).prop_map(|ms| Step::Silence { ms });
    prop::collection::vec(prop_oneof![20 => tries, 4 => restarts, 1 => silences], 0..30)
}

/// What happened, and what the engine is told of it, in order.
pub fn act(steps: &[Step]) -> (History, Vec<Observation>) {
    let file = Target { address: Address::File("/lock".into()), scope: None };
    let targets = [peer(80), peer(81), Target { scope: Some(Scope::Net(7)), ..peer(80) }, file];
    let (mut now, mut slots, mut slept) = (millis(1000), [0, 1], HashMap::<_, Span>::new());
    let mut told = vec![forked(Time(0), SHELL, 0, "sh"), forked(now, 1, SHELL, "a"), forked(now, 2, SHELL, "a")];
    let lives = (1..3).map(|pid| Life { pid: Pid(pid), born: now, died: None }).collect();
    let mut history = History { lives, attempts: Vec::new() };
    for step in steps {
        match step {
            Step::Try(one) => (0..one.times).for_each(|_| {
                now = now + Span::millis(one.after_ms);
                let (life, target) = (&history.lives[slots[one.slot]], targets[one.target].clone());
                let start = if target.is_local() { now } else { (now - Span::millis(one.early_ms)).max(life.born) };
                let (tid, retry_after) = (Tid(life.pid.0 * 2 + one.thread), one.retry_after_ms.map(Span::millis));
                let slept = slept.entry(tid).or_default();
                *slept += Span::millis(one.after_ms * u64::from(one.sleeps));
                let (pauses, request) = (Pauses { slept: *slept, ..Pauses::default() }, one.request.and_then(request));
                let bare = Attempt::bare(life.pid, target, now, one.failure);
                let attempt = Attempt { tid, start, request, pauses, retry_after, ..bare };
                told.push(Observation::Attempt(attempt.clone()));
                history.attempts.push(attempt);
            }),
            &Step::Restart { slot, exit, reuses_id } => {
                now = now + Span::millis(1);
                let (fresh, next) = (Pid(history.lives.len() as u32 + 1), history.lives.len());
                let life = &mut history.lives[std::mem::replace(&mut slots[slot], next)];
                life.died = Some((now, exit));
                let pid = if reuses_id { life.pid } else { fresh };
                told.extend([Observation::Exited { at: now, pid: life.pid, exit }, forked(now, pid.0, SHELL, "a")]);
                history.lives.push(Life { pid, born: now, died: None });
            }
            // A step more makes it whole.
            &Step::Silence { ms } => now = now + Span::millis(ms - 1),
        }
    }
    (history, told)
}
