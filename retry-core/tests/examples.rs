//! Worked examples, with all that the engine says of each. They are in `golden/`, to be read when a rule changes.

use std::fmt::Write;

use retry_core::findings::Finding;
use retry_core::overview::{Detail, Focus};
use retry_core::report::{EpisodeReport, Report, TargetReport};
use retry_core::{
    Address, Attempt, Body, Descriptors, Engine, Exit, Failure, Frame, Launch, Observation, Pauses, Pid, Request,
    Settings, Shed, SiteId, Span, Target, Tid, Time, Trace,
};

use crate::load::{at, distinct, outage, refused, served, waiting};
use crate::scene::*;
use crate::simulator::{self, Backoff, Scenario};

pub fn finding(it: &Finding) -> String {
    let marks = [(it.inferred, ", inferred"), (it.cleared, ", cleared")].map(|(is, word)| if is { word } else { "" });
    let site = it.call_site.as_ref().map(|site| format!(" at {site}")).unwrap_or_default();
    let Finding { severity, kind, target, episodes, start_ms, duration_ms, evidence, .. } = it;
    let who = [it.service.as_deref(), it.hostname.as_deref()].map(|name| name.unwrap_or("-")).join(" to ");
    let mut text = format!(
        "{severity} {kind} {target}{site}, {who}, {episodes} episodes, {start_ms:.0}+{duration_ms:.0} ms{}\n    {evidence}",
        marks.concat()
    );
    it.series.iter().for_each(|series| _ = write!(text, "\n    {series:?}"));
    text
}

fn episode(it: &EpisodeReport) -> String {
    let errors: Vec<_> = it.errors.iter().map(|it| format!("{} {}", it.count, it.error)).collect();
    let EpisodeReport { id, target, operation, attempts, processes, threads, delay, doubt, hostname, .. } = it;
    format!(
        "episode {id}: {} {target} {operation}, {attempts} attempts ({}), {}, {processes} processes, threads {threads:?}\n    \
         {} waits, {} ms in all, {} asleep, median {}, longest {}; doubt {doubt:?}, name {hostname:?}, site {:?}",
        it.process.name,
        errors.join(", "),
        it.outcome.name(),
        delay.shape,
        delay.total_ms,
        delay.sleep_ms,
        delay.median_ms,
        delay.longest_ms,
        it.call_site.as_ref().map(ToString::to_string),
    )
}

fn target(it: &TargetReport) -> String {
    let TargetReport { target, attempts, failures, retries, inferred_retries, unclear_attempts, .. } = it;
    let mut text = format!(
        "{target}: {attempts} attempts, {failures} failures, {retries} retries, {inferred_retries} inferred, {unclear_attempts} unclear"
    );
    it.callers.iter().take(3).for_each(|caller| _ = write!(text, "\n    {caller:?}"));
    it.load.iter().filter(|_| *attempts > 200).for_each(|load| _ = write!(text, "\n    {load:?}"));
    it.forecast.iter().for_each(|forecast| _ = write!(text, "\n    {forecast:?}"));
    text
}

fn describe(name: &str, report: &Report) -> String {
    let Report { processes, lost_events, shed_attempts, evictions, .. } = report;
    let head = format!(
        "{} episodes, {processes} processes, {lost_events} lost, {shed_attempts} shed, {evictions} evicted",
        report.episodes.len()
    );
    let shown = if report.episodes.len() > 4 { 1 } else { 4 };
    let lines = [head].into_iter().chain(report.findings.iter().map(finding));
    let lines =
        lines.chain(report.episodes.iter().take(shown).map(episode)).chain(report.targets.iter().take(3).map(target));
    lines.fold(format!("{name}\n"), |text, line| text + "  " + &line + "\n")
}

fn check(file: &str, examples: Vec<(&str, Vec<Observation>)>) {
    let named = |told: Vec<_>| {
        let has_names = told.iter().any(|it| matches!(it, Observation::Forked(_)));
        (!has_names).then(|| forked(Time(0), 1, 0, "shop")).into_iter().chain(told)
    };
    let texts = examples.into_iter().map(|(name, told)| describe(name, &report_with(Settings::default(), named(told))));
    assert_golden(file, &texts.collect::<Vec<_>>().join("\n"));
}

