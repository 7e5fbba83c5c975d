//! What the model leaves out: threads, unseen bodies, time, loss and bounds.

use proptest::prelude::*;
use retry_core::findings::{Kind, Severity};
use retry_core::report::Outcome;
use retry_core::{
    Address, Attempt, Body, Exit, Failure, Launch, Limits, Observation, Pauses, Pid, Request, Served, Settings, Shape,
    Shed, Span, Target, Tid, Time,
};

use crate::scene::*;

fn by_thread(tid: u32, start: Time, rested: Span) -> Attempt {
    Attempt { tid: Tid(tid), pauses: Pauses { rested, ..Pauses::default() }, ..attempt(start, None, REFUSED) }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn threads_that_each_keep_a_rhythm_are_separate_loops(
        threads in 2..8_u64, rounds in 2..12_u64, stagger in 1..12_u64, repeats in 1..4_u64,
    ) {
        let attempt = |thread: u64, n: u64| {
            let (round, start) = (n / repeats, millis(thread * stagger + n / repeats * 100));
            by_thread(thread as u32, start + Span::micros(200) * (n % repeats), Span::millis(99) * round)
        };
        let attempts = (0..threads).flat_map(|thread| (0..rounds * repeats).map(move |n| attempt(thread, n)));
        prop_assert_eq!(sizes(&report(attempts)), vec![rounds * repeats; threads as usize]);
    }

    #[test]
    fn a_loop_that_a_runtime_moves_between_threads_is_one(threads in prop::collection::vec(0..4_u32, 2..40)) {
        let attempts = threads.iter().zip(0..).map(|(&tid, round)| by_thread(tid, millis(round * 100), Span::ZERO));
        prop_assert_eq!(sizes(&report(attempts)), [threads.len() as u64]);
    }

    #[test]
    fn counting_a_spin_in_batches_changes_no_total(batches in prop::collection::vec(1..5000_u64, 1..10)) {
        let mut attempts: Vec<_> = (0..32).map(|n| attempt(Time(n * 200_000), None, REFUSED)).collect();
        for &count in &batches {
            let start = attempts[attempts.len() - 1].end;
            let (end, busy) = (start + Span::micros(200) * count, Some(Span::micros(100) * count));
            attempts.push(Attempt { end, count, busy, ..attempt(start, None, REFUSED) });
        }
        let (report, total) = (report(attempts), 32 + batches.iter().sum::<u64>());
        prop_assert_eq!((sizes(&report), report.targets[0].retries), (vec![total], total - 1));
        prop_assert_eq!(report.episodes[0].delay.total_ms, (total - 1) as f64 / 10.0);
    }
}

#[test]
fn a_hidden_repeat_on_a_helper_thread_belongs_to_its_caller() {
    let caller = |at, rested| by_thread(1, millis(at), Span::millis(rested));
    let helper = |at| by_thread(2, millis(at), Span::ZERO);
    let report = report([caller(0, 0), helper(24), caller(126, 100), helper(128), caller(330, 300), helper(331)]);
    assert_eq!(sizes(&report), [6]);
}

#[test]
fn requests_whose_bodies_were_not_seen_draw_no_finding() {
    let unseen = Some(Request { body: Body::Unseen { length: 9000 }, ..request(1).unwrap() });
    let report = report((0..200).map(|n| attempt(millis(n), unseen.clone(), UNAVAILABLE)));
    assert_eq!((report.episodes.len(), report.findings.len()), (0, 0));
}

#[test]
fn a_loop_is_remembered_for_as_long_as_its_waits_suggest() {
    let at_seconds = |times: &[u64]| sizes(&report(times.iter().map(|at| attempt(millis(at * 1000), None, REFUSED))));
    assert_eq!(at_seconds(&[0, 1, 2, 60, 61]), [3, 2]);
    assert_eq!(at_seconds(&[0, 60, 180, 420, 900]), [5]);
    assert_eq!(at_seconds(&[0, 100]), [0_u64; 0]);
}

