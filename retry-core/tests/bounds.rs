//! What is forgotten, and when: to stay within a bound, or because a daemon asks.

use retry_core::board::{Board, Change};
use retry_core::findings::{Kind, Severity};
use retry_core::{
    Address, Attempt, Engine, Exit, Limits, Observation, Pid, Served, Settings, SiteId, Span, Target, Time, Trace,
};

use crate::load::{at, distinct, outage, served, waiting};
use crate::scene::*;

fn engine_after(settings: Settings, told: impl IntoIterator<Item = Observation>) -> Engine {
    let (mut engine, mut told) = (Engine::new(settings, Time(0)), told.into_iter().collect::<Vec<_>>());
    told.sort_by_key(Observation::at);
    told.iter().for_each(|observation| engine.handle(observation));
    engine
}

fn looping(port: u16, attempts: usize, wait: u64) -> impl Iterator<Item = Observation> {
    waiting(vec![wait; attempts - 1])
        .into_iter()
        .map(move |it| Observation::Attempt(Attempt { target: peer(port), ..it }))
}

#[test]
fn what_had_ended_is_forgotten_and_the_rest_is_kept() {
    let lone = Observation::Attempt(Attempt { target: peer(82), ..distinct(at(9.0), 0) });
    let told =
        outage(30.0, 2.0, 9.0, 3, distinct).chain(looping(81, 10, 1000)).chain([lone, Observation::Tick(at(200.0))]);
    let told: Vec<_> = told.collect();
    let left = |seconds| {
        let mut engine = engine_after(Settings::default(), told.clone());
        engine.forget_before(at(seconds));
        let report = engine.report();
        let has = |kind| report.findings.iter().any(|finding| finding.kind == kind);
        let on_81 = report.episodes.iter().any(|episode| episode.target.ends_with(":81"));
        (on_81, has(Kind::Storm), has(Kind::InconsistentPolicy), report.targets.len(), engine.overview().targets.len())
    };
    assert_eq!([left(8.5), left(12.0)], [(true, true, true, 3, 3), (false, false, false, 0, 0)]);
}

#[test]
fn new_settings_hold_for_loops_that_are_open_but_keep_the_limits() {
    let mut engine = engine_after(Settings::default(), looping(80, 5, 100).chain(looping(81, 5, 100)));
    let mut settings = Settings { limits: Limits { loops: 1, ..Limits::default() }, ..Settings::default() };
    settings.findings.unbounded.attempts = 5;
    settings.overrides.push((retry_core::Selector::default(), settings.clone()));
    engine.configure(settings);
    engine.handle(&Observation::Attempt(distinct(millis(500), 0)));
    let report = engine.report();
    assert_eq!((report.findings.iter().filter(|it| it.kind == Kind::Unbounded).count(), report.evictions), (2, 0));
}

#[test]
fn a_full_board_gives_up_only_a_milder_finding() {
    let sightings = |port, wait| engine_after(Settings::default(), looping(port, 30, wait)).poll_sightings();
    let mut board = Board::new(1);
    let mut show = |port, wait| {
        let changes = board.update(sightings(port, wait), Time(0));
        let changes = changes.iter().map(|(change, it)| (*change, it.id, it.sighting.finding.severity));
        (changes.collect::<Vec<_>>(), board.turned_away, board.open().count())
    };
    assert_eq!(show(80, 200), (vec![(Change::Opened, 1, Severity::Info)], 0, 1));
    assert_eq!(show(81, 200), (vec![], 1, 1));
    assert_eq!(show(82, 5), (vec![(Change::Cleared, 1, Severity::Info), (Change::Opened, 2, Severity::Warning)], 3, 1));
    assert_eq!(show(82, 5), (vec![], 4, 1), "its note finds no room");
}

