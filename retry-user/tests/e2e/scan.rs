//! `scan`, and its joining to runs.

use std::fs;

use crate::harness::Lab;
use crate::manual::samples;

const SHOP: &str = "import socket, sys, time

def dial(port):
    socket.create_connection(('127.0.0.1', port)).close()

def pay(port):
    while True:
        try:
            return dial(port)  # secret
        except OSError:
            time.sleep(0.03)

def price(port):
    for _ in range(3):
        try:
            return dial(port)
        except OSError:
            time.sleep(1)

def refund(port):
    for _ in range(3):
        try:
            return dial(port)
        except OSError:
            print('secret')
";
const REACH: &[&str] = &["function", "reached"];

fn lab_with_shop(lab: Lab) -> Lab {
    fs::write(lab.path("shop.py"), SHOP).unwrap();
    lab
}

#[test]
fn it_lists_and_judges_retry_code_as_the_manual_shows() {
    let lab = lab_with_shop(Lab::unprivileged());
    let run = lab.retryscope(&["scan", "--json", "report.json"]);
    assert_eq!(
        run.list("retry_code", &["file", "line", "function", "mechanism", "cap", "delay", "reached"]),
        [
            "shop.py 14 price loop true true null",
            "shop.py 21 refund loop true false null",
            "shop.py 7 pay loop false true null"
        ]
    );
    assert_eq!(
        run.list("findings", &["severity", "kind", "call_site/line"]),
        ["info no_delay 21", "warning unbounded 7"]
    );
    assert_eq!((run.status, run.stdout.trim()), (Some(0), samples("scan")[0].trim()));
}

#[test]
fn only_new_findings_fail_the_gate() {
    let lab = lab_with_shop(Lab::unprivileged());
    let gate = |flags: &str| lab.shell(&format!("$RETRYSCOPE scan --fail-on warning {flags} ."));
    assert_eq!(gate("--sarif out.sarif --junit out.xml").status, Some(3));
    let [sarif, junit] = ["out.sarif", "out.xml"].map(|name| fs::read_to_string(lab.path(name)).unwrap());
    assert!(sarif.contains(r#""uri": "shop.py""#) && sarif.contains(r#""startLine": 7"#), "{sarif}");
    assert!(junit.matches("<failure").count() == 1 && !(sarif + &junit).contains("secret"), "{junit}");

    assert_eq!(gate("--write-baseline accepted").status, Some(0));
    fs::write(lab.path("shop.py"), format!("\n\n{SHOP}")).unwrap();
    assert_eq!(gate("--baseline accepted").status, Some(0));
    fs::write(lab.path("shop.py"), SHOP.replace("def pay", "def charge")).unwrap();
    assert_eq!(gate("--baseline accepted").status, Some(3));

    fs::write(lab.path("rules"), "[[ignore]]\nsite = 'charge'").unwrap();
    assert_eq!(gate("--config rules").status, Some(0));
    fs::write(lab.path("shop.py"), SHOP.replace("True:", "True:  # retryscope: accept")).unwrap();
    let run = gate("");
    assert!(run.status == Some(0) && run.stdout.contains("Comments accept 1 finding."), "{}", run.stdout);
}

#[test]
fn what_cannot_be_read_is_named() {
    let lab = lab_with_shop(Lab::unprivileged());
    fs::write(lab.path("odd\u{1b}[2J.py"), b"\xff").unwrap();
    let run = lab.retryscope(&["scan", "--json", "report.json"]);
    assert_eq!(run.list("passed_over", &["reason"]), ["it is not UTF-8"]);
    assert!(run.stdout.contains("Passed over odd") && !run.stdout.contains('\u{1b}'), "{}", run.stdout);
    lab.retryscope(&["scan", "absent"]).assert_refused("cannot read absent");
    lab.retryscope(&["scan", "report.json"]).assert_refused("no source file");
    lab.retryscope(&["scan", "--reached", "shop.py"]).assert_refused("it is not JSON");
    lab.retryscope(&["scan", "--json", "shop.py", "shop.py"]).assert_refused("source file");
    assert_eq!(fs::read_to_string(lab.path("shop.py")).unwrap(), SHOP);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_run_says_which_retry_code_it_has_reached() {
    let lab = lab_with_shop(Lab::new());
    let main = "import shop, socket, threading
server, late = socket.create_server(('127.0.0.1', 8080)), socket.socket()
shop.price(8080)
late.bind(('127.0.0.1', 8081))
threading.Timer(2, late.listen).start()
shop.pay(8081)";
    fs::write(lab.path("main.py"), main).unwrap();
    fs::write(lab.path("rules"), "[findings.unbounded]\nattempts = 5").unwrap();
    let run = lab.shell("$RETRYSCOPE run --probes sockets,syscalls --config rules --source . --json run.json -- /usr/bin/python3 main.py");
    for said in ["It has no cap", "    7 | while True:", &samples("scan")[1]] {
        assert!(run.stderr.contains(said) && !run.stderr.contains("secret"), "{said}\n{}", run.stderr);
    }
    let run = lab.retryscope(&["scan", "--reached", "run.json", "--json", "report.json"]);
    assert_eq!(run.list("retry_code", REACH), ["pay retried", "price called", "refund no"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn inject_makes_the_code_that_is_called_retry() {
    let lab = lab_with_shop(Lab::new());
    let _server = lab.serve("python3 -m http.server --bind 127.0.0.1 8080");
    let flags = "--probes sockets,syscalls --fault refused --times 1 --source . --json run.json";
    let run = lab.shell(&format!("$RETRYSCOPE inject {flags} -- /usr/bin/python3 -c 'import shop; shop.pay(8080)'"));
    assert!(run.stdout.contains("Of 3 retry sites, 1 retried; these 2 were never"), "{}{}", run.stdout, run.stderr);
    let run = lab.retryscope(&["scan", "--reached", "run.json", "--json", "report.json"]);
    assert_eq!(run.list("retry_code", REACH), ["pay retried", "price no", "refund no"]);
}
