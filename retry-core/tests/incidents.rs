//! Incidents. `web` calls `proxy` on port 80, which calls `stock` on port 81.

use retry_core::engine::Engine;
use retry_core::incidents::{Incident, Incidents};
use retry_core::judge::{Kind, Settings, Severity};
use retry_core::model::{CallId, Delivery, Event, Incoming, QueueEvent};
use retry_core::reporting::{Board, Change};
use retry_core::{Attempt, Failure, Frame, Observation, Pid, Served, SiteId, Tid, Time, Trace};
use serde_json::json;

use crate::calls::{answered, caller};
use crate::load::{distinct, outage, served};
use crate::scene::{REFUSED, UNAVAILABLE, attempt, forked, millis, peer, request};

/// A user's request to `web` at this time, which fails throughout. Each layer makes so many attempts, 20 ms apart.
fn visit(start: u64, [outer, inner]: [u64; 2], failure: Option<Failure>) -> Vec<Event> {
    let round = |round: u64| {
        let (at, call) = (start + 1 + round * 100, start + 1 + round);
        let mut incoming = Incoming::new(millis(at + 1), Pid(2), CallId(call), Some("GET /".into()));
        incoming.sequence = call as u32;
        let below = (0..inner).map(move |number| {
            let made = Attempt {
                pid: Pid(2),
                tid: Tid(2),
                target: peer(81),
                ..attempt(millis(at + 2 + number * 22), request(0), failure)
            };
            Event::Attempt(made, caller(|it| it.call = Some(CallId(call))))
        });
        let own = Attempt { end: millis(at + 75), ..attempt(millis(at), request(0), UNAVAILABLE) };
        let sent = caller(|it| (it.call, it.sequence) = (Some(CallId(start)), call as u32));
        below.chain([Event::Incoming(incoming), answered(at + 74, call), Event::Attempt(own, sent)])
    };
    let read = Event::Incoming(Incoming::new(millis(start), Pid(1), CallId(start), Some("GET /".into())));
    (0..outer).flat_map(round).chain([read, answered(start + 390, start)]).collect()
}

pub fn visits(seconds: std::ops::Range<u64>, attempts: [u64; 2], failure: Option<Failure>) -> Vec<Event> {
    (seconds.start * 1000..seconds.end * 1000).step_by(500).flat_map(|at| visit(at, attempts, failure)).collect()
}

fn healthy(seconds: std::ops::Range<u64>) -> Vec<Event> {
    let second = |second: u64| {
        let (first, last) = (millis(second * 1000), millis(second * 1000 + 900));
        [(1, 80), (2, 81)].map(|(pid, port)| {
            Observation::Served(Served { pid: Pid(pid), target: peer(port), count: 9, first, last, lines: 1 }).into()
        })
    };
    seconds.flat_map(second).collect()
}

/// Reviews twice a second, as the daemon does.
pub fn watch(mut incidents: Incidents, events: Vec<Event>, seconds: u64) -> (Engine, Vec<Incident>) {
    let (mut engine, mut board) = (Engine::new(Settings::default(), Time(0)), Board::new(99));
    let mut all = vec![Event::Listening { at: Time(0), target: peer(81), service: "stock".into() }];
    all.extend([forked(Time(0), 1, 0, "web"), forked(Time(0), 2, 0, "proxy")].map(Event::from));
    all.extend(events.into_iter().chain((1..seconds * 2).map(|half| Observation::Tick(millis(half * 500)).into())));
    all.sort_by_key(Event::at);
    for event in all {
        engine.handle(&event);
        if let Event::Observed(Observation::Tick(now)) = event {
            board.update(engine.poll_sightings(), now);
            incidents.update(&engine, &board, 1_000_000 + (now - Time(0)).as_millis() as i64);
        }
    }
    (engine, incidents.all().to_vec())
}

fn incidents(events: Vec<Event>, seconds: u64) -> Vec<Incident> {
    watch(Incidents::default(), events, seconds).1
}

#[test]
fn an_outage_is_one_incident_with_its_root_and_each_layers_attempts() {
    let found = incidents([healthy(0..5), visits(5..15, [3, 3], UNAVAILABLE), healthy(15..40)].concat(), 40);
    let [incident] = &found[..] else { panic!("{found:#?}") };
    assert_eq!((incident.root.name(), incident.root.error.as_deref()), ("stock", Some("HTTP 503")));
    let path: Vec<_> = incident.path.iter().map(|it| (&*it.service, it.attempts)).collect();
    assert_eq!((path, incident.amplification()), (vec![("web", Some(3)), ("proxy", Some(3))], (9, false)));
    assert_eq!([incident.worst_layer(), incident.layer_to_keep()].map(|it| &*it.unwrap().service), ["web", "proxy"]);
    assert_eq!(incident.findings.iter().filter(|it| it.kind == Kind::Outage).count(), 2);
    assert!(!incident.open && incident.severity() == Severity::Critical);
    assert!(
        (1_004_000..1_007_000).contains(&incident.start_ms) && (1_014_000..1_018_000).contains(&incident.last_seen_ms),
        "{incident:?}"
    );
    assert!(incident.load.as_ref().unwrap().retries.contains(&12.0));
}

