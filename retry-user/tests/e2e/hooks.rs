//! `--hooks`, in real Python, Node and Java programs whose comments mark the lines to be named.

use crate::harness::{Lab, Run, SOURCES, URL};
use crate::python::{DEBIAN, interpreters};
use crate::site::{Background, eventually, get};

const JUNIT4: &str = "/usr/share/java/junit4.jar";
const JUNIT5: &str = "/usr/share/java/junit-platform-console.jar:/usr/share/java/junit-jupiter-engine.jar";

/// With a server that answers 503.
fn lab() -> (Lab, Background) {
    let lab = Lab::new();
    let server = Background::shell(&lab, "server.log", "python3 \"$PROGRAMS\" serving 503 sleep 300");
    eventually("the server", || get(URL, &[]));
    (lab, server)
}

/// In the script, `$H` is the folder of the programs.
fn hooked(lab: &Lab, script: &str) -> Run {
    std::fs::write(lab.path("script"), format!("H={SOURCES}/hooks; export PYTHONDONTWRITEBYTECODE=1\n{script}"))
        .unwrap();
    let run =
        lab.retryscope(&["run", "--hooks", "--json", "report.json", "--record", "recording", "--", "sh", "script"]);
    assert_eq!(run.report["lost_events"], 0, "{}", run.stderr);
    run
}

fn java_lab() -> (Lab, Background) {
    let (lab, server) = lab();
    lab.prepare(&format!("cp {SOURCES}/hooks/java/* .; javac -nowarn -cp {JUNIT4}:{JUNIT5} *.java"));
    (lab, server)
}

fn site_and_loop(run: &Run) -> [String; 2] {
    ["call_site", "retried_by/frame"].map(|frame| run.mark(&format!("/episodes/0/{frame}")))
}

#[track_caller]
fn assert_crashes(run: &Run, class: &str) {
    assert_eq!(run.warnings(), ["crash_after_retry"], "{}", run.stderr);
    assert_eq!(run.episodes(&["exception/type"]), [class]);
    assert_eq!(run.mark("/findings/0/exception/thrown_at"), "throws");
}