#[test]
fn a_finding_on_the_board_counts_each_episode_once_and_gets_its_site_late() {
    let (mut engine, mut board) = (Engine::new(Settings::default(), Time(0)), Board::new(9));
    for (call, attempts) in [(1, 130), (2, 110)] {
        for it in waiting(vec![40; attempts - 1]) {
            let later = |time: Time| time + Span::seconds(call * 6);
            let (start, end) = (later(it.start), later(it.end));
            engine.handle(&Observation::Attempt(Attempt { start, end, request: request(call), site: SiteId(1), ..it }));
            board.update(engine.poll_sightings(), engine.now());
        }
    }
    let call_site = Some(retry_core::Frame::script("a.sh").into());
    let trace = Trace { call_site: call_site.clone(), ..Trace::default() };
    engine.handle(&Observation::Located { at: engine.now(), site: SiteId(1), trace });
    board.locate(&engine);
    let it = &board.open().find(|entry| entry.sighting.finding.kind == Kind::Unbounded).unwrap().sighting;
    assert_eq!(
        (it.finding.episodes, it.episode.as_ref().unwrap().attempts, &it.finding.call_site),
        (2, 130, &call_site)
    );
    assert_eq!((it.since, it.until - it.seen), (at(6.0), Span::seconds(15)));
}

#[test]
fn a_loop_is_announced_once_and_only_when_it_is_sure() {
    let mut engine = Engine::new(Settings::default(), Time(0));
    let mut told_at = |port, every: u64| {
        let start = engine.now();
        let news = (1..150).filter(|&number| {
            engine.handle(&Observation::Attempt(Attempt {
                target: peer(port),
                ..distinct(start + Span::millis(number * every), 0)
            }));
            engine.poll_findings().iter().any(|finding| finding.kind == Kind::TightLoop)
        });
        news.collect::<Vec<_>>()
    };
    assert_eq!([told_at(80, 5), told_at(81, 24)], [[100], [85]]);
}

#[test]
fn a_sweep_of_ports_does_not_push_out_a_storm() {
    let sweep = (0..50).map(|port| Observation::Attempt(Attempt { target: peer(1000 + port), ..distinct(at(9.0), 0) }));
    let told = served(30, 0..2, !0).chain(outage(30.0, 2.0, 8.5, 3, distinct)).chain(sweep);
    let after = |loads| {
        let engine = engine_after(
            Settings { limits: Limits { loads, ..Limits::default() }, ..Settings::default() },
            told.clone(),
        );
        (engine.report().findings[0].cleared, engine.overview().targets.len(), engine.evictions())
    };
    assert_eq!([after(8), after(1)], [(false, 8, 0), (true, 1, 2)]);
}

#[test]
fn a_later_outage_does_not_push_out_a_storm() {
    let elsewhere = |told| match told {
        Observation::Served(it) => Observation::Served(Served { target: peer(81), ..it }),
        Observation::Attempt(it) => Observation::Attempt(Attempt { target: peer(81), ..it }),
        other => other,
    };
    let quiet = served(30, 0..2, !0).chain(outage(30.0, 3.0, 9.9, 1, distinct)).map(elsewhere);
    let newcomer = Observation::Attempt(Attempt { target: peer(82), ..distinct(at(10.0), 0) });
    let told = served(30, 0..2, !0).chain(outage(30.0, 2.0, 8.5, 3, distinct)).chain(quiet).chain([newcomer]);
    let settings = Settings { limits: Limits { loads: 2, ..Limits::default() }, ..Settings::default() };
    let cleared = engine_after(settings, told).report().findings.into_iter().filter(|finding| finding.cleared);
    assert_eq!(cleared.map(|finding| finding.target).collect::<Vec<_>>(), ["127.0.0.1:81"]);
}

#[test]
fn a_full_table_of_processes_forgets_the_dead_first_and_counts_those_that_mattered() {
    let evictions = |exits: bool, fails: bool| {
        let life = |pid: u32| {
            let (at, exit) = (millis(pid.into()), Exit::Code(0));
            let failure = fails.then(|| Observation::Attempt(Attempt::bare(Pid(pid), peer(80), at, REFUSED)));
            [Some(forked(at, pid, 0, "a")), failure, exits.then_some(Observation::Exited { at, pid: Pid(pid), exit })]
        };
        let limits = Limits { processes: 3, ..Limits::default() };
        report_with(Settings { limits, ..Settings::default() }, (1..=8).flat_map(life).flatten()).evictions
    };
    assert_eq!([evictions(true, false), evictions(true, true), evictions(false, false)], [0, 5, 5]);
}

