//! The JSON report as the first release had it. [`reporting::Report`] adds calls and evidence.

use serde::{Deserialize, Serialize};

use super::findings::Finding;
pub use crate::model::report::{
    CallerReport, DelayReport, EpisodeReport, ErrorCount, Forecast, LoadReport, MOST_STACKS, Outcome, ProcessReport,
    Series, TargetReport,
};
use crate::reporting;

/// Everything that has been found so far, and how much was missed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Events known to be lost. Counts may be low by as many.
    pub lost_events: u64,
    /// Attempts that are in their targets' totals and in no episode, since they came too fast.
    pub shed_attempts: u64,
    /// Loops and processes that were forgotten early, to stay within a bound.
    pub evictions: u64,
    /// How many processes were observed.
    pub processes: u64,
    /// Episodes left out of `episodes`, with their findings. `targets` still counts them.
    pub omitted_episodes: u64,
    /// Findings that a rule in the settings has dropped.
    pub ignored_findings: u64,
    /// Worst first, as are the findings.
    pub episodes: Vec<EpisodeReport>,
    /// Each target's totals, most retried first.
    pub targets: Vec<TargetReport>,
    /// Those about episodes and those about whole targets, worst first.
    pub findings: Vec<Finding>,
}

impl From<reporting::Report> for Report {
    fn from(report: reporting::Report) -> Self {
        Self {
            lost_events: report.lost_events,
            shed_attempts: report.shed_attempts,
            evictions: report.evictions,
            processes: report.processes,
            omitted_episodes: report.omitted_episodes,
            ignored_findings: report.ignored_findings,
            episodes: report.episodes.into_iter().map(|episode| episode.summary).collect(),
            targets: report.targets.into_iter().map(|target| target.totals).collect(),
            findings: report.findings.into_iter().filter_map(Finding::of).collect(),
        }
    }
}
