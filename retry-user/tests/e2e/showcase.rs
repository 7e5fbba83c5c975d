//! `demo` and `doctor`.

use crate::harness::Lab;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_demo_shows_two_bugs_and_a_proper_backoff() {
    let run = Lab::new().retryscope(&["demo"]);
    assert_eq!(run.status, Some(0), "{}{}", run.stdout, run.stderr);
    let shows = |words: [&str; 2]| run.stdout.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(
        shows(["tight_loop", "billing["]) && shows(["unbounded", "inventory["]) && shows(["checkout[", "recovered"])
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_doctor_proves_each_probe() {
    let run = Lab::new().retryscope(&["doctor"]);
    assert_eq!((run.status, run.stdout.matches(" saw ").count()), (Some(0), 5), "{}", run.stdout);
    assert!(run.stdout.contains("CAP_SYS_ADMIN"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn verbose_shows_the_probes_own_log() {
    assert!(Lab::new().retryscope(&["-v", "run", "--", "false"]).stderr.contains("exits with wait status 256"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_storm_demo_collapses_and_then_recovers() {
    let run = Lab::new().retryscope(&["demo", "storm"]);
    assert_eq!(run.status, Some(0), "{}{}", run.stdout, run.stderr);
    let (collapse, recovery) = run.stdout.split_once("2. The same again").unwrap();
    assert!(collapse.contains("retryscope: critical  metastable_risk") && collapse.contains("goodput         "));
    assert!(!recovery.contains("warning") && !recovery.contains("critical"), "{recovery}");
    assert_eq!(recovery.matches("\ninfo  ").count(), recovery.matches("\ninfo  outage").count(), "{recovery}");
    assert!(recovery.contains(": 0/s with plain retries"), "{recovery}");
}
