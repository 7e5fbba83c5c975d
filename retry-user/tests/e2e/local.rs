//! Retries that never touch the network.

use crate::harness::Lab;

const STORY: &[&str] = &["target", "error", "attempts", "outcome"];

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_contended_lock_has_its_path_and_its_sleeps() {
    let lab = Lab::new();
    let run = lab.python("contend app.lock");
    assert_eq!(run.episodes(STORY), [format!("{} EAGAIN 5 recovered", lab.path("app.lock").display())]);
    assert!(run.report["episodes"][0]["delay"]["sleep_ms"].as_f64().unwrap() >= 120.0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_shell_loop_on_a_lock_is_one_episode() {
    let lab = Lab::new();
    let run = lab.observe("flock app.lock sh -c 'for n in 1 2 3; do flock -n app.lock true; sleep 0.03; done'");
    assert_eq!(run.episodes(&["process/name", "attempts", "processes"]), ["sh 3 3"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn unix_sockets_are_named() {
    let lab = Lab::new();
    let missing = format!("unix:{} ENOENT 4 gave_up", lab.path("db.sock").display());
    assert_eq!(lab.python("unix_socket ./db.sock").episodes(STORY), [missing]);
    assert_eq!(lab.python("unix_socket @db").episodes(STORY), ["unix:@db ECONNREFUSED 4 gave_up"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn spins_are_counted_from_their_first_failure() {
    let lab = Lab::new();
    for (kind, error) in [("eof", "EOF"), ("empty", "EAGAIN")] {
        let run = lab.python(&format!("spin {kind} 200000"));
        assert_eq!(run.episodes(STORY), [format!("fd:40 {error} 200000 gave_up")]);
        assert_eq!(run.warnings(), ["tight_loop", "unbounded"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn another_threads_failures_do_not_hide_a_spin() {
    assert_eq!(Lab::new().python("spin_beside_a_poller 200000").episodes(STORY), ["fd:40 EAGAIN 200000 gave_up"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn everyday_failures_are_no_retries() {
    let run =
        Lab::new().observe(r#"python3 "$PROGRAMS" everyday_failures; for n in $(seq 50); do mkdir -p a/b; id; done"#);
    assert_eq!(run.episodes(STORY), [""; 0]);
    assert!(run.stderr.contains("no retries seen") && run.stderr.contains("pass --cgroup"), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_name_with_escapes_stays_text() {
    let run = Lab::new().python("contend \"$(printf 'a\\033[2J\\nb')\"");
    assert!(run.episodes(&["target"])[0].ends_with("/a\x1b[2J\nb"));
    assert!(run.stderr.contains(r"a\u{1b}[2J\nb") && !run.stderr.contains('\x1b'), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn restarting_a_command_that_fails_at_once_is_a_retry() {
    const RESTARTS: &[&str] = &["process/name", "target", "error", "attempts", "outcome"];
    let lab = Lab::new();
    lab.prepare("printf '#!/bin/sh\\necho >>runs; test $(wc -l <runs) -ge 4\\n' >app; chmod +x app");
    let run = lab.observe("until ./app; do sleep 0.03; done");
    assert_eq!(run.episodes(RESTARTS), [format!("sh {} exit 1 4 recovered", lab.path("app").display())]);
    let run = lab.observe("bash -c 'for n in 1 2 3; do /bin/false; sleep 0.03; done'");
    assert_eq!(run.episodes(RESTARTS), ["bash /bin/false exit 1 3 gave_up"]);
    let run = lab.observe("for n in $(seq 120); do timeout 5 /bin/false; done");
    assert_eq!(run.episodes(RESTARTS), ["sh /bin/false exit 1 120 gave_up"]);
    assert!(run.warnings().contains(&"unbounded".to_owned()));
    let run = lab.observe("for n in $(seq 12); do curl -s 127.0.0.1:9; done");
    assert_eq!(run.episodes(RESTARTS), ["sh 127.0.0.1:9 ECONNREFUSED 12 gave_up"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_tool_on_many_inputs_is_no_loop() {
    let script = "for n in $(seq 100 140); do
        mkdir $n; echo $n >$n/file
        grep -q x $n/file; grep -q x <$n/file; echo $n | grep -q y; N=$n /bin/false; (cd $n; ls missing)
    done";
    let substitutions = "bash -c 'for n in {1..40}; do diff <(echo $n) <(echo 0); done'";
    assert_eq!(Lab::new().observe(&format!("{script}; {substitutions}")).episodes(&["target"]), [""; 0]);
}
