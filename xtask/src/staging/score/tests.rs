//! The scorer passes a right report and fails each wrong one, on made-up logs.

use std::time::{Duration, SystemTime};

use super::{Score, judge};
use crate::staging::daemon::{Cost, Finding, Metrics, Report};
use crate::staging::incidents::INCIDENTS;
use crate::staging::logs::Log;
use crate::staging::services::Service::{self, Catalog, Edge, Gateway, Stock};
use crate::staging::truth::Truth;

fn at(second: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(second)
}

/// From second 100, one call a second meets a failing stock service, in `rounds` rounds of `attempts`.
fn outage(rounds: usize, attempts: usize) -> Truth {
    let mut truth = Truth { log: Log::default(), fault_began: at(100), ended: at(200) };
    for call in 100..130 {
        for number in (0..rounds).flat_map(|_| 1..=attempts) {
            add(&mut truth, Catalog, &format!("{call}.5 out call-{call} {} {number} 503 /summary", Stock.address()));
            add(&mut truth, Stock, &format!("{call}.5 in call-{call} /summary"));
        }
    }
    truth
}

fn add(truth: &mut Truth, service: Service, line: &str) {
    truth.log.add(service, line, &(at(0)..truth.ended)).unwrap();
}

fn warning(kind: &str, target: Service, attempts_per_call: Option<usize>) -> Finding {
    let target = target.address().into();
    Finding {
        line: String::new(),
        kind: kind.into(),
        severity: "warning".into(),
        target,
        opened: at(105),
        last_seen: SystemTime::UNIX_EPOCH,
        attempts_per_call,
    }
}

fn score(name: &str, truth: &Truth, findings: Vec<Finding>, retries: usize) -> Score {
    let series = format!("retryscope_retries_total{{service=\"a\",target=\"{}\"}} {retries}", Stock.address());
    let report = Report { findings, metrics: Metrics(series), cost: Cost::default() };
    judge(INCIDENTS.iter().find(|incident| incident.name == name).unwrap(), truth, &report)
}

fn passes(name: &str, truth: &Truth, findings: Vec<Finding>, retries: usize) -> bool {
    let score = score(name, truth, findings, retries);
    assert_eq!(score.void, None);
    score.mistakes.is_empty()
}

#[test]
fn an_outage_without_retries_may_draw_only_notes() {
    let passes = |finding| passes("stock-503", &outage(1, 1), vec![finding], 0);
    assert!(passes(Finding { severity: "info".into(), ..warning("outage", Stock, None) }));
    assert!(!passes(warning("storm", Stock, None)));
}

#[test]
fn nested_retries_need_the_right_target_count_and_time() {
    let passes = |findings| passes("nested-threads", &outage(6, 3), findings, 0);
    let right = || warning("nested_retries", Stock, Some(18));
    assert!(passes(vec![right()]));
    assert!(!passes(vec![]));
    assert!(!passes(vec![warning("nested_retries", Stock, Some(9))]));
    assert!(!passes(vec![warning("nested_retries", Catalog, Some(18))]));
    assert!(!passes(vec![Finding { opened: at(95), ..right() }]));
    assert!(passes(vec![right(), warning("storm", Stock, None)]));
    assert!(passes(vec![right(), warning("metastable_risk", Stock, None)]));
    assert!(!passes(vec![right(), warning("storm", Gateway, None)]));
    assert!(!passes(vec![right(), warning("metastable_risk", Gateway, None)]));
    assert!(!passes(vec![right(), warning("tight_loop", Stock, None)]));
}

#[test]
fn retries_must_be_counted_within_a_tenth() {
    let passes = |retries| passes("backoff-asyncio", &outage(1, 3), vec![], retries);
    assert_eq!([53, 54, 66, 67].map(passes), [false, true, true, false]);
}

#[test]
fn an_abandoned_call_needs_users_who_hung_up() {
    let mut truth = outage(1, 4);
    assert!(score("abandoned", &truth, vec![], 0).void.is_some());
    for call in 100..130 {
        add(&mut truth, Edge, &format!("{call}.1|call-{call}|/api/featured|499|{}|-", Gateway.address()));
    }
    let note = Finding { severity: "info".into(), ..warning("abandoned_call", Catalog, None) };
    assert!(passes("abandoned", &truth, vec![note], 0));
    assert!(!passes("abandoned", &truth, vec![], 0));
}

#[test]
fn a_hidden_retry_voids_the_incident() {
    let mut truth = outage(1, 1);
    add(&mut truth, Stock, "100.6 in call-100 /summary");
    assert!(score("stock-503", &truth, vec![], 0).void.is_some());
}
