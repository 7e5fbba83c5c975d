//! What the engine has found. These types are the JSON report: a field that has been released stays.

use serde::{Deserialize, Serialize};

use crate::Shape;
use crate::findings::Finding;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Events known to be lost. Counts may be low by as many.
    pub lost_events: u64,
    /// Loops and processes that were forgotten early, to stay within a bound.
    pub evictions: u64,
    pub processes: u64,
    /// Episodes left out of `episodes`, with their findings. `targets` still counts them.
    pub omitted_episodes: u64,
    /// Worst first, as are the findings.
    pub episodes: Vec<EpisodeReport>,
    pub targets: Vec<TargetReport>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EpisodeReport {
    pub id: u64,
    pub process: ProcessReport,
    pub target: String,
    pub scope: Option<String>,
    pub operation: String,
    /// The most frequent of `errors`.
    pub error: String,
    pub errors: Vec<ErrorCount>,
    pub attempts: u64,
    pub outcome: Outcome,
    /// Since observation began.
    pub start_ms: f64,
    pub duration_ms: f64,
    pub delay: DelayReport,
    /// The threads that made attempts, up to 64.
    pub threads: Vec<u32>,
    /// How many processes made them: more than one for a shell loop.
    pub processes: u64,
    /// Why this may be many calls that each failed once, where it may.
    pub doubt: Option<String>,
    pub call_site: Option<CallSite>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessReport {
    pub name: String,
    pub pid: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorCount {
    pub error: String,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Recovered,
    GaveUp,
    /// Still retrying when observation ended, or when its process was told to stop.
    Ongoing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DelayReport {
    pub shape: Shape,
    pub total_ms: f64,
    /// The part of `total_ms` that the retrying thread spent in sleep calls.
    pub sleep_ms: f64,
    pub median_ms: f64,
    pub longest_ms: f64,
    /// The first few waits.
    pub first_ms: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallSite {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetReport {
    pub target: String,
    pub scope: Option<String>,
    pub attempts: u64,
    pub failures: u64,
    pub retries: u64,
}
