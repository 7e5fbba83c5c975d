//! What a loss, an eviction or a crowd of threads does to one loop. `faults` shows that none makes a warning; these show
//! that none takes more away than it must.

use retry_core::findings::Kind;
use retry_core::{
    Attempt, Body, Engine, Exit, Failure, Limits, Observation, Pauses, Pid, Request, Settings, Shed, Span, Tid, Time,
};

use crate::load::{distinct, refused};
use crate::scene::*;

/// Whether 120 attempts, 40 ms apart, are unbounded in spite of what happens halfway.
fn survives(make: impl Fn(Time, u64) -> Attempt, halfway: Vec<Observation>) -> bool {
    let attempts = (0..120).map(|n| Observation::Attempt(make(millis(n * 40), n)));
    let told = [forked(Time(0), 1, 0, "a")].into_iter().chain(attempts).chain(halfway);
    let limits = Limits { loops: 8, ..Limits::default() };
    report_with(Settings { limits, ..Settings::default() }, told).findings.iter().any(|it| it.kind == Kind::Unbounded)
}

const HALFWAY: Time = Time(2_410_000_000);

fn same(start: Time, _: u64) -> Attempt {
    distinct(start, 0)
}

fn handed_on(start: Time, n: u64) -> Attempt {
    Attempt { tid: Tid(n as u32 % 2), ..distinct(start, 0) }
}

fn shed(pid: u32) -> Vec<Observation> {
    vec![Observation::Shed(Shed {
        pid: Pid(pid),
        target: peer(80),
        failure: REFUSED,
        count: 1,
        since: HALFWAY,
        until: HALFWAY,
    })]
}

#[test]
fn a_loss_breaks_only_the_loops_of_its_process() {
    let lost =
        |pid: Option<u32>| vec![Observation::Lost { since: HALFWAY, until: HALFWAY, events: 1, pid: pid.map(Pid) }];
    assert_eq!([None, Some(1), Some(2)].map(|pid| survives(same, lost(pid))), [false, false, true]);
    let mut engine = Engine::new(Settings::default(), Time(0));
    [lost(None), lost(None), shed(1), shed(1), shed(1)].concat().iter().for_each(|it| engine.handle(it));
    assert_eq!((engine.lost_events(), engine.shed_attempts()), (2, 3));
}

#[test]
fn failures_that_were_shed_or_evicted_break_only_loops_that_could_be_theirs() {
    let flood = |pid| {
        (1..20)
            .map(|call| Observation::Attempt(Attempt { pid: Pid(pid), target: peer(81), ..distinct(HALFWAY, call) }))
            .collect()
    };
    let challenged =
        |start, n| Attempt { failure: Some(Failure::Http(if n == 60 { 401 } else { 503 })), ..same(start, n) };
    for trouble in [shed, flood] {
        assert_eq!(
            [survives(same, trouble(1)), survives(refused, trouble(1)), survives(handed_on, trouble(1))],
            [true, false, false]
        );
        assert_eq!(
            [survives(refused, trouble(2)), survives(handed_on, trouble(2)), survives(challenged, trouble(1))],
            [true; 3]
        );
    }
    let once_refused = |start, n| if n == 61 { refused(start, n) } else { same(start, n) };
    assert!(!survives(once_refused, shed(1)));
}

#[test]
fn a_shell_loop_is_broken_by_what_any_of_its_runs_has_shed() {
    let is_unbounded = |halfway: Vec<Observation>| {
        let run = |n: u32| {
            let (pid, at) = (Pid(10 + n), millis(u64::from(n) * 40));
            let exit = Observation::Exited { at: at + Span::millis(1), pid, exit: Exit::Code(1) };
            [forked(at, pid.0, 1, "curl"), Observation::Attempt(Attempt { pid, ..refused(at, 0) }), exit]
        };
        let told =
            [forked(Time(0), 1, 0, "sh"), forked(Time(0), 2, 1, "other")].into_iter().chain((0..120).flat_map(run));
        report_with(Settings::default(), told.chain(halfway)).findings.iter().any(|it| it.kind == Kind::Unbounded)
    };
    assert_eq!([is_unbounded(shed(3)), is_unbounded(shed(2))], [true, false]);
}

