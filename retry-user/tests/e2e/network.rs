//! Each way in which an exchange with a peer can fail.

use crate::harness::Lab;

const STORY: &[&str] = &["target", "operation", "error", "attempts", "outcome"];

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_failure_is_named_and_its_recovery_seen() {
    let lab = Lab::new();
    for (answer, error) in [("503", "HTTP 503"), ("close", "closed"), ("reset", "ECONNRESET"), ("hang", "timeout")] {
        let run = lab.python(&format!("retry {answer},{answer},200"));
        assert_eq!(run.episodes(STORY), [format!("127.0.0.1:8080 GET /orders/* {error} 3 recovered")]);
        assert_eq!(run.list("targets", &["attempts", "failures", "retries"]), ["3 2 2"]);
        assert_eq!(run.warnings(), [""; 0]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn ipv6_is_seen() {
    assert_eq!(Lab::new().python("retry 503 ::1").episodes(STORY), ["[::1]:8080 GET /orders/* HTTP 503 6 gave_up"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_unreachable_network_is_seen() {
    assert_eq!(
        Lab::new().python("connects 4 192.0.2.1").episodes(STORY),
        ["192.0.2.1:8080 connect ENETUNREACH 4 gave_up"]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_spin_of_refusals_is_counted_exactly_and_sends_little() {
    let lab = Lab::new();
    let run = lab.python("connects 50000");
    assert_eq!(run.episodes(STORY), ["127.0.0.1:8080 connect ECONNREFUSED 50000 gave_up"]);
    assert_eq!(run.warnings(), ["tight_loop", "unbounded"]);
    assert!(lab.path("recording").metadata().unwrap().len() < 500_000, "an event takes some 50 bytes");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn healthy_requests_are_counted_and_not_sent() {
    let lab = Lab::new();
    let run = lab.python("healthy_requests 3000");
    assert_eq!(run.list("targets", &["target", "attempts", "failures"]), ["127.0.0.1:8080 3000 0"]);
    let events = lab.retryscope(&["-vv", "replay", "recording"]).stderr;
    assert_eq!(events.lines().find(|line| line.contains("Attempt(") && line.contains("GET")), None);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_the_server_says_is_heeded() {
    let lab = Lab::new();
    assert_eq!(lab.python("retry 429,200").warnings(), ["ignores_retry_after"]);
    assert_eq!(lab.python("retry 403").warnings(), ["permanent_error"]);
    assert_eq!(lab.python("retry 401,200").episodes(STORY), [""; 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn bodies_tell_requests_apart_however_late_they_differ() {
    let lab = Lab::new();
    for size in [10, 600, 9000] {
        assert_eq!(lab.python(&format!("posts {size} same")).episodes(&["attempts"]), ["30"], "{size} bytes");
        assert_eq!(lab.python(&format!("posts {size} distinct")).episodes(STORY), [""; 0], "{size} bytes");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_shell_loop_is_the_shells() {
    let run = Lab::new()
        .python("serving 503,503,503,200 sh -c 'until timeout 9 curl -sf 127.0.0.1:8080; do sleep 0.05; done'");
    assert_eq!(run.episodes(&["process/name", "processes", "attempts", "outcome"]), ["sh 4 4 recovered"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_port_in_two_namespaces_is_two_targets() {
    let run = Lab::new().observe(
        r#"python3 "$PROGRAMS" connects 3; unshare --net sh -c 'ip link set lo up; python3 "$PROGRAMS" connects 5'"#,
    );
    let targets = run.list("targets", &["target", "attempts", "scope"]);
    assert_eq!(targets[0], "127.0.0.1:8080 3 null");
    assert!(targets.len() == 2 && targets[1].starts_with("127.0.0.1:8080 5 net:["), "{targets:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn no_output_holds_a_secret() {
    let lab = Lab::new();
    let run = lab.observe(r#"python3 "$PROGRAMS" secrets; : hunter2"#);
    assert_eq!(run.episodes(&["operation", "attempts"]), ["POST /login 3"]);
    let recording = String::from_utf8_lossy(&std::fs::read(lab.path("recording")).unwrap()).into_owned();
    assert!([run.report.to_string(), run.stderr, recording].iter().all(|output| !output.contains("hunter2")));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn falling_back_from_ipv6_is_no_retry() {
    let run = Lab::new().python("fall_back");
    assert_eq!(run.list("targets", &["target", "failures", "retries"]), ["127.0.0.1:8080 0 0", "[::1]:8080 150 0"]);
    assert_eq!(run.episodes(STORY), [""; 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_health_check_that_keeps_its_pace_is_no_retry() {
    assert_eq!(Lab::new().python("health_check").episodes(STORY), [""; 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn concurrent_connects_are_no_tight_loop() {
    assert_eq!(Lab::new().python("connect_at_once 60").warnings(), [""; 0]);
}
