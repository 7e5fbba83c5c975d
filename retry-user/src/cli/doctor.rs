//! `retryscope doctor`

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use retry_core::judge::Severity;
use retry_core::report::EpisodeReport;
use retry_ebpf::python::VERSIONS;
use retry_probes::Probe;
use retry_probes::cgroup::Hierarchy;
use retry_probes::host;

use crate::analysis::Summary;
use crate::demo::clients::{FAILURES_BEFORE_RECOVERY, Role, SELF_TEST_ATTEMPTS, SELF_TEST_LOCK};
use crate::demo::{Testbed, server};
use crate::output::style;
use crate::output::to_stdout;
use crate::printable::Escaped;

const OLDEST_TESTED: (u32, u32) = (6, 1);
const PROBES: [Probe; 3] = [Probe::Sockets, Probe::Syscalls, Probe::Processes];
const TLS_COVERAGE: [&str; 5] = [
    "OpenSSL, GnuTLS, Node, Go and rustls are read, and the JVM under --hooks. Other libraries' replies are",
    "reported as not read. `run` and `inject` read TLS by default, and the daemon while it has reason to.",
    "The packaged daemon lacks the CAP_SYS_ADMIN for that. If you want it there, run `systemctl edit retryscope`",
    "and add AmbientCapabilities=CAP_SYS_ADMIN and CapabilityBoundingSet=CAP_SYS_ADMIN under [Service].",
    "To withhold it, leave the capability out, or pass --probes sockets,syscalls.",
];
const HAS_GAPS: u8 = 1;

pub fn run() -> Result<u8> {
    // An old kernel may have had features backported, so its version is told and only the self-test decides.
    tell("kernel", &Ok(kernel()));
    let needs = [
        ("BTF", host::read_btf().map(|_| host::BTF_PATH.to_owned())),
        ("privileges", host::check_privileges().map(|()| "CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN".to_owned())),
        ("cgroups", Hierarchy::find().map(|found| format!("v2 at {}", found.mount.display()))),
    ];
    let mut gaps = needs.iter().filter(|(name, result)| !tell(name, result)).count();
    match (gaps == 0).then(self_test) {
        Some(Ok(summary)) => {
            gaps += PROBES.iter().filter(|&&probe| !tell(&probe.to_string(), &proof(probe, &summary))).count();
            tell_of_tls();
            tell_of_python();
        }
        Some(Err(error)) => gaps += usize::from(!tell("self-test", &Err(error))),
        None => PROBES.iter().for_each(|probe| to_stdout(&format!("--   {probe:11} not tried\n"))),
    }
    to_stdout(if gaps == 0 { "\nThis host is ready.\n" } else { "\nMend each gap above, and run this again.\n" });
    Ok(if gaps == 0 { 0 } else { HAS_GAPS })
}

/// Says whether the check passed.
fn tell(name: &str, result: &Result<String>) -> bool {
    let (style, word, detail) = match result {
        Ok(detail) => (style::GOOD, "ok ", detail.clone()),
        Err(error) => (style::of_severity(Severity::Critical), "GAP", format!("{error:#}")),
    };
    to_stdout(&format!("{style}{word}{style:#}  {name:11} {}\n", Escaped(&detail)));
    result.is_ok()
}

fn tell_of_tls() {
    let proved = Testbed::with_probes(&[Probe::Sockets, Probe::Tls], drop).and_then(|testbed| {
        let client = testbed.start(Role::Secure)?;
        let summary = testbed.observe("the self-test", client, Duration::from_secs(10), |_| {})?;
        let has_failed = summary.ending.as_ref().is_some_and(|ending| ending.exit_code != 0);
        let is_loaded = summary.beginning.probes.iter().all(|probe| probe.problem.is_none());
        ensure!(!(is_loaded && has_failed), "loaded, but not tried: this host has no OpenSSL to try it on");
        proof(Probe::Tls, &summary)
    });
    tell_optional("tls", &proved, &TLS_COVERAGE);
}

fn tell_of_python() {
    let proved = Testbed::new(drop).and_then(|testbed| {
        let client = testbed.start_python().ok().context("not tried: there is no python3 on the PATH")?;
        let summary = testbed.observe("the self-test", client, Duration::from_secs(30), |_| {})?;
        let mut sites = summary.report.episodes.iter().filter_map(|episode| episode.call_site.as_ref());
        ensure!(
            sites.any(|site| site.line == Some(2)),
            "this host's python3 is not a version whose frames can be read"
        );
        Ok("saw the line that retried in this host's python3".to_owned())
    });
    let (oldest, newest) = (VERSIONS[0].minor, VERSIONS[VERSIONS.len() - 1].minor);
    let known = format!(
        "Lines are named in CPython 3.{oldest} to 3.{newest}, unless it is a free-threaded build. In any other"
    );
    tell_optional("python", &proved, &[&known, "Python, retries are still found, and their call site is the script."]);
}

/// A host without this is still ready.
fn tell_optional(name: &str, result: &Result<String>, coverage: &[&str]) {
    match result {
        Ok(_) => _ = tell(name, result),
        Err(error) => to_stdout(&format!("--   {name:11} {}\n", Escaped(&format!("{error:#}")))),
    }
    coverage.iter().for_each(|line| to_stdout(&format!("{:17}{line}\n", "")));
}

fn kernel() -> String {
    let (release, [major, minor, _]) = host::kernel();
    let is_old = (major, minor) < OLDEST_TESTED;
    let (major, minor) = OLDEST_TESTED;
    let remark = if is_old { format!(", which is older than {major}.{minor} and untested") } else { String::new() };
    format!("Linux {release} on {}{remark}", std::env::consts::ARCH)
}

fn self_test() -> Result<Summary> {
    let testbed = Testbed::new(server::serve)?;
    let client = testbed.start(Role::SelfTest)?;
    testbed.observe("the self-test", client, Duration::from_secs(10), |_| {})
}

/// What the probe saw of the retries that were provoked.
fn proof(probe: Probe, summary: &Summary) -> Result<String> {
    let status = summary.beginning.probes.iter().find(|status| status.name == probe);
    if let Some(problem) = status.and_then(|status| status.problem.as_ref()) {
        return Err(anyhow!("{} will go unseen: {problem}", probe.sees()));
    }
    let saw = |wanted: &dyn Fn(&EpisodeReport) -> bool| summary.report.episodes.iter().any(|episode| wanted(episode));
    let (proved, what) = match probe {
        Probe::Sockets => (
            saw(&|episode| episode.error == "ECONNREFUSED" && episode.attempts == SELF_TEST_ATTEMPTS)
                && saw(&|episode| episode.error == "HTTP 503" && episode.attempts == FAILURES_BEFORE_RECOVERY + 1),
            "retries of a refused connection and of an HTTP 503",
        ),
        Probe::Syscalls => (
            saw(&|episode| {
                let slept = episode.delay.sleep_ms > 0.0;
                episode.target.ends_with(SELF_TEST_LOCK) && episode.attempts == SELF_TEST_ATTEMPTS && slept
            }),
            "retries of a contended lock, and the sleeps between them",
        ),
        Probe::Processes => (
            summary.report.processes > 0 && !saw(&|episode| episode.process.name != Role::SelfTest.name()),
            "the process that retried",
        ),
        Probe::Tls => (
            saw(&|episode| episode.error == "HTTP 503" && episode.attempts == SELF_TEST_ATTEMPTS),
            "retries of an HTTP 503 inside OpenSSL",
        ),
    };
    ensure!(proved, "loaded, but did not see {what}; run `retryscope -vv doctor` and report its output as a bug");
    Ok(format!("saw {what}"))
}
