//! Traffic whose replies were not read.

use retry_core::engine::Engine;
use retry_core::judge::{Kind, Settings};
use retry_core::model::{Event, Replies, Unread};
use retry_core::reporting::Report;
use retry_core::{Observation, Pid, Served, Time};

use crate::scene::{UNAVAILABLE, assert_golden, attempt, forked, millis, peer, request};

/// Each batch is its first and last millisecond, its exchanges, how many of them were unread, and how many repeats.
fn report(batches: impl IntoIterator<Item = ([u64; 2], u64, u64, u64)>) -> Report {
    let mut engine = Engine::new(Settings::default(), Time(0));
    for (span, count, unread, repeats) in batches {
        let (pid, target, [first, last]) = (Pid(1), peer(443), span.map(millis));
        engine
            .handle(&Observation::Served(Served { pid, target: target.clone(), count, first, last, lines: 0 }).into());
        let mut unread = Unread::new(pid, target, Replies::OpaqueTls, unread, [first, last]);
        unread.repeats = repeats;
        engine.handle(&Event::Unread(unread));
    }
    engine.report()
}

fn steady(count: u64, unread: u64) -> impl Iterator<Item = ([u64; 2], u64, u64, u64)> {
    (0..20).map(move |second| ([second * 1000, second * 1000 + 999], count, unread, 0))
}

#[test]
fn only_what_was_read_is_goodput() {
    let told = |unread| {
        let target = report(steady(10, unread)).targets.remove(0);
        let load = target.load.as_ref().unwrap();
        (target.replies, target.unread_attempts, load.first_attempts_per_s, load.goodput_per_s, load.peak_goodput_per_s)
    };
    assert_eq!(told(0), (Replies::Read, 0, 10.0, 10.0, 10.0));
    assert_eq!(told(4), (Replies::OpaqueTls, 80, 10.0, 6.0, 6.0));
    assert_eq!(told(10), (Replies::OpaqueTls, 200, 10.0, 0.0, 0.0));
}

#[test]
fn unread_answers_are_no_healthy_pace_for_the_errors_that_are_then_read() {
    let episodes = |read_from: u64, fails_from: u64| {
        let mut engine = Engine::new(Settings::default(), Time(0));
        for step in 0..60 {
            let (pid, target, at) = (Pid(1), peer(80), millis(step * 100));
            if step < read_from {
                engine.handle(&Event::Unread(Unread::new(pid, target.clone(), Replies::OpaqueTls, 1, [at; 2])));
            }
            let served = Observation::Served(Served { pid, target, count: 1, first: at, last: at, lines: 1 });
            engine.handle(
                &if step < fails_from { served } else { Observation::Attempt(attempt(at, request(1), UNAVAILABLE)) }
                    .into(),
            );
        }
        engine.report().episodes.len()
    };
    assert_eq!([episodes(20, 20), episodes(10, 20)], [1, 0]);
}

#[test]
fn a_burst_is_many_repeats_at_a_new_pace() {
    let note = |usual, count, repeats| {
        let findings = report(steady(usual, usual).chain([([20_000, 20_210], count, count, repeats)])).findings;
        findings.into_iter().find(|finding| finding.kind == Kind::UnreadBurst).map(|finding| finding.evidence)
    };
    assert_eq!([note(5, 20, 19), note(5, 88, 40), note(400, 88, 87)], [None, None, None]);
    assert_golden("unread", &format!("    {}\n", note(5, 88, 87).unwrap()));
}

#[test]
fn an_override_for_a_service_applies_to_its_bursts() {
    let notes = |service: &str| {
        let (mut settings, mut lenient) = (Settings::default(), Settings::default());
        lenient.findings.unread_burst.repeats = 1000;
        settings.overrides = vec![(crate::settings::selector(Some(service), None), lenient)];
        let mut burst = Unread::new(Pid(1), peer(443), Replies::OpaqueTls, 88, [millis(10), millis(220)]);
        burst.repeats = 87;
        let events = [forked(Time(0), 1, 0, "batch").into(), Event::Unread(burst)];
        let mut engine = Engine::new(settings, Time(0));
        events.iter().for_each(|event| engine.handle(event));
        engine.report().findings.len()
    };
    assert_eq!([notes("batch"), notes("web")], [0, 1]);
}