/// Each is given its number.
fn changed(attempts: Vec<Attempt>, change: impl Fn(u64, Attempt) -> Attempt) -> Vec<Observation> {
    (0..).zip(attempts).map(|(number, attempt)| Observation::Attempt(change(number, attempt))).collect()
}

fn plain(attempts: Vec<Attempt>) -> Vec<Observation> {
    changed(attempts, |_, attempt| attempt)
}

fn steady(attempts: usize, wait: u64) -> Vec<Attempt> {
    waiting(vec![wait; attempts - 1])
}

fn failing_with(failure: Failure, attempts: Vec<Attempt>) -> Vec<Observation> {
    changed(attempts, |_, it| Attempt { failure: Some(failure), ..it })
}

pub fn file(name: &str) -> Target {
    Target { address: Address::File(name.into()), scope: None }
}

fn located(at: Time, site: u64, lines: &[u32]) -> Observation {
    let frame = |&line: &u32| Frame { line: Some(line), offset: Some(site), own: line > 0, ..Frame::script("shop.c") };
    let stack: Vec<_> = lines.iter().map(frame).collect();
    let call_site = stack.iter().find(|frame| frame.own).cloned().map(Into::into);
    Observation::Located { at, site: SiteId(site), trace: Trace { call_site, stack: stack.into() } }
}

#[test]
fn loops() {
    let recovering = |attempts: usize, wait| {
        changed(steady(attempts, wait), move |n, it| Attempt {
            failure: it.failure.filter(|_| n + 1 < attempts as u64),
            ..it
        })
    };
    let dies =
        |at, exit| vec![forked(Time(0), 1, 0, "shop"), Observation::Exited { at: millis(at), pid: Pid(1), exit }];
    let spin = |slept| {
        changed(steady(4, 100), move |n, it| Attempt {
            target: file("/lock"),
            end: it.start + Span::millis(100),
            count: 1000 * (n + 1),
            busy: Some(Span::millis(10)),
            pauses: Pauses { slept: Span::millis(n * slept), ..it.pauses },
            ..it
        })
    };
    let leak = |n: u64, it| Attempt { descriptors: Descriptors { open: 4 + 2 * n as u32, limit: 64 }, ..it };
    let impatient = |_, it| Attempt { failure: Some(Failure::Http(429)), retry_after: Some(Span::seconds(2)), ..it };
    let slow = |_, it: Attempt| Attempt { end: it.start + Span::millis(900), failure: Some(Failure::Timeout), ..it };
    let unseen =
        |_, it| Attempt { request: Some(Request { body: Body::Unseen { length: 9 }, ..request(0).unwrap() }), ..it };
    let threads = |n: u64, it: Attempt| {
        let rested = Span::millis(n / 3 * 150);
        Attempt { tid: Tid(n as u32 % 3), pauses: Pauses { rested, slept: rested, ..it.pauses }, ..it }
    };
    let sited = |port, site, wait| {
        changed(steady(120, wait), move |_, it| Attempt {
            request: request(site),
            target: peer(port),
            site: SiteId(site),
            ..it
        })
    };
    let sites = [1, 2, 3].map(|site| located(millis(20_000), site, &[0, site.min(2) as u32]));
    let lost = Observation::Lost { since: millis(3000), until: millis(3010), events: 7, pid: None };
    let shed = |failure| {
        Observation::Shed(Shed {
            pid: Pid(1),
            target: peer(80),
            failure,
            count: 50,
            since: millis(10),
            until: millis(90),
        })
    };
    check(
        "loops",
        vec![
            (
                "backoff that recovers",
                changed(waiting([100, 200, 400]), |n, it| Attempt { failure: it.failure.filter(|_| n < 3), ..it }),
            ),
            ("a tight loop", plain(steady(30, 2))),
            ("a tight loop of refusals", changed(steady(30, 2), |_, it| Attempt { request: None, ..it })),
            ("no cap", recovering(100, 40)),
            ("a reconnect", plain(waiting((0..110).map(|n| (100 << n.min(5)).min(2000))))),
            ("irregular waits", plain(waiting((0..110).map(|n| 30 + n * n * 37 % 100)))),
            ("no wait", plain((0..5).map(|n| distinct(Time(n * 200_000), 0)).collect())),
            ("no backoff", plain(steady(12, 300))),
            ("a permanent error", failing_with(Failure::Http(403), steady(6, 100))),
            (
                "mixed errors",
                changed(steady(110, 50), |n, it| Attempt {
                    failure: Some(Failure::Http(500 + (n * n % 23) as u16)),
                    ..it
                }),
            ),
            ("Retry-After ignored", changed(steady(4, 100), impatient)),
            ("Retry-After heeded", changed(steady(4, 2000), impatient)),
            ("a leak", changed(steady(12, 100), leak)),
            ("a crash after recovering", [recovering(3, 100), dies(250, Exit::Signal(11))].concat()),
            ("stopped while retrying", [plain(steady(3, 100)), dies(1500, Exit::Signal(15))].concat()),
            ("stopped after giving up", [plain(steady(3, 100)), dies(1700, Exit::Signal(15))].concat()),
            ("a counted spin", spin(0)),
            ("a counted spin that sleeps", spin(80)),
            ("time-outs with a sleep inside", changed(steady(4, 1000), slow)),
            ("bodies that were not seen", changed(steady(5, 100), unseen)),
            ("an unknown protocol", failing_with(Failure::Dropped, steady(110, 50))),
            ("three threads in step", changed(steady(15, 50), threads)),
            (
                "a loop handed between threads",
                changed(steady(15, 50), |n, it| Attempt { tid: Tid(n as u32 % 3), ..it }),
            ),
            ("two lines, told of late", [sited(80, 1, 30), sited(80, 2, 40), sited(80, 3, 50), sites.into()].concat()),
            ("a loss in the middle", [plain(steady(150, 40)), vec![lost]].concat()),
            ("shed attempts", [plain(steady(3, 100)), vec![shed(UNAVAILABLE), shed(None)]].concat()),
        ],
    );
}

