//! Storms, herds and nested retries, each beside the look-alikes that must stay quiet.

use retry_core::findings::{Kind, Severity};
use retry_core::report::Report;
use retry_core::{Attempt, Failure, Observation, Pauses, Pid, Served, Settings, Span, Tid, Time};

use crate::scene::*;
use crate::simulator::Random;

const NONE: [Kind; 0] = [];

fn warnings(report: &Report) -> Vec<Kind> {
    report.findings.iter().filter(|finding| finding.severity > Severity::Info).map(|finding| finding.kind).collect()
}

pub fn at(seconds: f64) -> Time {
    Time(0) + Span::from_millis(seconds * 1e3)
}

/// The times of independent calls.
pub fn arrivals(rate: f64, from: f64, until: f64) -> impl Iterator<Item = f64> + Clone {
    let mut random = Random(from as u64);
    std::iter::successors(Some(from), move |last| Some(last - random.unit().ln() / rate))
        .take_while(move |&time| time < until)
}

/// Healthy traffic on port 80, counted ten times a second. `lines` has a bit for each different request.
pub fn served(rate: u64, seconds: std::ops::Range<u64>, lines: u64) -> impl Iterator<Item = Observation> + Clone {
    (seconds.start * 10..seconds.end * 10).map(move |tenth| {
        let (first, last) = (millis(tenth * 100 + 1000 / rate), millis(tenth * 100 + 100));
        Observation::Served(Served { pid: Pid(1), target: peer(80), count: rate / 10, first, last, lines })
    })
}

/// Calls that each fail `attempts` times, 50 ms apart.
pub fn outage(
    rate: f64,
    from: f64,
    until: f64,
    attempts: u32,
    make: impl Fn(Time, u64) -> Attempt + Copy,
) -> impl Iterator<Item = Observation> + Clone {
    let mut random = Random(7);
    arrivals(rate, from, until).zip(from as u64 * 1_000_000..).flat_map(move |(start, call)| {
        let wait = 0.025 + 0.05 * random.unit();
        (0..attempts).map(move |number| Observation::Attempt(make(at(start + f64::from(number) * wait), call)))
    })
}

pub fn distinct(start: Time, call: u64) -> Attempt {
    attempt(start, request(call), Some(Failure::Errno(104)))
}

pub fn refused(start: Time, _: u64) -> Attempt {
    attempt(start, None, REFUSED)
}

fn judge(observations: impl Iterator<Item = Observation>) -> Report {
    report_with(Settings::default(), observations)
}

#[test]
fn a_dead_server_is_a_storm_and_ten_thousand_episodes_are_one_finding() {
    let report = judge(served(500, 0..5, !0).chain(outage(500.0, 5.0, 30.0, 3, distinct)));
    let found: Vec<_> = report.findings.iter().map(|finding| (finding.kind, finding.severity)).collect();
    assert_eq!(found, [(Kind::Storm, Severity::Critical), (Kind::Outage, Severity::Info)]);
    assert!(report.episodes.len() == 10_000 && report.omitted_episodes > 2000);
    let (load, forecast) = (report.targets[0].load.as_ref().unwrap(), report.targets[0].forecast.as_ref().unwrap());
    assert_eq!((load.amplification, load.goodput_per_s, forecast.amplification), (3.0, 0.0, 3.0));
    assert!((495.0..505.0).contains(&load.healthy_per_s.unwrap()) && load.budget_used > 8.0, "{load:?}");
}

#[test]
fn a_storm_takes_three_seconds_over_budget_and_ten_loops() {
    assert_eq!(warnings(&judge(outage(100.0, 0.0, 1.8, 3, distinct).chain([Observation::Tick(at(9.0))]))), NONE);
    assert_eq!(warnings(&judge(served(1000, 0..9, !0).chain(outage(80.0, 0.0, 9.0, 3, distinct)))), NONE);
    let loops = |count: u64| {
        let rounds =
            (0..count).flat_map(|call| (0..60).map(move |round| distinct(millis(call * 10 + round * 100), call)));
        warnings(&report(rounds))
    };
    assert_eq!([loops(9), loops(10)], [vec![], vec![Kind::Storm]]);
}

