//! Checks the simulator, its truth and the scoring on cases that can be worked out on paper.

use retry_core::Observation;
use retry_core::model::Event;
use serde_json::json;

use super::history::History;
use super::probes::{Mode, observe};
use super::score::{Counts, Row, Score};
use super::truth::Truth;
use super::{play, sweep};

const DEPENDENCY: &str = "127.0.0.1:9000";
const ONE_CALL: &str = "seconds = 1\nload = { own = true, closed = 1, calls = 1 }\ndependency.fault = 'refused'\n";
const SERVICE: &str = "seconds = 12\nload.open = 40\ndependency = { fault = 'refused', from = 5 }\n";

fn played(base: &str, rest: &str) -> (History, Truth) {
    play(&sweep::variants(&format!("{base}{rest}")).unwrap()[0].scenario, 1)
}

fn warnings(truth: &Truth) -> Vec<&str> {
    truth.required.iter().filter(|claim| claim.is_warning).map(|claim| &*claim.kind).collect()
}

#[test]
fn a_service_without_a_policy_never_retries() {
    let (history, truth) = played(SERVICE, "app.fan_outs = [0, 1, 2]");
    assert!(history.attempts.len() > 300);
    assert_eq!((truth.retries[DEPENDENCY], truth.allowed.len()), (0, 0));
}

#[test]
fn retries_under_load_are_a_storm() {
    assert_eq!(warnings(&played(SERVICE, "app.policy = { attempts = 3, wait_ms = 50 }").1), ["storm"]);
}

#[test]
fn a_loop_near_a_threshold_may_be_called_either_way() {
    for (attempts, required, allowed) in [(10, false, false), (21, false, true), (40, true, true)] {
        let (_, truth) = played(ONE_CALL, &format!("app.policy.attempts = {attempts}"));
        assert_eq!(truth.retries[DEPENDENCY], attempts - 1);
        assert_eq!(warnings(&truth) == ["tight_loop"], required);
        assert_eq!(truth.allowed.iter().any(|claim| claim.kind == "tight_loop"), allowed);
    }
}

#[test]
fn layers_multiply_and_share_sequence_numbers() {
    let (history, truth) = played(ONE_CALL, "edge.policy.attempts = 4\napp.policy.attempts = 3");
    assert_eq!(truth.nested_attempts, Some(12));
    assert_eq!((truth.retries["127.0.0.1:8001"], truth.retries[DEPENDENCY]), (3, 8));
    let (mut sent, mut read) = (Vec::new(), Vec::new());
    for event in observe(&history, Mode::Run) {
        match event {
            Event::Attempt(_, caller) if caller.sequence != 0 => sent.push(caller.sequence),
            Event::Incoming(incoming) => read.push(incoming.sequence),
            _ => {}
        }
    }
    assert_eq!((sent.len(), &sent), (4, &read));
}

#[test]
fn jitter_breaks_up_a_herd() {
    let base = "seconds = 6\nload = { own = true, closed = 16, calls = 1 }\ndependency.fault = 'refused'\n";
    for (jitter, is_herd) in [(false, true), (true, false)] {
        let (_, truth) = played(base, &format!("app.policy = {{ attempts = 6, wait_ms = 1000, jitter = {jitter} }}"));
        assert_eq!(warnings(&truth).contains(&"herd"), is_herd);
    }
}

#[test]
fn each_attempt_is_sent_or_counted_once() {
    let base = "seconds = 3\nload = { own = true, closed = 1, pause_ms = 50 }\n";
    let (history, _) =
        played(base, "app.policy.attempts = inf\ndependency = { fault = 'refused', from = 1, until = 2 }");
    let events = observe(&history, Mode::Daemon);
    let count = |event: &Event| match event {
        Event::Observed(Observation::Served(served)) => served.count,
        _ => event.attempt().map_or(0, |attempt| attempt.count),
    };
    assert_eq!(events.iter().map(count).sum::<u64>(), history.attempts.len() as u64);
    assert!(history.attempts.len() > 5000 && events.len() < 200);
}

#[test]
fn the_daemon_knows_nothing_of_the_first_failure_after_its_sample() {
    let (history, _) = played(SERVICE, "app.runtime = 'pool'");
    for (mode, knows) in [(Mode::Run, true), (Mode::Daemon, false)] {
        let callers = observe(&history, mode).into_iter().filter_map(|event| match event {
            Event::Attempt(_, caller) => Some(caller.call.is_some()),
            _ => None,
        });
        let callers: Vec<_> = callers.collect();
        assert_eq!((callers[0], callers[10]), (knows, true));
    }
}

#[test]
fn a_warning_counts_even_if_it_was_withdrawn_and_its_number_must_be_right() {
    let (_, truth) = played(ONE_CALL, "edge.policy.attempts = 4\napp.policy.attempts = 3");
    for (attempts, right, wrong, missed) in [(12, 1.0, 1.0, 0.0), (9, 0.0, 2.0, 1.0)] {
        let evidence = format!("One call became {attempts} attempts: so it goes.");
        let report = json!({
            "findings": [{"kind": "nested_retries", "severity": "warning", "target": DEPENDENCY, "evidence": evidence}],
            "announced": [{"kind": "storm", "severity": "critical", "target": DEPENDENCY}],
        });
        assert_eq!(Score::of_run("", &truth, &report).rows[&Row::AllWarnings], Counts { right, wrong, missed });
    }
}
