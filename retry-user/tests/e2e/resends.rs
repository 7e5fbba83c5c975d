//! What a retry sends, and errors inside a 200.

use crate::harness::{Lab, SOURCES};
use crate::protocols::STORY;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn requests_that_change_are_one_loop_and_a_body_may_hold_the_error() {
    let (lab, program) = (Lab::new(), format!("/usr/bin/python3 {SOURCES}/resends.py"));
    let _server = lab.serve(&format!("{program} serve"));
    let run = lab.observe(&format!("{program} ask"));
    let told = [
        "GET /api/v1/pods kubernetes 410 3 gave_up",
        "GET /stamped HTTP 503 3 recovered",
        "POST /orders/keyed closed 3 recovered",
        "POST /orders/plain closed 3 recovered",
        "POST /rpc jsonrpc -32005 3 gave_up",
        "PUT /drained HTTP 503 3 recovered",
    ];
    assert_eq!(run.episodes(STORY), told, "{}", run.stderr);
    let found = ["changed_body warning", "inconsistent_policy info", "unsafe_retry info"];
    assert_eq!(run.list("findings", &["kind", "severity"]), found);
    assert_eq!(run.list("targets", &["attempts", "failures"]), ["24 16"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn going_through_a_pool_of_dead_connections_is_no_tight_loop() {
    let (lab, program) = (Lab::new(), format!("/usr/bin/python3 {SOURCES}/resends.py"));
    let _server = lab.serve(&format!("{program} serve"));
    let [pool, fresh] = ["pool", "fresh"].map(|call| lab.observe(&format!("{program} {call}")));
    assert_eq!((pool.episodes(STORY), pool.warnings()), (vec!["GET /gone closed 30 gave_up".into()], vec![]));
    assert_eq!(fresh.episodes(STORY), pool.episodes(STORY));
    assert!(
        fresh.warnings() == ["tight_loop"] || fresh.report["episodes"][0]["delay"]["total_ms"].as_f64() > Some(500.0)
    );
}
