//! What keeps a daemon cheap: the hook that it attaches only when there is reason to, and the little that idle sockets keep.

use crate::harness::{Lab, SOURCES};
use crate::site::{Site, eventually};

const UNWATCHED: [&str; 1] = ["syscalls_unwatched_seconds_total"];

fn await_rest(site: &Site) {
    let before = site.metric(&UNWATCHED);
    eventually("the hook to be detached", || (site.metric(&UNWATCHED) > before).then_some(()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_look_finds_local_loops_and_says_that_they_may_be_older() {
    let lab = Lab::new();
    let site = Site::new(&lab, "batch", 10066);
    let _loops = [site.start("contend_for_ever"), site.start("ask_on_a_unix_socket_for_ever")];
    eventually("both loops", || (lab.path("contending").exists() && lab.path("asking").exists()).then_some(()));
    let _daemon = site.start_daemon("");
    let findings = eventually("their findings", || {
        Some(site.findings("--kind tight_loop").list("findings", &["evidence"])).filter(|it| it.len() == 2)
    });
    assert!(findings.iter().all(|it| it.contains("found by sampling")), "{findings:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_failure_brings_the_hook_back_in_time_to_tell_users_from_retries() {
    let lab = Lab::new();
    let site = Site::new(&lab, "shop", 10066);
    let _daemon = site.start_daemon("");
    await_rest(&site);
    site.run_script(&format!("python3 {SOURCES}/services.py service threads 1 200"));
    let failures = ["failures_total", "127.0.0.1:8080"];
    eventually("every failure to be counted", || (site.metric(&failures) == Some(200.0)).then_some(()));
    assert!(site.metric(&["retries_total", "127.0.0.1:8080"]) < Some(20.0));
    let found = site.findings("--target 127.0.0.1:8080 --severity warning");
    assert_eq!(found.list("findings", &["kind"]), [""; 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn listed_probes_are_never_detached() {
    let lab = Lab::new();
    let site = Site::new(&lab, "batch", 10066);
    let _daemon = site.start_daemon("--probes sockets,syscalls");
    let _loop = site.start("contend_for_ever");
    site.await_log("tight_loop");
    assert_eq!(site.metric(&UNWATCHED), Some(0.0));
    assert!(!site.log().contains("sampling"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn sockets_that_were_parked_fail_like_any_other() {
    for (protocol, error) in [("http", "HTTP 503"), ("redis", "redis LOADING")] {
        let run = Lab::new().python(&format!("idle_pool {protocol} 3000"));
        assert_eq!(run.list("targets", &["attempts", "failures"]), ["3003 3"], "{protocol}");
        assert_eq!(run.episodes(&["error", "attempts", "outcome"]), [format!("{error} 4 recovered")], "{protocol}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn healthy_requests_are_timed() {
    let lab = Lab::new();
    lab.python("slow_answers 10 0.05");
    let events = lab.shell("$RETRYSCOPE -vv replay recording").stderr;
    let busy =
        |line: &str| line.split_once("Served(Served")?.1.rsplit_once("Span(")?.1.strip_suffix("))")?.parse().ok();
    let nanoseconds: u64 = events.lines().filter_map(|line| -> Option<u64> { busy(line) }).sum();
    let elapsed_ms: u64 = lab.shell("cat elapsed_ms").stdout.trim().parse().unwrap();
    assert!((500..elapsed_ms - 400).contains(&(nanoseconds / 1_000_000)), "{nanoseconds} ns in {elapsed_ms} ms");
}
