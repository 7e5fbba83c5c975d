//! Watched functions, and what a loop leaves behind, in compiled programs.

use crate::harness::{Lab, Run};
use crate::protocols::NONE;
use crate::site::{Site, eventually};

const STORY: &[&str] = &["target", "error", "attempts", "outcome"];
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e");

fn with_stock() -> Lab {
    let lab = Lab::new();
    lab.prepare(&format!("gcc -O2 -Wall -Wextra -Werror -o stock {SOURCES}/stock.c"));
    lab
}

fn watch(lab: &Lab, function: &str, script: &str) -> Run {
    lab.retryscope(&["run", "--json", "report.json", "--function", function, "--", "sh", "-c", script])
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_functions_failures_are_episodes() {
    let lab = with_stock();
    let run = watch(&lab, "stock:reserve_stock", "./stock patient");
    assert_eq!(run.episodes(STORY), ["fn:reserve_stock returned -5 4 recovered"]);
    assert_eq!(run.warnings(), NONE);
    let run = watch(&lab, "stock:reserve_stock", "./stock tight 49999");
    assert_eq!(run.episodes(STORY), ["fn:reserve_stock returned -5 50000 recovered"]);
    assert_eq!(run.warnings(), ["tight_loop", "unbounded"]);
    assert_eq!(
        watch(&lab, "stock:find_shelf=null", "./stock shelves").episodes(STORY),
        ["fn:find_shelf returned 0 4 recovered"]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_daemon_watches_the_functions_in_its_config() {
    let lab = with_stock();
    let site = Site::new(&lab, "shop", 10_066);
    site.configure("daemon.functions = ['./stock:reserve_stock']");
    let _daemon = site.start_daemon("");
    site.run_script("./stock patient");
    eventually("the failures", || {
        site.metric(&["failures_total", "fn:reserve_stock", "returned -5"]).filter(|&count| count == 3.0)
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cpp_function_goes_by_its_name_and_may_still_throw() {
    let lab = Lab::new();
    lab.prepare(&format!("g++ -O2 -Wall -Wextra -Werror -o stock {SOURCES}/stock.cpp"));
    let run = watch(&lab, "stock:shop::reserve", "./stock");
    assert_eq!(
        (run.status, run.episodes(STORY)),
        (Some(0), vec!["fn:shop::reserve returned -7 3 recovered".to_owned()])
    );
    watch(&lab, "stock:reserve", "true").assert_refused("did you mean shop::reserve");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_go_functions_error_is_its_failure() {
    let lab = Lab::new();
    lab.prepare(&format!("CGO_ENABLED=0 go build -o stock {SOURCES}/stock.go"));
    let run = watch(&lab, "stock:main.(*shelf).reserve", "./stock");
    assert_eq!(run.status, Some(0), "{}", run.stderr);
    assert_eq!(run.episodes(STORY), ["fn:main.(*shelf).reserve returned an error 4 recovered"]);
    assert_eq!(run.episodes(&["call_site/function", "call_site/line"]), ["main.main 41"]);
    assert_eq!(watch(&lab, "stock:main.find", "./stock").episodes(STORY), NONE);
    watch(&lab, "stock:reserve", "true").assert_refused("did you mean main.(*shelf).reserve");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_function_that_cannot_be_watched_is_refused() {
    let lab = with_stock();
    lab.prepare(&format!("CGO_ENABLED=0 go build -o client {SOURCES}/client.go; echo text >script"));
    lab.prepare("strip -o bare client");
    for (function, words) in [
        ("stock:reserve_stok", "did you mean reserve_stock?"),
        ("stock:connect", "name that library"),
        ("missing:f", "no such file"),
        ("script:f", "give an ELF file"),
        ("client:main.ask", "its last result is no `error`"),
        ("bare:main.ask", "without -s and -w"),
    ] {
        watch(&lab, function, "touch ran").assert_refused(words);
    }
    assert!(!lab.path("ran").exists());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_leak_is_found_and_its_twin_is_quiet() {
    let lab = with_stock();
    let run = lab.observe("ulimit -n 200; ./stock leaks");
    assert_eq!(run.warnings(), ["leak"]);
    assert!(
        run.list("findings", &["evidence"])
            .iter()
            .any(|it| it.contains("Each left 1 descriptor open") && it.contains("limit of 200"))
    );
    assert_eq!(lab.observe("./stock closes").warnings(), NONE);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_crash_after_retries_is_found_and_one_without_is_not() {
    let lab = with_stock();
    assert_eq!(lab.observe("ulimit -c 0; ./stock crashes 3").warnings(), ["crash_after_retry"]);
    assert_eq!(lab.observe("ulimit -c 0; ./stock crashes 1").warnings(), NONE);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_failure_of_many_goroutines_at_once_is_seen() {
    let lab = Lab::new();
    lab.prepare(&format!("CGO_ENABLED=0 go build -o crowd {SOURCES}/crowd.go"));
    let run = watch(&lab, "crowd:main.reserve", "./crowd");
    assert_eq!(run.list("targets", &["target", "failures"]), ["fn:main.reserve 1600"], "{}", run.stderr);
    assert_eq!(run.episodes(&["attempts"]), ["4"; 400]);
}