/// A shell runs a command again and again. `inside` gives what each run does, from its number, id and start.
fn runs(count: u32, wait: u64, exit: Exit, inside: impl Fn(u32, Pid, Time) -> Vec<Observation>) -> Vec<Observation> {
    let script = Observation::Scripted { at: Time(0), pid: Pid(1), script: "deploy.sh".into() };
    let one = |number: u32| {
        let (pid, at) = (Pid(10 + number * 2), millis(10 + u64::from(number) * (200 + wait)));
        let told = [launch(at, pid, 1, "tool", u64::from(number) * wait), inside(number, pid, at + Span::millis(1))];
        [told.concat(), vec![Observation::Exited { at: at + Span::millis(200), pid, exit }]].concat()
    };
    [forked(Time(0), 1, 0, "sh"), script].into_iter().chain((0..count).flat_map(one)).collect()
}

fn launch(at: Time, pid: Pid, parent: u32, name: &str, slept: u64) -> Vec<Observation> {
    let program = Target { address: Address::Program(format!("/bin/{name}").into()), scope: None };
    let (request, pauses) = (request(0).unwrap(), Pauses { slept: Span::millis(slept), ..Pauses::default() });
    let Observation::Forked(process) = forked(at, pid.0, parent, name) else { unreachable!() };
    let launch = Launch { at, pid, program, request: Request { operation: "run".into(), ..request }, pauses };
    vec![forked(at, pid.0, parent, "sh"), Observation::Executed(process), Observation::Launched(launch)]
}

