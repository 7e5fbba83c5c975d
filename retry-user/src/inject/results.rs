//! A campaign's summary as the gate takes it: whole findings, and a test case for each point and fault.

use std::time::Duration;

use retry_core::inject::{Dependency, Run, Summary};
use retry_core::judge::Finding;

use super::origins::Origins;
use super::text;
use crate::gate::Gate;
use crate::gate::junit::{Case, Suite};

/// In the summary's order, each with its code, its test and its fingerprint.
pub fn findings(summary: &Summary, origins: &Origins, gate: &Gate) -> Vec<Finding> {
    let whole = summary.findings.iter().map(|it| {
        let mut finding = origins.whole(&it.finding, text::episode_of(it, summary));
        gate.mark(&mut finding, summary.dependencies[it.dependency].operation.as_deref());
        finding
    });
    whole.collect()
}

pub fn suites(summary: &Summary, is_complete: bool) -> Vec<Suite> {
    let suite = |(place, dependency): (usize, &Dependency)| {
        let case = |runs: &[Run]| {
            let (fault, findings) = (runs[0].trial.fault, summary.findings.iter().enumerate());
            let told = |run: &Run| format!("failing {}: {}\n", run.trial.times, text::reaction(&run.trial));
            Case {
                name: fault.to_string(),
                took: Duration::from_secs_f64(runs.iter().map(|run| run.trial.duration_ms / 1e3).sum()),
                output: runs.iter().map(told).collect(),
                findings: findings
                    .filter_map(|(at, it)| (it.dependency == place && it.faults.contains(&fault)).then_some(at))
                    .collect(),
                inconclusive: runs.iter().find(|run| run.inconclusive).map(|run| text::reaction(&run.trial)),
            }
        };
        let cases = dependency.runs.chunk_by(|a, b| a.trial.fault == b.trial.fault).map(case).collect();
        Suite { name: text::title_of(dependency), cases }
    };
    let nothing =
        (is_complete && summary.dependencies.is_empty()).then(|| Suite::inconclusive("no TCP peer was reached"));
    summary.dependencies.iter().enumerate().map(suite).chain(nothing).collect()
}
