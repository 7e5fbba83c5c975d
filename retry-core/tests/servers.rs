//! The engine gives the model's episodes for any server whose threads or goroutines each work on one call at a time.

use proptest::prelude::*;
use retry_core::model::{CallId, Event, Task};
use retry_core::report::Outcome;
use retry_core::{Attempt, Tid};

use crate::calls::{answered, caller, read, report};
use crate::model::calls::{Call, episodes};
use crate::scene::{UNAVAILABLE, attempt, millis, request, seeded};

/// For each attempt: the milliseconds before it, which request it makes, and whether it fails.
type Script = Vec<(u64, u64, bool)>;

fn workers() -> impl Strategy<Value = Vec<Vec<Script>>> {
    let step = (prop::sample::select(&[1, 7, 50, 400][..]), 0..2_u64, prop::bool::weighted(0.75));
    prop::collection::vec(prop::collection::vec(prop::collection::vec(step, 0..6), 1..5), 1..5)
}

/// What happened, and what the probes would have told of it.
fn play(workers: &[Vec<Script>], are_goroutines: bool) -> (Vec<Call>, Vec<Event>) {
    let (mut calls, mut events) = (Vec::new(), Vec::new());
    for (worker, scripts) in (1..).zip(workers) {
        let mut at = u64::from(worker);
        for script in scripts {
            let (id, mut attempts) = (calls.len() as u64 + 1, Vec::new());
            let name = format!("GET /{id}");
            events.push(read(at, id, &name));
            for &(gap, asked, fails) in script {
                at += gap;
                // A goroutine goes from thread to thread.
                let tid = Tid(if are_goroutines { at as u32 % 3 + 1 } else { worker });
                let made = Attempt { tid, ..attempt(millis(at), request(asked), UNAVAILABLE.filter(|_| fails)) };
                let mut caller = caller(|it| it.call = Some(CallId(id)));
                if are_goroutines {
                    (caller.task, caller.thread) = (Task::Goroutine(worker.into()), None);
                }
                events.push(Event::Attempt(made.clone(), caller));
                attempts.push(made);
            }
            events.push(answered(at + 1, id));
            at += 2;
            calls.push(Call { name, attempts });
        }
    }
    (calls, events)
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_servers_episodes_are_the_models(workers in workers(), are_goroutines: bool) {
        let (calls, events) = play(&workers, are_goroutines);
        let (mut expected, report) = (episodes(&calls), report(events));
        let mut found: Vec<_> = report.episodes.iter().map(|it| {
            let call = it.context.as_ref().map(|context| context.name.to_string()).unwrap_or_default();
            (call, it.attempts, it.outcome == Outcome::Recovered)
        }).collect();
        expected.sort();
        found.sort();
        prop_assert_eq!(&found, &expected);
        let retries: u64 = report.targets.iter().map(|it| it.retries).sum();
        prop_assert_eq!(retries, expected.iter().map(|(_, attempts, _)| attempts - 1).sum::<u64>());
    }
}
