//! The plain parts of the JSON report. They are released as they are, so a new field goes into a type around them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Frame, SiteId};

/// Of a list of episodes, only so many keep their stacks, which are most of their size.
pub const MOST_STACKS: usize = 1000;

/// A failed attempt and its retries. Times are in milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EpisodeReport {
    /// The number by which findings refer to it.
    pub id: u64,
    /// Who retried. For a shell loop, the shell.
    pub process: ProcessReport,
    /// What was tried, as text: `127.0.0.1:5432`, `dns:db.internal`, or a name from the settings.
    pub target: String,
    /// The target's namespace, such as `net:[4026532000]`. None where it needs none, or is the observer's own.
    pub scope: Option<String>,
    /// Set where `target` is a name from the settings.
    pub address: Option<String>,
    /// The name that DNS gave the address for.
    pub hostname: Option<String>,
    /// What was asked, such as `GET /orders/*` or `flock`. It is `connect` where no request was read.
    pub operation: String,
    /// The most frequent of `errors`.
    pub error: String,
    /// The first 8 kinds of failure, each with its count.
    pub errors: Vec<ErrorCount>,
    /// How many were made, including the success that ended it.
    pub attempts: u64,
    /// How it ended, or that it has not.
    pub outcome: Outcome,
    /// Since observation began.
    pub start_ms: f64,
    /// From the first attempt to the last.
    pub duration_ms: f64,
    /// The waits between its attempts.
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
    /// The frame that makes the attempts. None where it is not known.
    pub call_site: Option<Arc<Frame>>,
    /// Innermost first.
    #[serde(default)]
    pub stack: Arc<[Frame]>,
    /// From which those two are filled in.
    #[serde(skip)]
    pub sites: Vec<SiteId>,
}

/// The process that an episode or a finding is held against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessReport {
    /// The kernel's short name for it.
    pub name: String,
    /// Its id in the observer's PID namespace.
    pub pid: u32,
    /// The service that it is counted under.
    pub service: String,
}

/// One kind of failure in an episode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorCount {
    /// Its name, such as `ECONNREFUSED` or `HTTP 503`.
    pub error: String,
    /// How many attempts met it.
    pub count: u64,
}

/// How an episode ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Its last attempt succeeded.
    Recovered,
    /// The attempts stopped without a success.
    GaveUp,
    /// Still retrying when observation ended, or when its process was told to stop.
    Ongoing,
}

impl Outcome {
    /// As in the JSON report, such as `gave_up`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Recovered => "recovered",
            Self::GaveUp => "gave_up",
            Self::Ongoing => "ongoing",
        }
    }
}

/// An episode's waits, each from a failure to its retry, in milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DelayReport {
    /// How they change from one retry to the next.
    pub shape: Shape,
    /// All of them added up.
    pub total_ms: f64,
    /// The part of `total_ms` that the retrying thread spent in sleep calls.
    pub sleep_ms: f64,
    /// The usual wait.
    pub median_ms: f64,
    /// The longest single wait.
    pub longest_ms: f64,
    /// The first few waits.
    pub first_ms: Vec<f64>,
}

/// One target's totals over the whole observation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TargetReport {
    /// Its address or name as text. Targets past the bound are added up as `other`.
    pub target: String,
    /// Its namespace. None where it needs none, or is the observer's own.
    pub scope: Option<String>,
    /// The name that DNS gave the address for, if that was seen.
    pub hostname: Option<String>,
    /// A peer's include its healthy traffic. A local target counts only its episodes.
    pub attempts: u64,
    /// How many of `attempts` failed.
    pub failures: u64,
    /// Including `inferred_retries`.
    pub retries: u64,
    /// Retries that were not seen as such, but worked out from a rise in load.
    pub inferred_retries: u64,
    /// Attempts that follow a like failure, and of which it cannot be seen whether they are retries.
    pub unclear_attempts: u64,
    /// The services that call it, most retries first. Empty for a local target.
    pub callers: Vec<CallerReport>,
    /// Its latest rates. None where its load is not followed, as for a local target.
    pub load: Option<LoadReport>,
    /// None until a call has met a fault, and for a local target.
    pub forecast: Option<Forecast>,
}