#[test]
fn the_outcome_says_how_it_ended() {
    let outcome = |after: Option<Observation>| {
        let failures = (0..3).map(|n| Observation::Attempt(attempt(millis(n * 100), None, REFUSED)));
        let observations = [forked(Time(0), 1, 0, "app")].into_iter().chain(failures).chain(after);
        report_with(Settings::default(), observations).episodes[0].outcome
    };
    let exited = |exit| Some(Observation::Exited { at: millis(250), pid: Pid(1), exit });
    assert_eq!(outcome(None), Outcome::Ongoing);
    assert_eq!(outcome(exited(Exit::Signal(15))), Outcome::Ongoing);
    assert_eq!(outcome(exited(Exit::Code(1))), Outcome::GaveUp);
    assert_eq!(outcome(Some(Observation::Tick(millis(5000)))), Outcome::GaveUp);
    assert_eq!(outcome(Some(Observation::Attempt(attempt(millis(300), request(1), None)))), Outcome::Recovered);
}

#[test]
fn a_wrapper_between_a_shell_and_its_client_changes_nothing() {
    let mut observations = vec![forked(Time(0), 1, 0, "sh")];
    for round in 1..=3 {
        let (at, wrapper, client) = (round * 100, round as u32 * 10, round as u32 * 10 + 1);
        observations
            .extend([forked(millis(at), wrapper, 1, "timeout"), forked(millis(at + 1), client, wrapper, "curl")]);
        observations.push(Observation::Attempt(Attempt { pid: Pid(client), ..attempt(millis(at + 2), None, REFUSED) }));
        observations.extend([client, wrapper].map(|pid| Observation::Exited {
            at: millis(at + 3),
            pid: Pid(pid),
            exit: Exit::Code(7),
        }));
    }
    let episode = &report_with(Settings::default(), observations).episodes[0];
    assert_eq!(
        (&*episode.process.name, episode.attempts, episode.processes, episode.delay.shape),
        ("sh", 3, 3, Shape::Fixed)
    );
}

#[test]
fn attempts_on_both_sides_of_a_loss_do_not_add_up_to_no_cap() {
    let failures = (0..150).map(|n| Observation::Attempt(attempt(millis(n * 50), request(1), UNAVAILABLE)));
    let lost = Observation::Lost { since: millis(3710), until: millis(3740), events: 5, pid: None };
    let report = report_with(Settings::default(), failures.chain([lost]));
    assert_eq!(report.lost_events, 5);
    assert!(report.findings.iter().all(|finding| finding.kind != Kind::Unbounded));
}

#[test]
fn a_reconnect_whose_growth_went_unseen_is_still_only_noted() {
    let severity = |doubt: Option<Observation>| {
        let failures = (20..150).map(|n| Observation::Attempt(attempt(millis(n * 2000), request(1), UNAVAILABLE)));
        let findings = report_with(Settings::default(), failures.chain(doubt)).findings;
        findings.iter().find(|finding| finding.kind == Kind::Unbounded).unwrap().severity
    };
    let lost = |at| Some(Observation::Lost { since: millis(0), until: millis(at), events: 20, pid: None });
    assert_eq!([None, lost(1000), lost(39_000)].map(severity), [Severity::Warning, Severity::Warning, Severity::Info]);
}

#[test]
fn a_loss_takes_back_nothing_that_was_seen_before_it() {
    let failures = (0..150).map(|n| Observation::Attempt(attempt(millis(n * 50), request(1), UNAVAILABLE)));
    let lost = |at| Observation::Lost { since: millis(at), until: millis(at + 1), events: 1, pid: None };
    let report = report_with(Settings::default(), failures.chain([260, 7010, 7210].map(lost)));
    assert!(report.findings[0].evidence.starts_with("135 attempts"), "{:?}", report.findings);
}

#[test]
fn a_loop_of_slow_attempts_is_not_forgotten_in_the_middle_of_one() {
    let slow = |n: u64| Attempt {
        end: millis(n * 30_000 + 29_999),
        ..attempt(millis(n * 30_000), None, Some(Failure::Timeout))
    };
    let ticks = (0..1200).map(|second| Observation::Tick(millis(second * 1000)));
    let report = report_with(Settings::default(), (0..40).map(slow).map(Observation::Attempt).chain(ticks));
    assert_eq!((sizes(&report), report.findings[0].kind), (vec![40], Kind::Unbounded));
}

#[test]
fn a_flood_stays_within_bounds_and_spares_a_real_loop() {
    let settings = Settings {
        limits: Limits { loops: 16, processes: 4, targets: 3, episodes: 2, loads: 2, paces: 4, ..Limits::default() },
        ..Settings::default()
    };
    let real = (0..100).map(|n| attempt(millis(n * 100), request(0), UNAVAILABLE));
    let lone =
        (0..1000).map(|n| Attempt { target: peer(100 + n as u16), ..attempt(millis(150 + n * 9), None, REFUSED) });
    let pairs = (0..10).map(|n| attempt(millis(201 + n), request(1 + n / 2), UNAVAILABLE.filter(|_| n % 2 == 0)));
    let report = report_with(settings, real.chain(lone).chain(pairs).map(Observation::Attempt));
    assert_eq!((sizes(&report), report.omitted_episodes), (vec![100, 2], 4));
    assert!(report.evictions > 900);
    assert_eq!((report.targets.len(), report.targets.iter().map(|target| target.attempts).sum::<u64>()), (4, 1110));
}

