//! A campaign's summary as the gate takes it: a test case for each point and fault.

use std::time::Duration;

use super::discovery::LeftOut;
use super::summary::{Dependency, Run, Summary};
use super::text;
use crate::gate::junit::{Case, Suite};

/// `is_idle` says that a whole campaign found no point at all.
pub fn suites(summary: &Summary, left_out: &[LeftOut], is_idle: bool) -> Vec<Suite> {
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
                skipped: None,
            }
        };
        let cases = dependency.runs.chunk_by(|a, b| a.trial.fault == b.trial.fault).map(case).collect();
        Suite { name: text::title(&dependency.point), cases }
    };
    let skipped = |it: &LeftOut| Case { name: it.name(), skipped: Some(it.reason), ..Case::default() };
    let left_out = Some(Suite { name: "left out".into(), cases: left_out.iter().map(skipped).collect() });
    let others =
        [left_out.filter(|it| !it.cases.is_empty()), is_idle.then(|| Suite::inconclusive("no peer was reached"))];
    summary.dependencies.iter().enumerate().map(suite).chain(others.into_iter().flatten()).collect()
}
