//! The result as JUnit XML. What is inconclusive or cut short is an error, never a pass.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use retry_core::judge::Finding;

use super::Entry;
use crate::output::file::{OutputFile, failure};
use crate::printable;

pub struct Suite {
    pub name: String,
    pub cases: Vec<Case>,
}

#[derive(Default)]
pub struct Case {
    pub name: String,
    pub took: Duration,
    /// What happened, apart from findings.
    pub output: String,
    /// Places among the entries, worst first.
    pub findings: Vec<usize>,
    /// Why it gave no verdict.
    pub inconclusive: Option<String>,
    /// Why it was not tried.
    pub skipped: Option<&'static str>,
}

impl Suite {
    /// For what concerns no one dependency.
    pub fn inconclusive(why: &str) -> Self {
        let case = Case { name: "all runs".into(), inconclusive: Some(why.into()), ..Case::default() };
        Self { name: "retryscope".into(), cases: vec![case] }
    }
}

pub fn write(
    suites: Vec<Suite>,
    entries: &[Entry],
    fails: impl Fn(&Finding) -> bool,
    is_complete: bool,
    file: &mut OutputFile,
) -> Result<()> {
    let describe =
        |entries: &[&Entry]| entries.iter().map(|it| format!("{}\n{}", it.finding.kind, it.text)).collect::<String>();
    let mut report = Report::new("retryscope");
    for Suite { name: title, cases } in suites {
        let mut suite = TestSuite::new(title.as_str());
        for Case { name, took, output, findings, inconclusive, skipped } in cases {
            let (failed, notes): (Vec<_>, Vec<_>) =
                findings.iter().map(|&place| &entries[place]).partition(|entry| fails(entry.finding));
            let status = match (failed.first(), inconclusive) {
                (Some(Entry { finding, .. }), _) => {
                    let mut status = problem(NonSuccessKind::Failure, finding.kind.name(), &finding.evidence);
                    status.set_description(describe(&failed));
                    status
                }
                (None, Some(why)) => problem(NonSuccessKind::Error, "inconclusive", &why),
                (None, None) => skipped.map_or_else(TestCaseStatus::success, |why| {
                    let mut status = TestCaseStatus::skipped();
                    status.set_message(why);
                    status
                }),
            };
            let mut case = TestCase::new(name, status);
            case.set_classname(title.as_str()).set_time(took).set_system_out(output + &describe(&notes));
            suite.add_test_case(case);
        }
        report.add_test_suite(suite);
    }
    if !is_complete {
        let (mut suite, stopped) = (TestSuite::new("retryscope"), "it was stopped early");
        suite.add_test_case(TestCase::new("all runs", problem(NonSuccessKind::Error, "interrupted", stopped)));
        report.add_test_suite(suite);
    }
    file.write_all(printable::in_xml(&report.to_string()?).as_bytes()).map_err(|error| failure(file.path(), &error))
}

fn problem(kind: NonSuccessKind, name: &str, message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(name).set_message(message);
    status
}
