//! A write whose reply was lost is sent again, with nothing by which the peer could tell that it has had it.

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Progress, Rules, Severity, Verdict};
use crate::model::Failure;
use crate::model::wording::counted;
use crate::thresholds::check;

/// When it is raised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    /// The write is sent again this many times.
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
    /// The first write that may have been carried out, with its key.
    lost: Option<(Failure, u64)>,
    retries: u64,
    has_new_key: bool,
}

impl Finder for Check {
    type Tracker = Tracker;

    fn track(tracker: &mut Tracker, progress: &Progress, _: &Rules) {
        let Progress::Retried { step, .. } = progress else { return };
        tracker.lost = tracker.lost.or(step.lost_write);
        if let Some(((_, first), key)) = tracker.lost.zip(step.write_key)
            && (key == 0 || key != first)
        {
            (tracker.retries, tracker.has_new_key) = (tracker.retries + 1, key != 0);
        }
    }

    fn episode(tracker: &Tracker, case: &Case) -> Option<Verdict> {
        let (failure, _) = tracker.lost.filter(|_| tracker.retries >= case.rules.unsafe_retry.retries)?;
        let (key, advice) = match tracker.has_new_key {
            true => ("a new", "Make the idempotency key once for each call, and not once for each attempt."),
            false => ("no", "Send an idempotency key with each write, or retry a write only if it was never sent."),
        };
        Some(Verdict {
            severity: Severity::Info,
            sentence: format!(
                "A write that ended in \"{failure}\" may have been carried out. It was sent {} with {key} idempotency key.",
                if tracker.retries == 1 { "again".to_owned() } else { counted(tracker.retries, "more time") },
            ),
            advice,
        })
    }
}
