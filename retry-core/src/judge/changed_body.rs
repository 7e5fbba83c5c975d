//! A retry that has lost its body, because the first attempt read the stream to its end. If it succeeds, data is lost.

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Progress, Rules, Severity, Verdict};
use crate::model::wording::counted;
use crate::thresholds::check;

/// What to change.
pub const ADVICE: &str = "Rewind or reopen the stream before each attempt, or read the body into memory once.";

/// When it is raised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    /// The attempt before the retry carried at least this many bytes.
    #[serde(deserialize_with = "check::count")]
    pub bytes: u64,
}

impl Default for Rule {
    fn default() -> Self {
        Self { bytes: 1 }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    /// The bytes before and after the first loss.
    type Tracker = Option<[u64; 2]>;

    fn track(tracker: &mut Self::Tracker, progress: &Progress, _: &Rules) {
        if let Progress::Retried { step, .. } = progress {
            *tracker = tracker.or(step.drained);
        }
    }

    fn episode(tracker: &Self::Tracker, case: &Case) -> Option<Verdict> {
        let [before, after] = tracker.filter(|[before, _]| *before >= case.rules.changed_body.bytes)?;
        let after = if after == 0 { "none".to_owned() } else { format!("only {}", counted(after, "byte")) };
        let ending = if case.episode.recovered() { " The peer accepted that." } else { "" };
        Some(Verdict {
            severity: Severity::Warning,
            sentence: format!(
                "{}. An attempt had {} of content, and its retry had {after}.{ending}",
                case.summary(),
                counted(before, "byte")
            ),
            advice: ADVICE,
        })
    }
}