#[test]
fn a_storm_that_flickers_is_one_finding_and_one_that_returns_later_is_another() {
    let storms = |pause: f64| {
        let both = outage(100.0, 0.0, 5.0, 3, distinct).chain(outage(100.0, 5.0 + pause, 10.0 + pause, 3, distinct));
        judge(both).findings.iter().map(|finding| finding.cleared).collect::<Vec<_>>()
    };
    assert_eq!([storms(10.0), storms(30.0)], [vec![false], vec![false, true]]);
}

/// When each began, its length, and whether it has cleared and recovered.
fn outages(told: impl Iterator<Item = Observation>) -> Vec<(u64, u64, bool, bool)> {
    let all = judge(told).findings.into_iter().filter(|finding| finding.kind == Kind::Outage);
    let seconds = |ms: f64| (ms / 1e3).round() as u64;
    all.map(|it| (seconds(it.start_ms), seconds(it.duration_ms), it.cleared, it.evidence.ends_with("recovered.")))
        .collect()
}

#[test]
fn an_outage_is_one_note_however_long_and_takes_a_target_that_has_served() {
    let down = |from, until| outage(10.0, from, until, 1, distinct);
    let after_health = |until: u64| {
        outages(served(10, 0..5, !0).chain(down(5.2, until as f64)).chain(served(10, until..until + 9, !0)))
    };
    assert_eq!([after_health(7), after_health(305)], [vec![], vec![(5, 301, true, true)]]);
    assert_eq!(outages(down(0.0, 30.0)), []);
    assert_eq!(outages(served(10, 0..30, !0).chain(down(5.0, 30.0))), []);
}

#[test]
fn an_outage_that_nobody_asks_about_clears_unrecovered_and_the_next_starts_afresh() {
    let down = |from| outage(10.0, from, from + 9.7, 1, distinct);
    let after_pause = |pause: f64| {
        let told = served(10, 0..5, !0).chain(down(5.2)).chain(down(15.2 + pause));
        outages(told.chain([Observation::Tick(at(30.0 + pause))]))
    };
    assert_eq!(after_pause(59.0), [(5, 79, false, false)]);
    assert_eq!(after_pause(60.0), [(75, 10, false, false), (5, 10, true, false)]);
}

#[test]
fn refusals_are_retries_only_as_far_as_they_add_load() {
    let after_health = |attempts| judge(served(70, 0..5, !0).chain(outage(70.0, 5.0, 15.0, attempts, refused)));
    let (quiet, storm) = (after_health(1), after_health(3));
    assert_eq!((warnings(&quiet), quiet.targets[0].retries), (vec![], 0));
    assert_eq!((warnings(&storm), storm.findings[0].inferred), (vec![Kind::Storm], true));
    assert!((1200..1600).contains(&storm.targets[0].retries), "{:?}", storm.targets[0]);

    let unknown = judge(outage(70.0, 0.0, 10.0, 3, refused));
    // Of its 1400 retries, only those that plainly follow a failure are counted.
    assert!(warnings(&unknown).is_empty() && unknown.targets[0].retries < 300);
    assert!(unknown.targets[0].unclear_attempts > 1600 && unknown.episodes[0].doubt.is_some());
}

#[test]
fn errors_among_frequent_like_requests_are_no_retries() {
    let mut random = Random(1);
    let traffic = arrivals(300.0, 0.0, 10.0).scan(false, |owed, time| {
        let fails = random.unit() < 0.3;
        Some(match (std::mem::replace(owed, fails), fails) {
            (false, false) => Observation::Served(Served {
                pid: Pid(1),
                target: peer(80),
                count: 1,
                first: at(time),
                last: at(time),
                lines: 1,
            }),
            _ => Observation::Attempt(attempt(at(time), request(1), UNAVAILABLE.filter(|_| fails))),
        })
    });
    let report = judge(traffic);
    assert!(warnings(&report).is_empty() && report.targets[0].retries < 30, "{:?}", report.targets[0]);
}

