//! Gating CI: baselines, ignore rules, SARIF and JUnit, and Ctrl-C.

use std::fs;

use crate::harness::{Lab, Run};

const SHOP: &str = "import socket, sys, time
def pay():
    for _ in range(30):
        socket.socket().connect_ex(('127.0.0.1', int(sys.argv[1])))
def refund():
    for _ in range(30):
        socket.socket().connect_ex(('127.0.0.1', 7))
pay()
";

fn run(lab: &Lab, flags: &str, shop: &str, port: u16) -> Run {
    fs::write(lab.path("shop.py"), shop).unwrap();
    let flags = format!("--probes sockets,syscalls --fail-on warning --json report.json {flags}");
    lab.shell(&format!("$RETRYSCOPE run {flags} -- /usr/bin/python3 shop.py {port}"))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn only_new_findings_fail_the_gate() {
    let lab = Lab::new();
    assert_eq!(run(&lab, "--write-baseline accepted", SHOP, 1).status, Some(0));
    let moved = run(&lab, "--baseline accepted", &format!("\n\n{SHOP}"), 2);
    assert!(moved.status == Some(0) && moved.stderr.contains("nothing new"), "{}", moved.stderr);

    let added = run(&lab, "--baseline accepted --sarif out.sarif --junit out.xml", &format!("{SHOP}refund()"), 1);
    assert!(added.status == Some(3) && added.stderr.matches("tight_loop").count() == 1, "{}", added.stderr);
    let [sarif, junit] = ["out.sarif", "out.xml"].map(|name| fs::read_to_string(lab.path(name)).unwrap());
    assert!(sarif.contains(r#""uri": "shop.py""#) && sarif.contains(r#""startLine": 7"#), "{sarif}");
    assert!(junit.contains(r#"tests="3""#) && junit.matches("<failure").count() == 1, "{junit}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_ignore_rule_drops_only_its_site_and_says_when_it_matches_nothing() {
    let lab = Lab::new();
    let rules = "[[ignore]]\nsite = 'pay'\nerror = 'ECONN*'\n\n[[ignore]]\ntest = '*'\nreason = 'It is flaky.'";
    fs::write(lab.path("rules"), rules).unwrap();
    let run = run(&lab, "--config rules", &format!("{SHOP}refund()"), 1);
    assert_eq!(run.list("findings", &["kind", "call_site/function"]), ["tight_loop refund"], "{}", run.stderr);
    let said = "The ignore rule on line 5 of the config matched nothing. Its reason: It is flaky.";
    assert!(run.stderr.contains(said) && !run.stderr.contains("rule on line 1"), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn ctrl_c_ends_a_shell_loop() {
    let lab = Lab::new();
    for command in ["run", "inject"] {
        // As a terminal does, it signals the whole process group.
        let round = format!("$RETRYSCOPE {command} --probes sockets -- sh -c 'kill -INT 0; sleep 9'; echo again");
        fs::write(lab.path("loop"), format!("for _ in 1 2; do {round}; done")).unwrap();
        let run = lab.shell("env --default-signal=INT setsid -w bash loop");
        assert!(!run.stdout.contains("again") && (run.stdout + &run.stderr).contains("retryscope: no"), "{command}");
    }
}
