//! Attempts of programs that serve requests. Each test states what really happened; `cargo xtask accuracy` has many more.

use retry_core::engine::Engine;
use retry_core::judge::{Finding, Kind, Settings, Severity};
use retry_core::model::{
    Address, CallEnd, CallId, Caller, Event, Evidence, Headers, Incoming, Target, Task, ThreadState,
};
use retry_core::reporting::{Board, Change, Report};
use retry_core::{
    Attempt, Exit, Failure, Frame, Observation, Pauses, Pid, Served, Shape, SiteId, Span, Tid, Time, Trace,
};

use crate::scene::{REFUSED, UNAVAILABLE, assert_golden, attempt, forked, millis, peer, request};
use crate::simulator::Random;

pub fn read(at: u64, call: u64, route: &str) -> Event {
    Event::Incoming(Incoming::new(millis(at), Pid(1), CallId(call), Some(route.into())))
}

pub fn ended(at: u64, call: u64, how: CallEnd) -> Event {
    Event::CallEnded { at: millis(at), call: CallId(call), how }
}

pub fn answered(at: u64, call: u64) -> Event {
    ended(at, call, CallEnd::Answered)
}

pub fn caller(change: impl FnOnce(&mut Caller)) -> Caller {
    let mut caller = Caller::default();
    (caller.followed_since, caller.thread) = (Some(Time(0)), Some(ThreadState::default()));
    change(&mut caller);
    caller
}

fn serving(call: u64) -> Caller {
    caller(|it| it.call = Some(CallId(call)))
}

fn event_loop() -> Caller {
    caller(|it| it.is_event_loop = true)
}

fn goroutine(id: u64, stack: u64) -> Caller {
    caller(|it| (it.task, it.thread, it.stack) = (Task::Goroutine(id), None, stack))
}

pub fn unavailable(at: u64, caller: Caller) -> Event {
    Event::Attempt(attempt(millis(at), request(0), UNAVAILABLE), caller)
}

fn refused(at: u64, caller: Caller) -> Event {
    Event::Attempt(attempt(millis(at), None, REFUSED), caller)
}

fn engine_after(events: impl IntoIterator<Item = Event>) -> Engine {
    let mut events: Vec<_> = events.into_iter().collect();
    events.sort_by_key(Event::at);
    let mut engine = Engine::new(Settings::default(), Time(0));
    events.iter().for_each(|event| engine.handle(event));
    engine
}

pub fn report(events: impl IntoIterator<Item = Event>) -> Report {
    engine_after(events).report()
}

/// Its episodes' attempts, and its retries.
pub fn counts(report: &Report) -> (Vec<u64>, u64) {
    (report.episodes.iter().map(|it| it.attempts).collect(), report.targets.iter().map(|it| it.retries).sum())
}

pub fn find(report: &Report, kind: Kind) -> Option<&Finding> {
    report.findings.iter().find(|finding| finding.kind == kind)
}

#[test]
fn a_user_who_reloads_is_no_retry() {
    for (fail, by_thread) in
        [(unavailable as fn(_, _) -> _, true), (unavailable, false), (refused, true), (refused, false)]
    {
        let visit = |call: u64| {
            let caller = if by_thread { serving(call) } else { event_loop() };
            [read(call * 3, call, "GET /"), fail(call * 3 + 1, caller), answered(call * 3 + 2, call)]
        };
        let report = report((1..=200).flat_map(visit));
        assert_eq!((counts(&report), report.findings.len()), ((vec![], 0), 0));
    }
}

#[test]
fn a_threads_retries_are_those_of_the_request_that_it_read() {
    let call = |call: u64, route, times: &[u64]| {
        let attempts = times.iter().map(|&at| {
            Event::Attempt(
                Attempt { tid: Tid(call as u32), ..attempt(millis(at), request(0), UNAVAILABLE) },
                serving(call),
            )
        });
        attempts
            .chain([read(times[0] - 1, call, route), answered(times[times.len() - 1] + 1, call)])
            .collect::<Vec<_>>()
    };
    let report = report(
        [call(1, "GET /checkout", &[10, 60, 160]), call(2, "GET /browse", &[30]), call(3, "GET /browse", &[59])]
            .concat(),
    );
    assert_eq!(counts(&report), (vec![3], 2));
    let episode = &report.episodes[0];
    assert_eq!(
        (episode.context.as_ref().map(|it| &*it.name), episode.evidence),
        (Some("GET /checkout"), Some(Evidence::Shown))
    );
    assert_eq!(episode.outcome.name(), "gave_up", "its caller has been answered");
}

