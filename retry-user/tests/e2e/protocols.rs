//! Failures that only a protocol tells, each beside healthy traffic, with real servers and their usual libraries.

use crate::harness::{Lab, Run};
use crate::servers::PEERS;
use crate::site::{Background, Site, eventually};

pub const STORY: &[&str] = &["operation", "error", "attempts", "outcome"];
pub const NONE: [&str; 0] = [];

/// Whether anything but a count of them came of the exchanges.
fn has_attempts(lab: &Lab) -> bool {
    lab.retryscope(&["-vv", "replay", "recording"])
        .stderr
        .lines()
        .any(|line| line.contains("Attempt(") && line.contains("Peer("))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn redis() {
    let lab = Lab::new();
    let _server = lab.redis();
    assert_eq!(lab.peer("redis_healthy").list("targets", &["attempts", "failures"]), ["2000 0"]);
    assert!(!has_attempts(&lab));
    let run = lab.peer("redis_wrong_password");
    assert_eq!(run.episodes(STORY), ["AUTH redis WRONGPASS 6 gave_up"]);
    assert_eq!(run.warnings(), ["permanent_error"]);
    assert_eq!(lab.peer("redis_pipeline").episodes(STORY), ["SET redis READONLY 4 recovered"]);
    let run = lab.peer("redis_distinct_errors");
    assert_eq!(run.list("targets", &["attempts", "failures", "retries"]), ["200 100 0"]);
    assert_eq!(
        lab.observe("for n in 1 2 3; do redis-cli -3 -p 8080 hgetall 7; done").episodes(STORY),
        ["HGETALL redis WRONGTYPE 3 gave_up"]
    );
    assert_eq!(
        lab.observe("for n in 1 2 3; do timeout 0.2 redis-cli -p 8080 blpop jobs 0; done").episodes(STORY),
        NONE
    );
    let expected = ["EXEC redis WATCH 4 recovered", "EXEC redis WRONGTYPE 5 gave_up"];
    assert_eq!(lab.peer("redis_transactions").episodes(STORY), expected);
    assert_eq!(lab.peer("redis_kept_connection").episodes(STORY), ["INCR timeout 3 recovered"]);
    assert_eq!(lab.peer("redis_timeout").episodes(STORY), ["GET timeout 3 gave_up"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_connection_that_was_there_first_is_joined() {
    let lab = Lab::new();
    let (site, _server) = (Site::new(&lab, "early", 10_066), lab.redis());
    let script = format!("sh -c 'echo $$ >{}/cgroup.procs; exec {PEERS} redis_late'", site.cgroup.display());
    let _client = Background::shell(&lab, "client.log", &script);
    eventually("the connection", || lab.path("connected").exists().then_some(()));
    let _daemon = site.start_daemon("");
    lab.prepare("touch observed");
    eventually("every attempt", || site.metric(&["failures_total", "redis WRONGTYPE"]).filter(|&count| count == 6.0));
    site.await_log("permanent_error");
}

fn sql(lab: &Lab, kind: &str, [wrong_password, conflict]: [&str; 2]) {
    let run = lab.peer(&format!("sql_healthy {kind}"));
    assert!(
        run.report["targets"][0]["attempts"].as_u64().is_some_and(|count| (300..=302).contains(&count)),
        "{}",
        run.stderr
    );
    assert!(!has_attempts(lab));
    let run = lab.peer(&format!("sql_distinct_errors {kind}"));
    assert_eq!(run.list("targets", &["failures", "retries"]), ["100 0"]);
    for (probes, sslmode) in [("sockets", "disable"), ("sockets,tls", "require")] {
        let run = lab.observe_with(probes, &format!("{PEERS} sql_wrong_password {kind} {sslmode}"));
        assert_eq!(run.episodes(STORY), [format!("login {kind} {wrong_password} 6 gave_up")], "{sslmode}");
        assert_eq!(run.warnings(), ["permanent_error"]);
        let run = lab
            .observe_with(probes, &format!("{PEERS} sql_transaction {kind} \"select conflict('hunter2')\" {sslmode}"));
        assert_eq!(run.episodes(STORY), [format!("SELECT {kind} {conflict} 4 recovered")], "{sslmode}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn postgres() {
    let lab = Lab::new();
    let _server = lab.postgres();
    sql(&lab, "postgres", ["28P01", "40001"]);
    let run = lab.peer("sql_transaction postgres \"insert into orders values ('a')\"");
    assert_eq!(run.episodes(STORY), ["COMMIT postgres 40001 4 recovered"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn mysql() {
    let lab = Lab::new();
    let _server = lab.mariadb();
    sql(&lab, "mysql", ["1045", "1213"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn grpc() {
    let lab = Lab::new();
    let _server = lab.peer_server("grpc_server");
    assert_eq!(lab.peer("grpc_client retry").episodes(STORY), ["POST /shop.Orders/Get grpc UNAVAILABLE 4 recovered"]);
    assert_eq!(lab.peer("grpc_client distinct").list("targets", &["attempts", "failures", "retries"]), ["100 50 0"]);
    // The client's reset races the server's own word that the deadline has passed.
    assert_eq!(lab.peer("grpc_client deadline").episodes(&["attempts", "outcome"]), ["3 gave_up"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_unknown_protocol_shows_its_shape() {
    let lab = Lab::new();
    let _server = lab.peer_server("queue_server");
    let run = lab.peer("queue_client full full full full full");
    assert_eq!(run.episodes(&["error", "attempts", "outcome", "inferred"]), ["closed 5 recovered true"]);
    assert_eq!(run.list("targets", &["attempts", "failures"]), ["5 4"]);
    let run = lab.peer("queue_client $(seq 100 130)");
    assert_eq!(run.list("targets", &["attempts", "failures"]), ["31 0"]);
}

fn with_resolver(lab: &Lab, options: &str, call: &str) -> Run {
    std::fs::write(lab.path("resolv.conf"), format!("nameserver 127.0.0.1\nsearch a.test b.test test\n{options}\n"))
        .unwrap();
    std::fs::write(lab.path("nsswitch.conf"), "hosts: dns\n").unwrap();
    let mount = "for file in resolv.conf nsswitch.conf; do mount -n --bind $file /etc/$file; done";
    lab.observe(&format!("unshare -m sh -c '{mount}; exec {PEERS} {call}'"))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn dns() {
    const LOOKUP: &[&str] = &["target", "operation", "error", "attempts", "outcome"];
    let lab = Lab::new();
    let refused = with_resolver(&lab, "options attempts:1", "look_up db.test.");
    assert_eq!(refused.episodes(LOOKUP), ["dns:db.test A ECONNREFUSED 3 gave_up"]);
    for options in ["options attempts:1", "options attempts:1 use-vc"] {
        let _server = lab.peer_server("dns_server");
        assert_eq!(
            with_resolver(&lab, options, "look_up flaky.test.").episodes(LOOKUP),
            ["dns:flaky.test A dns SERVFAIL 3 recovered"],
            "{options}"
        );
        assert_eq!(
            with_resolver(&lab, options, "look_up gone").episodes(LOOKUP),
            ["dns:gone A dns NXDOMAIN 3 gave_up"]
        );
        let searching = with_resolver(&lab, options, "look_up db 50 AF_UNSPEC");
        assert_eq!(searching.list("targets", &["target", "attempts", "failures"]), ["dns:db.test 100 0"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_names_addresses_are_replicas() {
    let lab = Lab::new();
    lab.prepare("ip address add 10.0.0.1/24 dev lo");
    let _server = lab.peer_server("dns_server");
    let run = with_resolver(&lab, "", "rotate");
    assert_eq!(run.episodes(&["target", "hostname", "attempts"]), ["10.0.0.2:5432 db.test 6"]);
    assert!(run.stderr.contains("10.0.0.2:5432 (db.test)"), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn no_output_recording_or_database_holds_a_secret() {
    let lab = Lab::new();
    let site = Site::new(&lab, "secrets", 10_066);
    let mut daemon = site.start_daemon("-vv --probes sockets,syscalls,tls");
    let mut outputs = Vec::new();
    let mut plant = |call: &str| {
        let script = format!("for n in 1 2; do {PEERS} {call}; done; : hunter2");
        let run = lab.observe_with("sockets,syscalls,tls", &script);
        assert!(!run.episodes(STORY).is_empty(), "{call}: {}", run.stderr);
        let replay = lab.retryscope(&["-vv", "replay", "recording"]).stderr;
        outputs.extend([
            run.report.to_string().into_bytes(),
            run.stderr.into(),
            replay.into(),
            std::fs::read(lab.path("recording")).unwrap(),
        ]);
        site.run_script(&script);
    };
    let server = lab.redis();
    ["redis_wrong_password", "redis_pipeline"].into_iter().for_each(&mut plant);
    drop(server);
    for (server, call) in [("grpc_server", "grpc_client retry"), ("https_server", "https_client /busy")] {
        let _server = lab.peer_server(server);
        plant(call);
    }
    let _server = lab.postgres();
    ["sql_wrong_password postgres", "sql_transaction postgres \"select 'hunter2'::int\""]
        .into_iter()
        .for_each(&mut plant);

    eventually("the statement's finding", || site.findings("").stdout.contains("postgres 22P02").then_some(()));
    let metrics = site.get("/metrics").1;
    assert!(
        ["redis WRONGPASS", "grpc UNAVAILABLE", "HTTP 503"].iter().all(|error| metrics.contains(error)),
        "{metrics}"
    );
    outputs.extend([metrics.into_bytes(), site.findings("").report.to_string().into()]);
    daemon.signal(nix::sys::signal::Signal::SIGTERM);
    daemon.0.wait().unwrap();
    let stored = lab.shell(&format!("find {} -type f", site.path("").display())).stdout;
    assert!(stored.contains("history"), "{stored}");
    outputs.extend(stored.lines().map(|file| std::fs::read(file).unwrap()).chain([site.log().into()]));
    assert!(outputs.iter().all(|output| !output.windows(7).any(|window| window == b"hunter2")));
}
