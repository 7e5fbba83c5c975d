//! A few attempts with no wait: they all meet the same outage, so they add load and buy nothing.

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Severity, Verdict};
use crate::model::Shape;
use crate::thresholds::check;

/// What its findings advise.
pub const ADVICE: &str = "Wait before each retry, so that the fault has time to pass.";

/// The settings of `no_delay`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// An episode with no waits must have at least this many attempts.
    #[serde(deserialize_with = "check::count")]
    pub attempts: u64,
}

impl Default for Rule {
    fn default() -> Self {
        Self { attempts: 3 }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    type Tracker = ();

    fn episode(_: &(), case: &Case) -> Option<Verdict> {
        let rule = &case.rules.no_delay;
        let episode = case.episode;
        (episode.attempts >= rule.attempts && case.shape == Shape::None && !case.trackers.tight_loop.is_tight()).then(
            || Verdict {
                severity: Severity::Info,
                sentence: format!("{}, {}.", case.summary(), case.waits()),
                advice: ADVICE,
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::Kind::NoDelay;
    use super::super::examples::*;
    use super::*;
    use crate::model::Span;

    #[test]
    fn it_takes_three_attempts_and_gives_way_to_a_tight_loop() {
        let at = |attempts| steady(NoDelay, REFUSED, attempts, Span::ZERO);
        assert_eq!([at(2), at(3), at(20), at(21)], [None, Some(Severity::Info), Some(Severity::Info), None]);
    }

    #[test]
    fn any_sleep_is_a_wait() {
        assert_eq!(steady(NoDelay, REFUSED, 5, Span::micros(100)), None);
    }
}