#[test]
fn a_health_check_is_quiet_until_it_speeds_up() {
    let check = |every: u64, lines, make: fn(Time, u64) -> Attempt| {
        let failures = (1..200).map(|round| Observation::Attempt(make(millis(5000 + round * every), 0)));
        let report = judge(served(10, 0..5, lines).chain(failures));
        (report.episodes.len(), warnings(&report))
    };
    assert_eq!([check(100, 1, distinct), check(100, 1, refused), check(140, 1, refused)], [const { (0, vec![]) }; 3]);
    assert_eq!(check(50, 1, distinct), (1, vec![Kind::Unbounded]));
    assert_eq!(check(100, !0, distinct), (1, vec![Kind::Unbounded]), "a worker that is stuck on one of its jobs");
}

#[test]
fn a_failover_is_quiet_and_a_loop_that_logs_is_not() {
    let with_next = |failure: fn(Time, u64) -> Attempt, operation: &str, after: Span| {
        let rounds = (0..150).flat_map(|round| {
            let failed = failure(millis(round * 100), 0);
            let mut next = Attempt { target: peer(81), ..attempt(failed.end + after, request(9), None) };
            next.request.as_mut().unwrap().operation = operation.into();
            [failed, next]
        });
        warnings(&report(rounds))
    };
    let soon = Span::micros(200);
    assert_eq!([with_next(refused, "GET /a", soon), with_next(distinct, "GET /items/*", soon)], [NONE; 2]);
    assert_eq!(with_next(distinct, "POST /log", soon), [Kind::Unbounded]);
    assert_eq!(with_next(refused, "GET /a", Span::millis(60)), [Kind::Unbounded]);
}

#[test]
fn other_traffic_does_not_pass_for_a_failover() {
    let failures = (0..150).map(|round| refused(millis(1000 + round * 100), 0));
    let others =
        arrivals(200.0, 0.0, 17.0).map(|time| Attempt { target: peer(81), ..attempt(at(time), request(9), None) });
    assert_eq!(warnings(&report(failures.chain(others))), [Kind::Unbounded]);
}

#[test]
fn a_burst_of_concurrent_refusals_is_no_tight_loop() {
    let burst = |overlaps| warnings(&report((0..50).map(|n| Attempt { overlaps, ..refused(Time(n * 200_000), 0) })));
    assert_eq!([burst(true), burst(false)], [vec![], vec![Kind::TightLoop]]);
}

#[test]
fn a_herd_is_ten_loops_in_step_for_three_rounds() {
    let is_herd = |loops: u64, attempts: u32, spread: f64, jitter: f64| {
        let mut random = Random(3);
        let mut all = Vec::new();
        for call in 0..loops {
            let mut time = spread * random.unit();
            for round in 0..attempts {
                all.push(distinct(at(time), call));
                time += f64::from(1 << round) * (1.0 + jitter * (random.unit() - 0.5));
            }
        }
        warnings(&report(all)).contains(&Kind::Herd)
    };
    assert!(is_herd(10, 4, 0.05, 0.0) && is_herd(9000, 4, 0.05, 0.0));
    assert!(!is_herd(9, 4, 0.05, 0.0) && !is_herd(30, 3, 0.05, 0.0));
    assert!(!is_herd(30, 5, 0.05, 1.0) && !is_herd(1000, 5, 0.05, 1.0), "jitter");
    assert!(!is_herd(3000, 4, 20.0, 0.0), "steady traffic makes no spike");
}

/// One thread's failures of one request, with these waits in milliseconds.
pub fn waiting(waits: impl IntoIterator<Item = u64>) -> Vec<Attempt> {
    let times = [0].into_iter().chain(waits).scan(0, |time, wait| {
        *time += wait;
        Some(*time)
    });
    let slept = |time| Pauses { slept: Span::millis(time), ..Pauses::default() };
    times.map(|time| Attempt { pauses: slept(time), ..distinct(millis(time), 0) }).collect()
}

#[test]
fn layers_within_a_process_show_as_equal_groups() {
    let repeating =
        |waits: &[u64], attempts: usize| warnings(&report(waiting(waits.iter().copied().cycle().take(attempts - 1))));
    assert_eq!(repeating(&[50, 100, 1000], 9), [Kind::NestedRetries]);
    assert_eq!(repeating(&[100, 200, 400, 1], 12), [Kind::NestedRetries], "the outer layer does not wait");
    assert_eq!([repeating(&[50, 100, 1000], 8), repeating(&[100], 20), repeating(&[1, 500], 20)], [NONE; 3]);
    assert_eq!(warnings(&report(waiting((0..15).map(|round| 10 << round.min(8))))), NONE);
}

