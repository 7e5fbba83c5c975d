//! The commands of the examples and of the tutorial, as their pages give them.

use std::fs;

use crate::harness::{Lab, Run};
use crate::manual::{TOP, assert_like, blocks, samples};

/// The tests already run as root.
const PRELUDE: &str = "sudo() { shift; \"$RETRYSCOPE\" \"$@\"; }\n";

fn run_example(kind: &str, program: &str) -> Run {
    let scripts: String = blocks("examples/README.md").into_iter().map(|(_, text)| text).collect();
    let command = scripts.lines().find(|line| line.contains(&format!(" {kind}/{program}.py"))).unwrap();
    let command = command.replacen(" -- ", " --json report.json -- ", 1);
    Lab::new().shell(&format!("{PRELUDE}cp -r {TOP}/examples/* . && {command}"))
}

fn check(kind: &str) {
    let has_it = |run: &Run| run.list("findings", &["kind"]).iter().any(|it| it == kind);
    let bug = run_example(kind, "bug");
    // This one is a warning only during a storm.
    let is_flagged = if kind == "abandoned_call" { has_it(&bug) } else { bug.warnings().iter().any(|it| it == kind) };
    assert!(is_flagged, "{}{}", bug.stdout, bug.stderr);
    let fix = run_example(kind, "fix");
    assert_eq!((fix.status, fix.warnings(), has_it(&fix)), (Some(0), vec![], false), "{}{}", fix.stdout, fix.stderr);
}

macro_rules! examples {
    ($($kind:ident),*) => {
        const KINDS: &[&str] = &[$(stringify!($kind)),*];
        $(
            #[test]
            #[ignore = "needs root: run `cargo xtask test`"]
            fn $kind() {
                check(stringify!($kind));
            }
        )*
    };
}

examples!(
    abandoned_call,
    changed_body,
    crash_after_retry,
    herd,
    ignores_retry_after,
    leak,
    metastable_risk,
    nested_retries,
    no_delay,
    permanent_error,
    poison_message,
    storm,
    tight_loop,
    unbounded,
    unsafe_retry
);

#[test]
fn each_kind_with_an_alert_has_an_example() {
    let rules = fs::read_to_string(format!("{TOP}/dashboards/alerts.rules.yml")).unwrap();
    let kinds: Vec<_> = rules.lines().filter_map(|line| line.split_once("docs/findings.md#")).collect();
    assert!(!kinds.is_empty());
    kinds.iter().for_each(|(_, kind)| assert!(KINDS.contains(kind), "{kind}"));
}

/// Each block of Python is saved under the name in its first line, and each sample is of the commands before it.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_tutorial() {
    let mut script = format!("{PRELUDE}exec 2>&1\n");
    for (language, text) in blocks("docs/tutorial.md") {
        script += &match &*language {
            "python" => format!("cat >{} <<'END'\n{text}END\n", text.lines().next().unwrap().trim_start_matches("# ")),
            "sh" => text,
            _ => "echo SAMPLE\n".into(),
        };
    }
    let (run, samples) = (Lab::new().shell(&script), samples("tutorial"));
    let output = run.stdout.replace("critical  tight_loop", "warning  tight_loop");
    let steps: Vec<_> = output.split("SAMPLE\n").collect();
    assert_eq!((run.status, steps.len()), (Some(0), samples.len() + 1), "{output}");
    assert!(steps[0].contains("This host is ready.\n42\n") && steps[1].contains("warning  unbounded"), "{output}");
    for (sample, step) in samples.iter().zip(&steps) {
        assert_like(sample, step);
        assert!(
            sample.lines().filter(|line| line.starts_with("exit status")).all(|line| step.contains(line)),
            "{step}"
        );
    }
    let row = output.lines().rfind(|line| line.starts_with("  503 ")).unwrap();
    assert_eq!(row.matches(" ms").count(), 3, "three jittered waits are listed:\n{output}");
    assert_eq!(blocks("README.md")[0].1, samples[1], "the README shows the tutorial's finding");
}