#[test]
fn a_flood_of_loops_pushes_out_only_its_own() {
    let settings = Settings { limits: Limits { loops: 16, ..Limits::default() }, ..Settings::default() };
    let quiet = (0..5).map(|n| Attempt { pid: Pid(2), target: peer(81), ..attempt(millis(n * 2000), None, REFUSED) });
    let flood = (0..2000).map(|n| attempt(millis(1 + n * 5), request(n / 2), UNAVAILABLE));
    let report = report_with(settings, quiet.chain(flood).map(Observation::Attempt));
    assert_eq!(sizes(&report)[..2], [5, 2]);
}

#[test]
fn a_loss_casts_doubt_only_on_its_own_process() {
    let has_no_cap = |doubt| {
        let failures = (0..150).map(|n| Observation::Attempt(attempt(millis(n * 50), request(1), UNAVAILABLE)));
        report_with(Settings::default(), failures.chain([doubt])).findings.iter().any(|it| it.kind == Kind::Unbounded)
    };
    let (since, until) = (millis(3710), millis(3740));
    let lost = |pid| Observation::Lost { since, until, events: 5, pid: Some(Pid(pid)) };
    let shed = |failure| Observation::Shed(Shed { pid: Pid(1), target: peer(80), failure, count: 5, since, until });
    assert_eq!([lost(1), lost(2), shed(None), shed(UNAVAILABLE)].map(has_no_cap), [false, true, false, true]);
}

#[test]
fn programs_that_each_retry_and_exit_well_are_not_one_loop() {
    let run_twice = |exit| {
        let runs = (1..=2).flat_map(|run| {
            let (at, pid) = (u64::from(run) * 1000, Pid(run * 10));
            let failures = (1..=3).map(move |n| Attempt { pid, ..attempt(millis(at + n * 100), None, REFUSED) });
            let life = [forked(millis(at), pid.0, 1, "test"), Observation::Exited { at: millis(at + 400), pid, exit }];
            failures.map(Observation::Attempt).chain(life)
        });
        sizes(&report_with(Settings::default(), runs.chain([forked(Time(0), 1, 0, "sh")])))
    };
    assert_eq!([run_twice(Exit::Code(0)), run_twice(Exit::Code(1))], [vec![3, 3], vec![6]]);
}

#[test]
fn a_thread_that_returns_during_anothers_attempt_keeps_its_first() {
    let slow = Attempt { end: millis(104), ..by_thread(3, millis(98), Span::ZERO) };
    let again = |at, rested| Attempt { end: millis(at + 5), ..by_thread(1, millis(at), Span::millis(rested)) };
    let firsts = [by_thread(1, millis(0), Span::ZERO), by_thread(2, millis(50), Span::ZERO), slow];
    assert_eq!(sizes(&report(firsts.into_iter().chain([again(100, 99), again(205, 198)]))), [3]);
}

fn at_replica(last: u8, start: u64, failure: Option<Failure>) -> Observation {
    let target = Target { address: Address::Peer(([10, 0, 0, last], 80).into()), scope: None };
    Observation::Attempt(Attempt { target, ..attempt(millis(start), None, failure) })
}

#[test]
fn a_retry_may_go_to_another_of_a_names_addresses() {
    let addresses = [1, 2].map(|last| [10, 0, 0, last].into()).into();
    let resolved = Observation::Resolved { at: millis(0), pid: Pid(1), name: "db".into(), addresses };
    let named = |attempts: &[Observation]| {
        report_with(Settings::default(), [std::slice::from_ref(&resolved), attempts].concat())
    };

    let rotating = [
        at_replica(1, 100, REFUSED),
        at_replica(2, 200, REFUSED),
        at_replica(1, 300, REFUSED),
        at_replica(2, 400, None),
    ];
    let report = named(&rotating);
    assert_eq!((sizes(&report), report.episodes[0].hostname.as_deref()), (vec![4], Some("db")));
    assert_eq!(report.targets.iter().map(|target| target.retries).collect::<Vec<_>>(), [2, 1]);
    assert_eq!(sizes(&report_with(Settings::default(), rotating)), [2, 2]);

    let moving_on = (1..30).flat_map(|call| [at_replica(1, call * 100, REFUSED), at_replica(2, call * 100 + 1, None)]);
    assert_eq!(sizes(&named(&moving_on.collect::<Vec<_>>())), [0; 0]);
}