#[test]
fn a_process_is_named_for_a_while_after_its_exit_and_for_longer_if_it_failed() {
    let name_at = |seconds: f64, has_failed: bool| {
        let failure = has_failed.then(|| Observation::Attempt(Attempt { target: peer(9), ..distinct(Time(0), 0) }));
        let exit = Observation::Exited { at: millis(1000), pid: Pid(1), exit: Exit::Code(1) };
        let last_words = [Observation::Tick(at(seconds)), Observation::Attempt(distinct(at(seconds), 0))];
        let told = [forked(Time(0), 1, 0, "shop"), exit].into_iter().chain(failure).chain(last_words);
        let report = report_with(Settings::default(), told);
        report.targets.iter().find(|it| it.target.ends_with(":80")).unwrap().callers[0].service.clone()
    };
    let names = [name_at(16.0, false), name_at(16.1, false), name_at(1201.0, true), name_at(1201.1, true)];
    assert_eq!(names, ["shop", "unknown", "shop", "unknown"]);
}

#[test]
fn a_late_caller_that_retries_takes_the_place_of_a_quiet_one() {
    let callers = |early_attempts: u64| {
        let calls = |pid: u32| {
            let attempts = if pid > 16 { 5 } else { early_attempts };
            let at = move |n| millis(u64::from(pid) * 10 + n);
            let one = move |n| Attempt {
                pid: Pid(pid),
                tid: retry_core::Tid(pid),
                ..attempt(at(n), request(pid.into()), UNAVAILABLE)
            };
            [forked(at(0), pid, 0, &format!("s{pid}"))]
                .into_iter()
                .chain((0..attempts).map(one).map(Observation::Attempt))
        };
        let callers = report_with(Settings::default(), (1..=17).flat_map(calls)).targets.remove(0).callers;
        assert_eq!(callers.iter().map(|it| it.attempts).sum::<u64>(), early_attempts * 16 + 5);
        (callers.len(), callers[0].service.clone(), callers[0].retries)
    };
    assert_eq!([callers(1), callers(2)], [(17, "s17".into(), 4), (17, "other".into(), 4)]);
}

#[test]
fn the_seventeenth_caller_and_all_after_it_are_other() {
    let call = |pid: u32| {
        [
            forked(Time(0), pid, 0, &format!("s{pid}")),
            Observation::Attempt(Attempt { pid: Pid(pid), ..distinct(millis(1), 0) }),
        ]
    };
    let callers = report_with(Settings::default(), (1..=20).flat_map(call)).targets.remove(0).callers;
    assert_eq!((callers.len(), &*callers[0].service, callers[0].attempts), (17, "other", 4));
}

#[test]
fn the_older_half_of_the_names_makes_room() {
    let address = |number: u32| std::net::Ipv4Addr::from(0x0a00_0000 + number);
    let answer = |n: u32| Observation::Resolved {
        at: Time(n.into()),
        pid: Pid(1),
        name: format!("h{n}").into(),
        addresses: vec![address(n).into()],
    };
    let mut engine = engine_after(Settings::default(), (0..=16_384).map(answer));
    let names = [8192, 8193, 16_384].map(|number| {
        let target = Target { address: Address::Peer((address(number), 80).into()), scope: None };
        engine.handle(&Observation::Attempt(Attempt { target: target.clone(), ..distinct(millis(1), 0) }));
        engine.overview().targets.into_iter().find(|row| row.target == target.address.to_string()).unwrap().hostname
    });
    assert_eq!(names, [None, Some("h8193".into()), Some("h16384".into())]);
}