#[test]
fn a_refused_password_is_the_root_of_the_errors_that_it_causes() {
    let found = incidents([healthy(0..5), visits(5..15, [1, 1], Some(Failure::Postgres(*b"28P01")))].concat(), 15);
    let roots: Vec<_> =
        found.iter().map(|it| (it.root.name(), it.root.error.as_deref(), it.severity(), it.findings.len())).collect();
    assert_eq!(roots, [("stock", Some("postgres 28P01"), Severity::Info, 2)]);
}

#[test]
fn a_servers_own_failure_is_not_laid_on_a_miss_below_it() {
    let found = incidents([healthy(0..5), visits(5..15, [1, 1], Some(Failure::Http(404)))].concat(), 15);
    assert_eq!(
        found.iter().map(|it| (it.root.name(), &*it.root.target)).collect::<Vec<_>>(),
        [("proxy", "127.0.0.1:80")]
    );
}

#[test]
fn an_incident_goes_on_across_a_restart_and_a_lull_but_a_later_outage_is_another() {
    let first = incidents([healthy(0..5), visits(5..15, [1, 1], UNAVAILABLE)].concat(), 15);
    let stored: Vec<Incident> = serde_json::from_value(json!(first)).unwrap();
    let (_, resumed) = watch(Incidents::resume(stored), visits(20..30, [1, 1], UNAVAILABLE), 30);
    assert_eq!(
        resumed.iter().map(|it| (&it.id, it.open, it.start_ms)).collect::<Vec<_>>(),
        [(&first[0].id, true, first[0].start_ms)]
    );

    let twice = |again: u64| {
        let events = [
            healthy(0..5),
            visits(5..15, [1, 1], UNAVAILABLE),
            healthy(15..again),
            visits(again..again + 10, [1, 1], UNAVAILABLE),
        ];
        incidents(events.concat(), again + 10).iter().map(|it| it.id == first[0].id).collect::<Vec<_>>()
    };
    assert_eq!([twice(100), twice(400)], [[true], [false]]);
}

#[test]
fn an_outage_does_not_flap_for_a_health_check_that_passes() {
    let (mut engine, mut board, mut changes) = (Engine::new(Settings::default(), Time(0)), Board::new(9), Vec::new());
    let checks = (2..6).map(|n| {
        Observation::Served(Served {
            pid: Pid(1),
            target: peer(80),
            count: 1,
            first: millis(n * 5000),
            last: millis(n * 5000),
            lines: 1,
        })
    });
    let mut all: Vec<_> = served(30, 0..5, !0)
        .chain(outage(30.0, 5.0, 30.0, 1, distinct))
        .chain(checks)
        .chain(served(30, 30..35, !0))
        .collect();
    all.sort_by_key(Observation::at);
    for observation in all {
        engine.handle(&observation.into());
        changes.extend(board.update(engine.poll_sightings(), engine.now()));
    }
    assert_eq!(changes.iter().map(|it| it.0).collect::<Vec<_>>(), [Change::Opened, Change::Cleared]);
    assert!(changes[1].1.sighting.finding.evidence.starts_with("It served little for 2"), "{changes:?}");
}

#[test]
fn a_poison_message_does_not_resume_its_brokers_last_outage() {
    let redelivered = |round: u64| {
        let mut delivery = Delivery::new(millis(100_000 + 100 * round), Pid(2), peer(81), "orders".into(), CallId(7));
        delivery.past.is_redelivered = true;
        Event::Queue(QueueEvent::Delivered(delivery))
    };
    let events =
        [healthy(0..5), visits(5..15, [1, 1], UNAVAILABLE), healthy(15..110), (0..30).map(redelivered).collect()];
    let incidents = watch(Incidents::default(), events.concat(), 110).1;
    let told: Vec<_> = incidents.iter().map(|it| (it.severity(), it.root.error.as_deref())).collect();
    assert_eq!(told, [(Severity::Info, Some("HTTP 503")), (Severity::Warning, None)]);
}

#[test]
fn an_incident_has_the_line_of_its_worst_layer() {
    let mut events = [healthy(0..5), visits(5..15, [3, 3], UNAVAILABLE)].concat();
    for event in &mut events {
        if let Event::Attempt(attempt, _) = event {
            attempt.site = SiteId(attempt.pid.0.into());
        }
    }
    for (site, file) in [(1, "web.js"), (2, "proxy.js")] {
        let trace = Trace { call_site: Some(Frame::script(file).into()), ..Trace::default() };
        events.push(Observation::Located { at: millis(1000), site: SiteId(site), trace }.into());
    }
    assert_eq!(incidents(events, 15)[0].call_site(), Some(&Frame::script("web.js")));
}

