//! The known protocols over Unix sockets.

use crate::harness::Lab;
use crate::protocols::{NONE, STORY};
use crate::servers::PEERS;
use crate::site::{Background, Site, eventually};
use crate::wire::{self, WIRE, curl};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn http_fails_in_the_same_ways_as_over_tcp() {
    let (lab, _server) = wire::lab();
    for (arguments, error) in
        [("a/busy", "HTTP 503"), ("a/close", "closed"), ("-m 0.5 a/hang", "timeout"), ("--http2 a/b", "HTTP 503")]
    {
        let run = curl(&lab, &format!("--unix-socket app.sock {arguments}"));
        let expected = format!("unix:{} {error} 3 recovered", lab.path("app.sock").display());
        assert_eq!(run.episodes(&["target", "error", "attempts", "outcome"]), [expected], "{arguments}");
    }
    let killed = lab.observe("until timeout 1 curl -sf --unix-socket app.sock a/hang; do :; done");
    assert_eq!(killed.episodes(STORY), ["GET /hang timeout 3 recovered"]);
    assert_eq!(lab.observe(&format!("{WIRE} vectors")).episodes(STORY), ["PUT /busy HTTP 503 3 recovered"]);
    let healthy = lab.observe("curl -sf --unix-socket app.sock 'a/items/[a-z]'");
    assert_eq!(healthy.list("targets", &["attempts", "failures", "replies"]), ["26 0 read"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_connect_that_fails_recovers_with_the_first_request() {
    let (lab, _server) = wire::lab();
    let script = "for n in 1 2 3 4; do [ $n = 3 ] && ln -s app.sock late.sock; curl -sf --unix-socket late.sock a/ && break; done";
    assert_eq!(lab.observe(script).episodes(STORY), ["GET / ENOENT 3 recovered"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn redis_is_read_on_a_socket_that_was_there_before_the_daemon() {
    let lab = Lab::new();
    let (_server, site) = (lab.redis(), Site::new(&lab, "cache", 10066));
    let script = format!("echo $$ >{}/cgroup.procs; SOCKET=redis.sock exec {PEERS} redis_late", site.cgroup.display());
    let _client = Background::start(&lab, "client.log", lab.command("sh").args(["-c", &script]));
    eventually("its connection", || lab.path("connected").exists().then_some(()));
    let _daemon = site.start_daemon("--probes sockets,syscalls");
    lab.prepare("touch observed");
    site.await_log(&format!("unix:{}", lab.path("redis.sock").display()));
    site.await_log("WRONGTYPE");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_wrong_password_is_permanent_unless_a_check_is_content_with_it() {
    let lab = Lab::new();
    let _server = lab.postgres();
    let run = lab.observe(&format!("SOCKET=$PWD/. {PEERS} sql_wrong_password postgres"));
    assert_eq!(
        (run.episodes(STORY), run.warnings()),
        (vec!["login postgres 28P01 6 gave_up".into()], vec!["permanent_error".into()])
    );
    let run = lab.observe(&format!("SOCKET=$PWD/. {PEERS} sql_transaction postgres \"select conflict('')\""));
    assert_eq!(run.episodes(STORY), ["SELECT postgres 40001 4 recovered"]);
    assert_eq!(lab.observe("for n in $(seq 6); do pg_isready -h $PWD -p 8080; done").episodes(STORY), NONE);

    let lab = Lab::new();
    let _server = lab.mariadb();
    let run = lab.observe(&format!("SOCKET=socket {PEERS} sql_wrong_password mysql"));
    assert_eq!(run.episodes(STORY), ["login mysql 1045 6 gave_up"]);
    // This client uses TLS even on a Unix socket.
    let run = lab.observe_with(
        "sockets,syscalls,tls",
        "for n in $(seq 6); do mariadb-admin --no-defaults -S socket -u nobody -pwrong ping; done",
    );
    assert_eq!((run.episodes(STORY), run.list("targets", &["failures"])), (vec![], vec!["6".into()]));
}
