//! Retries that go on when nobody is waiting for them. That wasted work is what keeps an overloaded server down.

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Progress, Rules, Severity, Verdict};
use crate::model::CallEnd;
use crate::model::wording::counted;
use crate::thresholds::check;

/// When it is raised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    /// This many retries start after the caller has stopped waiting.
    #[serde(deserialize_with = "check::count")]
    pub retries: u64,
}

impl Default for Rule {
    fn default() -> Self {
        Self { retries: 1 }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

#[derive(Clone, Default)]
pub(crate) struct Tracker {
    retries: u64,
    how: Option<CallEnd>,
    is_in_storm: bool,
}

impl Finder for Check {
    type Tracker = Tracker;

    fn track(tracker: &mut Tracker, progress: &Progress, _: &Rules) {
        if let Progress::Retried { step, is_in_storm } = progress
            && step.abandoned.is_some()
        {
            tracker.retries = tracker.retries.saturating_add(step.gaps.count);
            (tracker.how, tracker.is_in_storm) = (step.abandoned, tracker.is_in_storm || *is_in_storm);
        }
    }

    fn episode(tracker: &Tracker, case: &Case) -> Option<Verdict> {
        let how = tracker.how.filter(|_| tracker.retries >= case.rules.abandoned_call.retries)?;
        let (how, advice) = match how {
            CallEnd::HungUp => ("had hung up", "Stop retrying when the caller hangs up, or give each call a deadline."),
            CallEnd::Unseen => return None,
            CallEnd::Answered => {
                ("had been answered", "Cancel the retries when you answer, unless their result is still needed.")
            }
        };
        let storm = if tracker.is_in_storm { ", during a storm on this target" } else { "" };
        Some(Verdict {
            severity: if tracker.is_in_storm { Severity::Warning } else { Severity::Info },
            sentence: format!(
                "{}. {} began after the caller {how}{storm}.",
                case.summary(),
                counted(tracker.retries, "retry")
            ),
            advice,
        })
    }
}