#[test]
fn a_crash_is_held_only_against_a_retry_that_is_known_to_be_the_last() {
    let is_blamed = |recovers: bool, crash_ms: u64, between: Vec<Observation>| {
        let one = |n: u64| {
            Observation::Attempt(attempt(
                millis(2200 + n * 100),
                request(0),
                UNAVAILABLE.filter(|_| n < 2 || !recovers),
            ))
        };
        let exit = Observation::Exited { at: millis(crash_ms), pid: Pid(1), exit: Exit::Signal(11) };
        let told = [forked(Time(0), 1, 0, "a"), Observation::Tick(millis(3000))]
            .into_iter()
            .chain((0..3).map(one))
            .chain(between)
            .chain([exit]);
        let limits = Limits { loops: 8, ..Limits::default() };
        report_with(Settings { limits, ..Settings::default() }, told)
            .findings
            .iter()
            .any(|it| it.kind == Kind::CrashAfterRetry)
    };
    let flood: Vec<_> = (1..20).map(|call| Observation::Attempt(distinct(HALFWAY, call))).collect();
    for recovers in [false, true] {
        assert_eq!([is_blamed(recovers, 3400, vec![]), is_blamed(recovers, 3401, vec![])], [true, false]);
        assert_eq!([is_blamed(recovers, 2500, shed(1)), is_blamed(recovers, 2500, flood.clone())], [false; 2]);
    }
}

#[test]
fn room_is_made_among_the_lone_failures_of_those_who_hold_most() {
    let after = |holdings: [u64; 3]| {
        let lone = |(pid, held)| {
            (0..held).map(move |call| Attempt { pid: Pid(pid), ..distinct(millis(u64::from(pid) * 100 + call), call) })
        };
        let first: Vec<_> = (1..).zip(holdings).flat_map(lone).collect();
        let mut engine =
            Engine::new(Settings { limits: Limits { loops: 16, ..Limits::default() }, ..Settings::default() }, Time(0));
        first.iter().for_each(|it| engine.handle(&Observation::Attempt(it.clone())));
        let evictions = engine.evictions();
        let later = |it: &Attempt| Attempt { start: millis(900), end: millis(900), failure: None, ..it.clone() };
        first.iter().for_each(|it| engine.handle(&Observation::Attempt(later(it))));
        let episodes = engine.report().episodes;
        (evictions, [1, 2, 3].map(|pid| episodes.iter().filter(|it| it.process.pid == pid).count()))
    };
    assert_eq!(
        [after([2, 3, 12]), after([4, 7, 6]), after([5, 5, 6])],
        [(3, [2, 3, 9]), (3, [4, 4, 6]), (0, [5, 5, 6])]
    );
}

#[test]
fn of_too_many_like_loops_the_oldest_is_closed() {
    let evictions =
        |count| report((0..count).map(|n| Attempt { end: millis(1000 + n), ..distinct(millis(n), 0) })).evictions;
    assert_eq!([evictions(512), evictions(515)], [0, 3]);
}

#[test]
fn a_retry_is_waited_for_twice_as_long_as_the_last_attempt_took() {
    let goes_on = |took_ms: u64| {
        let slow = |start: u64, took| {
            Observation::Attempt(Attempt {
                end: millis(start + took),
                ..attempt(millis(start), request(0), Some(Failure::Timeout))
            })
        };
        let ticks = (0..200).map(|half| Observation::Tick(millis(half * 500)));
        let told =
            [slow(0, 10_000), slow(10_100, 10_000), slow(20_200, 9800), slow(30_100, took_ms)].into_iter().chain(ticks);
        sizes(&report_with(Settings::default(), told))
    };
    assert_eq!([goes_on(34_800), goes_on(35_000)], [[4], [3]]);
}