#[test]
fn a_lookup_between_attempts_is_no_failover() {
    let target = Target { address: Address::Dns("db".into()), scope: None };
    let round = |n: u64| {
        [
            attempt(millis(n * 100), None, REFUSED),
            Attempt { target: target.clone(), ..attempt(millis(n * 100 + 1), request(1), None) },
        ]
    };
    assert_eq!(sizes(&report((0..5).flat_map(round))), [5]);
}

#[test]
fn an_inferred_episode_warns_only_when_it_is_tight() {
    let warnings = |attempts: u64, apart| {
        let report = report((0..attempts).map(|n| attempt(millis(n * apart), request(1), Some(Failure::Dropped))));
        assert!(
            report.episodes.iter().all(|episode| episode.inferred)
                && report.episodes.len() == usize::from(attempts > 2)
        );
        report.findings.iter().filter(|it| it.severity > Severity::Info).map(|it| it.kind.name()).collect::<Vec<_>>()
    };
    assert_eq!([warnings(2, 2), warnings(200, 1000), warnings(200, 2)], [vec![], vec![], vec!["tight_loop"]]);
}

#[test]
fn a_crash_is_held_against_the_episode_right_before_it() {
    let blamed = |last, at, signal| {
        let attempts = [(0, 1, REFUSED), (100, 1, REFUSED), (200, 2, UNAVAILABLE), (300, 2, last)];
        let attempts = attempts
            .map(|(start, port, failure)| Attempt { target: peer(port), ..attempt(millis(start), None, failure) });
        let exit = Observation::Exited { at: millis(at), pid: Pid(1), exit: Exit::Signal(signal) };
        let report = report_with(Settings::default(), attempts.map(Observation::Attempt).into_iter().chain([exit]));
        assert_eq!(report.episodes.len(), 2);
        report
            .findings
            .iter()
            .filter(|it| it.kind == Kind::CrashAfterRetry)
            .map(|it| it.target.clone())
            .collect::<Vec<_>>()
    };
    for last in [None, UNAVAILABLE] {
        assert_eq!(blamed(last, 900, 11), ["127.0.0.1:2"]);
        assert_eq!([blamed(last, 1400, 11), blamed(last, 900, 9)].concat(), [""; 0]);
    }
}

#[test]
fn housekeeping_between_attempts_is_no_healthy_pace() {
    let round = |n: u64| {
        let (first, last) = (millis(n * 30 + 2), millis(n * 30 + 29));
        let housekeeping = Served { pid: Pid(1), target: peer(80), count: 2, first, last, lines: 0b11 };
        [
            Observation::Attempt(attempt(millis(n * 30), request(1), Some(Failure::Mysql(1213)))),
            Observation::Served(housekeeping),
        ]
    };
    assert_eq!(sizes(&report_with(Settings::default(), (0..6).flat_map(round))), [6]);
}