#[test]
fn shells() {
    let fetches = |_, pid, at| vec![Observation::Attempt(Attempt { pid, tid: Tid(pid.0), ..refused(at, 0) })];
    let locks =
        |_, pid, at| vec![Observation::Attempt(Attempt::bare(pid, file("/lock"), at, Some(Failure::Errno(11))))];
    let wraps = |lasts, exit| {
        move |_, Pid(parent), at| {
            let end = Observation::Exited { at: at + Span::millis(lasts), pid: Pid(parent + 1), exit };
            [launch(at, Pid(parent + 1), parent, "inner", 0), vec![end]].concat()
        }
    };
    let (idle, failed) = (|_, _, _| Vec::new(), Exit::Code(1));
    check(
        "shells",
        vec![
            ("a fetch in a loop", runs(4, 100, failed, fetches)),
            ("a lock in a loop", runs(4, 100, failed, locks)),
            ("a lock that each run does without", runs(4, 100, Exit::Code(0), locks)),
            ("a crash loop", runs(3, 100, Exit::Signal(6), idle)),
            ("two failures", runs(2, 100, failed, idle)),
            ("nine failures with no wait", runs(9, 0, failed, idle)),
            ("ten failures with no wait", runs(10, 0, failed, idle)),
            ("runs that are killed", runs(4, 100, Exit::Signal(9), idle)),
            ("a wrapper that passes a failure on", runs(3, 100, failed, wraps(150, failed))),
            ("a wrapper that passes a signal on", runs(3, 100, Exit::Code(134), wraps(150, Exit::Signal(6)))),
            ("a wrapper that fails later", runs(3, 100, failed, wraps(50, failed))),
            ("a wrapper that fails otherwise", runs(3, 100, Exit::Code(2), wraps(150, Exit::Signal(6)))),
        ],
    );
}

#[test]
fn targets() {
    let remote = |host: u8| Target { address: Address::Peer(([10, 0, 0, host], 80).into()), scope: None };
    let addresses = vec![[10, 0, 0, 1].into(), [10, 0, 0, 2].into(), [127, 0, 0, 1].into()];
    let name = vec![Observation::Resolved { at: Time(0), pid: Pid(1), name: "db.test".into(), addresses }];
    let round_robin = |wait| {
        changed(steady(110, wait), move |n, it| Attempt {
            target: remote(1 + n as u8 % 2),
            pauses: Pauses::default(),
            ..it
        })
    };
    let choice = |site: u64, attempts| {
        let made =
            changed(steady(attempts, 100), move |_, it| Attempt { request: request(site), site: SiteId(site), ..it });
        [made, vec![located(millis(site * 400), site, &[0, 7, 20 + site as u32]), Observation::Tick(at(200.0))]]
            .concat()
    };
    let herd = |loops: u64, waits: [u64; 3]| {
        let one = move |call: u64| {
            waiting(waits).into_iter().map(move |it| distinct(it.start + Span::micros(1_000_000 + call * 20), call))
        };
        [
            plain((0..loops).flat_map(one).collect()),
            (0..30).map(|second| Observation::Tick(at(second.into()))).collect(),
        ]
        .concat()
    };
    let two_callers =
        |start, call: u64| Attempt { pid: Pid(1 + u32::from(call.is_multiple_of(4))), ..distinct(start, call) };
    let names = [forked(Time(0), 1, 0, "web"), forked(Time(0), 2, 0, "batch")];
    let shedding = served(20, 0..5, !0).chain(served(60, 5..12, !0));
    let unavailable = |start, call| attempt(start, request(call), UNAVAILABLE);
    check(
        "targets",
        vec![
            ("one name's addresses in turn", [name.clone(), round_robin(50)].concat()),
            ("the same with no wait", [name.clone(), round_robin(1)].concat()),
            ("a name for this host", [name, plain(steady(3, 100))].concat()),
            ("one call site of three does not retry", [choice(1, 3), choice(2, 3), choice(3, 1)].concat()),
            ("one call site of three retries", [choice(1, 3), choice(2, 1), choice(3, 1)].concat()),
            ("a herd", herd(12, [500, 1000, 2000])),
            ("a herd with long waits", herd(12, [5000, 5000, 5000])),
            ("rounds of retries", plain(waiting([50, 100, 1000].into_iter().cycle().take(11)))),
            (
                "a storm of two callers",
                names.into_iter().chain(served(30, 0..5, !0)).chain(outage(30.0, 5.0, 12.0, 3, two_callers)).collect(),
            ),
            (
                "an outage that is not retried",
                served(30, 0..5, !0).chain(outage(30.0, 5.0, 28.0, 1, refused)).chain(served(30, 28..35, !0)).collect(),
            ),
            (
                "a storm that clears",
                served(30, 0..5, !0)
                    .chain(outage(30.0, 5.0, 10.0, 3, distinct))
                    .chain(served(30, 10..30, !0))
                    .collect(),
            ),
            ("a storm of refusals", served(30, 0..5, !0).chain(outage(30.0, 5.0, 12.0, 3, refused)).collect()),
            (
                "a brief rise in refusals",
                served(30, 0..5, !0).chain(outage(30.0, 5.0, 7.0, 3, refused)).chain(served(30, 7..10, !0)).collect(),
            ),
            (
                "a storm that is over two minutes long",
                served(10, 0..5, !0).chain(outage(10.0, 5.0, 135.0, 3, unavailable)).collect(),
            ),
            ("a server that sheds its excess", shedding.chain(outage(20.0, 5.0, 12.0, 2, unavailable)).collect()),
            ("a new pace after a silence", served(10, 0..5, !0).chain(served(40, 400..405, !0)).collect()),
        ],
    );
}

