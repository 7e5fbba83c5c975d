//! What a config file does to a report, and the `config` command.

use crate::harness::{Lab, Run};

fn replay_with(config: &str) -> Run {
    let lab = Lab::unprivileged();
    std::fs::write(lab.path("config.toml"), config).unwrap();
    let recording = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.recording");
    lab.retryscope(&["replay", recording, "--config", "config.toml", "--json", "report.json"])
}

fn count(run: &Run, kind: &str) -> usize {
    run.warnings().iter().filter(|found| *found == kind).count()
}

#[test]
fn the_printed_defaults_pass_the_check_and_change_nothing() {
    let run = Lab::unprivileged()
        .shell("$RETRYSCOPE config defaults >a.toml && $RETRYSCOPE config check a.toml >&2 && cat a.toml");
    assert_eq!((run.status, &*run.stderr), (Some(0), "a.toml is valid\n"));
    assert_eq!(replay_with(&run.stdout).report, replay_with("").report);
}

#[test]
fn a_config_of_format_1_still_loads() {
    let config = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/config-1.toml")).unwrap();
    assert_eq!(replay_with(&config).status, Some(0));
}

#[test]
fn thresholds_overrides_and_ignore_rules_apply_where_they_match() {
    for (config, unbounded) in [
        ("", 2),
        ("findings.unbounded.attempts = 6000", 1),
        ("[[override]]\ntarget = 'fd:*'\nfindings.unbounded.attempts = 10000", 1),
        ("[[override]]\nservice = 'java'\nfindings.unbounded.attempts = 10000", 2),
        ("[[ignore]]\nservice = 'python*'\ntarget = '127.0.0.0/8'", 1),
        ("[[ignore]]\nkind = 'unbounded'", 0),
        ("[[ignore]]\nkind = 'tight_loop'", 2),
    ] {
        assert_eq!(count(&replay_with(config), "unbounded"), unbounded, "{config}");
    }
}

#[test]
fn named_addresses_count_as_one_target() {
    let run = replay_with("[names]\n'127.0.0.0/8:8080' = 'shop'\n'[::1]:8080' = 'shop'\n'0.0.0.0/0' = 'wider'");
    let targets = run.list("targets", &["scope", "target", "attempts"]);
    assert!(targets.contains(&"null local:shop 5118".to_owned()), "{targets:?}");
    assert!(run.episodes(&["target", "address"]).contains(&"local:shop [::1]:8080".to_owned()));
}

#[test]
fn a_bad_file_is_refused_in_one_line() {
    replay_with("[metrics]\nmax_serie = 5")
        .assert_refused("config.toml:2: unknown key `max_serie`; did you mean `max_series`?");
    let lab = Lab::unprivileged();
    lab.retryscope(&["config", "check", "/dev/zero"]).assert_refused("over 1 MiB");
    lab.retryscope(&["run", "--config", "missing", "--", "true"]).assert_refused("config defaults");
    lab.retryscope(&["findings", "--socket", "missing"]).assert_refused("start `retryscope daemon`");
}
