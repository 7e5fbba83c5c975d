//! Bad input gets one line with a remedy, before the command starts, and nothing is lost.

use crate::harness::Lab;

#[test]
fn a_bad_value_names_good_ones() {
    let lab = Lab::unprivileged();
    for duration in ["soon", "10", "0s", "-1s", "99999999999999999999y"] {
        lab.retryscope(&["run", "--duration", duration, "--", "touch", "ran"]).assert_refused("such as 500ms");
    }
    lab.retryscope(&["run", "--fail-on", "bad", "--", "touch", "ran"]).assert_refused("info, warning, critical");
    lab.retryscope(&["run", "--probes", "all", "--", "touch", "ran"]).assert_refused("sockets, syscalls");
    assert!(!lab.path("ran").exists());
}

#[test]
fn an_output_file_is_checked_first() {
    let lab = Lab::unprivileged();
    lab.retryscope(&["run", "--json", "no/such.json", "--", "touch", "ran"]).assert_refused("create its folder");
    lab.retryscope(&["run", "--record", ".", "--", "touch", "ran"]).assert_refused("is a directory");
    lab.retryscope(&["run", "--json", "a", "--record", "./a", "--", "touch", "ran"]).assert_refused("the same file");
    assert_eq!(lab.shell("ls").stdout, "");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_missing_command_leaves_old_output_as_it_was() {
    let lab = Lab::new();
    std::fs::write(lab.path("old"), "precious").unwrap();
    lab.retryscope(&["run", "--record", "old", "--json", "new", "--", "no-such-program"])
        .assert_refused("check its name");
    lab.retryscope(&["run", "--", "./old"]).assert_refused("chmod +x");
    assert_eq!(lab.shell("ls; cat old").stdout, "old\nprecious");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_lack_of_the_host_names_its_remedy() {
    let lab = Lab::new();
    for (prefix, remedy) in [
        ("setpriv --bounding-set=-all --inh-caps=-all", "run with sudo"),
        ("unshare --user --map-root-user", "run with sudo"),
        ("unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf && exec \"$@\"' -", "CONFIG_DEBUG_INFO_BTF"),
        ("unshare --mount --pid --fork --mount-proc sh -c 'umount -alt cgroup2 && exec \"$@\"' -", "mount -t cgroup2"),
    ] {
        lab.shell(&format!("{prefix} $RETRYSCOPE run -- touch ran")).assert_refused(remedy);
        let doctor = lab.shell(&format!("{prefix} $RETRYSCOPE doctor"));
        assert_eq!(doctor.status, Some(1));
        assert!(
            doctor.stdout.lines().any(|line| line.starts_with("GAP") && line.contains(remedy)),
            "{}",
            doctor.stdout
        );
    }
    assert!(!lab.path("ran").exists());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_disk_costs_the_file_and_not_the_run() {
    let run = Lab::new().retryscope(&["run", "--record", "/dev/full", "--json", "report.json", "--", "echo", "done"]);
    assert_eq!((run.status, &*run.stdout, &run.report["schema"]), (Some(125), "done\n", &1.into()));
    assert!(run.stderr.ends_with("free some space\n"), "{}", run.stderr);
}

/// The cap is on processor time, which a busy machine does not use up.
#[test]
fn input_past_its_limit_is_refused_within_a_cap_on_memory_and_time() {
    let lab = Lab::unprivileged();
    lab.prepare(
        "truncate -s 64G huge huge.py; : >empty.py; mkdir nested; python3 -c 'print(\"(\" * 1000000)' >nested/deep.py",
    );
    let capped = |arguments| lab.shell(&format!("prlimit --data=600000000 --cpu=20 $RETRYSCOPE {arguments}"));
    for input in ["huge", "/dev/zero"] {
        for (arguments, words) in [
            (format!("config check {input}"), "1 MiB"),
            (format!("run --baseline {input} -- true"), "16 MiB"),
            (format!("scan empty.py --reached {input}"), "256 MiB"),
            (format!("policies {input}"), "256 MiB"),
            (format!("replay {input}"), "recording"),
            (format!("run --function {input}:f -- true"), "cannot watch"),
        ] {
            capped(arguments).assert_refused(words);
        }
    }
    for source in ["huge.py", "nested"] {
        let run = capped(format!("scan {source}"));
        assert!(run.status.is_some() && (run.stdout + &run.stderr).contains(source), "{}", run.stderr);
    }
}
