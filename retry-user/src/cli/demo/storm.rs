//! The same server, load and stall twice: with plain retries, and with a retry budget.

use std::time::Duration;

use anyhow::{Result, ensure};
use retry_core::Span;
use retry_core::judge::{Kind, Severity};
use retry_core::wording::{rate, rate_of};

use crate::analysis::Summary;
use crate::demo::callers::{ATTEMPTS, BUDGET, CALLS_PER_SECOND};
use crate::demo::clients::Role;
use crate::demo::{Testbed, queue};
use crate::output::live::Ticker;
use crate::output::style::BOLD;
use crate::output::text;
use crate::output::to_stdout;

const EACH_LASTS: Duration = Duration::from_secs(16);

pub fn run() -> Result<u8> {
    let testbed = set()?;
    let [stall, stall_at] = [queue::STALL, queue::STALL_AT].map(|time| Span(time.as_nanos() as u64));
    to_stdout(&format!(
        "A real server can serve {}, and gets {}. After {stall_at} it stalls for {stall}, once.\n\n\
         {BOLD}1. Each call makes up to {ATTEMPTS} attempts, with a time-out and a jittered wait.{BOLD:#}\n\n",
        rate(queue::CAPACITY.into()),
        rate_of(CALLS_PER_SECOND, "calls"),
    ));
    let collapse = act(testbed, Role::Eager)?;
    if let Some(exit_code) = interruption(&collapse) {
        return Ok(exit_code);
    }
    ensure!(collapse.report.findings.iter().any(|finding| finding.kind == Kind::MetastableRisk), super::NOT_AS_TOLD);

    to_stdout(&format!(
        "\n{BOLD}2. The same again, but retries share a budget of {}% of calls.{BOLD:#}\n",
        BUDGET * 100.0
    ));
    let recovery = act(set()?, Role::Budgeted)?;
    if let Some(exit_code) = interruption(&recovery) {
        return Ok(exit_code);
    }
    ensure!(recovery.report.findings.iter().all(|finding| finding.severity == Severity::Info), super::NOT_AS_TOLD);
    let [without, with] = [collapse, recovery].map(|summary| {
        let load = summary.report.targets.first().and_then(|target| target.load.as_ref());
        rate(load.map_or(0.0, |load| load.goodput_per_s))
    });
    to_stdout(&format!(
        "\n{BOLD}Goodput in the last 10 s: {without} with plain retries, and {with} with a budget.{BOLD:#}\n"
    ));
    Ok(0)
}

fn set() -> Result<Testbed> {
    let testbed = Testbed::new(queue::serve)?;
    testbed.session.check_not_blind()?;
    Ok(testbed)
}

fn act(testbed: Testbed, role: Role) -> Result<Summary> {
    let (crowd, mut ticker) = (testbed.start(role)?, Ticker::default());
    let summary = testbed.observe(&role.name(), crowd, EACH_LASTS, |findings| to_stdout(&ticker.lines(findings)))?;
    to_stdout(&text::render(&summary));
    Ok(summary)
}

fn interruption(summary: &Summary) -> Option<u8> {
    summary.ending.as_ref().map(|ending| ending.exit_code).filter(|&code| code != 0)
}
