//! Peers and programs that are easily misread.

use crate::harness::{Lab, Run, URL};
use crate::protocols::{NONE, STORY};
use crate::site::Background;

pub const WIRE: &str = concat!("python3 ", env!("CARGO_MANIFEST_DIR"), "/tests/e2e/wire.py");

pub fn lab() -> (Lab, Background) {
    let lab = Lab::new();
    let server = lab.serve(&format!("{WIRE} serve"));
    (lab, server)
}

/// Runs curl until it succeeds, up to six times.
pub fn curl(lab: &Lab, arguments: &str) -> Run {
    lab.observe(&format!("for n in $(seq 6); do curl -sf {arguments} && break; sleep 0.05; done"))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_proxys_greeting_is_part_of_the_first_attempt() {
    let (lab, _server) = lab();
    for (arguments, story) in [
        (format!("-p -x {URL} http://10.0.0.1/busy"), "GET /busy HTTP 503 3 recovered"),
        (format!("-p -x {URL} http://10.0.0.1:2/"), "CONNECT * HTTP 502 3 recovered"),
        ("--socks5 127.0.0.1:8080 http://10.0.0.1/busy".into(), "GET /busy HTTP 503 3 recovered"),
        ("--socks5 127.0.0.1:8080 http://10.0.0.1:1/".into(), "connect ECONNREFUSED 6 gave_up"),
        (format!("--haproxy-protocol {URL}/close"), "GET /close closed 3 recovered"),
    ] {
        let run = curl(&lab, &arguments);
        assert_eq!(run.episodes(STORY), [story], "{arguments}");
        assert_eq!(run.list("targets", &["attempts"]), run.episodes(&["attempts"]), "{arguments}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_interim_status_or_an_upgrade_is_not_yet_the_answer() {
    let (lab, _server) = lab();
    for (arguments, story) in [
        (format!("-H 'Expect: 100-continue' -d order {URL}/close"), "POST /close closed 3 recovered"),
        (format!("-X MKCALENDAR {URL}/hints"), "MKCALENDAR /hints HTTP 503 3 recovered"),
        (format!("--http2 {URL}/orders"), "GET /orders HTTP 503 3 recovered"),
    ] {
        assert_eq!(curl(&lab, &arguments).episodes(STORY), [story], "{arguments}");
    }
    for path in ["/abrupt", "/polite"] {
        let run = lab.observe(&format!("{WIRE} websocket {path}"));
        assert_eq!(run.episodes(STORY), [format!("GET {path} closed 3 recovered")]);
        assert_eq!(run.list("targets", &["attempts", "failures"]), ["3 2"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reply_may_say_more_than_its_status() {
    let (lab, _server) = lab();
    assert_eq!(curl(&lab, &format!("{URL}/wait")).warnings(), ["ignores_retry_after"]);
    // Without -f, curl reads the body.
    let grep = |path| lab.observe(&format!("for n in $(seq 6); do curl -s --fail-with-body {URL}{path}; done"));
    assert_eq!([grep("/Invalid").warnings(), grep("/Throttling").warnings()], [vec!["permanent_error"], vec![]]);
    let run = lab.observe(&format!("for n in $(seq 6); do curl -sf --anyauth -u app:right {URL}/login; done"));
    assert_eq!((run.episodes(STORY), run.list("targets", &["attempts", "failures"])), (vec![], vec!["6 0".into()]));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn checks_and_polls_whose_answer_is_no_draw_no_warning() {
    let (lab, _server) = lab();
    let poll = |command: &str| lab.observe(&format!("for n in $(seq 100); do {command}; sleep 0.03; done")).warnings();
    assert_eq!(poll(&format!("curl -sf {URL}/404; grep -q ready /etc/passwd")), NONE);
    assert_eq!(poll("cat /missing"), ["unbounded"]);
    assert_eq!(lab.observe(&format!("for n in $(seq 6); do curl -s {URL}/401; done")).warnings(), NONE);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn loops_that_show_only_in_their_system_calls() {
    let (lab, _server) = lab();
    let observe = |function| lab.observe(&format!("{WIRE} {function}"));
    assert_eq!(observe("logs").episodes(STORY), ["connect ECONNREFUSED 30 gave_up"]);
    assert_eq!(observe("selects").episodes(&["attempts", "delay/shape"]), ["5 none"]);
    assert_eq!(observe("connects_again").episodes(&["target", "error"]), ["127.0.0.1:8081 EALREADY"]);
    assert_eq!(observe("serves_itself").list("targets", &["target", "attempts"]), ["127.0.0.1:8081 5"]);
    let expected = [
        format!("{} EEXIST 4", lab.path("lock").display()),
        "127.0.0.1:8081 EADDRINUSE 4".into(),
        "fd:5 EPIPE 4".into(),
    ];
    assert_eq!(observe("local_loops").episodes(&["target", "error", "attempts"]), expected);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_time_namespace_does_not_shift_the_clock() {
    let (lab, _server) = lab();
    for offset in ["86400", "-30"] {
        let run = lab.shell(&format!(
            "unshare --time --fork --monotonic={offset} $RETRYSCOPE run --json report.json -- curl -sf --retry 2 --retry-delay 1 {URL}/busy"
        ));
        assert_eq!(run.episodes(STORY), ["GET /busy HTTP 503 3 recovered"], "{}", run.stderr);
        assert!(run.report["episodes"][0]["start_ms"].as_f64().is_some_and(|start| start > 0.0 && start < 30_000.0));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_descendant_that_leaves_the_cgroup_fails_the_gate() {
    let lab = Lab::new();
    let site = crate::site::Site::new(&lab, "elsewhere", 0);
    let leaves = format!("sh -c 'echo $$ >{}/cgroup.procs; true'; true", site.cgroup.display());
    for (script, status, left) in [(&*leaves, 3, 1), ("sh -c true; sleep 1 & true", 0, 0)] {
        let run = lab.retryscope(&["run", "--fail-on", "warning", "--json", "report.json", "--", "sh", "-c", script]);
        assert_eq!((run.status, &run.report["left_cgroup"]), (Some(status), &left.into()), "{}", run.stderr);
    }
}
