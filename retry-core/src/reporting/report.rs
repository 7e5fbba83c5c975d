//! What the engine has found. These types are the JSON report: a field that has been released stays.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Policy;
use crate::judge::Finding;
use crate::model::report::{EpisodeReport, TargetSummary};
use crate::model::{Context, Evidence, Exception, Retrier, Runtime, SiteId};

/// Everything that has been found so far, and how much was missed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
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
    pub episodes: Vec<Episode>,
    /// Each target's totals, most retried first.
    pub targets: Vec<TargetSummary>,
    /// Those about episodes and those about whole targets, worst first.
    pub findings: Vec<Finding>,
    /// Warnings that were announced while observation went on, and that later attempts disproved.
    #[serde(default)]
    pub withdrawn_findings: Vec<Finding>,
    /// How each service was seen to retry each peer.
    #[serde(default)]
    pub policies: Vec<Policy>,
    /// For how long system calls were not watched. It is zero unless they were sampled.
    #[serde(default)]
    pub syscalls_unwatched_ms: f64,
}

/// A failed attempt and its retries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Episode {
    /// What happened.
    #[serde(flatten)]
    pub summary: EpisodeReport,
    /// The call that it was for, where that is known.
    #[serde(default)]
    pub context: Option<Context>,
    /// Why its attempts are held to be retries. None in an episode that an earlier release stored.
    #[serde(default)]
    pub evidence: Option<Evidence>,
    /// The code that retries, where that is known and is not the call site itself.
    #[serde(default)]
    pub retried_by: Option<Arc<Retrier>>,
    /// The exception that ended it, if a hook has seen one.
    #[serde(default)]
    pub exception: Option<Exception>,
    /// What runs its program, if that is an interpreter for which there is a hook.
    #[serde(default)]
    pub runtime: Option<Runtime>,
    /// It was found by sampling, and may have begun earlier. Its attempts and its duration are lower bounds.
    #[serde(default)]
    pub sampled: bool,
    /// Where it slept, and how many of its sites had been told of when it was last filled in.
    #[serde(skip)]
    pub(super) wait_site: SiteId,
    #[serde(skip)]
    pub(super) sites_told: usize,
}

impl Deref for Episode {
    type Target = EpisodeReport;

    fn deref(&self) -> &EpisodeReport {
        &self.summary
    }
}

impl From<EpisodeReport> for Episode {
    fn from(summary: EpisodeReport) -> Self {
        Self {
            summary,
            context: None,
            evidence: None,
            retried_by: None,
            exception: None,
            runtime: None,
            sampled: false,
            wait_site: SiteId::default(),
            sites_told: 0,
        }
    }
}