#[test]
fn a_target_that_used_to_serve_is_down_while_it_only_fails() {
    let down = |healthy, failures: u64, now| {
        let failing = (0..failures).map(|n| Observation::Attempt(distinct(millis(8200 + n * 1000), n)));
        let told = served(10, 0..healthy, !0).chain(failing).chain([Observation::Tick(at(now))]);
        engine_after(Settings::default(), told).overview().targets[0].down_ms
    };
    assert_eq!(
        [down(5, 5, 14.0), down(5, 4, 14.0), down(0, 5, 14.0), down(5, 5, 30.0)],
        [Some(5000.0), None, None, None]
    );
}

#[test]
fn an_odd_policy_is_announced_once_and_forgotten_in_time() {
    let remote = |host: u8| Target { address: Address::Peer(([10, 0, 0, host], 80).into()), scope: None };
    let call = |site: u8, attempts: usize| {
        let made = move |it: Attempt| Attempt {
            request: request(site.into()),
            target: remote(1),
            site: SiteId(site.into()),
            ..it
        };
        waiting(vec![100; attempts - 1]).into_iter().map(made).map(Observation::Attempt)
    };
    let name =
        Observation::Resolved { at: Time(0), pid: Pid(1), name: "db".into(), addresses: vec![[10, 0, 0, 1].into()] };
    let mut engine = engine_after(
        Settings::default(),
        [name, Observation::Tick(at(100.0))].into_iter().chain(call(1, 3)).chain(call(2, 3)).chain(call(3, 1)),
    );
    let news = |engine: &mut Engine| {
        engine.handle(&Observation::Tick(engine.now() + Span::seconds(1)));
        engine.poll_sightings().into_iter().map(|it| (it.finding.hostname, it.until - it.seen)).collect::<Vec<_>>()
    };
    assert_eq!(news(&mut engine), []);
    engine.forget_before(Time(0));
    for site in 1..=3 {
        let frame = retry_core::Frame { line: Some(site), ..retry_core::Frame::script("a.c") };
        let trace = Trace { call_site: Some(frame.clone().into()), stack: [frame].into() };
        engine.handle(&Observation::Located { at: engine.now(), site: SiteId(site.into()), trace });
    }
    assert_eq!([news(&mut engine), news(&mut engine)], [vec![(Some("db".into()), Span::seconds(15))], vec![]]);
    engine.forget_before(Time(0));
    assert_eq!(engine.report().findings.len(), 1);
    engine.forget_before(at(1.0));
    assert_eq!(engine.report().findings, []);
}

#[test]
fn only_plain_choices_at_peers_make_a_policy() {
    let is_odd = |third: Vec<Attempt>| {
        let told = looping(80, 3, 100).chain(looping(81, 3, 100)).chain(third.into_iter().map(Observation::Attempt));
        !report_with(Settings::default(), told.chain([Observation::Tick(at(200.0))])).findings.is_empty()
    };
    let failure = Attempt { target: peer(82), ..distinct(at(5.0), 0) };
    let elsewhere = Attempt { target: peer(83), ..attempt(failure.end, request(0), None) };
    let overlapping = Attempt { overlaps: true, start: failure.end, ..failure.clone() };
    let local = Attempt { target: crate::examples::file("/lock"), ..failure.clone() };
    let thirds = [vec![failure.clone()], vec![failure.clone(), elsewhere], vec![failure, overlapping], vec![local]];
    assert_eq!(thirds.map(is_odd), [true, false, false, false]);
}