/// A target's totals, and how far they can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TargetSummary {
    /// What was counted.
    #[serde(flatten)]
    pub totals: TargetReport,
    /// Whether all its replies were read.
    #[serde(default)]
    pub replies: super::Replies,
    /// Attempts that were answered, and of which it is not known whether they failed.
    #[serde(default)]
    pub unread_attempts: u64,
}

impl std::ops::Deref for TargetSummary {
    type Target = TargetReport;

    fn deref(&self) -> &TargetReport {
        &self.totals
    }
}

/// One service's traffic to one peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallerReport {
    /// The calling service's name.
    pub service: String,
    /// All that it made, healthy ones included.
    pub attempts: u64,
    /// How many of them failed.
    pub failures: u64,
    /// How many of them repeated a failed one.
    pub retries: u64,
    /// None if no call of its has met a fault.
    pub attempts_per_failed_call: Option<f64>,
    /// A call of its has given up after a fault, so its retries are known to have a limit.
    pub cap_observed: bool,
}

/// Means over the latest few seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadReport {
    /// How long a time the means cover.
    pub window_ms: f64,
    /// Attempts that are no retries: the rate of calls.
    pub first_attempts_per_s: f64,
    /// Attempts that repeat a failed one, seen or inferred.
    pub retries_per_s: f64,
    /// Attempts that were served.
    pub goodput_per_s: f64,
    /// Failures, but for answers to bad requests.
    pub faults_per_s: f64,
    /// The latest such failure's name. None if there was none in the window.
    pub fault: Option<String>,
    /// Attempts for each first attempt. One means no retries.
    pub amplification: f64,
    /// One is the whole retry budget.
    pub budget_used: f64,
    /// Some of the retries were worked out from a rise in load.
    pub inferred: bool,
    /// The service that has lately retried most. None if none has.
    pub top_retrier: Option<String>,
    /// First attempts when it last was healthy. None if it has not been seen healthy.
    pub healthy_per_s: Option<f64>,
    /// What it served in its best second so far.
    pub peak_goodput_per_s: f64,
}

/// What an outage would do to a target, going by how its callers have retried so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    /// Attempts for each call, if every call failed.
    pub amplification: f64,
    /// Some caller has not shown its cap, so it may be more.
    pub at_least: bool,
    /// `amplification` comes from a rise in load, and not from retries that were seen.
    pub inferred: bool,
    /// Its healthy rate times `amplification`. None if it has not been seen healthy.
    pub attempts_per_s: Option<f64>,
    /// What it served when it was offered more.
    pub capacity_per_s: Option<f64>,
    /// The most calls from which it can recover: its capacity over the amplification.
    pub hidden_capacity_per_s: Option<f64>,
}

/// Rates a second, at even steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// When the first step begins, since observation began.
    pub start_ms: f64,
    /// The length of each step.
    pub step_ms: f64,
    /// Attempts that are no retries, oldest step first.
    pub first_attempts: Vec<f64>,
    /// Retries in the same steps.
    pub retries: Vec<f64>,
    /// Attempts that were served in the same steps.
    pub goodput: Vec<f64>,
}

/// How an episode's waits change from one retry to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// It does not wait.
    None,
    /// The waits are about equal.
    Fixed,
    /// Each is longer than the last by about the same amount.
    Linear,
    /// Each is longer than the last by about the same factor.
    Exponential,
    /// They fit none of the other shapes.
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
    /// The time since the attempt before it ended. For a run, all its gaps added up. Zero for the first.
    pub gap_ms: f32,
    /// The part of the gap that was spent in sleep calls.
    pub slept_ms: f32,
    /// The time spent in the attempt, or in all those of the run.
    pub took_ms: f32,
    /// How many attempts it stands for.
    pub count: u32,
    /// The host's id of the thread that made it.
    pub thread: u32,
    /// False for a success.
    pub failed: bool,
}
