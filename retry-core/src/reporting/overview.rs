//! What a live view shows: a short row for everything, and the whole of the one thing that is in focus.

use serde::{Deserialize, Serialize};

use super::Episode;
use super::archive::Judged;
use crate::judge::Severity;
use crate::model::Shape;
use crate::model::report::{Beat, LoadReport, Outcome, ProcessReport, Series, TargetReport};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// Since observation began, as are the rows' times.
    pub now_ms: f64,
    pub episodes: Vec<EpisodeRow>,
    /// Episodes that have ended and are not listed.
    pub omitted_episodes: u64,
    pub targets: Vec<TargetRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EpisodeRow {
    pub id: u64,
    pub process: ProcessReport,
    pub target: String,
    pub scope: Option<String>,
    pub hostname: Option<String>,
    pub operation: String,
    pub error: String,
    pub attempts: u64,
    pub per_second: f64,
    /// None if it is in doubt whether these are retries.
    pub shape: Option<Shape>,
    pub start_ms: f64,
    pub outcome: Outcome,
    /// Of its worst finding.
    pub severity: Option<Severity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetRow {
    pub target: String,
    pub scope: Option<String>,
    pub hostname: Option<String>,
    pub load: LoadReport,
    /// For how long a target that used to serve has only failed.
    pub down_ms: Option<f64>,
    /// Of the worst finding about it as a whole.
    pub severity: Option<Severity>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Focus {
    Episode(u64),
    Target(String, Option<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Detail {
    /// With its latest attempts.
    Episode(Episode, Vec<Beat>),
    Target(TargetReport, Series),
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