#[test]
fn a_pool_whose_usual_calls_each_retry_has_one_layer_and_a_cap() {
    let threads = (0..20).flat_map(|thread| {
        let calls = waiting([50, 50, 900].into_iter().cycle().take(119)).into_iter();
        calls.map(move |call| {
            let (start, rested) = (call.start + Span::millis(5000 + thread * 47), call.pauses.slept);
            let pauses = Pauses { rested, ..call.pauses };
            Observation::Attempt(Attempt { tid: Tid(thread as u32), pauses, ..refused(start, 0) })
        })
    });
    let report = judge(served(20, 0..5, 1).chain(threads));
    assert_eq!(warnings(&report), [Kind::Storm]);
    assert!(
        (2.8..3.5).contains(&report.targets[0].forecast.as_ref().unwrap().amplification),
        "{:?}",
        report.targets[0]
    );
}

#[test]
fn refusals_that_all_overlap_are_no_episode() {
    let burst = (0..50).map(|n| Attempt { overlaps: n > 0, ..refused(Time(n * 200_000), 0) });
    assert_eq!(sizes(&report(burst)), [0_u64; 0]);
}

#[test]
fn jitter_seldom_passes_for_layers() {
    let mut random = Random(9);
    let is_nested = |_: &u32| {
        let waits: Vec<_> = (0..12).map(|_| (random.unit() * 1000.0) as u64).collect();
        warnings(&report(waiting(waits))).contains(&Kind::NestedRetries)
    };
    let mistaken = (0..2000).filter(is_nested).count();
    assert!(mistaken <= 2, "{mistaken}");
}

#[test]
fn a_process_that_starts_in_an_outage_takes_over_its_programs_pace() {
    let after = |failed_before: u64, pause: u64| {
        let one = |n: u64| {
            let (pid, late) = if n > failed_before { (Pid(2), pause) } else { (Pid(1), 0) };
            Observation::Attempt(Attempt { pid, ..distinct(millis(5000 + n * 100 + late), 0) })
        };
        let names = [1, 2].map(|pid| forked(Time(0), pid, 0, "probe"));
        warnings(&judge(names.into_iter().chain(served(10, 0..5, 1)).chain((1..200).map(one))))
    };
    assert_eq!([after(30, 1900), after(30, 1901), after(0, 0)], [vec![], vec![Kind::Unbounded], vec![Kind::Unbounded]]);
}

#[test]
fn a_caller_that_only_fails_is_not_named_for_anothers_retries() {
    let usual = (1..100).map(|n| Observation::Attempt(distinct(millis(5000 + n * 100), 0)));
    let retries =
        (1..10).map(|n| Observation::Attempt(Attempt { pid: Pid(2), ..distinct(millis(5000 + n * 1000), 1) }));
    let names = [forked(Time(0), 1, 0, "web"), forked(Time(0), 2, 0, "worker")];
    let report = judge(names.into_iter().chain(served(10, 0..5, 1)).chain(usual).chain(retries));
    let (load, callers) = (report.targets[0].load.as_ref().unwrap(), &report.targets[0].callers);
    assert_eq!(
        (load.top_retrier.as_deref(), load.fault.as_deref(), callers[1].failures),
        (Some("worker"), Some("ECONNRESET"), 99)
    );
}

#[test]
fn a_loop_is_unbounded_unless_rounds_of_it_come_as_often_as_calls_did() {
    let calls_of = |size: u64, period: u64, lines| {
        let one = |n: u64| Observation::Attempt(distinct(millis(5000 + n / size * period + n % size * 25), 0));
        warnings(&judge(served(10, 0..5, lines).chain((0..120).map(one))))
    };
    assert_eq!([calls_of(3, 100, 1), calls_of(4, 125, 1)], [NONE; 2]);
    assert_eq!([calls_of(3, 100, !0), calls_of(3, 900, 1)], [[Kind::NestedRetries, Kind::Unbounded]; 2]);
}
