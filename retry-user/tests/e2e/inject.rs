//! `inject`, against real servers that are healthy.

use std::fs;

use crate::harness::{Lab, Run};
use crate::protocols::NONE;
use crate::servers::PEERS;
use crate::site::{Background, Site, eventually};

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e");
pub const CLIENT: &str = concat!("python3 ", env!("CARGO_MANIFEST_DIR"), "/tests/e2e/injected.py");
/// Under another name Python's frames are not read, so all its calls are one point.
const LINELESS: &str = concat!("./renamed ", env!("CARGO_MANIFEST_DIR"), "/tests/e2e/injected.py");

pub fn served() -> (Background, Lab) {
    let lab = Lab::new();
    lab.prepare("cp /usr/bin/python3 renamed");
    (lab.serve(&format!("{CLIENT} servers")), lab)
}

pub fn inject(lab: &Lab, arguments: &str) -> Run {
    lab.shell(&format!("rm -f report.json; $RETRYSCOPE inject --json report.json {arguments}"))
}

/// `503 100 gives_up 3`
pub fn runs(run: &Run) -> Vec<String> {
    let dependencies = run.report["dependencies"].as_array().unwrap_or_else(|| panic!("{}", run.stderr));
    let all = dependencies.iter().flat_map(|dependency| dependency["runs"].as_array().unwrap());
    all.map(|it| format!("{} {} {} {}", it["fault"], it["times"], it["reaction"], it["attempts"]).replace('"', ""))
        .collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_good_policy_is_described_and_passes() {
    let (_servers, lab) = served();
    let run = inject(&lab, &format!("--fail-on warning --junit junit.xml -- {CLIENT} exemplary"));
    let both = |fault| vec![format!("{fault} 1 recovers 1"), format!("{fault} 100 gives_up 3")];
    let once = ["403 10 no_retry 1", "lost-reply 1 recovers 1"].map(String::from).into();
    let expected = [both("refused"), both("reset"), both("503"), both("429"), once, both("silence")];
    assert_eq!((run.status, runs(&run)), (Some(0), expected.concat()), "{}", run.stdout);
    assert_eq!(
        run.list("dependencies", &["target", "operation", "amplification", "at_least"]),
        ["127.0.0.1:8080 POST /orders 3 false"]
    );
    assert_eq!(run.list("findings", &["kind"]), NONE);
    assert!(run.report["dependencies"][0]["runs"][10]["timeout_ms"].as_f64() > Some(500.0));
    let junit = fs::read_to_string(lab.path("junit.xml")).unwrap();
    assert!(junit.contains(r#"tests="7""#) && !junit.contains("<failure") && !junit.contains("<error"), "{junit}");
    assert!(![&junit, &run.stdout, &run.stderr, &run.report.to_string()].iter().any(|text| text.contains("hunter2")));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_bug_is_one_finding_with_flags_that_show_it_again() {
    let (_servers, lab) = served();
    for (client, kind) in [("uncapped", "unbounded"), ("hasty", "no_delay"), ("stale", "crash_after_retry")] {
        let run =
            inject(&lab, &format!("--fault refused,503 --fail-on warning --junit junit.xml -- {CLIENT} {client}"));
        assert_eq!((run.status, run.warnings()), (Some(3), vec![kind.to_owned()]), "{}", run.stdout);
        if client == "uncapped" {
            crate::manual::assert_like_sample("inject", &run.stdout);
            assert!(run.stdout.contains("  retried by tries ("), "{}", run.stdout);
        }
        let finding = &run.report["findings"][0];
        assert_eq!(finding["faults"].to_string(), r#"["refused","503"]"#);
        assert!(fs::read_to_string(lab.path("junit.xml")).unwrap().contains(&format!(r#"type="{kind}""#)));
        let again = inject(&lab, &format!("{} -- {CLIENT} {client}", finding["reproduce"].as_str().unwrap()));
        assert_eq!((again.status, again.warnings(), runs(&again).len()), (Some(0), vec![kind.to_owned()], 1));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_ignored_bug_passes_and_is_counted() {
    let (_servers, lab) = served();
    fs::write(lab.path("quiet.toml"), "[[ignore]]\ntarget = \"*:8080\"\n").unwrap();
    let run = inject(&lab, &format!("--config quiet.toml --fault 503 --times 100 --fail-on warning -- {CLIENT} hasty"));
    assert_eq!((run.status, run.warnings()), (Some(0), vec![]), "{}", run.stdout);
    assert!(run.stdout.contains("The config ignores findings in 1 run."), "{}", run.stdout);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_next_call_is_no_retry_and_neither_is_another_replica() {
    let (_servers, lab) = served();
    let run = inject(&lab, &format!("--fault refused,503 -- {CLIENT} calls 0"));
    assert_eq!(run.list("findings", &["severity", "kind"]), ["info no_retry"]);
    let run = inject(&lab, &format!("--fault refused,503 --times 100 -- {CLIENT} calls 2"));
    assert_eq!(run.warnings(), NONE);
    assert_eq!(runs(&run), ["refused 100 gives_up 3", "503 100 gives_up 3"]);
    let run = inject(&lab, &format!("--fault 503 -- {CLIENT} hasty_then_more"));
    assert_eq!(runs(&run), ["503 1 recovers 1", "503 100 gives_up 8", "503 7 recovers 7"]);
    assert_eq!(
        (run.warnings(), run.list("dependencies", &["amplification", "at_least"])),
        (vec!["no_delay".into()], vec!["8 false".into()])
    );
    let run = inject(&lab, &format!("--fault refused,503 -- {CLIENT} replicas"));
    assert_eq!(runs(&run), ["refused 1 fails_over 1", "503 1 fails_over 1"]);
    assert_eq!(run.list("findings", &["kind"]), NONE);
    let run = inject(&lab, "--fault refused --times 1 -- curl -sf --retry 1 --retry-connrefused localhost:8080");
    assert!(run.stdout.contains("only one attempt was made to fail"), "{}", run.stdout);
    assert_eq!(runs(&run), ["refused 1 recovers 1"], "its other address is no replica");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn concurrent_calls_are_judged_one_by_one() {
    let (_servers, lab) = served();
    let run = inject(&lab, &format!("--fault refused,503 -- {CLIENT} crowd 2"));
    assert_eq!(
        runs(&run),
        ["refused 1 recovers 1", "refused 4000 gives_up 3", "503 1 recovers 1", "503 4000 gives_up 3"]
    );
    assert!(run.warnings().iter().all(|kind| kind == "herd"), "{}", run.stdout);
    assert!(inject(&lab, &format!("--fault 503 -- {CLIENT} crowd 1000")).warnings().contains(&"unbounded".into()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_later_request_is_tried_too() {
    let (_servers, lab) = served();
    let run = inject(&lab, &format!("--fault 503 -- {CLIENT} second"));
    assert_eq!(runs(&run), ["503 1 no_retry 1", "503 1 recovers 1", "503 100 no_cap 100"], "they share a helper");
    let run = inject(&lab, &format!("--fault 503 -- {LINELESS} second"));
    assert!(run.warnings() == ["unbounded"] && run.stdout.contains("1 other request"), "{}", run.stdout);
    let run = inject(&lab, &format!("--plan --each-request -- {LINELESS} second"));
    assert_eq!(run.list("plan", &["operation"]), ["GET /orders", "POST /orders"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_loop_behind_other_calls_or_a_quicker_command_is_found() {
    let (_servers, lab) = served();
    let run = inject(&lab, &format!("--fault refused -- {LINELESS} after_others"));
    assert_eq!(runs(&run), ["refused 1 no_retry 1", "refused 100 gives_up 20", "refused 200 no_cap 100"]);
    let flags = run.report["findings"][0]["reproduce"].as_str().unwrap();
    assert_eq!(inject(&lab, &format!("{flags} -- {LINELESS} after_others")).warnings(), ["unbounded"]);

    let script = "require 'net/http'\n\
        sleep 0.03 until (Net::HTTP.get(URI('http://127.0.0.1:8080/')) rescue ARGV == ['once'])\n";
    fs::write(lab.path("ask.rb"), script).unwrap();
    fs::write(lab.path("suite"), "ruby ask.rb once\nruby ask.rb again\n").unwrap();
    let plan = inject(&lab, "--commands suite --plan");
    assert!(plan.stdout.contains("Passed over 1 command") && plan.report["passed_over"][0].is_u64(), "{}", plan.stdout);
    let run = inject(&lab, "--commands suite --each-command --fault refused");
    assert_eq!((run.warnings(), run.report["passed_over"].to_string()), (vec!["unbounded".into()], "[]".into()));
    assert!(run.stdout.contains("in the command on line 2. To see it again: --each-command"), "{}", run.stdout);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn no_timeout_is_a_result_and_a_slow_loop_is_no_pass() {
    let (_servers, lab) = served();
    let run = inject(&lab, &format!("--fault silence --patience 2s --fail-on warning -- {CLIENT} patient"));
    assert_eq!((run.status, runs(&run)), (Some(0), vec!["silence 1 no_timeout 1".to_owned()]));
    assert_eq!(run.list("findings", &["severity", "kind"]), ["info no_timeout"]);
    let run = inject(
        &lab,
        &format!(
            "--fault reset --times 100 --patience 3s --no-hooks --fail-on warning --junit - -- {CLIENT} uncapped 0.5"
        ),
    );
    assert_eq!(
        (run.status, &run.report["dependencies"][0]["runs"][0]["reaction"]),
        (Some(4), &"still_retrying".into())
    );
    assert!(run.stdout.contains("<error") && run.stderr.contains("1 inconclusive run"), "{}", run.stdout);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_bystander_on_the_same_server_is_untouched() {
    let (_servers, lab) = served();
    let mut bystander = Background::shell(&lab, "bystander.log", &format!("{CLIENT} until done"));
    let run = inject(&lab, &format!("--fault refused,reset,503 --times 20 -- {CLIENT} uncapped"));
    assert_eq!(runs(&run), ["refused 20 recovers 20", "reset 20 recovers 20", "503 20 recovers 20"]);
    fs::write(lab.path("done"), "").unwrap();
    bystander.0.wait().unwrap();
    assert_eq!(fs::read_to_string(lab.path("bystander.log")).unwrap(), "0 of many\n");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn faults_end_with_retryscope_even_by_sigkill() {
    let (_servers, lab) = served();
    let mut injector = Background::shell(
        &lab,
        "log",
        &format!("$RETRYSCOPE inject --fault refused --times 1000 -- {CLIENT} persistent"),
    );
    eventually("a failure", || lab.path("failed").exists().then_some(()));
    injector.0.kill().unwrap();
    eventually("a success", || lab.path("served").exists().then_some(()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_daemon_never_loads_what_diverts() {
    const SOCKET_ADDRESS_HOOK: &str = "prog_type:\t18";
    let (_servers, lab) = served();
    let hooks = |of: &Background| {
        lab.shell(&format!("cat /proc/{}/fdinfo/*", of.0.id())).stdout.matches(SOCKET_ADDRESS_HOOK).count()
    };
    let site = Site::new(&lab, "shop", 10_066);
    assert_eq!(hooks(&site.start_daemon("")), 0);
    let injector = Background::shell(&lab, "log", &format!("$RETRYSCOPE inject --times 1000 -- {CLIENT} persistent"));
    eventually("a failure", || lab.path("failed").exists().then_some(()));
    assert_eq!(hooks(&injector), 8);
    lab.prepare(&format!("kill {}", injector.0.id()));
    eventually("a partial report", || {
        fs::read_to_string(lab.path("log")).ok().filter(|log| log.contains("stopped early"))
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn thirty_commands_on_three_dependencies_take_three() {
    let (_servers, lab) = served();
    let command =
        |n: u32| format!("curl -sf http://127.0.0.1:{}/ && sleep {}\n", 8080 + n % 3, if n >= 27 { 0.0 } else { 0.5 });
    fs::write(lab.path("suite"), format!("# one for each test\n{}", (0..30).map(command).collect::<String>())).unwrap();
    let run = inject(&lab, "--commands suite --fault refused");
    assert_eq!(
        run.list("dependencies", &["target", "line"]),
        ["127.0.0.1:8080 29", "127.0.0.1:8081 30", "127.0.0.1:8082 31"]
    );
    assert_eq!(runs(&run), ["refused 1 no_retry 1"; 3]);
    let plan = inject(&lab, "--plan -- sh -c 'echo >>ran; curl -s http://127.0.0.1:8081/ http://127.0.0.1:9/; true'");
    assert_eq!(
        (plan.list("plan", &["target"]), fs::read(lab.path("ran")).unwrap().len()),
        (vec!["127.0.0.1:8081".to_owned()], 2)
    );
    assert!(
        plan.stdout.contains("in up to 11 runs") && plan.stdout.contains("127.0.0.1:9, since it fails by itself"),
        "{}",
        plan.stdout
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_responder_has_its_peers_address() {
    let (_servers, lab) = served();
    lab.prepare("ip address add 192.0.2.7 dev lo; ip address add 2001:db8::7 dev lo");
    for host in ["192.0.2.7", "2001:db8::7", "::ffff:192.0.2.7"] {
        let run = inject(&lab, &format!("--show-output --fault 503 --times 1 -- {CLIENT} addresses {host}"));
        let seen: Vec<_> = run.stderr.lines().filter(|line| line.starts_with("saw")).collect();
        assert_eq!(seen, [200, 200, 503, 200].map(|status| format!("saw {status} {host} 8080 {host}")));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_server_that_the_command_starts_is_found_on_its_new_port() {
    let run = inject(&Lab::new(), &format!("--fault refused,503 --times 100 -- {CLIENT} own_server"));
    assert_eq!(runs(&run), ["refused 100 gives_up 3", "503 100 gives_up 3"]);
    assert_eq!(run.episodes(&["target", "error"]), ["127.0.0.1:* ECONNREFUSED", "127.0.0.1:* HTTP 503"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_call_site_on_a_kept_connection_is_a_point() {
    let (_servers, lab) = served();
    lab.prepare(&format!("gcc -O2 -g -Wall -Werror -o two_calls {SOURCES}/dialers/two_calls.c"));
    let run = inject(&lab, "--fault 503 -- ./two_calls");
    assert_eq!(runs(&run), ["503 1 no_retry 1", "503 1 recovers 1", "503 100 gives_up 5"]);
    assert_eq!(run.list("findings", &["kind", "call_site/line"]), ["no_delay 18", "no_retry 16"]);
    let flags = run.report["findings"][0]["reproduce"].as_str().unwrap();
    assert_eq!(flags, "--target 127.0.0.1:8080 --site two_calls.c:18 --fault 503 --times 100");
    assert_eq!(runs(&inject(&lab, &format!("{flags} -- ./two_calls"))), ["503 100 gives_up 5"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn redis_meets_its_own_error_and_the_faults_of_a_connection() {
    let lab = Lab::new();
    let _redis = lab.redis();
    let run = inject(&lab, &format!("-- {PEERS} redis_patiently"));
    let expected = ["refused", "reset", "redis-loading", "silence"]
        .map(|it| [format!("{it} 1 recovers 1"), format!("{it} 100 gives_up 3")]);
    assert_eq!((runs(&run), run.warnings()), (expected.concat(), vec![]));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_command_that_fails_untouched_is_not_judged() {
    let (_servers, lab) = served();
    fs::write(lab.path("stale.xml"), "<testsuites/>").unwrap();
    let run = inject(&lab, "--junit stale.xml -- sh -c 'exit 7' hunter2");
    assert_eq!(fs::read_to_string(lab.path("stale.xml")).unwrap(), "");
    assert!(run.status == Some(125) && run.stderr.contains("sh fails untouched, with status 7"), "{}", run.stderr);
    let run = inject(&lab, &format!("--fault 503 --times 1 -- sh -c '{CLIENT} careful && mkdir once'"));
    assert_eq!((runs(&run), run.warnings()), (vec!["503 1 unsteady 1".to_owned()], vec![]));
    let run = inject(&lab, "--fail-on warning --junit - -- true");
    assert!(run.status == Some(4) && run.stdout.contains(r#"errors="1""#), "{}", run.stdout);
    assert!(
        inject(&lab, &format!("--target '*:1' -- {CLIENT} hasty")).stderr.contains("match none of 1 injection point")
    );
    inject(&lab, "--commands missing").assert_refused("cannot read missing");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_baseline_accepts_what_it_finds() {
    let (_server, lab) = served();
    let gated = |flag| inject(&lab, &format!("--fault 503 --fail-on warning {flag} accepted -- {CLIENT} hasty"));
    let (first, second) = (gated("--write-baseline"), gated("--baseline"));
    assert_eq!((first.status, first.warnings()), (Some(0), vec!["no_delay".into()]), "{}", first.stderr);
    assert_eq!((second.status, second.list("findings", &["accepted"])), (Some(0), vec!["true".into()]));
    assert!(second.stdout.contains("nothing new"), "{}", second.stdout);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_responder_serves_only_what_was_diverted_to_it() {
    let (_server, lab) = served();
    let run = inject(&lab, &format!("--show-output --plan -- {CLIENT} uninvited"));
    assert!(run.stderr.contains("turned away") && !run.stderr.contains("let in"), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_replica_that_only_the_rehearsal_reaches_is_named() {
    let lab = Lab::new();
    let _server = lab.serve("python3 -m http.server 8080");
    let run = inject(&lab, "-- sh -c 'mkdir first && host=127.0.0.1 || host=127.0.0.2; curl -s $host:8080'");
    assert_eq!(run.list("unreached", &["target"]), ["127.0.0.2:8080"], "{}", run.stdout);
    assert!(run.stdout.contains("no peer could be made to fail"), "{}", run.stdout);
}
