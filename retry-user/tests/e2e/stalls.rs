//! A reader of stderr that has stalled holds nothing up.

use std::fs::File;
use std::io::{PipeReader, PipeWriter, Read, Write};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal;

use crate::harness::{Lab, PROGRAMS, RETRYSCOPE};
use crate::site::{Background, Site, eventually, get};

fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'\n'; size as usize]).unwrap();
    (reader, writer)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_daemon_stores_findings_and_stops_while_its_log_is_stalled() {
    let lab = Lab::new();
    let (site, (_reader, writer)) = (Site::new(&lab, "web", 10066), full_pipe());
    let mut daemon = lab.command(RETRYSCOPE);
    let mut daemon =
        Background(daemon.arg("daemon").args(site.daemon_flags().split(' ')).stderr(writer).spawn().unwrap());
    eventually("the daemon", || get("http://127.0.0.1:10066/healthz", &[]));
    let stored = || lab.shell("$RETRYSCOPE findings --state-dir web/state --json report.json").warnings();
    site.run("retry 403");
    eventually("the history", || (stored() == ["permanent_error"]).then_some(()));
    // Neither means anything to it.
    [Signal::SIGUSR1, Signal::SIGUSR2].into_iter().for_each(|signal| daemon.signal(signal));
    site.run("connects 30");
    daemon.signal(Signal::SIGTERM);
    assert!(eventually("its end", || daemon.0.try_wait().unwrap()).success());
    assert_eq!(stored(), ["permanent_error", "tight_loop"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_run_ends_at_its_duration_while_stderr_is_full() {
    let (lab, (_reader, writer)) = (Lab::new(), full_pipe());
    let mut run = lab.command(RETRYSCOPE);
    run.args(["run", "--duration", "5s", "--json", "report.json", "--", "python3", PROGRAMS, "connects", "1000000000"]);
    let mut run = Background(run.stderr(writer).spawn().unwrap());
    assert!(eventually("its end", || run.0.try_wait().unwrap()).success());
    assert!(lab.shell("true").warnings().contains(&"tight_loop".to_owned()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_a_duration_the_report_waits_for_its_reader() {
    let (lab, (mut reader, writer)) = (Lab::new(), full_pipe());
    let arguments = ["run", "--json", "report.json", "--", "python3", PROGRAMS, "connects", "30"];
    let _run = Background(lab.command(RETRYSCOPE).args(arguments).stderr(writer).spawn().unwrap());
    eventually("the JSON", || {
        serde_json::from_reader::<_, serde_json::Value>(File::open(lab.path("report.json")).ok()?).ok()
    });
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    assert!(text.contains("tight_loop") && text.contains("Watched python3"), "{}", text.trim());
}
