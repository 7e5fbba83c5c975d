//! The faults that `inject` makes inside TLS, HTTP/2 and databases' protocols, in DNS, and on Unix sockets.

use std::fs;

use crate::harness::Lab;
use crate::inject::{CLIENT, inject, runs, served};
use crate::servers::PEERS;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_status_is_made_inside_tls_unless_the_client_trusts_only_its_own_file() {
    let lab = Lab::new();
    let _server = lab.peer_server("https_server");
    let curl = "curl -sf --retry 2 https://127.0.0.1:8080/";
    let run = lab.shell(&format!(
        "CURL_CA_BUNDLE=cert.pem $RETRYSCOPE inject --json report.json --fault 503,403 --times 1 -- {curl}"
    ));
    assert_eq!(runs(&run), ["503 1 recovers 1", "403 1 no_retry 1"], "{}", run.stderr);
    let run = inject(&lab, &format!("--times 1 --fault reset,503 -- {curl} --cacert cert.pem"));
    assert_eq!(
        (runs(&run), run.list("findings", &["kind"])),
        (vec!["reset 1 no_retry 1".into()], vec![]),
        "it may retry a 503"
    );
    assert!(run.stdout.contains("could not open its TLS"), "{}", run.stdout);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn grpc_gets_its_own_statuses() {
    let lab = Lab::new();
    let _server = lab.peer_server("grpc_server");
    let run = inject(&lab, &format!("--fault 503,429,403,silence --times 2 --show-output -- {PEERS} grpc_client told"));
    assert_eq!(runs(&run), ["503", "429", "403", "silence"].map(|it| format!("{it} 2 recovers 2")), "{}", run.stderr);
    for code in ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "PERMISSION_DENIED", "DEADLINE_EXCEEDED"] {
        assert_eq!(run.stderr.matches(&format!("StatusCode.{code}")).count(), 2, "{}", run.stderr);
    }
    assert_eq!(run.list("dependencies", &["operation"]), ["POST /shop.Orders/Get"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn databases_abort_the_transaction_over_tcp_and_unix_sockets() {
    for (kind, fault, code, socket) in
        [("postgres", "postgres-40001", "40001", ".s.PGSQL.8080"), ("mysql", "mysql-1213", "1213", "socket")]
    {
        let lab = Lab::new();
        let _server = if kind == "mysql" { lab.mariadb() } else { lab.postgres() };
        for place in [String::new(), format!("SOCKET=$PWD/{socket}")] {
            let run = inject(
                &lab,
                &format!("--fault {fault} --times 100 --show-output -- env {place} {PEERS} transact {kind}"),
            );
            assert_eq!(runs(&run), [format!("{fault} 100 no_cap 100")], "{}", run.stderr);
            assert_eq!(run.warnings(), ["tight_loop", "unbounded"], "{}", run.stdout);
            assert!(run.stderr.contains(&format!("met {code}")), "{}", run.stderr);
            assert_eq!(run.list("findings", &["target"])[0].starts_with("unix:/"), !place.is_empty());
        }
        assert_eq!(lab.shell(&format!("findmnt $PWD/{socket}")).stdout, "");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_lookup_fails_for_a_peer_that_has_a_name() {
    let lab = Lab::new();
    lab.prepare("ip address add 10.0.0.1/24 dev lo; ip address add 10.0.0.2/24 dev lo");
    let (_resolver, _server) = (
        lab.peer_server("dns_server"),
        crate::site::Background::shell(&lab, "log", &format!("{CLIENT} one_server 8081")),
    );
    crate::site::eventually("the server", || std::net::TcpStream::connect("127.0.0.1:8081").ok());
    fs::write(lab.path("resolv.conf"), "nameserver 127.0.0.1\n").unwrap();
    fs::write(lab.path("nsswitch.conf"), "hosts: dns\n").unwrap();
    let mount = "for file in resolv.conf nsswitch.conf; do mount -n --bind $file /etc/$file; done";
    let inject = format!("$RETRYSCOPE inject --json report.json --fault dns-servfail -- {CLIENT} careful 8081 db.test");
    let run = lab.shell(&format!("unshare -m sh -c '{mount}; exec {inject}'"));
    assert_eq!(runs(&run), ["dns-servfail 100 gives_up 3"], "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_asyncio_loop_keeps_its_deadline_while_its_waits_are_skipped() {
    let (_servers, lab) = served();
    let run = |deadline| runs(&inject(&lab, &format!("--fault 503 --times 100 -- {CLIENT} awaiting {deadline}")));
    assert_eq!(run(3000), ["503 100 no_cap 100"]);
    assert!(matches!(&run(20)[..], [only] if only.starts_with("503 100 gives_up")));
}
