//! What a live view shows: a short row for everything, and the whole of the one thing that is in focus.

use serde::{Deserialize, Serialize};

use super::Episode;
use super::archive::Judged;
use crate::judge::Severity;
use crate::model::Replies;
use crate::model::Shape;
use crate::model::report::{Beat, LoadReport, Outcome, ProcessReport, Series, TargetSummary};

/// The rows of a live view at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// Since observation began, as are the rows' times.
    pub now_ms: f64,
    /// Open episodes, and some that have ended.
    pub episodes: Vec<EpisodeRow>,
    /// Episodes that have ended and are not listed.
    pub omitted_episodes: u64,
    /// The peers whose load is followed.
    pub targets: Vec<TargetRow>,
}

/// An episode in one line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EpisodeRow {
    /// The episode's id, for [`Focus::Episode`].
    pub id: u64,
    /// Who is retrying.
    pub process: ProcessReport,
    /// What is tried, as reports show it.
    pub target: String,
    /// The target's namespace. None where it needs none, or is the observer's own.
    pub scope: Option<String>,
    /// The name that DNS gave the address for, if that was seen.
    pub hostname: Option<String>,
    /// What is asked, or `connect` where no request was read.
    pub operation: String,
    /// Its most frequent failure.
    pub error: String,
    /// How many so far, including a success that ended it.
    pub attempts: u64,
    /// Retries a second, as a mean over the whole episode.
    pub per_second: f64,
    /// None if it is in doubt whether these are retries.
    pub shape: Option<Shape>,
    /// When its first attempt began.
    pub start_ms: f64,
    /// How it ended, or that it has not.
    pub outcome: Outcome,
    /// Of its worst finding.
    pub severity: Option<Severity>,
}

/// A peer in one line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetRow {
    /// Its address or name, as reports show it.
    pub target: String,
    /// Its namespace. None where it needs none, or is the observer's own.
    pub scope: Option<String>,
    /// The name that DNS gave the address for, if that was seen.
    pub hostname: Option<String>,
    /// Its latest rates.
    pub load: LoadReport,
    /// For how long a target that used to serve has only failed.
    pub down_ms: Option<f64>,
    /// Of the worst finding about it as a whole.
    pub severity: Option<Severity>,
}

/// A peer whose latest replies were not read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UnreadRow {
    /// As in its [`TargetRow`].
    pub target: String,
    /// As in its [`TargetRow`].
    pub scope: Option<String>,
    /// Why not.
    pub replies: Replies,
    /// How many a second.
    pub per_second: f64,
}

/// The row of which a [`Detail`] is wanted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Focus {
    /// By [`EpisodeRow::id`].
    Episode(u64),
    /// By [`TargetRow::target`] and [`TargetRow::scope`].
    Target(String, Option<String>),
}

/// All that is known of the row in focus.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Detail {
    /// With its latest attempts.
    Episode(Episode, Vec<Beat>),
    /// A peer's totals, with its load second by second.
    Target(TargetSummary, Series),
}

impl EpisodeRow {
    pub(crate) fn of(Judged { episode, findings, .. }: &Judged) -> Self {
        Self {
            id: episode.id,
            process: episode.process.clone(),
            target: episode.target.clone(),
            hostname: episode.hostname.clone(),
            scope: episode.scope.clone(),
            operation: episode.operation.clone(),
            error: episode.error.clone(),
            attempts: episode.attempts,
            per_second: (episode.attempts.saturating_sub(1) as f64 * 1e5 / episode.duration_ms.max(0.001)).round()
                / 100.0,
            shape: episode.doubt.is_none().then_some(episode.delay.shape),
            start_ms: episode.start_ms,
            outcome: episode.outcome,
            severity: findings.iter().map(|finding| finding.severity).max(),
        }
    }
}