#[test]
fn an_event_loops_retries_are_its_attempts_beyond_its_requests_and_name_no_call() {
    let events = [
        vec![
            read(1, 1, "GET /checkout"),
            refused(2, event_loop()),
            refused(50, event_loop()),
            refused(150, event_loop()),
            answered(151, 1),
        ],
        vec![read(20, 2, "GET /browse"), refused(21, event_loop()), answered(22, 2)],
    ];
    let report = report(events.concat());
    assert_eq!(counts(&report), (vec![3], 2));
    assert_eq!((&report.episodes[0].context, report.episodes[0].evidence), (&None, Some(Evidence::Likely)));
}

#[test]
fn an_attempt_that_was_counted_against_the_wrong_request_makes_no_retry() {
    let reads = [read(1, 1, "GET /a"), read(2, 2, "GET /b")];
    let events = [unavailable(3, event_loop()), answered(4, 1), unavailable(5, event_loop()), answered(6, 2)];
    assert_eq!(counts(&report(reads.into_iter().chain(events))), (vec![], 0));
}

#[test]
fn a_busy_event_loops_repeat_is_a_retry_once_each_open_request_has_asked() {
    let asks = |at, item| Event::Attempt(attempt(millis(at), request(item), UNAVAILABLE), event_loop());
    let retries = |newcomers: &[Event]| {
        // The answer to a request that asks for nothing leaves it in doubt whose the two failures are.
        let health = [read(3000, 9, "GET /health"), answered(3005, 9)];
        let first = [read(3001, 1, "GET /a"), asks(3002, 1), asks(3050, 1), answered(3070, 1)];
        let second = [read(3003, 2, "GET /a"), asks(3004, 2), asks(3060, 2), answered(3071, 2)];
        let varied = crate::load::served(30, 0..2, !0).map(Event::from);
        counts(&report(varied.chain([&health[..], &first, &second, newcomers].concat()))).1
    };
    assert_eq!(retries(&[]), 2);
    assert_eq!(retries(&[read(3049, 3, "GET /a"), read(3059, 4, "GET /a"), answered(3072, 3), answered(3073, 4)]), 0);
}

#[test]
fn a_trace_id_ties_an_event_loops_attempt_to_its_request() {
    let traced = |call: u64, route: &str| {
        let mut request = Incoming::new(millis(call), Pid(1), CallId(call), Some(route.into()));
        request.trace = call;
        Event::Incoming(request)
    };
    let of_first = caller(|it| (it.is_event_loop, it.headers.trace) = (true, 1));
    let report = report([traced(1, "GET /a"), traced(2, "GET /b"), unavailable(3, of_first), unavailable(4, of_first)]);
    assert_eq!(
        (counts(&report), report.episodes[0].context.as_ref().map(|it| &*it.name)),
        ((vec![2], 1), Some("GET /a"))
    );
}

#[test]
fn a_route_that_asks_twice_when_all_is_well_does_not_retry_by_doing_so() {
    let sampled = |at| Event::Sampled { at: millis(at), pid: Pid(1), target: peer(80), call: Some(CallId(1)) };
    let healthy = [read(1, 1, "GET /page"), sampled(2), sampled(3), answered(4, 1)];
    let failing = [read(11, 2, "GET /page"), refused(12, serving(2)), refused(13, serving(2)), answered(14, 2)];
    assert_eq!(counts(&report(healthy.into_iter().chain(failing.clone()))), (vec![], 0));
    let unknown = report(failing);
    assert_eq!((counts(&unknown), unknown.episodes[0].evidence), ((vec![2], 1), Some(Evidence::Likely)));
}

