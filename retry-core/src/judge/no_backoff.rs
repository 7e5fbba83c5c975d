//! Many attempts at one wait: the load on a failing target never eases.

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Severity, Verdict};
use crate::model::Shape;
use crate::thresholds::check;

/// The settings of `no_backoff`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// An episode with a fixed wait must have at least this many attempts.
    #[serde(deserialize_with = "check::count")]
    pub attempts: u64,
}

impl Default for Rule {
    fn default() -> Self {
        Self { attempts: 10 }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    type Tracker = ();

    fn episode(_: &(), case: &Case) -> Option<Verdict> {
        let rule = &case.rules.no_backoff;
        (case.episode.attempts >= rule.attempts && case.shape == Shape::Fixed).then(|| Verdict {
            severity: Severity::Info,
            sentence: format!("{}, {}. The wait never grew.", case.summary(), case.waits()),
            advice: "Double the wait after each failure, up to a cap, and add jitter.",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Kind::NoBackoff;
    use super::super::examples::*;
    use super::*;
    use crate::model::Span;

    #[test]
    fn it_takes_ten_attempts_at_one_wait() {
        assert_eq!(steady(NoBackoff, REFUSED, 9, Span::millis(100)), None);
        assert_eq!(steady(NoBackoff, REFUSED, 10, Span::millis(100)), Some(Severity::Info));
    }

    #[test]
    fn a_backoff_that_has_reached_its_cap_is_still_one() {
        let waits = (0..60).map(|n| Span::millis(100 << n.min(3)));
        assert_eq!(severity(NoBackoff, &findings(REFUSED, waits, |_| {})), None);
    }
}