#[test]
fn an_incident_that_resumes_keeps_its_outages_apart() {
    let again = visits(50..60, [1, 1], Some(Failure::Timeout));
    let found = incidents([healthy(0..5), visits(5..15, [1, 1], UNAVAILABLE), healthy(15..50), again].concat(), 60);
    let [incident] = &found[..] else { panic!("{found:#?}") };
    let second = |ms: i64| (ms - 1_000_000) / 1000;
    let earlier: Vec<_> = incident.earlier.iter().map(|it| (it.start_ms, it.error.as_deref())).collect();
    assert_eq!(earlier, [(incident.start_ms, Some("HTTP 503"))]);
    assert!(second(incident.earlier[0].last_seen_ms) < 18, "{incident:?}");
    assert_eq!((incident.resumed_ms.map(second), incident.root.error.as_deref()), (Some(50), Some("timeout")));
}

#[test]
fn a_stray_failure_does_not_bring_an_earlier_outages_attempts_into_the_path() {
    let told = |strays: u64| {
        let failed = |pid, at, number, failure| {
            let made = Attempt { pid: Pid(pid), target: peer(81), ..attempt(millis(at), request(number), failure) };
            Event::Attempt(made, caller(|_| {}))
        };
        let hung = (0..100).map(|n| failed(1, 50_000 + 100 * n, 100 + n, Some(Failure::Timeout)));
        let strays = (0..strays).map(|n| failed(2, 58_000 + 22 * n, 0, UNAVAILABLE));
        let events = [healthy(0..5), visits(5..15, [1, 3], UNAVAILABLE), healthy(15..50), hung.chain(strays).collect()];
        let found = incidents(events.concat(), 60).into_iter().find(|it| it.root.name() == "stock").unwrap();
        (found.root.error.clone().unwrap(), found.amplification().0)
    };
    assert_eq!([told(1), told(2)], [("timeout".into(), 1), ("HTTP 503".into(), 3)]);
}

#[test]
fn a_server_whose_requests_cannot_be_followed_is_taken_to_pass_on_an_outage_that_began_with_its_own() {
    let roots = |stock_fails_from: u64| {
        let failing = |pid: u32, port, from: u64| {
            (from * 4..45 * 4).map(move |n| {
                let made = attempt(millis(n * 250 + u64::from(port)), request(n), UNAVAILABLE);
                Event::Attempt(Attempt { pid: Pid(pid), target: peer(port), ..made }, caller(|_| {}))
            })
        };
        let proxy = Event::Listening { at: Time(0), target: peer(80), service: "proxy".into() };
        let events = healthy(0..5).into_iter().chain([proxy]).chain(failing(2, 81, stock_fails_from));
        let found = incidents(events.chain(failing(1, 80, 30)).collect(), 45);
        found.iter().map(|it| format!("{} {}", it.root.name(), it.path[0].assumed)).collect::<Vec<_>>()
    };
    assert_eq!(roots(30), ["stock true"]);
    assert_eq!(roots(5), ["stock false", "proxy false"], "it had been doing without stock");
}

#[test]
fn a_reconnect_for_all_calls_does_not_multiply_them() {
    let refused = (0..20).map(|n| attempt(millis(5000 + 500 * n), None, REFUSED));
    let attempts = refused.chain([attempt(millis(15_000), None, None)]).map(|it| Event::Attempt(it, caller(|_| {})));
    let (engine, found) = watch(Incidents::default(), healthy(0..5).into_iter().chain(attempts).collect(), 17);
    let policy = &engine.report().policies[0];
    assert_eq!((policy.attempts, policy.shared, found[0].amplification()), (21, true, (1, true)));
}

#[test]
fn a_peer_that_hangs_has_an_outage_from_when_it_stopped_answering() {
    let outage = |timeouts: u64| {
        let hung = |n| Attempt { end: millis(35_000), ..attempt(millis(5000), request(n), Some(Failure::Timeout)) };
        let events = healthy(0..5).into_iter().chain((0..timeouts).map(|n| Event::Attempt(hung(n), caller(|_| {}))));
        incidents(events.collect(), 39).first().map(|it| it.findings[0].evidence[..26].to_owned())
    };
    let slow = |n: u64| Attempt {
        end: millis(7000 + 2000 * n),
        ..attempt(millis(5000 + 2000 * n), request(0), Some(Failure::Timeout))
    };
    let retried = [0, 1].map(|n| Event::Attempt(slow(n), caller(|_| {})));
    assert_eq!(incidents([healthy(0..5), retried.into()].concat(), 12), [], "one slow request and its retry");
    assert_eq!([outage(1), outage(2)], [None, Some("It served nothing for 31 s".into())]);
}

