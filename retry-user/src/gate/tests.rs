use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

/// The loop in `src/shop.py` of a checkout at `root`, as a test meets it.
fn finding(root: &str, line: u32, port: u16, test: &str) -> Finding {
    let frame = |function: &str, file: &str| json!({ "function": function, "file": format!("{root}/{file}"), "line": line, "source": "ask()", "own": true });
    let retrier = json!({ "frame": frame("pay", "src/shop.py"), "called_from": frame(test, "test_shop.py"), "evidence": "shown" });
    serde_json::from_value(json!({
        "kind": "unbounded", "severity": "warning", "target": format!("127.0.0.1:{port}"), "service": "python3",
        "episodes": 1, "evidence": "No cap.", "advice": "Cap it.", "inferred": false, "start_ms": 0, "duration_ms": 1,
        "cleared": true, "call_site": frame("ask", "src/my http.py"), "retried_by": retrier,
        "context": { "kind": "test", "name": test },
    }))
    .unwrap()
}

fn gate(root: &str, flags: &GateFlags) -> Gate {
    let repository = Repository { root: root.into(), working_folder: Path::new(root).join("src") };
    Gate { repository, ..Gate::open(flags, Some(Severity::Warning), None, &[]).unwrap() }
}

fn marked(gate: &Gate, mut finding: Finding) -> Finding {
    gate.mark(&mut finding, Some("GET /a"));
    finding
}

fn released() -> GateFlags {
    let baseline = Some(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/baseline-1.json").into());
    GateFlags { baseline, ..GateFlags::default() }
}

#[test]
fn a_finding_stays_accepted_in_another_checkout_with_other_lines_ports_and_tests() {
    for (root, line, port, test) in [("/a", 10, 8080, "test_pay"), ("/ci/b", 57, 41234, "test_added")] {
        let gate = gate(root, &released());
        let found = marked(&gate, finding(root, line, port, test));
        assert!(found.accepted && !gate.is_failed_by(std::slice::from_ref(&found)), "{:?}", found.fingerprint);
    }
}

#[test]
fn another_kind_function_or_line_of_code_is_new() {
    let gate = gate("/a", &released());
    for (field, value) in
        [("/kind", "leak"), ("/retried_by/frame/function", "refund"), ("/retried_by/frame/source", "b()")]
    {
        let mut changed = json!(finding("/a", 10, 80, "test_pay"));
        *changed.pointer_mut(field).unwrap() = value.into();
        assert!(gate.is_failed_by(&[marked(&gate, serde_json::from_value(changed).unwrap())]), "{field}");
    }
}

#[test]
fn without_code_the_request_tells_findings_apart_and_the_port_does_not() {
    let print = |port, operation| {
        let mut finding = finding("/a", 1, port, "test_pay");
        (finding.call_site, finding.retried_by) = (None, None);
        fingerprint(&finding, Some(operation), &Repository::default())
    };
    assert!(print(80, "GET /a") == print(81, "GET /a") && print(80, "GET /a") != print(80, "GET /b"));
}

#[test]
fn an_accepted_note_that_becomes_a_warning_is_new() {
    let with = |severity| {
        let mut found = marked(&Gate::default(), finding("/a", 1, 80, "test_pay"));
        found.severity = severity;
        found
    };
    let accepts = |then, now| Baseline::of([with(then)].iter(), &Repository::default()).accepts(&with(now));
    assert!(!accepts(Severity::Info, Severity::Warning) && accepts(Severity::Warning, Severity::Critical));
}

#[test]
fn sarif_names_the_loop_from_the_repositorys_root_and_keeps_text_inert() {
    let folder = TempDir::new().unwrap();
    let mut gate = gate("/a", &GateFlags { sarif: Some(folder.path().join("out")), ..released() });
    let found = marked(&gate, finding("/a", 10, 80, "test_pay"));
    gate.write(&[Entry::new(&found, "\x1b[1m[x](https://a) {0}")], Vec::new(), true).unwrap();
    let log: Value = serde_json::from_slice(&std::fs::read(folder.path().join("out")).unwrap()).unwrap();
    let result = &log["runs"][0]["results"][0];
    let uri = |list: &str| &result[list][0]["physicalLocation"]["artifactLocation"]["uri"];
    assert_eq!([uri("locations"), uri("relatedLocations")], ["src/shop.py", "src/my%20http.py"]);
    assert_eq!([&result["message"]["text"], &result["baselineState"]], [r"\[x\](https://a) {{0}}", "unchanged"]);
}

#[test]
fn a_baseline_outlives_a_run_that_was_cut_short_and_is_not_overwritten_by_another_output() {
    let folder = TempDir::new().unwrap();
    let path = Some(folder.path().join("baseline"));
    std::fs::copy(released().baseline.unwrap(), path.as_ref().unwrap()).unwrap();
    let flags = GateFlags { baseline: path.clone(), write_baseline: path.clone(), ..GateFlags::default() };
    gate("/a", &flags).write(&[], Vec::new(), false).unwrap();
    assert_eq!(Baseline::read(path.as_ref().unwrap()).unwrap().not_among(&[]), 1);
    let flags = GateFlags { baseline: path.clone(), sarif: path, ..GateFlags::default() };
    assert!(Gate::open(&flags, None, None, &[]).is_err_and(|error| error.to_string().contains("the same file")));
}