#[track_caller]
fn assert_gives_up(run: &Run) {
    assert_eq!((run.status, run.warnings()), (Some(1), Vec::new()), "{}", run.stderr);
    assert_eq!(run.episodes(&["outcome", "exception/is_fault"]), ["gave_up false"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn asyncio_has_its_lines_tasks_and_requests_in_every_version() {
    let (lab, _server) = lab();
    for python in interpreters(true) {
        let run = hooked(&lab, &format!("{python} $H/python/asyncio_loop.py"));
        assert_eq!(run.episodes(&["attempts"]), ["5"], "{python}");
        assert_eq!(site_and_loop(&run), ["site", "loop"], "{python}");
        let run = hooked(&lab, &format!("{python} $H/python/asyncio_server.py visit"));
        assert_eq!(run.episodes(&["attempts", "context/name", "evidence"]), ["3 GET /checkout shown"; 4], "{python}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn python_tests_have_their_runners_names() {
    let (lab, _server) = lab();
    for (runner, name) in [
        ("pytest -q -p no:cacheprovider", "test_stock.py::Stock::test_retries"),
        ("unittest", "test_stock.Stock.test_retries"),
    ] {
        let run = hooked(&lab, &format!("cp $H/python/test_stock.py .; {DEBIAN} -m {runner}"));
        assert_eq!(run.episodes(&["attempts", "context/name"]), [format!("5 {name}")], "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_retry_path_that_throws_is_a_crash_and_passing_the_error_on_is_not() {
    let (lab, _server) = java_lab();
    assert_crashes(&hooked(&lab, "python3 $H/python/backoff_overflows.py"), "OverflowError");
    let replayed = lab.retryscope(&["replay", "recording"]).stdout;
    assert!(replayed.contains("OverflowError") && !replayed.contains("out of range"), "{replayed}");
    assert_crashes(&hooked(&lab, "node $H/node/backoff_throws.cjs"), "TypeError");
    assert_crashes(&hooked(&lab, "java Client overflow $URL"), "java.lang.IllegalArgumentException");
    for program in
        ["python3 $H/python/passes_error_on.py", "node $H/node/passes_error_on.cjs", "java Client pass-on $URL"]
    {
        assert_gives_up(&hooked(&lab, program));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn node_has_its_lines_tests_and_requests() {
    let (lab, _server) = lab();
    for program in ["fetch_loop.cjs", "http_loop.mjs"] {
        let run = hooked(&lab, &format!("node $H/node/{program}"));
        assert_eq!(
            (run.episodes(&["attempts"]), site_and_loop(&run)),
            (vec!["4".into()], ["site", "loop"].map(Into::into))
        );
    }
    let run = hooked(&lab, "node --test $H/node/suite.cjs");
    assert_eq!(run.episodes(&["attempts", "context/name"]), ["4 orders > retries"], "{}", run.stderr);
    let visits = "until curl -s 127.0.0.1:8081/; do sleep 1; done; curl -sZ '127.0.0.1:8081/{checkout,page}#[1-4]'";
    let run = hooked(&lab, &format!("PORT=8081 node $H/node/server.cjs & {visits}; curl -s 127.0.0.1:8081/quit; wait"));
    let mut episodes = run.episodes(&["target", "attempts", "context"]);
    episodes.retain(|episode| episode.contains(":8080"));
    assert_eq!(episodes, [r#"127.0.0.1:8080 3 {"kind":"request","name":"GET /checkout"}"#; 4], "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn java_has_its_lines_and_tests() {
    let (lab, _server) = java_lab();
    assert_eq!(site_and_loop(&hooked(&lab, "java Client helper $URL")), ["site", "loop"]);
    let run = hooked(&lab, "java Client http-client $URL");
    assert_eq!((run.episodes(&["attempts"]), run.mark("/episodes/0/call_site")), (vec!["30".into()], "send".into()));
    assert_eq!(hooked(&lab, "java Client three-lines $URL").episodes(&["attempts"]), [""; 0]);
    for (class, runner) in [
        ("JUnit4Cases", format!("{JUNIT4} org.junit.runner.JUnitCore")),
        ("JUnit5Cases", format!("{JUNIT5} org.junit.platform.console.ConsoleLauncher -c")),
    ] {
        let run = hooked(&lab, &format!("java -cp .:{runner} {class}"));
        let named = [format!("30 {class}#retries"), format!("5 {class}#overflows")];
        assert_eq!(run.episodes(&["attempts", "context/name"]), named, "{}{}", run.stdout, run.stderr);
        assert!(run.warnings().contains(&"crash_after_retry".into()), "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_users_own_settings_are_kept_and_without_the_flag_nothing_is_changed() {
    let lab = Lab::new();
    lab.prepare(
        "mkdir own; echo 'print(1)' >own/sitecustomize.py; echo 'console.log(2)' >own.cjs
         echo 'class Own { public static void main(String[] a) { System.out.println(System.getProperty(\"own\")); } }' >Own.java",
    );
    let own = "PYTHONPATH=own NODE_OPTIONS='--require ./own.cjs' JAVA_TOOL_OPTIONS=-Down=3";
    let programs = format!("{DEBIAN} -c pass; node -e 0; java Own.java; echo ${{PYTHONPATH%%/python:own}}");
    let run = lab.shell(&format!(
        "umask 077; {own} SUDO_UID=65534 SUDO_GID=65534 $RETRYSCOPE run --hooks -- sh -c '{programs}'"
    ));
    let folder = run.stdout.strip_prefix("1\n2\n3\n").expect(&run.stderr).trim();
    assert!(folder.contains("retryscope-hooks") && !std::fs::exists(folder).unwrap(), "{folder}");
    assert_eq!(lab.shell("$RETRYSCOPE run -- env").stdout, lab.shell("env").stdout);
    lab.retryscope(&["run", "--hooks", "--probes", "sockets", "--", "true"]).assert_refused("needs the syscalls probe");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_report_says_when_hooks_would_have_told_more() {
    let (lab, _server) = lab();
    let program = format!("node {SOURCES}/hooks/node/fetch_loop.cjs");
    assert!(lab.observe(&program).stderr.contains("With --hooks, retries in Node"));
    assert!(!hooked(&lab, &program).stderr.contains("With --hooks"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_process_that_is_left_running_can_still_start_node() {
    let lab = Lab::new();
    let later = "until [ -e over ]; do sleep 0.1; done; node -p 'process.env.PYTHONPATH' >out 2>&1; mv out done";
    hooked(&lab, &format!("({later}) >/dev/null 2>&1 &"));
    lab.prepare("touch over");
    let printed = eventually("node", || std::fs::read_to_string(lab.path("done")).ok());
    std::fs::remove_dir_all(printed.trim().strip_suffix("/python").expect(&printed)).unwrap();
}