#[test]
fn a_timer_makes_a_short_gap_a_wait_and_lets_a_call_change_threads() {
    let shape = |gap_us: u64, timer_us: u64| {
        let one = |n: u64| {
            let (at, target) = (Time(0) + Span::micros(10_000 + n * gap_us), crate::examples::file("/lock"));
            let pauses = Pauses { timer_at: at - Span::micros(timer_us), ..Pauses::default() };
            Attempt { tid: Tid(n as u32 % 2), pauses, ..Attempt::bare(Pid(1), target, at, Some(Failure::Errno(11))) }
        };
        sizes(&report((0..6).map(one)))
    };
    assert_eq!([shape(900, 1), shape(899, 1), shape(900, 900)], [vec![6], vec![3, 3], vec![3, 3]]);
}

#[test]
fn threads_are_loops_of_their_own_if_each_rests_through_anothers_attempt() {
    let loops = |threads: u64, rested_percent: u64| {
        let one = |n: u64| {
            let rested = Span::millis(n / threads * threads * rested_percent);
            Attempt {
                tid: Tid((n % threads) as u32),
                pauses: Pauses { rested, ..Pauses::default() },
                ..distinct(millis(n * 100), 0)
            }
        };
        report((0..threads * 3).map(one)).episodes.len()
    };
    assert_eq!([loops(1, 100), loops(2, 75), loops(2, 74), loops(3, 75), loops(3, 74)], [1, 2, 1, 3, 1]);
}

#[test]
fn a_loop_of_several_threads_is_announced_only_once_it_is_known_to_be_one() {
    let first_told = |threads: u64| {
        let mut engine = Engine::new(Settings::default(), Time(0));
        (0..200).find(|&n| {
            let made = attempt(millis(n * 1000), request(0), Some(Failure::Http(403)));
            engine.handle(&Observation::Attempt(Attempt { tid: Tid((n % threads) as u32), ..made }));
            !engine.poll_findings().is_empty()
        })
    };
    assert_eq!([1, 2, 3].map(first_told), [Some(4), Some(8), Some(12)]);
}

#[test]
fn an_unseen_body_casts_doubt_across_runs_and_replicas_too() {
    let unseen = Some(Request { body: Body::Unseen { length: 9 }, ..request(0).unwrap() });
    let run = |n: u32| {
        let (pid, at) = (Pid(10 + n), millis(u64::from(n) * 100));
        let exit = Observation::Exited { at: at + Span::millis(1), pid, exit: Exit::Code(1) };
        [
            forked(at, pid.0, 1, "curl"),
            Observation::Attempt(Attempt { pid, ..attempt(at, unseen.clone(), UNAVAILABLE) }),
            exit,
        ]
    };
    let runs = [forked(Time(0), 1, 0, "sh")].into_iter().chain((0..4).flat_map(run)).collect();
    let addresses: Vec<std::net::IpAddr> = vec![[10, 0, 0, 1].into(), [10, 0, 0, 2].into()];
    let at_replica = |n: usize| {
        let target =
            retry_core::Target { address: retry_core::Address::Peer((addresses[n % 2], 80).into()), scope: None };
        Observation::Attempt(Attempt { target, ..attempt(millis(n as u64 * 100), unseen.clone(), UNAVAILABLE) })
    };
    let name = |at, addresses: &[_]| Observation::Resolved {
        at: Time(at),
        pid: Pid(1),
        name: "db".into(),
        addresses: addresses.to_vec(),
    };
    let replicas: Vec<_> =
        [name(0, &addresses[..1]), name(1, &addresses[1..])].into_iter().chain((0..4).map(at_replica)).collect();
    for told in [runs, replicas] {
        let report = report_with(Settings::default(), told);
        assert_eq!((sizes(&report), report.episodes[0].doubt.is_some()), (vec![4], true));
    }
}