#[test]
fn nested_layers_weigh_in_a_forecast_by_their_callers_share() {
    let other = Served { pid: Pid(9), target: peer(81), count: 270, first: millis(1), last: millis(4000), lines: 1 };
    let events = [visits(5..20, [3, 3], UNAVAILABLE), vec![Observation::Served(other).into()]].concat();
    let report = watch(Incidents::default(), events, 22).0.report();
    let stock = report.targets.iter().find(|it| it.target == "127.0.0.1:81").unwrap();
    assert_eq!(stock.forecast.as_ref().unwrap().amplification, 3.0, "a quarter of its first attempts are the proxy's");
}

#[test]
fn no_cause_is_assumed_of_a_peer_that_never_served_or_that_calls_back() {
    let roots = |below: u16| {
        let failing = |pid: u32, port| {
            (40..80).map(move |n| {
                let made = attempt(millis(n * 250 + u64::from(port)), request(n), UNAVAILABLE);
                Event::Attempt(Attempt { pid: Pid(pid), target: peer(port), ..made }, caller(|_| {}))
            })
        };
        let servers = [(80, "proxy"), (81, "web")].map(|(port, name)| Event::Listening {
            at: millis(1),
            target: peer(port),
            service: name.into(),
        });
        let events = healthy(0..10).into_iter().chain(servers).chain(failing(2, below)).chain(failing(1, 80));
        incidents(events.collect(), 20).iter().map(|it| it.root.name().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!([roots(99), roots(81)], [vec!["proxy"], vec!["proxy", "web"]]);
}

#[test]
fn a_poller_in_front_does_not_hide_the_layers_behind_it() {
    let poll = |n: u64| {
        let failure = UNAVAILABLE.filter(|_| n >= 10);
        let made =
            Attempt { pid: Pid(3), tid: Tid(3), target: peer(79), ..attempt(millis(n * 500), request(0), failure) };
        Event::Attempt(Attempt { end: millis(n * 500 + 395), ..made }, caller(|it| it.sequence = n as u32 * 500))
    };
    let mut events = visits(5..20, [3, 3], UNAVAILABLE);
    for event in &mut events {
        if let Event::Incoming(read) = event {
            read.sequence = read.call.0 as u32;
        }
    }
    let report = watch(Incidents::default(), events.into_iter().chain((1..40).map(poll)).collect(), 21).0.report();
    let nested = report.findings.iter().find(|it| it.kind == Kind::NestedRetries).unwrap();
    assert!(nested.duration_ms > 13_000.0 && nested.evidence.starts_with("One call became 9 "), "{nested:?}");
}

#[test]
fn a_server_that_passes_failures_on_is_at_risk_of_collapse_only_if_its_root_is_overloaded() {
    let told = |failure| {
        let calls = (5000..20_000).step_by(110).flat_map(|at| visit(at, [3, 1], failure));
        let report = watch(Incidents::default(), healthy(0..5).into_iter().chain(calls).collect(), 20).0.report();
        let of_proxy = |kind| report.findings.iter().find(|it| it.kind == kind && it.target == "127.0.0.1:80");
        assert!(of_proxy(Kind::Storm).is_some());
        of_proxy(Kind::MetastableRisk).map(|it| it.evidence.split_once("before. ").unwrap().1.to_owned())
    };
    let sentence = "It passes on the failures of 127.0.0.1:81 (HTTP 503), which may be overloaded.";
    assert_eq!([told(REFUSED), told(UNAVAILABLE)], [None, Some(sentence.into())]);
}

#[test]
fn each_outage_of_an_incident_keeps_its_own_findings() {
    let after = |again: &[u64]| {
        let mut events = [healthy(0..5), visits(5..15, [3, 3], UNAVAILABLE)].concat();
        for &start in again {
            events.extend([healthy(start - 90..start), visits(start..start + 6, [1, 1], UNAVAILABLE)].concat());
        }
        incidents(events, again[again.len() - 1] + 6).remove(0)
    };
    let resumed = after(&[105]);
    let of_root = resumed.findings.iter().filter(|it| it.kind == Kind::Outage && it.target == resumed.root.target);
    assert_eq!(of_root.map(|it| resumed.is_of_latest_outage(it)).collect::<Vec<_>>(), [false, true]);
    let pages = |it: &Incident| it.recent_findings().any(|member| member.severity > Severity::Info);
    let flapping = after(&(1..40).map(|n| 5 + 100 * n).collect::<Vec<_>>());
    assert_eq!([pages(&resumed), pages(&flapping)], [true, false], "the retries were put right long ago");
    let latest = flapping.findings.iter().filter(|it| flapping.is_of_latest_outage(it));
    assert_eq!((latest.count(), flapping.severity()), (2, Severity::Critical));
}