#[test]
fn what_is_only_assumed_of_a_server_is_at_most_a_note() {
    let blocked = caller(|it| {
        it.is_event_loop = true;
        it.thread.as_mut().unwrap().has_blocked = true;
    });
    let attempts = || (1..=150).map(|n| refused(n * 40, blocked));
    let requests = (1..=150).flat_map(|n| [read(n * 40 + 10, n, "GET /"), answered(n * 40 + 11, n)]);
    let unbounded = |report: &Report| {
        find(report, Kind::Unbounded).map(|it| (it.severity, it.evidence_level, it.evidence.contains("assumed")))
    };
    assert_eq!(unbounded(&report(attempts())), Some((Severity::Warning, Some(Evidence::Likely), false)));
    let busy = report(attempts().chain(requests));
    assert_eq!((unbounded(&busy), busy.targets[0].retries), (Some((Severity::Info, Some(Evidence::Assumed), true)), 0));
}

#[test]
fn goroutines_that_come_back_are_loops_of_their_own() {
    let attempts = (0..3).flat_map(|round| (1..=20).map(move |id| refused(round * 100 + id * 2, goroutine(id, 7))));
    assert_eq!(counts(&report(attempts)), (vec![3; 20], 40));
}

#[test]
fn attempts_from_different_lines_are_different_calls_and_recursion_is_not() {
    assert_eq!(counts(&report((1..=25).map(|line| refused(line, goroutine(1, line))))), (vec![], 0));
    let deeper = |depth: u64| {
        let mut caller = goroutine(1, depth);
        caller.depth = depth as u32;
        refused(depth, caller)
    };
    assert_eq!(counts(&report((1..=25).map(deeper))), (vec![25], 24));
}

#[test]
fn sampled_stacks_differ_by_their_frames_and_not_by_their_ids() {
    let episodes = |line: fn(u64) -> u32| {
        let test = |n: u64| {
            let frame = Frame { function: Some("test".into()), line: Some(line(n)), ..Frame::script("a.c") };
            let trace = Trace { call_site: Some(frame.clone().into()), stack: [frame].into() };
            let attempt = Attempt { site: SiteId(n), ..attempt(millis(n), None, REFUSED) };
            [
                Event::Attempt(attempt, caller(|_| {})),
                Observation::Located { at: millis(100), site: SiteId(n), trace }.into(),
            ]
        };
        counts(&report((1..=25).flat_map(test)))
    };
    assert_eq!([episodes(|n| n as u32), episodes(|_| 7)], [(vec![], 0), (vec![25], 24)]);
}

#[test]
fn another_credential_is_another_caller_unless_it_is_a_renewed_token() {
    let attempts = |is_token, exchanges_apart: u32| {
        let one = |n: u64| {
            let mut headers = Headers::default();
            (headers.credential, headers.is_token) = (n, is_token);
            let caller = caller(|it| (it.headers, it.exchanges) = (headers, n as u32 * exchanges_apart));
            Event::Attempt(attempt(millis(n), request(0), Some(Failure::Http(403))), caller)
        };
        counts(&report((1..=5).map(one))).0
    };
    assert_eq!(
        [attempts(false, 1), attempts(false, 2), attempts(true, 1), attempts(true, 2)],
        [vec![], vec![], vec![], vec![5]]
    );
}

#[test]
fn time_on_a_processor_or_in_the_run_queue_is_no_wait() {
    let starved = |n: u64| {
        let caller = caller(|it| {
            let thread = it.thread.as_mut().unwrap();
            (thread.on_cpu, thread.queued) = (Span::millis(n * 10), Span::millis(n * 30));
            it.exchanges = n as u32;
        });
        // Some other thread's timer runs out all the time.
        let pauses = Pauses { timer_at: millis(n * 40 - 1), ..Pauses::default() };
        Event::Attempt(Attempt { pauses, ..attempt(millis(n * 40), request(0), UNAVAILABLE) }, caller)
    };
    let report = report((1..=30).map(starved));
    assert!(report.episodes[0].delay.shape == Shape::None && find(&report, Kind::TightLoop).is_some());
}

