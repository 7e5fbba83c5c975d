//! Many callers and one jittered loop, on threads that never sleep. The daemon asks all the time, so a crowd must not
//! pass for a loop even for a moment.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use retry_core::findings::Severity;
use retry_core::{Attempt, Engine, Failure, Observation, Pauses, Settings, Span, Tid, Time};

use crate::load::{arrivals, at, refused, served};
use crate::scene::{attempt, report_with, request};

/// In how many of 200 runs `is_so` holds after any refusal. `gap` turns a refusal's number and a chance into milliseconds.
fn runs(refusals: i32, gap: impl Fn(i32, f64) -> f64, is_so: impl Fn(i32, &mut Engine) -> bool) -> usize {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let run = |_: &usize| {
        let (mut engine, mut now) = (Engine::new(Settings::default(), Time(0)), Time(0));
        (1..=refusals).any(|n| {
            let chance = (f64::from(random.next_u32()) + 0.5) / 2_f64.powi(32);
            now = now + Span::from_millis(0.1 + gap(n, chance));
            engine.handle(&Observation::Attempt(Attempt { tid: Tid(random.next_u32() % 4), ..refused(now, 0) }));
            is_so(n, &mut engine)
        })
    };
    (0..200).filter(run).count()
}

#[test]
fn a_crowd_is_hardly_ever_warned_of() {
    let is_warned = |_, engine: &mut Engine| engine.poll_findings().iter().any(|it| it.severity >= Severity::Warning);
    let warned = [3.0, 10.0, 20.0, 30.0, 40.0, 60.0, 100.0]
        .map(|rate| runs(300, |_, chance| -1000.0 / rate * chance.ln(), is_warned));
    assert!(warned.iter().sum::<usize>() <= 7, "more than 1 in 200: {warned:?}");
}

#[test]
fn a_backoff_with_jitter_is_no_crowd() {
    const ATTEMPTS: i32 = 110;
    let is_doubted =
        |n, engine: &mut Engine| n == ATTEMPTS && engine.report().episodes.iter().any(|it| it.doubt.is_some());
    for (first, doublings) in [(100.0, 2), (50.0, 5), (20.0, 8)] {
        let backoff = |n: i32| first * 2_f64.powi((n - 2).min(doublings));
        let [none, half, full] =
            [0.0, 0.5, 1.0].map(|jitter| runs(ATTEMPTS, |n, chance| backoff(n) * (1.0 - jitter * chance), is_doubted));
        assert_eq!([none, half], [0, 0], "from {first} ms");
        assert!(full <= 30, "{full} of 200 with wholly random waits, from {first} ms");
    }
}

/// The warnings and retries of 16 threads that take 40 calls a second in turn. Each finds its kept connection closed,
/// and is refused from then on. While all was well, a call made `requests` requests.
fn pool(requests: u64, pauses: impl Fn(Time) -> Pauses) -> (usize, u64) {
    let failing = arrivals(40.0, 10.0, 70.0).zip(0..).map(|(start, call)| {
        let made = match call {
            ..16 => attempt(at(start), request(call), Some(Failure::Closed)),
            _ => refused(at(start), call),
        };
        Observation::Attempt(Attempt { tid: Tid(call as u32 % 16), pauses: pauses(at(start)), ..made })
    });
    let report = report_with(Settings::default(), served(40 * requests, 0..10, !0).chain(failing));
    (report.findings.iter().filter(|it| it.severity >= Severity::Warning).count(), report.targets[0].retries)
}

#[test]
fn a_pool_whose_calls_each_fail_once_is_not_retrying() {
    let idle = |_| Pauses { timer_at: at(1.0), ..Pauses::default() };
    let ticking = |now| Pauses { timer_at: now, ..Pauses::default() };
    for (warnings, retries) in [pool(1, idle), pool(1, ticking), pool(1, |_| Pauses::default()), pool(5, idle)] {
        assert!(warnings == 0 && retries < 50, "{warnings} warnings, and {retries} retries in 2,400 calls");
    }
}

#[test]
fn a_pool_that_sleeps_between_refusals_is() {
    let (warnings, retries) = pool(5, |now| Pauses { slept: now - Time(0), rested: now - Time(0), timer_at: now });
    assert!(warnings > 0 && retries > 2300, "{warnings} warnings, and {retries} retries");
}
