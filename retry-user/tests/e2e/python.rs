//! Python's lines, read by the probes with no hook.

use serde_json::Value;

use crate::harness::{Lab, Run, SOURCES};
use crate::site::{Site, eventually};

/// Debian's is static, stripped and at a fixed address, and has the libraries that the tests use.
pub const DEBIAN: &str = "/usr/bin/python3";

/// Those whose frames can be read, or the others.
pub fn interpreters(are_known: bool) -> Vec<String> {
    let all = std::env::var("RETRYSCOPE_TEST_PYTHONS").expect("this test needs every Python: run `cargo xtask test`");
    let is_known = |path: &&str| (9..=14).contains(&path.rsplit('.').next().unwrap().parse().unwrap());
    let found: Vec<_> = all.split(':').filter(|path| is_known(path) == are_known).map(str::to_owned).collect();
    assert_eq!(found.len(), if are_known { 6 } else { 2 }, "{all}");
    found
}

/// The program has printed its stack.
#[track_caller]
fn assert_same_stack(run: &Run, python: &str) {
    assert_eq!(run.episodes(&["attempts"]), ["25"], "{python}");
    let show = |frame: &Value| {
        let name = frame["function"].as_str().unwrap().rsplit('.').next().unwrap();
        format!("{name} {}:{}", frame["file"].as_str().unwrap(), frame["line"])
    };
    let stack: Vec<_> = run.report["episodes"][0]["stack"].as_array().unwrap().iter().map(show).collect();
    assert_eq!(stack, serde_json::from_str::<Vec<String>>(&run.stdout).unwrap(), "{python}");
}

fn retrier(lab: &Lab, way: &str) -> Run {
    lab.observe(&format!("{DEBIAN} {SOURCES}/retriers.py {way}"))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_version_has_the_stack_that_python_itself_sees_though_it_has_gone() {
    let lab = Lab::new();
    for python in interpreters(true).into_iter().chain([DEBIAN.into()]) {
        for place in ["main", "thread"] {
            assert_same_stack(&lab.observe(&format!("exec {python} {SOURCES}/frames.py {place} 0")), &python);
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_version_that_is_not_known_has_its_script_and_a_word_from_the_doctor() {
    let lab = Lab::new();
    for python in interpreters(false) {
        let run = lab.observe(&format!("exec {python} {SOURCES}/frames.py main 0"));
        assert_eq!(run.episodes(&["attempts", "call_site/line", "stack"]), ["25 null []"], "{python}");
        assert!(run.stderr.contains("Python's frames could not be read"), "{}", run.stderr);
        let doctor = lab.shell(&format!("PATH=$(dirname {python}):$PATH $RETRYSCOPE doctor"));
        assert!(doctor.status == Some(0) && doctor.stdout.contains("python3 is not a version"), "{}", doctor.stdout);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_interpreter_in_a_container_has_its_lines_and_no_source_from_outside() {
    let lab = Lab::new();
    let inside =
        format!("mount -t tmpfs none /mnt; cp {DEBIAN} /mnt/python; exec /mnt/python {SOURCES}/frames.py main 3");
    let run = lab.observe(&format!("PYTHONHOME=/usr unshare --mount --pid --fork sh -c '{inside}'"));
    assert_same_stack(&run, "contained");
    assert_eq!(run.episodes(&["call_site/source"]), ["null"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_helpers_loop_is_named_with_its_caller_and_so_is_a_library() {
    let lab = Lab::new();
    let marks = |run: &Run| {
        ["call_site", "retried_by/frame", "retried_by/called_from"].map(|it| run.mark(&format!("/episodes/0/{it}")))
    };
    let run = retrier(&lab, "sleeping");
    assert_eq!(marks(&run), ["site", "loop", "sleeping"]);
    assert_eq!(
        run.episodes(&["retried_by/evidence", "call_site/source"]),
        [r#"shown return urlopen(os.environ["…"])"#]
    );

    let run = retrier(&lab, "from_two_lines");
    let callers = [0, 1].map(|place| run.mark(&format!("/findings/{place}/retried_by/called_from")));
    assert_eq!(callers, ["first", "second"], "{}", run.stderr);

    let run = retrier(&lab, "library");
    assert_eq!(run.mark("/findings/0/retried_by/called_from"), "library");
    assert!(run.stderr.contains("  retried by urllib3 `Retry`, from library ("), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_daemon_names_the_line_and_the_loop() {
    let lab = Lab::new();
    let site = Site::new(&lab, "shop", 10_066);
    site.configure("findings.no_backoff.attempts = 3\n");
    let _daemon = site.start_daemon("");
    // On a busy machine a short episode may be stored before its stacks have been read.
    let (run, place) = eventually("the loop", || {
        site.run_script(&format!("{DEBIAN} {SOURCES}/retriers.py sleeping"));
        let run = site.findings("");
        let place = run.report["findings"].as_array()?.iter().position(|it| it["retried_by"].is_object())?;
        Some((run, place))
    });
    let marks = ["call_site", "retried_by/frame"].map(|it| run.mark(&format!("/findings/{place}/{it}")));
    assert_eq!(marks, ["site", "loop"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn other_lines_and_other_tests_are_other_calls() {
    let lab = Lab::new();
    assert_eq!(retrier(&lab, "three_lines").episodes(&["attempts"]), [""; 0]);
    let lines = "import socket\n".to_owned() + &"socket.socket().connect_ex(('127.0.0.1', 8080))\n".repeat(60);
    std::fs::write(lab.path("lines.py"), lines).unwrap();
    assert_eq!(lab.observe("python3 lines.py").episodes(&["attempts"]), [""; 0], "too many to be sent singly");
    assert_eq!(retrier(&lab, "through_a_pool").episodes(&["attempts"]), ["4"], "no runner has called that function");
    let tests = "import pytest, time, urllib.request\n\
        def ask():\n    with pytest.raises(OSError): urllib.request.urlopen('http://127.0.0.1:8080')\n\
        @pytest.mark.parametrize('n', range(60))\ndef test_once(n): ask()\n\
        class TestOrders:\n    def test_again(self):\n        for _ in range(3): ask(); time.sleep(0.03)\n";
    std::fs::write(lab.path("test_shop.py"), tests).unwrap();
    let run = lab.observe(&format!("{DEBIAN} -m pytest -q"));
    let named = "3 test test_shop.py::TestOrders::test_again";
    assert_eq!(run.episodes(&["attempts", "context/kind", "context/name"]), [named], "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_librarys_default_is_one_finding_however_many_tests_meet_it() {
    let lab = Lab::new();
    let test =
        |port| format!("def test_{port}():\n    with pytest.raises(OSError): s.get('http://127.0.0.1:{port}')\n");
    let head = "import pytest, requests\ns = requests.Session()\ns.mount('http://', requests.adapters.HTTPAdapter(max_retries=3))\n";
    std::fs::write(lab.path("test_shop.py"), head.to_owned() + &(8080..8090).map(test).collect::<String>()).unwrap();
    let run = lab.observe(&format!("{DEBIAN} -m pytest -q"));
    assert_eq!(run.list("findings", &["kind", "episodes", "retried_by/library"]), ["no_delay 10 urllib3 `Retry`"]);
}
