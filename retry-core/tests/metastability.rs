//! `metastable_risk` against a simulator that knows whether each run stays collapsed.

use retry_core::judge::{Kind, Severity};

use crate::simulator::{Backoff, Fate, Outcome, Random, STALL_AT, Scenario, run};

/// The worked example of Bronson et al., "Metastable Failures in Distributed Systems", HotOS 2021.
const BRONSON: Scenario = Scenario {
    capacity: 300.0,
    load: 280.0,
    later_load: 280.0,
    timeout: 1.0,
    attempts: 2,
    backoff: Backoff::None,
    stall: 10.0,
    patience: 60.0,
    alike: false,
    seed: 1,
};

const fn at_load(load: f64, scenario: Scenario) -> Scenario {
    Scenario { load, later_load: load, ..scenario }
}

fn was_raised(outcome: &Outcome, kind: Kind) -> bool {
    outcome.report.findings.iter().any(|finding| finding.kind == kind)
}

fn is_standing(outcome: &Outcome) -> bool {
    outcome.report.findings.iter().any(|finding| finding.kind == Kind::MetastableRisk && !finding.cleared)
}

#[test]
fn bronsons_280_a_second_is_flagged_once() {
    for alike in [false, true] {
        let outcome = run(&Scenario { alike, ..BRONSON });
        assert!(outcome.fate == Fate::Collapsed && is_standing(&outcome));
        let kinds: Vec<_> = outcome.report.findings.iter().map(|finding| (finding.kind, finding.inferred)).collect();
        assert_eq!(kinds, [(Kind::MetastableRisk, alike), (Kind::Storm, alike), (Kind::Outage, false)]);
        let told: Vec<_> = outcome.news.iter().filter(|(_, finding)| finding.kind == Kind::MetastableRisk).collect();
        assert!(told.len() == 1 && told[0].0 < STALL_AT + 14.0, "{told:?}");
        let error = outcome.report.targets[0].retries as f64 / outcome.retries as f64 - 1.0;
        assert!(error.abs() <= if alike { 0.1 } else { 0.0 }, "retries are off by {error}");
    }
}

#[test]
fn bronsons_140_a_second_has_cleared_once_it_recovers() {
    // Ten seconds of backlog, worked off at 20 a second, take over two minutes.
    let outcome = run(&Scenario { patience: 300.0, ..at_load(140.0, BRONSON) });
    assert_eq!((outcome.fate, was_raised(&outcome, Kind::MetastableRisk)), (Fate::Drained, true));
    assert_eq!(outcome.report.findings.iter().map(|finding| finding.cleared).collect::<Vec<_>>(), [true; 3]);
}

#[test]
fn a_target_with_room_for_every_retry_is_flagged_only_if_it_stays_down() {
    let raised_at = |stall| {
        let outcome = run(&Scenario { stall, ..at_load(40.0, BRONSON) });
        assert!(was_raised(&outcome, Kind::Storm));
        outcome.news.iter().find(|(_, finding)| finding.kind == Kind::MetastableRisk).map(|(at, _)| at - STALL_AT)
    };
    assert_eq!(raised_at(30.0), None);
    assert!(raised_at(100.0).is_some_and(|at| (90.0..95.0).contains(&at)));
}

#[test]
fn one_brief_fault_shows_the_hidden_capacity() {
    let brief =
        Scenario { capacity: 100.0, timeout: 0.5, attempts: 3, backoff: Backoff::Fixed(0.05), stall: 1.8, ..BRONSON };
    for seed in 0..10 {
        let outcome = run(&Scenario { seed, ..at_load(25.0, brief) });
        let forecast = outcome.report.targets[0].forecast.clone().unwrap();
        assert_eq!((outcome.fate, forecast.amplification), (Fate::Drained, 3.0));
        assert!((28.0..39.0).contains(&forecast.hidden_capacity_per_s.unwrap()), "{forecast:?}");
    }
}

/// With `SWEEP_RUNS=700` and `--nocapture`, this prints the figures that `docs/accuracy.md` gives.
#[test]
fn sweep() {
    let mut random = Random(2021);
    // For each class: runs, raised at some point, and standing at the end.
    let (mut tally, mut false_storms) = ([[0_u32; 3]; 4], 0);
    let runs: u32 = std::env::var("SWEEP_RUNS").map_or(84, |runs| runs.parse().unwrap());
    for seed in 0..runs.into() {
        let capacity = random.pick(&[100.0, 200.0, 300.0]);
        let attempts = if seed % 7 == 0 { 1 } else { random.pick(&[2, 3, 4]) };
        let load = capacity * random.pick(&[0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.7, 0.9]);
        let scenario = Scenario {
            capacity,
            load,
            later_load: if attempts == 1 { capacity * random.pick(&[1.1, 1.5, 2.5]) } else { load },
            timeout: random.pick(&[0.2, 0.5, 1.0, 2.0]),
            attempts,
            backoff: random.pick(&[Backoff::None, Backoff::Fixed(0.1), Backoff::Fixed(1.0), Backoff::Exponential(0.4)]),
            stall: random.pick(&[1.0, 3.0, 6.0, 12.0]),
            alike: random.unit() < 0.25,
            seed,
            ..BRONSON
        };
        let outcome = run(&scenario);
        let class = if attempts == 1 { 3 } else { outcome.fate as usize };
        let marks = [true, was_raised(&outcome, Kind::MetastableRisk), is_standing(&outcome)];
        tally[class] = std::array::from_fn(|at| tally[class][at] + u32::from(marks[at]));

        // Where requests are alike, new work that comes just as a fault does cannot be told from retries.
        false_storms += u32::from(attempts == 1 && was_raised(&outcome, Kind::Storm));
        let is_expected = |kind| (attempts > 1 || scenario.alike) && matches!(kind, Kind::Storm | Kind::MetastableRisk);
        let told = outcome.report.findings.iter().chain(outcome.news.iter().map(|(_, finding)| finding));
        let wrong = told.filter(|finding| finding.severity > Severity::Info).find(|finding| !is_expected(finding.kind));
        assert_eq!(wrong, None, "{scenario:?}");
    }
    let [collapsed, drained, draining, no_retries] = tally;
    println!(
        "runs, raised, standing\ncollapsed {collapsed:?}\ndrained {drained:?}\ndraining {draining:?}\nno retries {no_retries:?}"
    );
    println!("storms without retries {false_storms}");
    assert!(false_storms * 50 <= no_retries[0]);
    assert!(collapsed[0] >= runs / 5 && drained[0] >= runs / 5 && no_retries[0] >= runs / 14);
    assert!(collapsed[2] * 100 >= collapsed[0] * 95);
    assert!(drained[1] * 10 < drained[0]);
    assert_eq!((drained[2], no_retries[1]), (0, 0));
}
