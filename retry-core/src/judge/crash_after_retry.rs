//! A process dies of its own fault right after it has retried: the code that follows a retry is the least tested of all.

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Progress, Rules, Severity, Verdict};
use crate::model::Span;
use crate::thresholds::check;

/// The settings of `crash_after_retry`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// The process must die no later than this after its last attempt.
    #[serde(deserialize_with = "check::time")]
    pub within: Span,
}

impl Default for Rule {
    fn default() -> Self {
        Self { within: Span::seconds(1) }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

/// How soon after the last attempt its process died, and of which signal.
type Tracker = Option<(Span, &'static str)>;

impl Finder for Check {
    type Tracker = Tracker;

    fn track(tracker: &mut Tracker, progress: &Progress, _: &Rules) {
        if let Progress::Exited(after, exit) = progress {
            *tracker = exit.fault().map(|signal| (*after, signal));
        }
    }

    fn episode(tracker: &Tracker, case: &Case) -> Option<Verdict> {
        let rule = &case.rules.crash_after_retry;
        let (after, signal) = (*tracker)?;
        (after <= rule.within).then(|| Verdict {
            severity: Severity::Warning,
            sentence: format!("{}. The process died of {signal} {after} later.", case.summary()),
            advice: if case.episode.recovered() {
                "Look for state that a failed attempt left behind, and reset it before each retry."
            } else {
                "Handle the case in which every attempt fails, and do not use the result then."
            },
        })
    }
}
