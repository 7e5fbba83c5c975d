//! The files in `dashboards`, with the real Prometheus and Alertmanager.

use std::fs;

use serde_json::Value;

use crate::harness::Lab;
use crate::site::{Background, Site, eventually, get};

const DASHBOARDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../dashboards");

fn shipped(name: &str) -> String {
    fs::read_to_string(format!("{DASHBOARDS}/{name}")).unwrap()
}

/// The example settings, made quicker, with a webhook that writes down what it is told.
fn start_alerting(lab: &Lab, sites: &[Site]) -> [Background; 3] {
    let targets: Vec<_> = sites.iter().map(|site| format!("127.0.0.1:{}", site.port)).collect();
    let prometheus = shipped("prometheus.yml")
        .replace(": 30s", ": 1s")
        .replace("127.0.0.1:10066\"", &format!("{}\"", targets.join("\", \"")));
    let alertmanager = shipped("alertmanager.yml").replace(": 1m", ": 1s").replace(": 5m", ": 1s");
    let rules = ["recording.rules.yml", "alerts.rules.yml"].map(|name| (name, shipped(name)));
    for (name, text) in rules.into_iter().chain([("prometheus.yml", prometheus), ("alertmanager.yml", alertmanager)]) {
        fs::write(lab.path(name), text).unwrap();
    }
    let running = [
        "python3 \"$PROGRAMS\" webhook",
        "prometheus-alertmanager --config.file=alertmanager.yml --storage.path=am --cluster.listen-address= --web.listen-address=127.0.0.1:9093",
        "prometheus --config.file=prometheus.yml --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:9090 --rules.alert.resend-delay=1s",
    ];
    let running = running.map(|command| Background::shell(lab, "alerting.log", command));
    eventually("every daemon to be scraped", || (query("up == 1").len() == sites.len()).then_some(()));
    running
}

fn api(path: &str, query: &[(&str, &str)]) -> Value {
    let answer = get(&format!("http://127.0.0.1:9090/api/v1/{path}"), query);
    answer.and_then(|(_, body)| serde_json::from_str::<Value>(&body).ok()).unwrap_or_default()["data"].take()
}

/// The series that have a number.
fn query(expression: &str) -> Vec<Value> {
    let result = api("query", &[("query", expression)])["result"].as_array().cloned().unwrap_or_default();
    result.into_iter().filter(|series| series["value"][1] != "NaN").collect()
}

#[track_caller]
fn await_alert(lab: &Lab, name: &str, target: &str, status: &str) -> Value {
    eventually(&format!("{name} to be {status}"), || {
        let told = fs::read_to_string(lab.path("alerts")).unwrap_or_default();
        let mut alerts = told.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        alerts.find(|alert| {
            alert["labels"]["alertname"] == name && alert["labels"]["target"] == target && alert["status"] == status
        })
    })
}

#[test]
#[ignore = "needs Prometheus: run `cargo xtask test`"]
fn the_rules_pass_their_unit_tests_and_the_examples_are_valid() {
    let lab = Lab::unprivileged();
    let page = fs::read_to_string(format!("{DASHBOARDS}/../docs/metrics.md")).unwrap();
    let snippet = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    fs::write(lab.path("prometheus-manual.yml"), snippet.replace("/usr/share/retryscope", ".")).unwrap();
    // Debian builds Prometheus without discovery for Kubernetes.
    let run = lab.shell(&format!(
        "cp {DASHBOARDS}/*.yml . && sed -i /kubernetes_sd_configs/,/names:/d prometheus-kubernetes.yml &&
         promtool test rules rules.test.yml && promtool check config prometheus*.yml"
    ));
    assert_eq!(run.status, Some(0), "{}{}", run.stdout, run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tight_loop_and_a_storm_each_page_once_and_then_resolve() {
    let lab = Lab::new();
    let sites = [Site::new(&lab, "shop", 10066)];
    let site = &sites[0];
    site.configure("metrics.hold = '10s'");
    let (_daemon, _alerting) = (site.start_daemon(""), start_alerting(&lab, &sites));
    let _server = Background::shell(&lab, "server.log", "python3 \"$PROGRAMS\" fail_for_a_while");
    site.run("connects 5000 127.0.0.1 8081");
    let storm = site.start("calls 127.0.0.1 30 3");

    let roots = ["127.0.0.1:8081", "127.0.0.1:8080"];
    let [tight_loop, _] = roots.map(|root| await_alert(&lab, "RetryscopeIncident", root, "firing"));
    assert!(tight_loop["annotations"]["summary"].as_str().unwrap().contains("ECONNREFUSED on connect"), "{tight_loop}");
    for name in ["RetryscopeTightLoop", "RetryscopeStorm"] {
        eventually(name, || query(&format!("ALERTS{{alertname='{name}'}}")).pop());
    }
    eventually("an increase", || query("increase(retryscope_retries_total{target='127.0.0.1:8081'}[5m]) > 0").pop());
    fs::write(lab.path("scrape"), site.get("/metrics").1).unwrap();
    let check = lab.shell("promtool check metrics <scrape");
    assert_eq!((check.status, check.stdout + &check.stderr), (Some(0), String::new()));

    drop(storm);
    roots.into_iter().for_each(|root| drop(await_alert(&lab, "RetryscopeIncident", root, "resolved")));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn three_quiet_hosts_make_a_fleet_storm_and_the_dashboard_has_data() {
    let lab = Lab::new();
    let _server = Background::shell(
        &lab,
        "server.log",
        &format!("unshare --net python3 \"$PROGRAMS\" serve_afar {}", nix::unistd::gettid()),
    );
    eventually("the test host", || get("http://192.0.2.2:8080/", &[]));
    let sites = [("a", 10061), ("b", 10062), ("c", 10063)].map(|(name, port)| Site::new(&lab, name, port));
    let _daemons = sites.each_ref().map(|site| site.start_daemon(""));
    let _alerting = start_alerting(&lab, &sites);
    // Each makes 8 retries a second, within a budget of 10.4.
    let _callers = sites.each_ref().map(|site| site.start("calls 192.0.2.2 2 5"));
    await_alert(&lab, "RetryscopeFleetStorm", "192.0.2.2:8080", "firing");
    assert_eq!(query(r#"retryscope_findings_total{severity!="info"} > 0"#), [""; 0]);

    sites[0].run("retry 403");
    let dashboard = shipped("grafana.json").replace("$__rate_interval", "1m").replace("$__range", "1h");
    let dashboard = ["$instance", "$service", "$target"].iter().fold(dashboard, |text, name| text.replace(name, ".*"));
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let queries: Vec<_> = list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"])).collect();
    assert!(queries.len() > 15);
    for expression in queries.iter().map(|query| query["expr"].as_str().unwrap()) {
        eventually(expression, || query(expression).pop());
    }
    for variable in list(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query") {
        let arguments = variable["query"].as_str().unwrap().trim_start_matches("label_values(").trim_end_matches(')');
        let (series, label) = arguments.rsplit_once(", ").unwrap();
        assert!(!list(&api(&format!("label/{label}/values"), &[("match[]", series)])).is_empty(), "{variable}");
    }
}
