//! History and recordings under kills, power cuts and full disks.

use std::fs;
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;

use crate::harness::{Lab, RETRYSCOPE};
use crate::site::{Background, Site, eventually};

fn logged_ids(site: &Site) -> Vec<String> {
    let log = site.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    lines.filter_map(|line| Some(line["id"].as_str()?.to_owned())).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_logged_finding_survives_a_kill_and_a_damaged_history_is_set_aside() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    let (daemon, endless) = (site.start_daemon(""), site.start("retry_for_ever"));
    site.await_log("unbounded");
    drop((daemon, endless));
    let states = || site.findings("--kind unbounded").list("findings", &["state"]);
    assert_eq!(states(), ["interrupted"]);
    let mut daemon = site.start_daemon("");
    assert_eq!(states(), ["interrupted"]);
    daemon.signal(Signal::SIGTERM);
    daemon.0.wait().unwrap();

    fs::write(site.path("state/history.db"), "precious nonsense").unwrap();
    lab.shell("$RETRYSCOPE findings --state-dir web/state").assert_refused("will set it aside");
    let _daemon = site.start_daemon("");
    site.run("retry 403");
    site.await_log("permanent_error");
    assert!(site.log().contains("is damaged") && site.findings("").warnings() == ["permanent_error"]);
    assert_eq!(lab.shell("cat web/state/history-damaged-*.db").stdout, "precious nonsense");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_disk_stops_only_history_and_only_while_it_is_full() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    // The daemon is in the cgroup that it watches, and its own failures to write must not count.
    let script = format!(
        "unshare --mount sh -c 'mkdir web/state; mount -t tmpfs -o size=1m none web/state; cat /dev/zero >web/state/ballast
         echo $$ >{}/cgroup.procs; exec $RETRYSCOPE daemon {}'",
        site.cgroup.display(),
        site.daemon_flags()
    );
    let daemon = Background::shell(&lab, "web/log", &script);
    site.await_log("watching");
    site.run("retry 403");
    site.await_log("cleared");
    assert!(
        site.log().contains("cannot write")
            && site.metric(&["history_up"]) == Some(0.0)
            && site.get("/healthz").0 == 200
    );
    fs::remove_file(format!("/proc/{}/root{}", daemon.0.id(), site.path("state/ballast").display())).unwrap();
    site.await_log("being written again");
    assert_eq!(site.findings("").list("findings", &["kind", "state"]), ["permanent_error cleared"]);
    assert_eq!(site.metric(&["ENOSPC"]), None);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn whenever_the_daemon_is_killed_what_it_logged_is_stored_and_the_next_goes_on() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    let _loops = site.start("many_loops");
    let logged = || logged_ids(&site);
    for delay in [0, 1, 130, 490, 505] {
        let (before, daemon) = (logged().len(), site.start_daemon("--log-format json"));
        eventually("a finding", || (logged().len() > before).then_some(()));
        std::thread::sleep(Duration::from_millis(delay));
        drop(daemon);
        let stored = site.findings("--limit 10000").list("findings", &["id"]);
        assert_eq!(logged().into_iter().find(|id| !stored.contains(id)), None);
    }
    assert!(!site.log().contains("damaged"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stopped_daemons_history_is_read_on_a_disk_that_is_read_only_or_full() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    let mut daemon = site.start_daemon("");
    site.run("retry 403");
    site.await_log("permanent_error");
    // As a kill leaves it: with its journal, and here without that one's index.
    lab.prepare("mkdir killed; cp web/state/history.db web/state/history.db-wal killed");
    daemon.signal(Signal::SIGTERM);
    daemon.0.wait().unwrap();
    for (folder, spoil) in ["web/state", "killed"]
        .into_iter()
        .flat_map(|it| [(it, "mount -o remount,ro disk%"), (it, "cat /dev/zero >disk%/ballast")])
    {
        let run = lab.shell(&format!(
            "mkdir -p disk%; unshare --mount sh -c 'mount -t tmpfs -o size=2m none disk%; cp {folder}/* disk%; {spoil}
             $RETRYSCOPE findings --state-dir disk%'"
        ));
        assert!(run.stdout.contains("permanent_error"), "{folder}, {spoil}: {}", run.stderr);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_was_logged_or_silenced_survives_a_power_cut() {
    // It makes ext4 fail all further writes, and drop its journal and whatever is only in memory.
    const CUT: &str =
        r#"python3 -c 'import fcntl, os; fcntl.ioctl(os.open("web/state", 0), 0x8004587d, (2).to_bytes(4, "little"))'"#;
    let lab = Lab::new();
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    let site = Site::new(&lab, "web", 10066);
    lab.prepare("mount --make-rprivate /; truncate -s 64M disk; mkfs.ext4 -q disk; mkdir web/state; mount -o loop disk web/state");
    let list = |what| lab.shell(&format!("$RETRYSCOPE {what} --state-dir web/state --json report.json"));
    let has_incident = || list("incidents").list("incidents", &["root/target"]).contains(&"127.0.0.1:8080".to_owned());
    let _loops = site.start("many_loops");
    for round in 1..=3 {
        let (before, daemon) = (logged_ids(&site).len(), site.start_daemon("--log-format json"));
        if round == 1 {
            site.run("retry 403");
            eventually("its incident", || has_incident().then_some(()));
        }
        eventually("findings", || (logged_ids(&site).len() > before + round * 5).then_some(()));
        lab.prepare(&format!("$RETRYSCOPE silence add --socket web/socket --service s{round} --for 1h --reason test"));
        let logged = logged_ids(&site);
        lab.prepare(CUT);
        drop(daemon);
        lab.prepare("umount web/state; mount -o loop disk web/state");
        let stored = site.findings("--limit 10000").list("findings", &["id"]);
        assert_eq!(logged[before..].iter().find(|id| !stored.contains(id)), None);
        assert_eq!(list("silence list").list("silences", &["id"]).len(), round);
        assert!(has_incident());
    }
    lab.prepare("umount web/state");
    assert!(!site.log().contains("damaged"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_recording_that_is_killed_or_fills_its_disk_holds_what_came_before() {
    let lab = Lab::new();
    let replayed = |name| {
        let run = lab.retryscope(&["replay", name, "--json", "report.json"]);
        assert_eq!((run.status, &run.report["complete"]), (Some(0), &false.into()), "{}", run.stderr);
        run.warnings()
    };
    let spin = r#"sh -c 'python3 "$PROGRAMS" connects 200; while [ ! -e stop ]; do sleep 0.1; done'"#;
    let run = Background::shell(&lab, "log", &format!("{RETRYSCOPE} run --record killed -- {spin}"));
    eventually("its note", || fs::read_to_string(lab.path("log")).unwrap().contains("tight_loop").then_some(()));
    drop(run);
    fs::write(lab.path("stop"), "").unwrap();
    assert_eq!(replayed("killed")[0], "tight_loop");

    let full = lab.shell(
        r#"unshare --mount sh -c 'mkdir small; mount -t tmpfs -o size=16k none small
           $RETRYSCOPE run --record small/full -- python3 "$PROGRAMS" locked_out 1000; status=$?; cp small/full .; exit $status'"#,
    );
    assert!(
        full.status == Some(125) && full.stderr.contains("1,000 attempts") && full.stderr.contains("free some space")
    );
    assert_eq!(replayed("full")[0], "tight_loop");
}
