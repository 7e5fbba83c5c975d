//! What an SRE asks of the daemon: `incidents`, `policies`, `advise`, `silence` and `export`.

use std::fs;

use nix::sys::signal::Signal;

use crate::harness::{Lab, Run, SOURCES};
use crate::recordings::{FIXTURES, assert_golden};
use crate::site::{Site, eventually};

fn ask(site: &Site, command: &str) -> Run {
    site.lab.shell(&format!("rm -f report.json; $RETRYSCOPE {command} --socket web/socket --json report.json"))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_incident_its_silence_and_its_policies_outlast_the_daemon() {
    let lab = Lab::new();
    let site = Site::new(&lab, "web", 10066);
    let daemon = site.start_daemon("--probes sockets,syscalls");
    let deploy =
        |attempts: u32| site.run_script(&format!("python3 {SOURCES}/services.py layers {attempts} home help news"));
    // A quick machine makes a storm of it too.
    let paging = || ["warning", "critical"].into_iter().find_map(|level| site.metric(&["incidents_active", level]));
    deploy(4);
    let found = eventually("the path", || {
        Some(ask(&site, "incidents"))
            .filter(|it| it.list("incidents", &["root/target", "amplification"]) == ["127.0.0.1:8080 12"])
    });
    assert!(found.stdout.contains("web.service ×3 → web.service ×4 → "), "{}", found.stdout);
    eventually("the page", paging);
    assert_eq!(ask(&site, "advise 127.0.0.1:8080 --load 10 --capacity 100").report["recovers"], false);
    assert_eq!(ask(&site, "advise 127.0.0.1:8080 --load 5 --capacity 100").report["recovers"], true);
    ask(&site, "policies");
    fs::rename(lab.path("report.json"), lab.path("before.json")).unwrap();

    let replayed = lab
        .shell("$RETRYSCOPE export --socket web/socket --since 1h last && $RETRYSCOPE replay last --json report.json");
    assert!(
        replayed.list("findings", &["kind", "service"]).contains(&"nested_retries web.service".into()),
        "{}",
        replayed.stdout
    );
    assert_eq!(ask(&site, "silence add --service 'web*' --for 1h --reason known").list("silences", &["id"]), ["1"]);
    assert_eq!((paging(), site.metric(&["findings_active", "warning"])), (None, None));

    daemon.signal(Signal::SIGTERM);
    site.await_log("stopped");
    drop(daemon);
    let _daemon = site.start_daemon("--probes sockets,syscalls");
    deploy(6);
    let changes = ["127.0.0.1:8080 4 attempts became 6", "127.0.0.1:8081 null", "127.0.0.1:8082 null"];
    eventually("the change", || {
        (ask(&site, "policies").list("policies", &["target", "change"]) == changes).then_some(())
    });
    assert_eq!(ask(&site, "policies --against before.json").status, Some(3));
    eventually("the incident", || site.metric(&["incident_info", "18×"]));
    assert_eq!(
        (ask(&site, "incidents").list("incidents", &["id"]), paging()),
        (found.list("incidents", &["id"]), None)
    );
    assert_eq!(ask(&site, "silence end 1").status, Some(0));
    assert_eq!(eventually("the page", paging), 1.0);
    ask(&site, "silence end 1").assert_refused("no silence 1 is active");

    let id = &found.list("incidents", &["id"])[0];
    ask(&site, "silence add --incident 0 --for 1h --reason known").assert_refused("there is no incident 0");
    // A storm may yet join it, and would need a silence of its own.
    eventually("the silence", || {
        assert_eq!(ask(&site, &format!("silence add --incident {id} --for 1h --reason known")).status, Some(0));
        paging().is_none().then_some(())
    });
}

#[test]
fn a_history_of_format_2_opens_whole() {
    let lab = Lab::unprivileged();
    fs::copy(format!("{FIXTURES}/history-2.db"), lab.path("history.db")).unwrap();
    let ask = |command: &str| lab.shell(&format!("$RETRYSCOPE {command} --state-dir . --json report.json"));
    let id = ask("incidents").list("incidents", &["id"]).remove(0);
    let commands = [
        "incidents",
        &format!("incidents {id} --html page.html"),
        "policies",
        "findings --oneline",
        "advise stock --capacity 100",
        "advise stock --for nginx",
    ];
    assert_golden(
        "history-2-text",
        &commands.map(|command| format!("$ {command}\n{}\n", ask(command).stdout)).concat(),
    );
    assert!(fs::read_to_string(lab.path("page.html")).unwrap().contains("<polyline class=\"retries\""));
    assert_eq!(ask("silence").list("silences", &["kinds/0", "reason"]), ["herd It is being fixed."]);

    let count = ask("policies").list("policies", &["target"]).len();
    fs::rename(lab.path("report.json"), lab.path("before.json")).unwrap();
    assert_eq!(
        ask("policies --against before.json").list("not_seen", &["target"]).len(),
        count,
        "no call has failed since"
    );
    assert!(ask("findings --service orders").stdout.contains("Nothing matches --service. Try orders.service"));
    assert_eq!(ask("incidents --until 2020-01-01T00:00:00Z").list("incidents", &["id"]), [""; 0]);
    assert!(ask("incidents --since 1M").stderr.contains("M stands for months"));
    ask("incidents ffff").assert_refused("there is no incident ffff");
    ask("advise nobody").assert_refused("try 127.0.0.1:");
    lab.shell("$RETRYSCOPE export --state-dir . last").assert_refused("only a running daemon");
}

#[test]
fn two_reports_are_compared_by_their_code_where_ports_differ() {
    let lab = Lab::unprivileged();
    for (name, port, attempts) in [("old", 4001, 3), ("new", 4002, 6)] {
        let site = serde_json::json!({ "function": "pay", "file": format!("/{name}/shop.py"), "own": true });
        let policy = serde_json::json!({ "service": "pytest", "target": format!("127.0.0.1:{port}"), "attempts": attempts,
            "retried": ["HTTP 503"], "call_site": site });
        fs::write(lab.path(name), format!("\u{feff}{{\"policies\": [{policy}]}}")).unwrap();
    }
    let [worse, better] =
        [["new", "old"], ["old", "new"]].map(|[now, then]| lab.retryscope(&["policies", now, "--against", then]));
    assert!(worse.stdout.contains("pytest → 127.0.0.1:4002: 3 attempts became 6."), "{}", worse.stdout);
    assert_eq!((worse.status, better.status), (Some(3), Some(0)));
    fs::write(lab.path("other"), "{}").unwrap();
    lab.retryscope(&["policies", "new", "--against", "other"]).assert_refused("some other kind of JSON");
}
