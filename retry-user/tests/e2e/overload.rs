//! More events than the reader takes. It is stopped, or the ring is tiny, so that the tests do not depend on its speed.

use crate::harness::{Lab, Run};

fn with_a_stalled_reader(script: &str) -> Run {
    let script = format!("kill -STOP $PPID; {script}; kill -CONT $PPID");
    let lab = Lab::new();
    // A flood may take a while on a busy machine.
    std::fs::write(lab.path("config.toml"), "stitching.quiet_at_least = '5m'").unwrap();
    lab.retryscope(&["run", "--config", "config.toml", "--json", "report.json", "--", "sh", "-c", &script])
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_loses_its_detail_and_keeps_its_counts_and_a_quiet_loop_beside_it_is_whole() {
    let run = with_a_stalled_reader(r#"python3 "$PROGRAMS" beside_a_flood"#);
    assert_eq!(
        run.list("targets", &["target", "attempts", "failures"]),
        ["127.0.0.1:8080 20000 20000", "127.0.0.2:8080 121 120"]
    );
    assert_eq!(run.episodes(&["target", "attempts", "outcome"]), ["127.0.0.2:8080 121 recovered"]);
    assert!(run.warnings().contains(&"unbounded".to_owned()), "{}", run.stderr);
    assert_eq!(run.report["lost_events"], 0);
    assert!(run.report["shed_attempts"].as_u64().unwrap() > 10_000 && run.stderr.contains("only counted"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn seen_plus_lost_is_what_happened() {
    let run = with_a_stalled_reader(r#"python3 "$PROGRAMS" locked_out 1000"#);
    let (seen, lost) = (seen(&run), run.report["lost_events"].as_u64().unwrap());
    assert!(lost > 0 && seen > 0 && seen + lost == 1000, "{seen} seen and {lost} lost");
    assert!(run.stderr.contains("so counts may be low"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn with_a_tiny_ring_every_attempt_is_counted_and_no_lost_success_draws_a_warning() {
    let lab = Lab::new();
    std::fs::write(lab.path("config.toml"), "limits.ring_kib = 4\nfindings.storm.budget_floor = 1e9").unwrap();
    let run =
        lab.shell(r#"$RETRYSCOPE run --config config.toml --json report.json -- python3 "$PROGRAMS" flicker 5000"#);
    assert_eq!(run.list("targets", &["attempts", "failures"]), ["15000 10000"]);
    assert!(run.report["shed_attempts"].as_u64() > Some(0), "{}", run.stderr);
    assert_eq!(run.warnings(), [""; 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stream_of_short_processes_leaves_an_older_loop_whole() {
    let lab = Lab::new();
    std::fs::write(lab.path("config.toml"), "limits.ring_kib = 512\nstitching.quiet_at_least = '5m'").unwrap();
    let run = lab.shell(
        r#"$RETRYSCOPE run --config config.toml --json report.json -- python3 "$PROGRAMS" beside_short_processes"#,
    );
    assert!(run.report["lost_events"].as_u64() > Some(1000), "{}", run.stderr);
    assert_eq!(run.episodes(&["target", "attempts", "outcome"]), ["127.0.0.1:8080 21 gave_up"]);
    assert_eq!((run.warnings(), &run.report["left_cgroup"]), (vec!["permanent_error".to_owned()], &0.into()));
}

fn seen(run: &Run) -> u64 {
    run.report["targets"].as_array().unwrap().iter().map(|target| target["attempts"].as_u64().unwrap()).sum()
}