#[test]
fn the_odd_one_out_among_a_programs_targets_is_noted() {
    let odd_ones = |attempts: &[u64]| {
        let tries = |(port, &count)| {
            (0..count).map(move |n| Attempt { target: peer(port), ..attempt(millis(n * 100), None, REFUSED) })
        };
        let exit = Observation::Exited { at: millis(1000), pid: Pid(1), exit: Exit::Code(0) };
        let report = report_with(
            Settings::default(),
            (1..).zip(attempts).flat_map(tries).map(Observation::Attempt).chain([exit]),
        );
        report
            .findings
            .iter()
            .filter(|it| it.kind == Kind::InconsistentPolicy)
            .map(|it| it.target.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!([odd_ones(&[3, 3, 1]), odd_ones(&[1, 3, 1])].concat(), ["127.0.0.1:3", "127.0.0.1:2"]);
    assert_eq!([odd_ones(&[3, 1]), odd_ones(&[3, 3, 3]), odd_ones(&[3, 3, 3, 1, 1])].concat(), [""; 0]);
}

#[test]
fn a_crash_loop_is_tight_unless_its_runs_overlap_or_last() {
    let findings = |apart: u64, lasts: u64| {
        let program = Target { address: Address::Program("/bin/app".into()), scope: None };
        let run = |n: u64| {
            let (at, pid, request) = (millis(n * apart), Pid(n as u32 + 2), request(1).unwrap());
            let launch = Launch { at, pid, program: program.clone(), request, pauses: Pauses::default() };
            let exit = Observation::Exited { at: at + Span::millis(lasts), pid, exit: Exit::Signal(11) };
            [forked(at, pid.0, 1, "app"), Observation::Launched(launch), exit]
        };
        let report =
            report_with(Settings::default(), [forked(millis(0), 1, 0, "sh")].into_iter().chain((0..30).flat_map(run)));
        report
            .findings
            .iter()
            .map(|it| format!("{} {}", it.kind, it.process.as_ref().unwrap().name))
            .collect::<Vec<_>>()
    };
    assert_eq!(findings(3, 2), ["tight_loop sh"]);
    assert_eq!([findings(1, 20), findings(12_000, 11_999)].concat(), [""; 0]);
}

#[test]
fn runs_that_each_read_a_pipe_are_doubtful_at_most() {
    let doubts = |slept: u64| {
        let program = Target { address: Address::Program("/bin/grep".into()), scope: None };
        let request = Request { body: Body::Unseen { length: 0 }, ..request(1).unwrap() };
        let run = |n: u64| {
            let (at, pid) = (millis(n * 100), Pid(n as u32 + 2));
            let pauses = Pauses { slept: Span::millis(slept) * n, ..Pauses::default() };
            let launch = Launch { at, pid, program: program.clone(), request: request.clone(), pauses };
            let exit = Observation::Exited { at: at + Span::millis(1), pid, exit: Exit::Code(1) };
            [forked(at, pid.0, 1, "grep"), Observation::Launched(launch), exit]
        };
        let report =
            report_with(Settings::default(), [forked(Time(0), 1, 0, "sh")].into_iter().chain((0..200).flat_map(run)));
        assert!(report.findings.is_empty());
        report.episodes.iter().map(|it| it.doubt.is_some()).collect::<Vec<_>>()
    };
    assert_eq!([doubts(98), doubts(0)], [vec![true], vec![]]);
}

#[test]
fn a_refusal_is_no_retry_of_a_request_from_an_earlier_outage() {
    let episodes = |is_served_between: bool| {
        let served =
            Served { pid: Pid(1), target: peer(80), count: 9, first: millis(9000), last: millis(20_000), lines: 1 };
        let refusals = (0..3).map(|n| Observation::Attempt(attempt(millis(60_000 + 500 * n), None, REFUSED)));
        let between = is_served_between.then_some(Observation::Served(served));
        let first = Observation::Attempt(attempt(millis(1), request(0), UNAVAILABLE));
        sizes(&report_with(Settings::default(), [first].into_iter().chain(between).chain(refusals)))
    };
    assert_eq!([episodes(true), episodes(false)], [[3], [4]]);
}

/// As a load generator does, with a thread for each user.
#[test]
fn a_request_that_comes_up_again_among_many_that_do_not_is_no_retry() {
    let retries = |one_in: u64| {
        let ask = |at: u64, item| Attempt { tid: Tid(at as u32), ..attempt(millis(at), request(item), UNAVAILABLE) };
        let again = (20..200).filter(|item| item % one_in == 0).map(|item| ask(100 * item + 7050, item));
        report((20 * u64::from(one_in == 1)..200).map(|item| ask(100 * item, item)).chain(again)).targets[0].retries
    };
    assert_eq!([retries(10), retries(1)], [0, 180]);
}

/// As kombu's publisher does: each call makes four attempts, and the caller then pauses as it always has.
#[test]
fn calls_that_each_retry_are_counted_although_they_slow_their_caller_down() {
    let served = Served { pid: Pid(1), target: peer(80), count: 31, first: millis(0), last: millis(9000), lines: 1 };
    let call = |n: u64| {
        [0, 1, 200, 600].map(|after| {
            let at = 9300 + 900 * n + after;
            let pauses = Pauses { slept: Span::millis(at), ..Pauses::default() };
            Observation::Attempt(Attempt { pauses, ..attempt(millis(at), None, REFUSED) })
        })
    };
    let report = report_with(Settings::default(), (0..50).flat_map(call).chain([Observation::Served(served)]));
    assert_eq!((report.targets[0].retries, report.findings.iter().find(|it| it.kind == Kind::Unbounded)), (150, None));
}
