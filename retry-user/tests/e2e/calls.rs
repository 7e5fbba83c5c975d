//! Services that are followed from the requests that they read to the attempts that those cause.

use crate::harness::{Lab, Run};

const DEPENDENCY: &str = "127.0.0.1:8080";

fn observe(lab: &Lab, call: &str) -> Run {
    let run = lab.observe(&format!("exec python3 {}/tests/e2e/services.py {call}", env!("CARGO_MANIFEST_DIR")));
    assert_eq!(run.status, Some(0), "{}", run.stderr);
    run
}

/// The given fields of what a list says of the dependency.
fn of_dependency(run: &Run, list: &str, fields: &[&str]) -> Vec<String> {
    let lines = run.list(list, &[&["target"], fields].concat());
    lines.iter().filter_map(|line| Some(line.strip_prefix(DEPENDENCY)?.trim().to_owned())).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_next_users_request_is_no_retry() {
    for style in ["threads", "unix", "event_loop"] {
        let run = observe(&Lab::new(), &format!("service {style} 1 40"));
        assert_eq!(of_dependency(&run, "targets", &["failures", "retries"]), ["40 0"], "{style}");
        assert_eq!(of_dependency(&run, "episodes", &["attempts"]), [""; 0], "{style}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn retries_belong_to_their_request_and_show_none_of_its_secrets() {
    for style in ["threads", "unix", "event_loop"] {
        let lab = Lab::new();
        let run = observe(&lab, &format!("service {style} 3 4"));
        // An event loop's attempts are only counted against its requests, so none is named.
        let told =
            if style == "event_loop" { "3 null likely" } else { r#"3 {"kind":"request","name":"GET /cart"} shown"# };
        assert_eq!(of_dependency(&run, "episodes", &["attempts", "context", "evidence"]), [told; 4], "{style}");
        let recording = String::from_utf8_lossy(&std::fs::read(lab.path("recording")).unwrap()).into_owned();
        assert!([run.report.to_string(), run.stderr, recording].iter().all(|output| !output.contains("hunter2")));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn retries_after_a_hang_up_are_abandoned() {
    for style in ["threads", "unix"] {
        let findings =
            of_dependency(&observe(&Lab::new(), &format!("impatient_user {style}")), "findings", &["evidence"]);
        assert!(findings.iter().any(|it| it.ends_with("began after the caller had hung up.")), "{style}: {findings:?}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn two_services_multiply_their_attempts() {
    let findings = of_dependency(&observe(&Lab::new(), "layers"), "findings", &["evidence"]);
    let told = "One call became 12 attempts: python3 services.py made 3 on 127.0.0.1:8081, at ask (services.py:27); \
                for each of those python3 services.py made 4 on 127.0.0.1:8080.";
    assert!(findings.iter().any(|it| it == told), "{findings:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_thread_of_a_pool_has_its_own_episode() {
    let run = observe(&Lab::new(), "pool 200");
    assert_eq!(of_dependency(&run, "episodes", &["attempts"]), ["4"; 200]);
    assert!(run.warnings().iter().all(|kind| kind != "tight_loop" && kind != "leak"), "{}", run.stderr);
}
