//! Call sites, in programs that are built as they would be for release.

use serde_json::Value;

use crate::harness::{Lab, Run, SOURCES};
use crate::site::{Site, eventually};

const CONNECTS: &str = "int result = connect(descriptor, (struct sockaddr *)&peer, sizeof peer);";
const PLACE: &[&str] = &["call_site/function", "call_site/source"];

fn built(flags: &str) -> Lab {
    let lab = Lab::new();
    lab.prepare(&format!(
        "cp {SOURCES}/dialers/dial.c .; gcc -O2 -fomit-frame-pointer -Wall -Werror {flags} -o dial dial.c"
    ));
    lab
}

fn site(run: &Run) -> &Value {
    assert_eq!(run.episodes(&["id"]).len(), 1, "{}", run.stderr);
    &run.report["episodes"][0]["call_site"]
}

fn own_frames(run: &Run) -> Vec<&str> {
    let stack = run.report["episodes"][0]["stack"].as_array().unwrap();
    stack.iter().filter(|frame| frame["own"] == true).map(|frame| frame["function"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_c_program_has_its_line_though_it_has_gone() {
    for flags in ["-g", "-g -no-pie -static", "-g -gz"] {
        let lab = built(flags);
        let run = lab.observe("./dial");
        assert_eq!(run.episodes(PLACE), [format!("dial {CONNECTS}")], "{flags}");
        assert_eq!(own_frames(&run), ["dial", "main"]);
        assert!(run.stderr.contains(&format!("  at dial (dial.c:10)\n    10 | {CONNECTS}\n")), "{}", run.stderr);
        crate::manual::assert_like_sample("call-sites", &run.stderr);
        assert!(lab.retryscope(&["replay", "recording"]).stdout.contains("10 | int result"));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_request_that_fails_is_the_site_and_changed_source_is_not_shown() {
    let lab = built("-g");
    let ask = || lab.observe("python3 \"$PROGRAMS\" serving 503 ./dial ask");
    assert_eq!(ask().episodes(&["error", "call_site/function"]), ["HTTP 503 ask"]);
    lab.prepare("touch dial.c");
    assert_eq!(ask().episodes(PLACE), ["ask null"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rust_program_has_its_line() {
    let lab = Lab::new();
    let built = std::process::Command::new("rustc")
        .args(["--edition=2024", "-O", "-g", "-Dwarnings", &format!("{SOURCES}/dialers/dial.rs"), "-o"])
        .arg(lab.path("dial"))
        .status();
    assert!(built.unwrap().success());
    assert_eq!(lab.observe("./dial").episodes(PLACE), [r#"dial::is_up std::net::TcpStream::connect("…").is_ok()"#]);
    lab.prepare("strip --strip-debug dial");
    let run = lab.observe("./dial");
    assert!(site(&run)["function"].as_str().is_none_or(|function| function.starts_with("dial::")), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_go_program_has_its_line_stripped_or_not_and_through_net_http() {
    let lab = Lab::new();
    for flags in ["", "-ldflags=-s -buildmode=pie"] {
        lab.prepare(&format!("CGO_ENABLED=0 go build {flags} -o client {SOURCES}/client.go"));
        let run = lab.observe("GOMAXPROCS=1 ./client http://127.0.0.1:8080/");
        assert_eq!(run.episodes(PLACE), ["main.ask reply, err := http.Get(url)"], "{flags}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_go_test_is_the_call_and_its_own_server_hides_no_loop() {
    let lab = Lab::new();
    lab.prepare(&format!("CGO_ENABLED=0 go test -c -o tests {SOURCES}/orders_test.go"));
    let run = lab.observe("./tests");
    assert_eq!(run.episodes(&["attempts", "context/kind", "context/name"]), ["120 test TestOrders"], "{}", run.stderr);
    assert_eq!(["call_site", "retried_by/frame"].map(|it| run.mark(&format!("/episodes/0/{it}"))), ["site", "loop"]);
    assert!(run.warnings().contains(&"unbounded".into()), "{}", run.stderr);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stripped_program_has_a_build_id_and_an_offset() {
    let lab = built("-g -Wl,--build-id=0xabcdef01");
    lab.prepare("objcopy --only-keep-debug dial elsewhere; strip dial");
    let run = lab.observe("./dial");
    assert_eq!(run.episodes(&["call_site/function", "call_site/build_id"]), ["null abcdef01"]);
    let offset = site(&run)["offset"].as_u64().unwrap();
    assert!(run.stderr.contains(&format!("at dial+{offset:#x} (build id abcdef01)")), "{}", run.stderr);
    assert!(lab.shell(&format!("addr2line -e elsewhere {offset:x}")).stdout.contains("dial.c:10"));
    lab.prepare("objcopy --add-gnu-debuglink=elsewhere dial");
    assert_eq!(lab.observe("./dial").episodes(PLACE), [format!("dial {CONNECTS}")]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_program_in_a_container_has_its_line() {
    let lab = built("-g -static");
    lab.prepare("mkdir -p image/app upper work root; mv dial image/app");
    let contained = |mount: &str, then: &str| {
        let run =
            lab.observe(&format!("unshare --mount --pid --fork sh -c '{mount} root; chroot root /app/dial; {then}'"));
        assert_eq!(run.episodes(&["call_site/binary", "call_site/line"]), ["/app/dial 10"], "{mount}");
    };
    contained("mount --bind image", "true");
    contained("mount -t overlay -o lowerdir=image,upperdir=upper,workdir=work overlay", "sleep 1");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_interpreter_has_its_script_and_a_shell_loop_too() {
    let lab = built("-g");
    let script = "use IO::Socket; IO::Socket::INET->new('127.0.0.1:8080') for 1..3";
    std::fs::write(lab.path("pay.pl"), script).unwrap();
    let run = lab.observe("perl pay.pl secret");
    assert_eq!(run.episodes(&["call_site/file", "call_site/function", "stack"]), ["pay.pl null []"]);
    assert_eq!(site(&lab.observe("perl -e \"$(cat pay.pl)\"")), &Value::Null);
    std::fs::write(lab.path("wait"), "#!/bin/sh\nfor n in 1 2 3; do ./dial mail; sleep 0.2; done").unwrap();
    assert_eq!(lab.observe("chmod +x wait; ./wait").episodes(&["call_site/file"]), ["./wait"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_jit_names_its_code_in_a_perf_map() {
    let lab = Lab::new();
    lab.prepare(&format!("gcc -O2 -o node {SOURCES}/dialers/jit.c"));
    let run = lab.observe("./node");
    std::fs::remove_file(run.stdout.trim()).unwrap();
    assert_eq!(run.episodes(&["call_site/function", "call_site/file", "call_site/line"]), ["pay /srv/pay.js 12"]);
    assert_eq!(own_frames(&run), ["pay"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn source_is_read_with_the_invokers_rights_and_never_by_the_daemon() {
    let lab = built("-g");
    let as_nobody = || lab.shell("SUDO_UID=65534 SUDO_GID=65534 $RETRYSCOPE run --json report.json -- ./dial");
    assert_eq!(as_nobody().episodes(PLACE), [format!("dial {CONNECTS}")]);
    lab.prepare("chmod 600 dial.c");
    assert_eq!(as_nobody().episodes(&["call_site/line", "call_site/source"]), ["10 null"]);

    lab.prepare("chmod 644 dial.c");
    let site = Site::new(&lab, "shop", 10_066);
    let _daemon = site.start_daemon("");
    site.run_script("./dial");
    let found = eventually("the call site", || {
        Some(site.findings("").report["findings"][0]["call_site"].clone()).filter(Value::is_object)
    });
    assert_eq!((&found["line"], &found["source"]), (&10.into(), &Value::Null));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_one_site_that_does_not_retry_is_noted_and_agreement_is_not() {
    let lab = built("-g");
    let odd_ones = |last: &str| {
        // Each under parents of its own, so that they are no shell loop.
        let run = lab
            .observe(&format!("for part in orders stock {last}; do timeout 9 timeout 9 timeout 9 ./dial $part; done"));
        let findings =
            run.report["findings"].as_array().unwrap().iter().filter(|it| it["kind"] == "inconsistent_policy");
        findings
            .map(|it| format!("{} {}", it["call_site"]["line"], it["evidence"].as_str().unwrap()))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        odd_ones("mail"),
        ["42 dial retries ECONNREFUSED at 2 of the 3 call sites where it meets it, but not here."]
    );
    assert_eq!(odd_ones("prices"), [""; 0]);
}
