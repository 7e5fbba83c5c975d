//! `inject` on whole test suites, as their runners run them. `depot/README.md` describes the suite.

use std::fs;

use crate::harness::{Lab, Run};
use crate::inject::{SOURCES, inject};
use crate::site::{Background, eventually};

const PYTEST: &str = "/usr/bin/python3 -m pytest -q -p no:cacheprovider";
const JUNIT: &str = "/usr/share/java/junit-platform-console.jar:/usr/share/java/junit-jupiter-engine.jar";
const BUGS: [&str; 13] = [
    "crashes crash_after_retry",
    "drained changed_body",
    "endless_429 unbounded",
    "endless_backoff unbounded",
    "endless_queue unbounded",
    "endless_state unbounded",
    "impatient ignores_retry_after",
    "leaks leak",
    "new_key unsafe_retry",
    "no_wait no_delay",
    "retries_403 permanent_error",
    "spins tight_loop",
    "spins unbounded",
];

struct Depot {
    lab: Lab,
    _servers: [Background; 2],
}

impl Depot {
    fn new(language: &str) -> Self {
        let lab = Lab::new();
        lab.certify();
        lab.prepare(&format!("cp {SOURCES}/depot/{language}/* ."));
        let peers =
            Background::shell(&lab, "peers.log", &format!("env CERT=cert.pem python3 {SOURCES}/depot/depot_peers.py"));
        eventually("the peers", || std::net::TcpStream::connect("127.0.0.1:8081").ok());
        Self { _servers: [peers, lab.redis()], lab }
    }

    fn inject(&self, arguments: &str) -> Run {
        let trust = "export CERT=$PWD/cert.pem NODE_EXTRA_CA_CERTS=$PWD/cert.pem GOPATH=$PWD/go";
        self.lab.shell(&format!("{trust}; $RETRYSCOPE inject --json report.json {arguments}"))
    }

    /// Every bug is found at a line of the depot, and nothing else.
    fn assert_all_found(&self, arguments: &str) -> Run {
        let run = self.inject(arguments);
        assert_eq!(warnings(&run), BUGS, "{}{}", run.stderr, run.stdout);
        let files = run.list("findings", &["severity", "call_site/file"]);
        assert!(
            files.iter().all(|it| it.starts_with("info") || it.to_lowercase().contains("depot.")),
            "{}",
            run.stdout
        );
        let left_out = run.list("left_out", &["test", "reason"]);
        assert!(matches!(&left_out[..], [only] if only.ends_with("broken it fails untouched")), "{left_out:?}");
        run
    }
}

/// `leaks leak`, without what the runner puts before a test's name.
fn warnings(run: &Run) -> Vec<String> {
    let all = run.list("findings", &["severity", "context/name", "kind"]);
    let mut found: Vec<_> = (all.iter().filter(|it| !it.starts_with("info")))
        .filter_map(|it| it.split_once(' ')?.1.rsplit(['#', ':']).next())
        .map(|it| it.trim_start_matches("test_").trim_start_matches("Test_").to_owned())
        .collect();
    found.sort();
    found
}