#[test]
fn finished_episodes_are_cut_as_they_come_and_only_the_worst_keep_their_stacks() {
    let frame = retry_core::Frame::script("a.sh");
    let located =
        Observation::Located { at: Time(0), site: SiteId(1), trace: Trace { call_site: None, stack: [frame].into() } };
    let one = |n: u64| Attempt {
        site: SiteId(1),
        ..attempt(millis(n * 50), request(n / 2), UNAVAILABLE.filter(|_| n.is_multiple_of(2)))
    };
    let after = |episodes: u64, most| {
        let settings = Settings { limits: Limits { episodes: most, ..Limits::default() }, ..Settings::default() };
        engine_after(
            settings,
            [located.clone()].into_iter().chain((0..episodes * 2).map(one).map(Observation::Attempt)),
        )
    };
    assert_eq!([15, 16].map(|episodes| after(episodes, 12).overview().episodes.len()), [15, 12]);
    assert_eq!(after(1002, 2000).report().episodes.iter().filter(|it| !it.stack.is_empty()).count(), 1000);
}

#[test]
fn the_idlest_paces_make_room() {
    let is_excused = |others: u16| {
        let other = |port| {
            Observation::Attempt(Attempt {
                target: peer(1000 + port),
                ..attempt(millis(5001 + u64::from(port)), None, None)
            })
        };
        let failing = (1..30).map(|n| Observation::Attempt(distinct(millis(5000 + n * 100), 0)));
        let settings = Settings { limits: Limits { paces: 8, ..Limits::default() }, ..Settings::default() };
        report_with(settings, served(10, 0..5, 1).chain((0..others).map(other)).chain(failing)).episodes.is_empty()
    };
    assert_eq!([is_excused(3), is_excused(4)], [true, false]);
}

#[test]
fn an_attempt_that_was_counted_as_served_can_be_taken_back() {
    let again = [
        Observation::Recounted { at: at(1.0), target: peer(80) },
        Observation::Executed(retry_core::Process {
            at: at(1.0),
            pid: Pid(7),
            parent: Pid(0),
            shown_pid: 7,
            name: "a".into(),
            cgroup: "".into(),
        }),
    ];
    let nothing = Observation::Attempt(Attempt { count: 0, ..distinct(at(1.0), 0) });
    let report = report_with(Settings::default(), served(10, 0..1, 1).chain(again).chain([nothing]));
    assert_eq!((report.targets[0].attempts, report.processes), (9, 1));
}

#[test]
fn the_meter_keeps_each_error_apart_and_each_wait() {
    let mut engine = Engine::new(Settings::default(), Time(0));
    engine.read_meter();
    let spin = Attempt {
        count: 10,
        start: millis(200),
        end: millis(300),
        busy: Some(Span::millis(20)),
        ..Attempt::bare(Pid(1), peer(80), Time(0), REFUSED)
    };
    let single = |ms, failure| Attempt::bare(Pid(1), peer(80), millis(ms), failure);
    [single(100, REFUSED), single(200, UNAVAILABLE), spin]
        .into_iter()
        .for_each(|it| engine.handle(&Observation::Attempt(it)));
    let readings = engine.read_meter();
    assert_eq!(readings.traffic.values().next().unwrap().failures, [(REFUSED.unwrap(), 11), (UNAVAILABLE.unwrap(), 1)]);
    assert_eq!(readings.waits, [(Span::millis(100), 1), (Span::millis(8), 10)]);
}

#[test]
fn a_crash_brings_back_an_episode_that_was_cut() {
    let of = |pid: u32, attempts: u64| {
        let start = move |n| millis(u64::from(pid) * 200 + n * 30);
        let one = move |n| attempt(start(n), request(pid.into()), UNAVAILABLE.filter(|_| n + 1 < attempts));
        let attempts = (0..attempts).map(move |n| Observation::Attempt(Attempt { pid: Pid(pid), ..one(n) }));
        [forked(Time(0), pid, 0, "shop")].into_iter().chain(attempts)
    };
    let crash = Observation::Exited { at: millis(900), pid: Pid(1), exit: Exit::Signal(11) };
    let settings = Settings { limits: Limits { episodes: 1, ..Limits::default() }, ..Settings::default() };
    let report = report_with(settings, of(1, 2).chain(of(2, 3)).chain([crash]));
    assert_eq!((sizes(&report), report.omitted_episodes, report.findings[0].kind), (vec![2], 1, Kind::CrashAfterRetry));
}