#[test]
fn stalls() {
    let base = Scenario {
        capacity: 40.0,
        load: 30.0,
        later_load: 30.0,
        timeout: 1.0,
        attempts: 3,
        backoff: Backoff::Fixed(0.1),
        stall: 4.0,
        patience: 12.0,
        alike: false,
        seed: 1,
    };
    let light = Scenario { load: 10.0, later_load: 10.0, stall: 2.5, patience: 40.0, ..base };
    let cases = [
        ("a stall that collapses", base),
        ("the same with like requests", Scenario { alike: true, ..base }),
        ("a stall that drains", light),
        ("the same with like requests", Scenario { alike: true, backoff: Backoff::Exponential(0.4), ..light }),
        ("more calls and no retries", Scenario { attempts: 1, later_load: 90.0, alike: true, ..base }),
        ("more calls with retries", Scenario { later_load: 60.0, ..base }),
    ];
    let texts = cases.map(|(name, scenario)| {
        let outcome = simulator::run(&scenario);
        let news = outcome.news.iter().map(|(second, it)| {
            format!("{} {} at {second:.1} s", if it.cleared { "cleared" } else { it.severity.name() }, it.kind)
        });
        format!("{}  {:?}, told {:?}\n", describe(name, &outcome.report.into()), outcome.fate, news.collect::<Vec<_>>())
    });
    assert_golden("stalls", &texts.join("\n"));
}

#[test]
fn a_storm_as_a_daemon_sees_it() {
    let told = served(30, 0..5, !0).chain(outage(30.0, 5.0, 11.0, 3, refused)).chain(served(30, 11..30, !0));
    let mut told: Vec<_> = told.chain(plain(steady(110, 30)).into_iter().map(on_a_lock)).collect();
    told.sort_by_key(Observation::at);
    let (mut engine, mut board, mut text) =
        (Engine::new(Settings::default(), Time(0)), retry_core::board::Board::new(9), String::new());
    engine.read_meter();
    for second in (3..=30).step_by(3) {
        told.extract_if(.., |it| it.at() <= at(second.into())).for_each(|it| engine.handle(&it));
        let (readings, overview) = (engine.read_meter(), engine.overview());
        let sum = |of: fn(&retry_core::meter::Traffic) -> f64| readings.traffic.values().map(of).sum::<f64>();
        let (attempts, retries) = (sum(|it| it.attempts as f64), sum(|it| it.retries));
        let waited = readings.waits.iter().fold(Span::ZERO, |sum, &(each, count)| sum + each * count);
        let severities: Vec<_> = overview.targets.iter().map(|row| row.severity).collect();
        writeln!(text, "{second} s: {attempts} attempts, {retries:.0} retries, waits of {waited}, {severities:?}")
            .unwrap();
        for (change, entry) in board.update(engine.poll_sightings(), engine.now()) {
            writeln!(text, "  {change:?} {}: {}", entry.id, finding(&entry.sighting.finding)).unwrap();
        }
    }
    let Some(Detail::Target(_, series)) = engine.detail(&Focus::Target("127.0.0.1:80".into(), None)) else { panic!() };
    writeln!(text, "{series:?}").unwrap();
    assert_golden("daemon", &text);
}

fn on_a_lock(observation: Observation) -> Observation {
    let Observation::Attempt(attempt) = observation else { return observation };
    Observation::Attempt(Attempt { target: file("/lock"), ..attempt })
}
