//! Fault injection on whole commands, judged from the probes' counts alone: where a command can be made to fail, which runs
//! that takes, when each may end, and what they show. Each run is set against a census of the untouched one.
//!
//! `retryscope inject` judges from the requests that its responder reads. It uses only this module's basic parts, such as
//! [`Progress`] and [`Reaction`], and the rest is here for other callers.

mod account;
mod census;
mod jitter;
mod plan;
mod policy;
mod progress;
mod trial;

use std::fmt;

use serde::Serialize;

pub use self::census::{Census, Peer, Point, Unreached};
pub use self::jitter::has_jitter;
pub use self::plan::{Baseline, MOST_TIMES, cover, most_runs, next_times, passed_over, patience_for};
pub use self::policy::{Dependency, InjectedFinding, Run, Summary};
pub use self::progress::{End, Patience, Progress};
pub use self::trial::{Evidence, Reaction, Trial};
pub use crate::model::{Program, Reach};

/// In the order in which they are tried. Silence comes last, since it takes longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The connect fails with `ECONNREFUSED`.
    Refused,
    /// The connection is reset once the client has sent its request.
    Reset,
    /// The answer is HTTP 503.
    #[serde(rename = "503")]
    Unavailable,
    /// The answer is HTTP 429, with `Retry-After: 1`.
    #[serde(rename = "429")]
    Throttled,
    /// The request is taken and never answered.
    Silence,
}

impl Fault {
    /// Every fault, in the order in which they are tried.
    pub const ALL: [Self; 5] = [Self::Refused, Self::Reset, Self::Unavailable, Self::Throttled, Self::Silence];

    fn shows_as(self, error: &str) -> bool {
        match self {
            Self::Refused => error == "ECONNREFUSED",
            Self::Reset => matches!(error, "ECONNRESET" | "EPIPE" | "closed"),
            Self::Unavailable | Self::Throttled => error == format!("HTTP {self}"),
            Self::Silence => error == "timeout",
        }
    }

    /// Whether it can be injected there: a refusal needs a connect, a status plain HTTP, and the others a request.
    pub fn fits(self, point: &Point) -> bool {
        match self {
            Self::Refused => point.turn == 0,
            Self::Reset | Self::Silence => point.has_requests,
            Self::Unavailable | Self::Throttled => point.operation.is_some(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Refused => "refused",
            Self::Reset => "reset",
            Self::Unavailable => "503",
            Self::Throttled => "429",
            Self::Silence => "silence",
        })
    }
}
