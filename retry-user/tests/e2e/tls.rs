//! TLS from its records alone, and with its plaintext.

use crate::harness::{Lab, RETRYSCOPE, Run, SOURCES};
use crate::protocols::{NONE, STORY};
use crate::servers::PEERS;
use crate::site::{Background, Site, eventually};

const CURL: &str = "curl -sf --cacert cert.pem https://127.0.0.1:8080";
const GO_CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/client.go");

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn records_show_a_reset_a_close_and_silence() {
    for version in ["TLSv1_2", "TLSv1_3"] {
        let lab = Lab::new();
        let _server = lab.peer_server(&format!("https_server {version}"));
        for (fault, error) in [("reset", "ECONNRESET"), ("close", "closed"), ("hang", "timeout")] {
            let expected = [format!("connect {error} 3 recovered")];
            assert_eq!(lab.peer(&format!("https_client /{fault}")).episodes(STORY), expected, "{version}");
        }
        // curl reads the end of the stream twice, and says its own goodbye after it.
        let run = lab.observe(&format!("{CURL}/close --retry 2 --retry-all-errors --retry-delay 1"));
        assert_eq!(run.episodes(STORY), ["connect closed 3 recovered"], "{version}");
        let run = lab.observe(&format!("for n in $(seq 20); do {CURL}; done; {PEERS} https_client / 50"));
        assert_eq!(run.list("targets", &["attempts", "failures"]), ["70 0"], "{version}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn records_show_a_failed_handshake() {
    let lab = Lab::new();
    let server = lab.peer_server("https_server TLSv1_2");
    for (flags, error) in [("--tlsv1.3", "protocol_version"), ("", "unknown_ca")] {
        let run = lab.observe(&format!("for n in $(seq 5); do curl -s {flags} https://127.0.0.1:8080; done"));
        assert_eq!(run.episodes(STORY), [format!("connect tls {error} 5 gave_up")]);
        assert_eq!(run.warnings(), ["permanent_error"]);
    }
    let run = lab.observe("for n in $(seq 5); do openssl s_client -connect 127.0.0.1:8080 </dev/null; done");
    assert_eq!(run.episodes(STORY), NONE);
    drop(server);
    let _server = lab.peer_server("queue_server");
    let run = lab.observe(&format!("for n in $(seq 5); do {CURL}; done"));
    assert_eq!(run.episodes(STORY), ["connect tls not_spoken 5 gave_up"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn plaintext_shows_the_status_and_the_request() {
    let lab = Lab::new();
    let _server = lab.peer_server("https_server");
    let observe = |script: &str| lab.observe_with("sockets,syscalls,tls", script);
    let run = observe(&format!("until {CURL}/busy; do sleep 0.05; done"));
    assert_eq!(run.episodes(STORY), ["GET /busy HTTP 503 3 recovered"]);
    for (fault, error) in [("busy", "HTTP 503"), ("close", "closed"), ("hang", "timeout")] {
        let run = observe(&format!("{PEERS} https_client /{fault}"));
        assert_eq!(run.episodes(STORY), [format!("POST /{fault} {error} 3 recovered")]);
    }
    assert_eq!(observe(&format!("{PEERS} https_client / 50")).list("targets", &["attempts", "failures"]), ["50 0"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn go_is_read_stripped_or_not_and_runs_to_its_end() {
    let lab = Lab::new();
    let _server = lab.peer_server("https_server");
    for flags in ["", "-ldflags=-s"] {
        lab.prepare(&format!("CGO_ENABLED=0 go build {flags} -o client {GO_CLIENT}"));
        let run = lab.observe_with("sockets,tls", "SSL_CERT_FILE=cert.pem ./client https://127.0.0.1:8080/busy");
        assert_eq!(
            (run.status, run.episodes(STORY)),
            (Some(0), vec!["GET /busy HTTP 503 3 recovered".to_owned()]),
            "{flags}"
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_library_that_only_a_container_has_is_found() {
    let lab = Lab::new();
    let _server = lab.peer_server("https_server");
    lab.prepare("mkdir root; cp -L --parents /bin/sh /bin/sleep /usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*') root; cp cert.pem root");
    // A container's first process has its libraries probed, and here it is given the time.
    let run = lab.observe_with(
        "sockets,tls",
        &format!("chroot root /bin/sh -c '/bin/sleep 3; until /usr/bin/{CURL}/busy; do :; done'"),
    );
    assert_eq!(run.episodes(STORY), ["GET /busy HTTP 503 3 recovered"]);
}

impl Lab {
    /// With the default probes.
    fn observe_all(&self, flags: &str, script: &str) -> Run {
        std::fs::write(self.path("script"), script).unwrap();
        self.shell(&format!("$RETRYSCOPE run {flags} --json report.json -- sh -ec \"$(cat script)\""))
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn gnutls_and_rustls_are_read_with_no_flag() {
    let lab = Lab::new();
    let _server = lab.peer_server("https_server");
    let wget = "until wget -q --ca-certificate cert.pem https://127.0.0.1:8080/busy; do sleep 0.05; done";
    let rustls = std::path::Path::new(RETRYSCOPE).with_file_name("examples/rustls_client");
    for script in [wget, rustls.to_str().unwrap()] {
        let run = lab.observe_all("", script);
        assert_eq!(run.episodes(STORY), ["GET /busy HTTP 503 3 recovered"], "{}", run.stderr);
        assert_eq!(run.list("targets", &["replies", "unread_attempts"]), ["read 0"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_jvm_is_read_under_hooks_and_is_otherwise_reported_as_unread() {
    let lab = Lab::new();
    let _server = lab.peer_server("https_server");
    lab.prepare(&format!(
        "cp {SOURCES}/hooks/java/Secure.java .; javac Secure.java
         keytool -importcert -noprompt -file cert.pem -keystore trusted -storepass secret"
    ));
    let java = "java -Djavax.net.ssl.trustStore=trusted -Djavax.net.ssl.trustStorePassword=secret Secure";
    for kind in ["socket", "engine"] {
        let run = lab.observe_all("--hooks", &format!("{java} {kind} https://127.0.0.1:8080/busy"));
        assert_eq!(run.episodes(STORY), ["GET /busy HTTP 503 3 recovered"], "{}", run.stderr);
        assert_eq!(run.mark("/episodes/0/call_site"), kind);
    }
    let run = lab.observe_all("", &format!("{java} socket https://127.0.0.1:8080/busy"));
    assert_eq!(run.list("targets", &["replies", "unread_attempts"]), ["opaque_tls 3"]);
    assert!(
        run.stderr.contains("the outcome of 3 attempts is unknown") && run.stderr.contains("--hooks"),
        "{}",
        run.stderr
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn programs_that_switch_stacks_or_run_under_seccomp_are_read_and_unharmed() {
    let lab = Lab::new();
    let _server = lab.peer_server("https_server");
    let python = format!("/usr/bin/python3 {SOURCES}/coroutines.py");
    let run = lab.observe_all("", &format!("{python} seccomp 8080; ruby {SOURCES}/fibers.rb 8080"));
    assert_eq!(run.stdout, "seccomp is unharmed\nruby is unharmed\n", "{}", run.stderr);
    assert_eq!(run.list("targets", &["attempts", "replies"]), ["6 read"], "{}", run.stderr);
    assert!(run.report["targets"][0]["failures"].as_u64() >= Some(4), "{}", run.stderr);
    // Greenlets share their stack's addresses, so the probes may lose a call in which one has given way to another.
    let run = lab.observe_all("", &format!("{python} gevent 8080"));
    assert_eq!((&*run.stdout, run.list("targets", &["attempts"])), ("gevent is unharmed\n", vec!["3".into()]));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rejected_certificate_is_permanent_under_tls_1_3() {
    let lab = Lab::new();
    let server = lab.peer_server("https_server");
    let node = "require('tls').connect(8080, '127.0.0.1').on('error', () => process.exit(1))";
    let run = lab.observe_all("", &format!("for n in 1 2 3 4 5 6 7; do node -e \"{node}\" || true; done"));
    assert_eq!(
        (run.episodes(STORY), run.warnings()),
        (vec!["connect tls unknown_ca 7 gave_up".into()], vec!["permanent_error".into()]),
        "{}",
        run.stderr
    );
    drop(server);
    let _server = lab.serve("openssl s_server -quiet -www -accept 8080 -cert cert.pem -key key.pem -Verify 1");
    let run = lab.observe_all("", &format!("for n in 1 2 3 4 5; do {CURL} || true; done"));
    assert_eq!(
        (run.episodes(STORY), run.warnings()),
        (vec!["connect tls alert 5 gave_up".into()], vec!["permanent_error".into()])
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_is_not_read_is_no_goodput_and_a_burst_of_it_draws_a_note() {
    let lab = Lab::new();
    let _server = lab.peer_server("https_server");
    let run = lab.observe(&format!("{PEERS} https_client / 200"));
    let fields = ["attempts", "unread_attempts", "replies", "load/goodput_per_s"];
    assert_eq!(run.list("targets", &fields), ["200 200 opaque_tls 0.0"]);
    assert_eq!(run.list("findings", &["severity", "kind"]), ["info unread_burst"]);
}

/// The library is a copy, which no other test probes.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_busy_outsider_has_the_probes_taken_off_its_library_and_the_command_is_still_read() {
    let lab = Lab::new();
    let _server = lab.peer_server("https_server");
    lab.prepare("mkdir lib; cp /usr/lib/*-linux-gnu/libssl.so.3 lib");
    let client = format!("env LD_LIBRARY_PATH=$PWD/lib {PEERS}");
    let command = format!("$RETRYSCOPE -v run --json report.json -- {client} https_on_cue /busy");
    let mut run = Background::shell(&lab, "run.log", &command);
    let await_log = |words: &str| {
        eventually(words, || std::fs::read_to_string(lab.path("run.log")).ok().filter(|it| it.contains(words)))
    };
    await_log("/lib/libssl.so.3\" for all");
    let _outsider = Background::shell(&lab, "outsider.log", &format!("{client} tls_in_memory"));
    await_log("no longer probing TLS for all");
    lab.prepare("touch cue");
    run.0.wait().unwrap();
    assert_eq!(lab.shell("cat run.log >&2").episodes(STORY), ["POST /busy HTTP 503 3 recovered"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_daemon_reads_a_loop_that_gives_it_reason_to() {
    let lab = Lab::new();
    let (_server, site) = (lab.peer_server("https_server"), Site::new(&lab, "billing", 10066));
    let _daemon = site.start_daemon("");
    let script = format!("echo $$ >{}/cgroup.procs; exec {PEERS} https_for_ever /403", site.cgroup.display());
    let _loop = Background::start(&lab, "loop.log", lab.command("sh").args(["-c", &script]));
    site.await_log("permanent_error");
    assert!(site.metric(&["unread_attempts_total", "billing.service", "opaque_tls"]).is_some_and(|count| count >= 3.0));
}