#[test]
fn retries_for_a_caller_that_has_gone_are_a_note_and_in_a_storm_a_warning() {
    let call = |call: u64, how| {
        let attempts = [1, 100, 200].map(|after| {
            let pauses = Pauses { slept: Span::millis(after), ..Pauses::default() };
            let attempt = attempt(millis(call * 20 + after), request(call), UNAVAILABLE);
            Event::Attempt(Attempt { tid: Tid(call as u32), pauses, ..attempt }, serving(call))
        });
        attempts.into_iter().chain([read(call * 20, call, "GET /"), ended(call * 20 + 150, call, how)])
    };
    let told = |report: Report| find(&report, Kind::AbandonedCall).map(|it| (it.severity, it.evidence.clone()));
    let note = |how| format!("3 attempts in 199 ms, all HTTP 503. 1 retry began after the caller had {how}.");
    assert_eq!(told(report(call(1, CallEnd::HungUp))), Some((Severity::Info, note("hung up"))));
    assert_eq!(told(report(call(1, CallEnd::Answered))), Some((Severity::Info, note("been answered"))));
    assert_eq!(told(report((1..400).flat_map(|n| call(n, CallEnd::HungUp)))).map(|it| it.0), Some(Severity::Warning));
    assert_golden(
        "abandoned",
        &format!("a caller that hangs up\n    {}\n", told(report(call(1, CallEnd::HungUp))).unwrap().1),
    );
}

#[test]
fn layers_multiply_along_real_calls() {
    let nested_among = |others: u64, is_sent_by_outer: bool, inner_attempts: u64| {
        let round = |n: u64| {
            let (start, sequence) = (n * 3000, n as u32);
            let mut incoming = Incoming::new(millis(start + 1), Pid(2), CallId(n), Some("GET /".into()));
            incoming.sequence = if is_sent_by_outer { sequence } else { 99 };
            let outer = Attempt { end: millis(start + 300), ..attempt(millis(start), request(0), UNAVAILABLE) };
            let inner = (1..=inner_attempts).map(move |after| {
                let attempt = attempt(millis(start + after * 50), request(0), UNAVAILABLE);
                Event::Attempt(Attempt { pid: Pid(2), tid: Tid(2), target: peer(81), ..attempt }, serving(n))
            });
            inner.chain([
                Event::Incoming(incoming),
                answered(start + 299, n),
                Event::Attempt(
                    outer,
                    caller(|it| (it.sequence, it.thread.as_mut().unwrap().has_blocked) = (sequence, true)),
                ),
            ])
        };
        let names = [forked(Time(0), 1, 0, "web"), forked(Time(0), 2, 0, "proxy")].map(Event::from);
        let others =
            (1..=others).map(|n| Event::Attempt(attempt(millis(2900 + n), request(n), UNAVAILABLE), caller(|_| {})));
        let report = report(names.into_iter().chain(others).chain((1..=9).flat_map(round)));
        find(&report, Kind::NestedRetries).map(|it| it.evidence.clone())
    };
    let nested = |is_sent_by_outer, inner_attempts| nested_among(0, is_sent_by_outer, inner_attempts);
    assert_eq!(nested_among(5, true, 2), None, "it asks many things, and nothing shows that it waited for this one");
    let sentence =
        "One call became 18 attempts: web made 9 on 127.0.0.1:80; for each of those proxy made 2 on 127.0.0.1:81.";
    assert_eq!(nested(true, 2).as_deref(), Some(sentence));
    assert_eq!([nested(false, 2), nested(true, 1)], [None, None], "someone else's requests, and one layer");
}

