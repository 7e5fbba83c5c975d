//! One service that loops on very many targets hides no other's finding.

use retry_core::engine::Engine;
use retry_core::incidents::Incidents;
use retry_core::judge::{Finding, Kind, Settings};
use retry_core::model::Event;
use retry_core::reporting::{Board, Change};
use retry_core::{Attempt, Failure, Observation, Pid, Span, Tid, Time};

use crate::scene::*;

const BILLING: u32 = 1;
const SCANNER: u32 = 2;

/// A denied request that is made again and again, which draws `permanent_error`.
fn looping(pid: u32, port: u16, start: u64, attempts: u64) -> impl Iterator<Item = Observation> {
    (0..attempts).map(move |number| {
        let attempt = attempt(millis(start + number * 100), request(1), Some(Failure::Http(403)));
        Observation::Attempt(Attempt { pid: Pid(pid), tid: Tid(pid), target: peer(port), ..attempt })
    })
}

/// Billing's loop comes last and is the shortest. `process` gives the scanner's process for each of its ports.
fn beside_a_scanner(settings: Settings, ports: u16, process: impl Fn(u16) -> u32) -> (Engine, Board, Incidents, usize) {
    let mut told = vec![forked(Time(0), BILLING, 0, "billing")];
    let mut pids: Vec<_> = (0..ports).map(&process).collect();
    pids.dedup();
    told.extend(pids.into_iter().map(|pid| forked(Time(0), pid, 0, "scanner")));
    told.extend((0..ports).flat_map(|port| looping(process(port), 1000 + port, 0, 60)));
    told.extend(looping(BILLING, 60_000, 3000, 30));
    told.extend((1..=12).map(|half| Observation::Tick(Time(0) + Span::millis(500) * half)));
    told.sort_by_key(Observation::at);
    let (mut engine, mut board, mut incidents) =
        (Engine::new(settings, Time(0)), Board::new(100), Incidents::default());
    let mut opened = 0;
    for observation in told {
        let is_tick = matches!(observation, Observation::Tick(_));
        engine.handle(&Event::from(observation));
        if is_tick {
            let changes = board.update(engine.poll_sightings(), engine.now());
            opened += changes.iter().filter(|(change, _)| *change == Change::Opened).count();
            incidents.update(&engine, &board, engine.now().0 as i64 / 1_000_000);
        }
    }
    (engine, board, incidents, opened)
}

fn denied<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<(&'a str, &'a str, Option<u64>)> {
    let denied = findings.filter(|it| it.kind == Kind::PermanentError);
    let mut all: Vec<_> = denied.map(|it| (it.service.as_deref().unwrap(), &*it.target, it.targets)).collect();
    all.sort();
    all
}

#[test]
fn one_loop_over_many_addresses_is_one_finding() {
    let (engine, board, ..) = beside_a_scanner(Settings::default(), 1100, |_| SCANNER);
    let expected = [("billing", "127.0.0.1:60000", None), ("scanner", Finding::MANY_TARGETS, Some(1100))];
    assert_eq!(denied(board.open().map(|entry| &entry.sighting.finding)), expected);
    assert_eq!(denied(engine.report().findings.iter()), expected);
}

#[test]
fn a_few_addresses_each_keep_their_own() {
    let count =
        |ports| denied(beside_a_scanner(Settings::default(), ports, |_| SCANNER).0.report().findings.iter()).len();
    assert_eq!([count(8), count(9)], [9, 2]);
}

#[test]
fn thousands_of_one_services_loops_leave_room_for_anothers_in_every_table() {
    let mut settings = Settings::default();
    (settings.limits.episodes, settings.limits.loads) = (50, 64);
    let (engine, board, incidents, opened) = beside_a_scanner(settings, 2500, |port| SCANNER + u32::from(port));
    let billing = ("billing", "127.0.0.1:60000", None);
    assert!(denied(board.open().map(|entry| &entry.sighting.finding)).contains(&billing));
    assert!(board.open().count() == 100 && board.turned_away > 0 && opened < 400, "{opened} opened");
    assert!(incidents.all().iter().any(|incident| incident.first_service() == Some("billing")));
    let report = engine.report();
    assert!(denied(report.findings.iter()).contains(&billing) && report.episodes.len() == 50);
    assert!(engine.overview().targets.iter().any(|row| row.target == billing.1));
    assert!(engine.hops().iter().any(|hop| &*hop.service == "billing"));
}

#[test]
fn a_full_table_of_incidents_makes_room_for_a_new_service() {
    let (mut engine, mut board, mut incidents) =
        (Engine::new(Settings::default(), Time(0)), Board::new(1000), Incidents::default());
    for (name, pids, start) in [("scanner", SCANNER..200, 0), ("billing", BILLING..BILLING + 1, 3000)] {
        let mut told: Vec<_> = pids.clone().map(|pid| forked(millis(start), pid, 0, name)).collect();
        told.extend(pids.flat_map(|pid| looping(pid, pid as u16, start, 30)));
        told.sort_by_key(Observation::at);
        told.into_iter().for_each(|observation| engine.handle(&observation.into()));
        board.update(engine.poll_sightings(), engine.now());
        incidents.update(&engine, &board, start as i64 + 3000);
    }
    let of = |service| incidents.all().iter().filter(|incident| incident.first_service() == Some(service)).count();
    assert_eq!([of("scanner"), of("billing")], [127, 1]);
}
