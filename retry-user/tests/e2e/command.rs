//! What `run` promises to the command and to its caller.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Lab, RETRYSCOPE};

/// Prints the folder of its cgroup.
const PRINT_CGROUP: &str = "echo $(findmnt -nfo TARGET -t cgroup2)$(sed -n 's/^0:://p' /proc/self/cgroup)";

/// A run whose command has started and is reading its input, and the command's cgroup.
fn waiting(lab: &Lab, first: &str) -> (Child, PathBuf) {
    let mut command = lab.command(RETRYSCOPE);
    command.args([
        "run",
        "--json",
        "report.json",
        "--",
        "sh",
        "-c",
        &format!("{first}; {PRINT_CGROUP}; read line; echo $line >heard"),
    ]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let cgroup = PathBuf::from(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap());
    assert!(cgroup.is_dir() && cgroup.to_string_lossy().contains("retryscope-run-"), "{cgroup:?}");
    (child, cgroup)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_command_keeps_its_streams_and_its_status() {
    let lab = Lab::new();
    let run = lab.shell("echo hello | $RETRYSCOPE run --json report.json -- /bin/sh -c 'cat; exit 7'");
    assert_eq!((run.status, &*run.stdout), (Some(7), "hello\n"));
    assert_eq!((&run.report["command"]["program"], &run.report["command"]["exit_code"]), (&"sh".into(), &7.into()));
    assert_eq!(lab.observe("kill -KILL $$").status, Some(137));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_command_inherits_nothing_of_retryscope() {
    let lab = Lab::new();
    for show in ["grep -E '^Sig(Blk|Ign)' /proc/self/status", "ls /proc/self/fd"] {
        let plain = lab.shell(&format!("trap '' HUP PIPE; {show}")).stdout;
        assert_eq!(lab.shell(&format!("trap '' HUP PIPE; $RETRYSCOPE run --record recording -- {show}")).stdout, plain);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn fail_on_speaks_only_when_the_command_succeeded() {
    let lab = Lab::new();
    let status = |severity, exit| {
        let script = format!(r#"python3 "$PROGRAMS" retry 403; exit {exit}"#);
        lab.retryscope(&["run", "--fail-on", severity, "--", "sh", "-c", &script]).status
    };
    assert_eq!([status("warning", 0), status("critical", 0), status("info", 9)], [Some(3), Some(0), Some(9)]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_duration_ends_even_a_stubborn_command_and_findings_come_before_that() {
    let script = format!("trap '' TERM; {PRINT_CGROUP}; python3 \"$PROGRAMS\" connects 10000000");
    let run = Lab::new().retryscope(&["run", "--json", "report.json", "--duration", "3s", "--", "sh", "-c", &script]);
    assert_eq!((run.status, run.episodes(&["outcome"])), (Some(0), vec!["ongoing".to_owned()]));
    assert!(run.stderr.lines().any(|line| line.starts_with("retryscope: ") && line.contains("tight_loop")));
    assert!(!PathBuf::from(run.stdout.trim()).exists());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_signal_reaches_the_command_and_the_report_still_comes() {
    let lab = Lab::new();
    let (mut child, cgroup) = waiting(&lab, "trap 'exit 42' TERM");
    let _input = child.stdin.take();
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    let run = lab.finish(child.wait_with_output().unwrap());
    assert_eq!((run.status, &run.report["command"]["exit_code"]), (Some(42), &42.into()));
    assert!(!cgroup.exists());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_next_run_clears_what_a_killed_one_left_and_harms_nobody() {
    use std::io::Write;
    let lab = Lab::new();
    let (mut child, cgroup) = waiting(&lab, ":");
    lab.observe("true");
    assert!(cgroup.exists(), "a live run's cgroup is left alone");

    let mut input = child.stdin.take().unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    lab.observe("true");
    assert!(!cgroup.exists());
    writeln!(input, "alive").unwrap();
    std::io::read_to_string(child.stderr.unwrap()).unwrap();
    assert_eq!(std::fs::read_to_string(lab.path("heard")).unwrap(), "alive\n");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn only_descendants_are_observed() {
    let lab = Lab::new();
    let (child, _) = waiting(&lab, ":");
    lab.shell(
        r#"python3 "$PROGRAMS" connects 50; python3 "$PROGRAMS" contend app.lock; python3 "$PROGRAMS" retry 503"#,
    );
    let run = lab.finish(child.wait_with_output().unwrap());
    assert_eq!(run.list("targets", &["target"]), [""; 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn under_sudo_the_command_and_its_files_are_the_users() {
    let lab = Lab::new();
    let run = lab.shell(
        "export SUDO_UID=65534 SUDO_GID=65534
         $RETRYSCOPE run --json report.json -- sh -c 'id -u; id -G'; stat -c %u report.json
         $RETRYSCOPE run --as-root -- id -u",
    );
    assert_eq!(run.stdout, "65534\n65534\n65534\n0\n");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_probe_works_alone() {
    let lab = Lab::new();
    let errors = |probe| {
        let script = r#"python3 "$PROGRAMS" connects 3; python3 "$PROGRAMS" contend app.lock"#;
        lab.retryscope(&["run", "--probes", probe, "--json", "report.json", "--", "sh", "-c", script])
            .episodes(&["error"])
    };
    assert_eq!([errors("sockets"), errors("syscalls")], [["ECONNREFUSED"], ["EAGAIN"]]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_probe_that_cannot_load_is_reported_and_the_rest_go_on() {
    let run = Lab::new().shell(
        r#"LC_ALL=C sed 's/sk_max_ack_backlog/sk_max_ack_renamed/g' /sys/kernel/btf/vmlinux >btf
           unshare --mount sh -c 'mount --bind btf /sys/kernel/btf/vmlinux &&
               $RETRYSCOPE run --json report.json -- python3 "$PROGRAMS" contend app.lock'"#,
    );
    assert_eq!(run.episodes(&["error"]), ["EAGAIN"]);
    assert!(run.stderr.contains("The sockets probe did not load"), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn ids_are_those_of_retryscopes_pid_namespace() {
    let run = Lab::new().shell(
        r#"unshare --pid --fork --mount-proc $RETRYSCOPE run --json report.json -- sh -c 'echo $$; exec python3 "$PROGRAMS" connects 3'"#,
    );
    assert_eq!(run.episodes(&["process/pid"]), [run.stdout.trim()]);
}
