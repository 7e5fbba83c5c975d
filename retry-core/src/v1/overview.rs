//! What a live view shows: a short row for everything, and the whole of the one thing that is in focus.

use serde::{Deserialize, Serialize};

pub use crate::model::report::Beat;
use crate::model::report::{EpisodeReport, Series, TargetReport};
pub use crate::reporting::overview::{EpisodeRow, Focus, Overview, TargetRow};

/// As the first release had it. [`reporting::Detail`](crate::reporting::Detail) adds calls and evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    /// With its latest attempts.
    Episode(EpisodeReport, Vec<Beat>),
    /// With its latest seconds.
    Target(TargetReport, Series),
}
