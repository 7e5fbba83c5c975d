//! More events than the reader takes. It is stopped, so that the tests do not depend on its speed.

use crate::harness::{Lab, Run};

fn with_a_stalled_reader(script: &str) -> Run {
    let script = format!("kill -STOP $PPID; {script}; kill -CONT $PPID");
    Lab::new().retryscope(&["run", "--json", "report.json", "--", "sh", "-c", &script])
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
    let lost = run.report["lost_events"].as_u64().unwrap();
    let seen: u64 = run.report["targets"].as_array().unwrap().iter().map(|it| it["attempts"].as_u64().unwrap()).sum();
    assert!(lost > 0 && seen > 0 && seen + lost == 1000, "{seen} seen and {lost} lost");
    assert!(run.stderr.contains("so counts may be low"));
}
