//! The result as JUnit XML: a suite for each dependency, and a case for each fault.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use retry_core::inject::{InjectedFinding, Run, Summary};
use retry_core::judge::Severity;

use super::origins::Origins;
use super::text;
use crate::output::file::{OutputFile, failure};

/// Findings of `failing` or worse are failures. What is inconclusive or cut short is an error, never a pass.
pub fn write(
    summary: &Summary,
    origins: &Origins,
    failing: Severity,
    is_complete: bool,
    file: &mut OutputFile,
) -> Result<()> {
    let mut report = Report::new("retryscope");
    for (place, dependency) in summary.dependencies.iter().enumerate() {
        let mut suite = TestSuite::new(text::title_of(dependency));
        for runs in dependency.runs.chunk_by(|a, b| a.trial.fault == b.trial.fault) {
            let fault = runs[0].trial.fault;
            let findings = summary.findings.iter().filter(|it| it.dependency == place && it.faults.contains(&fault));
            let (failed, notes): (Vec<_>, Vec<_>) = findings.partition(|it| it.finding.severity >= failing);
            let mut case = TestCase::new(fault.to_string(), status(runs, &failed, summary, origins));
            let told = runs.iter().map(|run| format!("failing {}: {}\n", run.trial.times, text::reaction(&run.trial)));
            case.set_classname(text::title_of(dependency))
                .set_time(Duration::from_secs_f64(runs.iter().map(|run| run.trial.duration_ms / 1e3).sum()))
                .set_system_out(told.collect::<String>() + &describe(&notes, summary, origins));
            suite.add_test_case(case);
        }
        report.add_test_suite(suite);
    }
    if !is_complete || summary.dependencies.is_empty() {
        let (name, message) = if is_complete {
            ("inconclusive", "no TCP peer was reached")
        } else {
            ("interrupted", "it was stopped early")
        };
        let mut suite = TestSuite::new("retryscope");
        suite.add_test_case(TestCase::new("all runs", problem(NonSuccessKind::Error, name, message)));
        report.add_test_suite(suite);
    }
    file.write_all(report.to_string()?.as_bytes()).map_err(|error| failure(file.path(), &error))
}

fn describe(findings: &[&InjectedFinding], summary: &Summary, origins: &Origins) -> String {
    findings.iter().map(|it| format!("{}\n{}", it.finding.kind, text::body(it, summary, origins))).collect()
}

fn problem(kind: NonSuccessKind, name: &str, message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(name).set_message(message);
    status
}

fn status(runs: &[Run], failed: &[&InjectedFinding], summary: &Summary, origins: &Origins) -> TestCaseStatus {
    match (failed.first(), runs.iter().find(|run| run.inconclusive)) {
        (Some(worst), _) => {
            let mut status = problem(NonSuccessKind::Failure, worst.finding.kind.name(), &worst.finding.evidence);
            status.set_description(describe(failed, summary, origins));
            status
        }
        (None, Some(run)) => problem(NonSuccessKind::Error, "inconclusive", &text::reaction(&run.trial)),
        (None, None) => TestCaseStatus::success(),
    }
}