/// The quick faults that bring out every bug.
const QUICK: &str = "--fault refused,429,403,lost-reply,redis-loading";

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn pytest_gets_each_bug_with_its_test_and_one_command_that_shows_it_again() {
    let depot = Depot::new("python");
    let run = depot.assert_all_found(&format!("{QUICK} --fail-on warning --junit junit.xml -- {PYTEST}"));
    assert_eq!(run.status, Some(3));
    for words in
        ["With the fault refused, the test failed with KeyError in", "Left out: the test test_depot.py::test_broken"]
    {
        assert!(run.stdout.contains(words), "{}", run.stdout);
    }
    assert!(fs::read_to_string(depot.lab.path("junit.xml")).unwrap().contains("<skipped"));
    let deadline = run.report["dependencies"].as_array().unwrap().iter().find(|it| it["operation"] == "GET /gate");
    assert!((25..=33).contains(&deadline.unwrap()["amplification"].as_u64().unwrap()), "30 s, at 1 s each");

    let flags = run.list("findings", &["kind", "reproduce"]);
    let flags = flags.iter().find_map(|it| it.strip_prefix("crash_after_retry ")).unwrap();
    let again = depot.inject(&format!("{flags} --show-output -- {PYTEST}"));
    assert_eq!(warnings(&again), [BUGS[0]], "{}", again.stderr);
    assert!(again.stderr.contains("1 passed, 16 skipped") && !again.stderr.contains("16 passed"), "{}", again.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn shards_divide_the_points_and_jobs_find_what_one_does() {
    let depot = Depot::new("python");
    let plan = |flags| depot.inject(&format!("--plan {flags} -- {PYTEST}")).list("plan", &["test"]);
    let (first, second) = (plan("--shard 1/2"), plan("--shard 2/2"));
    assert!(first.len() + second.len() == 16 && first.iter().all(|it| !second.contains(it)), "{first:?} {second:?}");
    let tests = "--test test_depot.py::test_no_wait --test test_depot.py::test_leaks";
    let run = depot.inject(&format!("--jobs 2 {tests} --fault refused --times 100 -- {PYTEST}"));
    assert_eq!(warnings(&run), ["leaks leak", "no_wait no_delay"], "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_fixture_gets_no_fault_and_a_runner_that_stops_at_a_failure_is_run_again() {
    let depot = Depot::new("python");
    let tests = "import depot, pytest, unittest\n\
        @pytest.fixture(autouse=True)\ndef warm(): depot.send('GET', depot.ROUTES + '/warm')\n\
        class Cases(unittest.TestCase):\n    def tearDown(self): depot.send('GET', depot.ROUTES + '/tidy')\n    def test_a(self): depot.weigh()\n    def test_b(self): depot.file_manifest()\n";
    fs::write(depot.lab.path("test_depot.py"), tests).unwrap();
    for runner in [&format!("{PYTEST} -x"), "/usr/bin/python3 -m unittest -f"] {
        let run = depot.inject(&format!("--fault refused --times 100 -- {runner}"));
        assert_eq!(run.list("plan", &["operation"]), ["GET /weight", "PUT /manifest"], "{}", run.stderr);
        assert_eq!(run.warnings(), ["leak", "no_delay"], "{}", run.stderr);
    }
    let keeping = "import depot, os, requests\nsession = requests.Session()\n\
        def get(): return session.get(depot.BILLING, verify=os.environ['CERT'])\nget()\ndef test_a(): get()\n";
    fs::write(depot.lab.path("test_depot.py"), keeping).unwrap();
    assert_eq!(depot.inject(&format!("--plan -- {PYTEST}")).list("plan", &["operation"]), ["GET /"], "inside TLS");
    let mocking = "import depot\ndef test_a(monkeypatch): monkeypatch.setattr('time.sleep', id); depot.list_vans()\n";
    fs::write(depot.lab.path("test_depot.py"), mocking).unwrap();
    let run = depot.inject(&format!("--fault 429 -- {PYTEST}"));
    assert_eq!(run.list("findings", &["severity", "kind"]), ["info ignores_retry_after", "info no_delay"]);
    let run = inject(&depot.lab, &format!("--test missing -- {PYTEST}"));
    assert!(run.status == Some(125) && run.stderr.contains("--test names no test"), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn node_test() {
    let depot = Depot::new("node");
    depot.assert_all_found(&format!("{QUICK} -- node --test depot.test.js"));
    let run = depot.inject("--test sound_key --fault silence -- node --test depot.test.js");
    assert_eq!(crate::inject::runs(&run)[0], "silence 1 recovers 1", "fetch, inside TLS");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn go_test() {
    Depot::new("go").assert_all_found(&format!("{QUICK} -- go test ./..."));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn junit() {
    let depot = Depot::new("java");
    depot.lab.prepare(&format!("javac -nowarn -cp {JUNIT} *.java"));
    let java =
        format!("java -XX:TieredStopAtLevel=1 -cp .:{JUNIT} org.junit.platform.console.ConsoleLauncher -c DepotTest");
    // The JDK's client connects twice for each attempt, which would make the queue's loop tight.
    depot.assert_all_found(&format!("{} -- {java}", QUICK.replace("refused", "reset")));
}
