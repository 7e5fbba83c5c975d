//! The daemon's life: start, findings, reload, clients and stop.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;

use crate::harness::Lab;
use crate::site::{Site, eventually};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_brief_finding_is_logged_once_each_way_and_outlasts_a_scrape_interval() {
    let lab = Lab::new();
    let site = Site::new(&lab, "billing", 10066);
    // The three runs below must be one finding, however slowly each starts.
    fs::write(site.path("config.toml"), "stitching.quiet_at_least = '10s'").unwrap();
    let mut daemon = site.start_daemon("--log-format json");
    assert_eq!(site.get("/healthz").0, 200);
    let total = ["retryscope_findings_total", "permanent_error", "warning"];
    assert_eq!(site.metric(&total), Some(0.0));

    (0..3).for_each(|_| site.run("retry 403"));
    site.run("healthy_requests 50");
    site.await_log(r#""event":"cleared""#);
    let lines = site.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<serde_json::Value>>();
    let events: Vec<_> =
        lines.iter().filter(|line| line["kind"] == "permanent_error").map(|line| &line["event"]).collect();
    assert_eq!(events, ["opened", "cleared"]);
    let labels = r#"service="billing.service",target="127.0.0.1:8080""#;
    let values = ["findings_active", "attempts_total", "retries_total", "failures_total"]
        .map(|name| site.metric(&[name, labels]));
    assert_eq!((values, site.metric(&total)), ([1.0, 68.0, 15.0, 18.0].map(Some), Some(1.0)));
    assert_eq!(site.metric(&["episodes_total", "billing.service", "gave_up"]), Some(3.0));

    let fields = ["kind", "service", "state", "episodes", "episode"];
    assert_eq!(site.findings("").list("findings", &fields), ["permanent_error billing.service cleared 3 1"]);
    for filter in ["--open", "--since 1ms", "--kind storm", "--severity critical", "--service 'a*'", "--target '*:80'"]
    {
        assert!(site.findings(filter).stdout.contains("no findings"), "{filter}");
    }
    assert!(lab.shell("$RETRYSCOPE findings --target 10.0.0.300").stderr.contains("is no address"));
    let unanswered = lab.shell("$RETRYSCOPE findings --socket elsewhere --state-dir billing/state");
    assert!(unanswered.stdout.contains("the daemon is silent"), "{}", unanswered.stdout);
    daemon.signal(Signal::SIGTERM);
    assert!(daemon.0.wait().unwrap().success() && !site.path("socket").exists());
    let without_daemon = site.findings("--service 'bill*' --since 1h");
    assert_eq!(without_daemon.episodes(&["error", "attempts"]), ["HTTP 403 6"]);
    assert!(without_daemon.stdout.contains("no daemon is running"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_process_and_a_connection_that_were_there_first_are_seen() {
    let lab = Lab::new();
    let site = Site::new(&lab, "old", 10066);
    let _loop = site.start("retry_for_ever");
    eventually("its connection", || lab.path("connected").exists().then_some(()));
    let _daemon = site.start_daemon("");
    site.await_log("opened  warning  unbounded  python3[");
    assert_eq!(site.findings("").episodes(&["operation", "process/service"])[0], "GET /stock old.service");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_takes_good_settings_and_keeps_the_old_ones_over_bad() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    let daemon = site.start_daemon("");
    site.configure("names.'127.0.0.0/8:8080' = 'db'\n[[ignore]]\ntarget = 'db'\nkind = 'permanent_error'");
    daemon.signal(Signal::SIGHUP);
    site.await_log("reloaded");
    site.configure("metrics.hodl = '1s'");
    daemon.signal(Signal::SIGHUP);
    site.await_log("keeping the old settings: web/config.toml:3: unknown key `hodl`; did you mean `hold`?");
    assert_eq!(site.metric(&["last_reload_successful"]), Some(0.0));
    site.run("retry 403");
    site.run("retry 429,200");
    site.await_log("ignores_retry_after");
    assert_eq!(site.findings("").list("findings", &["kind", "target"]), ["ignores_retry_after local:db"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_is_taken_or_cannot_be_seen_is_refused() {
    let lab = Lab::new();
    let site = Site::new(&lab, "first", 10066);
    let _daemon = site.start_daemon("");
    for (own, others, words) in [
        ("first/state", "first/state", "another daemon is using first/state"),
        ("first/state", "state", "another daemon is using first/socket"),
        ("first/socket --state-dir first/state", "socket --state-dir state", "cannot listen on 127.0.0.1:10066"),
        ("first/socket --state-dir first/state", "first/log --state-dir state", "is no socket"),
        (&site.cgroup.display().to_string(), "/tmp", "is no cgroup v2 folder"),
    ] {
        lab.shell(&format!("$RETRYSCOPE daemon {}", site.daemon_flags().replace(own, others))).assert_refused(words);
    }
    assert!(site.findings("").stdout.contains("is watching"), "the first is unharmed");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_keeps_few_capabilities_and_its_socket_is_for_root_and_one_group() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    site.configure("daemon.socket_group = '4242'");
    let daemon = site.start_daemon("");
    let held = lab.shell(&format!("grep -h CapPrm /proc/{}/task/*/status | sort -u", daemon.0.id())).stdout;
    let expected = ["0000000000000004", "0000000000080004", "00000100000800c4", "000001c000280004"]
        .map(|bits| format!("CapPrm:\t{bits}\n"));
    assert_eq!(held, expected.concat(), "after the first, they are for listeners, call sites and TLS");
    let as_group = |group| {
        lab.shell(&format!("cp $RETRYSCOPE .; setpriv --reuid 4243 --regid {group} --clear-groups ./retryscope findings --socket web/socket"))
    };
    assert_eq!(as_group(4242).status, Some(0));
    as_group(4244).assert_refused("join the daemon's socket_group");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn stuck_and_senseless_clients_hold_nothing_up() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    let _daemon = site.start_daemon("");
    let connect =
        || (TcpStream::connect("127.0.0.1:10066").unwrap(), UnixStream::connect(site.path("socket")).unwrap());
    let _stuck: Vec<_> = (0..100).map(|_| connect()).collect();
    let (mut http, mut control) = connect();
    let _ = (http.write_all(&[b'x'; 100_000]), control.write_all(&[b'x'; 100_000]));
    site.run("retry 403");
    site.await_log("permanent_error");
    assert_eq!(site.findings("").warnings(), ["permanent_error"]);
    assert_eq!([site.get("/healthz").0, site.get("/").0], [200, 404]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn it_is_never_healthy_and_blind() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    let mut daemon = site.start_daemon("");
    fs::remove_dir(&site.cgroup).unwrap();
    let (_, why) = eventually("ill health", || Some(site.get("/healthz")).filter(|answer| answer.0 == 503));
    assert!(why.contains("is gone") && site.metric(&["probe_up", "sockets"]) == Some(0.0));
    fs::create_dir(&site.cgroup).unwrap();
    assert!(daemon.0.wait().unwrap().code() == Some(125) && site.log().contains("start retryscope again"));
}

#[test]
fn a_history_of_format_1_opens_whole() {
    let lab = Lab::unprivileged();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/history-1.db"), lab.path("history.db")).unwrap();
    let run = lab.retryscope(&["findings", "--state-dir", ".", "--json", "-"]);
    crate::recordings::assert_golden("history-1-text", &run.stderr);
    crate::recordings::assert_golden("history-1-json", &run.stdout);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_process_that_is_gone_at_once_keeps_its_unit_and_a_deleted_state_folder_is_made_again() {
    let lab = Lab::new();
    let site = Site::new(&lab, "oneshot", 10066);
    let daemon = site.start_daemon("");
    daemon.signal(Signal::SIGSTOP);
    lab.shell("rm -r oneshot/state");
    site.run("connects 30");
    daemon.signal(Signal::SIGCONT);
    site.await_log("cleared");
    assert_eq!(
        site.findings("--target 127.0.0.0/8").list("findings", &["kind", "service"]),
        ["tight_loop oneshot.service"]
    );
    let stored = lab.shell("$RETRYSCOPE findings --state-dir oneshot/state");
    assert!(stored.stdout.contains("tight_loop") && !stored.stdout.contains("no daemon"), "{}", stored.stdout);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_sweep_of_many_addresses_hides_no_other_services_finding() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    fs::write(site.path("config.toml"), "stitching.quiet_at_least = '5m'").unwrap();
    let (_daemon, inner) = (site.start_daemon(""), site.cgroup.join("billing.service"));
    site.run("sweep 1100");
    site.await_log(" targets  (web.service)");
    let inner = inner.display();
    lab.prepare(&format!(
        "mkdir {inner}; sh -c 'echo $$ >{inner}/cgroup.procs; exec python3 $PROGRAMS connects 200'; rmdir {inner}"
    ));
    site.await_log("(billing.service)");
    let labels = r#"service="billing.service",target="127.0.0.1:8080""#;
    assert_eq!(site.metric(&["findings_active", "tight_loop", labels]), Some(1.0));
    assert_eq!(site.metric(&["failures_total", labels]), Some(200.0));
    let listed = site.findings("--kind tight_loop").list("findings", &["service", "target"]);
    assert!(listed.len() <= 10 && listed[0] == "billing.service 127.0.0.1:8080", "{listed:?}");
}
