//! TLS from its records alone, and with its plaintext.

use crate::harness::Lab;
use crate::protocols::{NONE, STORY};
use crate::servers::PEERS;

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
        lab.prepare(&format!("GOCACHE=$PWD/cache CGO_ENABLED=0 go build {flags} -o client {GO_CLIENT}"));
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