#[test]
fn a_warning_that_later_attempts_disprove_is_withdrawn_with_its_reason() {
    // Its waits are short for a hundred attempts, and then grow to those of an ordinary reconnect.
    let times = (0..120_u64).map(|n| n * 40 + n.saturating_sub(100) * 2000);
    let (mut engine, mut board, mut changes) = (engine_after([]), Board::new(9), Vec::new());
    for at in times {
        let pauses = Pauses { slept: Span::millis(at), ..Pauses::default() };
        engine.handle(&Event::Attempt(Attempt { pauses, ..attempt(millis(at), None, REFUSED) }, Caller::default()));
        changes.extend(board.update(engine.poll_sightings(), engine.now()));
    }
    let story = changes
        .iter()
        .map(|(change, entry)| (*change, &entry.sighting.finding))
        .filter(|it| it.1.kind == Kind::Unbounded);
    let story: Vec<_> = story.map(|(change, it)| (change, it.severity, it.withdrawn.is_some())).collect();
    assert_eq!(
        story,
        [
            (Change::Opened, Severity::Warning, false),
            (Change::Cleared, Severity::Warning, true),
            (Change::Opened, Severity::Info, false)
        ]
    );
    let report = engine.report();
    assert!(
        report.withdrawn_findings[0].withdrawn.as_ref().unwrap().starts_with("Later attempts have lowered it to info.")
    );
    assert!(report.findings.iter().all(|finding| finding.severity == Severity::Info));
}

#[test]
fn a_servers_health_check_that_keeps_its_pace_is_no_retry() {
    let failing_every = |gap: u64| {
        let sampled = |at| Event::Sampled { at: millis(at), pid: Pid(1), target: peer(80), call: None };
        let check = |n: u64| {
            let (at, pauses) = (10_000 + n * gap, Pauses { slept: Span::millis(n * gap), ..Pauses::default() });
            let attempt = Attempt { pauses, ..attempt(millis(at), request(0), UNAVAILABLE) };
            [sampled(at), Event::Attempt(attempt, caller(|_| {}))]
        };
        let healthy = [read(1, 1, "GET /"), answered(2, 1), sampled(4000), sampled(6000), sampled(8000)];
        counts(&report(healthy.into_iter().chain((0..120).flat_map(check))))
    };
    assert_eq!([2000, 500, 4000].map(failing_every), [(vec![], 0), (vec![120], 119), (vec![120], 119)]);
}

#[test]
fn a_request_whose_end_was_not_seen_is_not_abandoned() {
    let attempts = [1, 100, 200].map(|at| {
        let pauses = Pauses { slept: Span::millis(at), ..Pauses::default() };
        Event::Attempt(Attempt { pauses, ..attempt(millis(at), request(0), UNAVAILABLE) }, serving(1))
    });
    let report = report(attempts.into_iter().chain([read(0, 1, "GET /"), ended(50, 1, CallEnd::Unseen)]));
    assert_eq!((counts(&report), find(&report, Kind::AbandonedCall)), ((vec![3], 2), None));
}

#[test]
fn a_client_that_nothing_prompts_is_one_loop_on_any_thread_and_at_any_pace() {
    let warns = |has_timers: bool| {
        let (mut random, mut at) = (Random(3), 0);
        let one = |n: u32| {
            at += 1 + (-random.unit().ln() * 5.0) as u64;
            let pauses = Pauses { timer_at: millis(if has_timers { at } else { 0 }), ..Pauses::default() };
            let attempt = Attempt { tid: Tid(n % 4), pauses, ..attempt(millis(at), request(0), UNAVAILABLE) };
            Event::Attempt(attempt, caller(|it| it.thread.as_mut().unwrap().has_blocked = true))
        };
        find(&report((0..30).map(one)), Kind::TightLoop).is_some()
    };
    assert_eq!([warns(false), warns(true)], [true, false]);
}

#[test]
fn commands_that_a_shell_starts_side_by_side_are_no_loop() {
    let retries = |lasts: u64| {
        let run = |n: u64| {
            let (pid, start) = (Pid(10 + n as u32), 20 * n);
            let attempt =
                Attempt { pid, end: millis(start + lasts), ..attempt(millis(start + 1), request(0), UNAVAILABLE) };
            let exited = Observation::Exited { at: millis(start + lasts + 1), pid, exit: Exit::Code(22) };
            [forked(millis(start), pid.0, 1, "curl"), Observation::Attempt(attempt), exited].map(Event::from)
        };
        counts(&report([forked(Time(0), 1, 0, "sh").into()].into_iter().chain((1..=20).flat_map(run)))).1
    };
    assert_eq!([retries(10), retries(100)], [19, 0]);
}

