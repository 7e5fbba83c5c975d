//! A program dies or throws of its own fault right after it has retried: the code that follows a retry is the least tested of all.

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Progress, Rules, Severity, Verdict};
use crate::model::{Exception, Span};
use crate::thresholds::check;

/// The settings of `crash_after_retry`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// The process must die, or throw, no later than this after its last attempt.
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

#[derive(Clone, Default)]
pub(crate) struct Tracker {
    /// How soon after the last attempt its process died, and of which signal.
    signal: Option<(Span, &'static str)>,
    /// The same for the first exception, whether or not that was a fault.
    pub exception: Option<(Span, Exception)>,
}

impl Finder for Check {
    type Tracker = Tracker;

    fn track(tracker: &mut Tracker, progress: &Progress, _: &Rules) {
        match *progress {
            Progress::Exited(after, exit) => tracker.signal = exit.fault().map(|signal| (after, signal)),
            Progress::Thrown(after, exception) => _ = tracker.exception.get_or_insert((after, exception.clone())),
            Progress::Retried { .. } => tracker.exception = None,
        }
    }

    fn episode(tracker: &Tracker, case: &Case) -> Option<Verdict> {
        let within = case.rules.crash_after_retry.within;
        let warning = |sentence, advice| Verdict { severity: Severity::Warning, sentence, advice };
        if let Some((after, exception)) =
            tracker.exception.as_ref().filter(|(after, it)| it.is_fault && *after <= within)
        {
            let place = exception.thrown_at.as_ref().map(|frame| format!(" in {}", frame.short())).unwrap_or_default();
            return Some(warning(
                format!("{}. It ended {after} later with {}{place}.", case.summary(), exception.class),
                "Test the path on which attempts keep failing. It should end by passing on the peer's error.",
            ));
        }
        let (after, signal) = tracker.signal.filter(|&(after, _)| after <= within)?;
        Some(warning(
            format!("{}. The process died of {signal} {after} later.", case.summary()),
            if case.episode.recovered() {
                "Look for state that a failed attempt left behind, and reset it before each retry."
            } else {
                "Handle the case in which every attempt fails, and do not use the result then."
            },
        ))
    }
}
