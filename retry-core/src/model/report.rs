//! The plain parts of the JSON report. They are released as they are, so a new field goes into a type around them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Frame, SiteId};

/// Of a list of episodes, only so many keep their stacks, which are most of their size.
pub const MOST_STACKS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EpisodeReport {
    pub id: u64,
    pub process: ProcessReport,
    pub target: String,
    pub scope: Option<String>,
    /// Set where `target` is a name from the settings.
    pub address: Option<String>,
    /// The name that DNS gave the address for.
    pub hostname: Option<String>,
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
    /// Its protocol is not known, and only its shape says that its attempts failed.
    #[serde(default)]
    pub inferred: bool,
    pub call_site: Option<Arc<Frame>>,
    /// Innermost first.
    #[serde(default)]
    pub stack: Arc<[Frame]>,
    /// From which those two are filled in.
    #[serde(skip)]
    pub sites: Vec<SiteId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessReport {
    pub name: String,
    pub pid: u32,
    pub service: String,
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

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Recovered => "recovered",
            Self::GaveUp => "gave_up",
            Self::Ongoing => "ongoing",
        }
    }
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TargetReport {
    pub target: String,
    pub scope: Option<String>,
    pub hostname: Option<String>,
    pub attempts: u64,
    pub failures: u64,
    /// Including `inferred_retries`.
    pub retries: u64,
    pub inferred_retries: u64,
    /// Attempts that follow a like failure, and of which it cannot be seen whether they are retries.
    pub unclear_attempts: u64,
    /// The rest is for peers only.
    pub callers: Vec<CallerReport>,
    pub load: Option<LoadReport>,
    pub forecast: Option<Forecast>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallerReport {
    pub service: String,
    pub attempts: u64,
    pub failures: u64,
    pub retries: u64,
    /// None if no call of its has met a fault.
    pub attempts_per_failed_call: Option<f64>,
    pub cap_observed: bool,
}

/// Means over the latest few seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadReport {
    pub window_ms: f64,
    pub first_attempts_per_s: f64,
    pub retries_per_s: f64,
    pub goodput_per_s: f64,
    /// Failures, but for answers to bad requests, and the latest of them.
    pub faults_per_s: f64,
    pub fault: Option<String>,
    pub amplification: f64,
    /// One is the whole retry budget.
    pub budget_used: f64,
    pub inferred: bool,
    pub top_retrier: Option<String>,
    /// First attempts when it last was healthy, and its best second so far.
    pub healthy_per_s: Option<f64>,
    pub peak_goodput_per_s: f64,
}

/// What an outage would do to a target, going by how its callers have retried so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    /// Attempts for each call, if every call failed.
    pub amplification: f64,
    /// Some caller has not shown its cap, so it may be more.
    pub at_least: bool,
    pub inferred: bool,
    pub attempts_per_s: Option<f64>,
    /// What it served when it was offered more.
    pub capacity_per_s: Option<f64>,
    /// The most calls from which it can recover: its capacity over the amplification.
    pub hidden_capacity_per_s: Option<f64>,
}

/// Rates a second, at even steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub start_ms: f64,
    pub step_ms: f64,
    pub first_attempts: Vec<f64>,
    pub retries: Vec<f64>,
    pub goodput: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    None,
    Fixed,
    Linear,
    Exponential,
    Irregular,
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::None => "none",
            Self::Fixed => "fixed",
            Self::Linear => "linear",
            Self::Exponential => "exponential",
            Self::Irregular => "irregular",
        })
    }
}

/// An attempt, or a run of them that the kernel counted, with the gap before it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beat {
    pub gap_ms: f32,
    /// The part of the gap that was spent in sleep calls.
    pub slept_ms: f32,
    pub took_ms: f32,
    pub count: u32,
    pub thread: u32,
    pub failed: bool,
}