#[test]
fn a_call_goes_on_when_its_caller_has_hung_up_and_the_socket_is_given_to_another() {
    let retry = |at| {
        let mut thread = ThreadState::default();
        (thread.woke_on_timer, thread.has_blocked, thread.timer_at) = (true, true, millis(at));
        unavailable(at, caller(|it| (it.is_event_loop, it.thread) = (true, Some(thread))))
    };
    let ends = [ended(500, 1, CallEnd::HungUp), ended(510, 1, CallEnd::Unseen)];
    let attempts = [unavailable(1, event_loop()), retry(400), retry(1200), retry(2800)];
    let report = report([read(0, 1, "GET /")].into_iter().chain(ends).chain(attempts));
    assert_eq!(counts(&report), (vec![4], 3));
}

#[test]
fn a_local_loop_is_marked_as_sampled_only_if_it_may_have_begun_unwatched() {
    let watched = |at, are_watched| Event::SystemCallsWatched { at: millis(at), are_watched };
    let outcome = |address: Address, from: u64| {
        let target = Target { address, scope: None };
        let fail = |n: u64| Attempt::bare(Pid(1), target.clone(), millis(from + n * 10), Some(Failure::Errno(11)));
        let attempts = (0..40).map(|n| Event::Attempt(fail(n), Caller::default()));
        let report = report([watched(1000, false), watched(5000, true)].into_iter().chain(attempts));
        assert_eq!(report.syscalls_unwatched_ms, 4000.0);
        (report.episodes[0].sampled, report.findings[0].evidence.contains("sampling"))
    };
    let lock = || Address::File("/run/lock".into());
    assert_eq!([outcome(lock(), 5005), outcome(lock(), 9000)], [(true, true), (false, false)]);
    assert_eq!(outcome(peer(80).address, 5005), (false, false));
}

/// As when a server's threads have a client's pool send for them.
#[test]
fn requests_that_ask_other_peers_do_not_explain_a_repeat() {
    let retries = |has_samples: bool| {
        let sample = |n: u64| {
            let sampled = Event::Sampled { at: millis(10 * n + 1), pid: Pid(1), target: peer(81), call: None };
            [read(10 * n, n, "GET /other"), sampled, answered(10 * n + 2, n)]
        };
        let varied =
            Served { pid: Pid(1), target: peer(80), count: 100, first: millis(1), last: millis(90), lines: !0 };
        let round = |n: u64| {
            let at = 200 + 100 * n;
            let failed = Attempt { tid: Tid(2 + n as u32), ..attempt(millis(at), request(0), UNAVAILABLE) };
            [read(at - 50, 20 + n, "GET /other"), Event::Attempt(failed, caller(|_| {})), answered(at + 60, 20 + n)]
        };
        let start = [Observation::Served(varied).into(), read(199, 10, "GET /order"), answered(690, 10)];
        counts(&report((1..4).filter(|_| has_samples).flat_map(sample).chain(start).chain((0..5).flat_map(round)))).1
    };
    assert_eq!(retries(true), 4);
    assert!(retries(false) < 4);
}

#[test]
fn a_path_ties_no_attempt_that_other_routes_make_too() {
    let asks = |at: u64, item| Event::Attempt(attempt(millis(at), request(item), UNAVAILABLE), event_loop());
    let call = |n: u64| {
        let (at, route) = (130 * n, if n.is_multiple_of(2) { "GET /items/*" } else { "GET /checkout" });
        [read(at, n, route), asks(at + 1, n), asks(at + 201, n), asks(at + 401, n), answered(at + 402, n)]
    };
    let varied = crate::load::served(30, 0..1, !0).map(Event::from);
    assert_eq!(counts(&report(varied.chain((11..51).flat_map(call)))), (vec![3; 40], 80));
}

#[test]
fn a_caller_that_hung_up_before_a_loop_began_has_not_abandoned_it() {
    let is_noted = |hangs_up_at: u64| {
        let attempts = [100, 200, 300].map(|at| refused(at, event_loop()));
        let events = [read(1, 1, "GET /stream"), ended(hangs_up_at, 1, CallEnd::HungUp)];
        find(&report(events.into_iter().chain(attempts)), Kind::AbandonedCall).is_some()
    };
    assert_eq!([50, 150].map(is_noted), [false, true]);
}
