//! `replay`, and the recordings of every released format.

use crate::harness::Lab;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn fixture() -> Vec<u8> {
    std::fs::read(format!("{FIXTURES}/format-1.recording")).unwrap()
}

pub fn assert_golden(name: &str, text: &str) {
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

#[test]
fn a_recording_of_each_format_gives_its_reports() {
    for name in ["format-1", "format-2"] {
        let run = Lab::unprivileged().retryscope(&["replay", &format!("{FIXTURES}/{name}.recording"), "--json", "-"]);
        assert_golden(&format!("{name}-text"), &run.stderr);
        assert_golden(&format!("{name}-json"), &run.stdout);
    }
}

#[test]
fn a_cut_recording_gives_what_it_holds_and_says_so() {
    let (lab, whole) = (Lab::unprivileged(), fixture());
    std::fs::write(lab.path("cut"), &whole[..whole.len() / 2]).unwrap();
    let run = lab.retryscope(&["replay", "cut", "--json", "report.json"]);
    assert_eq!((run.status, &run.report["complete"]), (Some(0), &false.into()));
    assert!(run.stdout.contains("cut off") && !run.episodes(&["id"]).is_empty());
}

#[test]
fn other_files_are_refused() {
    let lab = Lab::unprivileged();
    let mut newer = fixture();
    newer[12] = 99;
    for (content, words) in [
        (newer, "upgrade retryscope"),
        (b"{}".to_vec(), "not a retryscope recording"),
        (fixture()[..18].to_vec(), "cut off"),
    ] {
        std::fs::write(lab.path("file"), content).unwrap();
        lab.retryscope(&["replay", "file"]).assert_refused(words);
    }
    lab.retryscope(&["replay", "missing"]).assert_refused("no such file");
    lab.retryscope(&["replay", "/dev/zero"]).assert_refused("not a retryscope recording");

    std::fs::write(lab.path("file"), fixture()).unwrap();
    lab.shell("$RETRYSCOPE replay file >/dev/full").assert_refused("free some space");
    lab.retryscope(&["replay", "file", "--json", "./file"]).assert_refused("would overwrite");
    assert_eq!(std::fs::read(lab.path("file")).unwrap(), fixture());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_replay_needs_no_privileges_and_equals_the_live_report() {
    let lab = Lab::new();
    let live = lab.observe(
        r#"for call in "connects 5000" "retry 429,200" "contend app.lock"; do python3 "$PROGRAMS" $call; done"#,
    );
    let replayed = lab.shell(
        "rm report.json; setpriv --bounding-set=-all --inh-caps=-all $RETRYSCOPE replay recording --json report.json",
    );
    assert_eq!(live.episodes(&["id"]).len(), 3);
    assert_eq!(replayed.report, live.report);
    assert!(!replayed.stdout.is_empty() && live.stderr.ends_with(&replayed.stdout));
}
