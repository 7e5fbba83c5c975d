//! The engine stitches as the model does, whatever happens in whatever order.

mod model;
mod scene;

use model::Life;
use proptest::prelude::*;
use retry_core::report::Outcome;
use retry_core::{
    Address, Attempt, Exit, Failure, Lookalikes, Observation, Pid, Scope, Settings, Span, Target, Tid, Time,
};
use scene::*;

const SHELL: u32 = 100;

#[derive(Clone, Debug)]
enum Step {
    Try {
        slot: usize,
        thread: u32,
        target: usize,
        request: Option<u64>,
        failure: Option<Failure>,
        lasts_ms: u64,
    },
    /// The process in this slot exits, and the shell starts another.
    Restart(usize),
    LongSilence,
}

fn step() -> impl Strategy<Value = Step> {
    let failures = [None, REFUSED, UNAVAILABLE, UNAVAILABLE, Some(Failure::Http(401)), Some(Failure::Closed)];
    let parts = (
        0..2_usize,
        0..2_u32,
        prop::sample::select(vec![0, 0, 0, 0, 1, 2, 3]),
        prop::option::weighted(0.7, 0..3_u64),
        prop::sample::select(failures.to_vec()),
        prop::sample::select(vec![0, 0, 0, 25, 95]),
    );
    prop_oneof![
        40 => parts.prop_map(|(slot, thread, target, request, failure, lasts_ms)| Step::Try { slot, thread, target, request, failure, lasts_ms }),
        5 => (0..2_usize).prop_map(Step::Restart),
        1 => Just(Step::LongSilence),
    ]
}

fn act(steps: &[Step]) -> (Vec<Observation>, Vec<Attempt>, Vec<Life>) {
    let file = Target { address: Address::File("/lock".into()), scope: None };
    let targets = [peer(80), peer(81), Target { scope: Some(Scope::Net(7)), ..peer(80) }, file];
    let mut now = millis(1000);
    let mut observations =
        vec![forked(Time(0), SHELL, 0, "sh"), forked(now, 0, SHELL, "a"), forked(now, 1, SHELL, "a")];
    let mut lives: Vec<_> = (0..2).map(|pid| Life { pid: Pid(pid), born: now, died: None }).collect();
    let (mut slots, mut attempts) = ([0, 1], Vec::new());
    for step in steps {
        now = now + Span::millis(10);
        match *step {
            Step::Try { slot, thread, target, request: number, failure, lasts_ms } => {
                let (life, target) = (&lives[slots[slot]], targets[target].clone());
                let start = if target.is_local() { now } else { (now - Span::millis(lasts_ms)).max(life.born) };
                let (pid, tid) = (life.pid, Tid(life.pid.0 * 2 + thread));
                attempts.push(Attempt {
                    pid,
                    tid,
                    target,
                    end: now,
                    ..attempt(start, number.and_then(request), failure)
                });
            }
            Step::Restart(slot) => {
                let life = &mut lives[std::mem::replace(&mut slots[slot], observations.len() / 2 + 1)];
                life.died = Some(now);
                observations.push(Observation::Exited { at: now, pid: life.pid, exit: Exit::Code(1) });
                observations.push(forked(now, lives.len() as u32, SHELL, "a"));
                lives.push(Life { pid: Pid(lives.len() as u32), born: now, died: None });
            }
            Step::LongSilence => now = now + Span::seconds(700),
        }
    }
    observations.extend(attempts.iter().cloned().map(Observation::Attempt));
    (observations, attempts, lives)
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn the_engine_finds_the_models_episodes(steps in prop::collection::vec(step(), 0..60)) {
        let (observations, attempts, lives) = act(&steps);
        let mut expected: Vec<_> = model::episodes(&attempts, &lives).iter().map(|chain| {
            let (first, last) = (chain[0], chain[chain.len() - 1]);
            let place = (first.target.address.to_string(), first.target.scope.map(|scope| scope.to_string()));
            let times = [first.start - Time(0), last.end - first.start].map(|span| span.as_millis() as u64);
            (place, times, chain.len() as u64, last.failure.is_none())
        }).collect();
        let lookalikes = Lookalikes { failover_within: Span::ZERO, healthy_successes: u64::MAX, ..Lookalikes::default() };
        let report = report_with(Settings { lookalikes, ..Settings::default() }, observations);
        let mut found: Vec<_> = report.episodes.iter().map(|episode| {
            let times = [episode.start_ms as u64, episode.duration_ms as u64];
            ((episode.target.clone(), episode.scope.clone()), times, episode.attempts, episode.outcome == Outcome::Recovered)
        }).collect();
        expected.sort();
        found.sort();
        prop_assert_eq!(&found, &expected);

        let retries: u64 = report.targets.iter().map(|target| target.retries - target.inferred_retries + target.unclear_attempts).sum();
        prop_assert_eq!(retries, expected.iter().map(|episode| episode.2 - 1).sum::<u64>());
    }
}
