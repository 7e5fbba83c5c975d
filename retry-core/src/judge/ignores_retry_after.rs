//! Retrying sooner than the server asked.

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Progress, Rules, Severity, Verdict};
use crate::model::wording::counted;
use crate::model::{Attempt, Span};

/// What to change.
pub const ADVICE: &str = "Wait at least as long as Retry-After says, or give up.";

/// The settings of `ignores_retry_after`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// How early a retry may be. Timers are coarse, and may start before the reply is read.
    pub tolerance: Span,
}

impl Default for Rule {
    fn default() -> Self {
        Self { tolerance: Span::millis(50) }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tracker {
    early: u64,
    /// The wait asked for and the wait taken, the first time.
    example: (Span, Span),
}

impl Tracker {
    fn add(&mut self, asked: Option<Span>, waited: Span, rule: &Rule) {
        if let Some(asked) = asked.filter(|&asked| waited + rule.tolerance < asked) {
            if self.early == 0 {
                self.example = (asked, waited);
            }
            self.early += 1;
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    type Tracker = Tracker;

    fn track(tracker: &mut Tracker, progress: &Progress, rules: &Rules) {
        if let Progress::Retried { step, .. } = progress {
            tracker.add(step.retry_after, step.gaps.total / step.gaps.count, &rules.ignores_retry_after);
        }
    }

    fn episode(tracker: &Tracker, _: &Case) -> Option<Verdict> {
        let Tracker { early, example: (asked, waited) } = *tracker;
        (early > 0).then(|| Verdict {
            severity: Severity::Warning,
            sentence: match (counted(early, "retry"), asked) {
                (retries, Attempt::NEVER) => format!("{retries} came although the server said not to retry."),
                (retries, _) => format!("{retries} came too soon: told to wait {asked}, it came back after {waited}."),
            },
            advice: ADVICE,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Kind::IgnoresRetryAfter;
    use super::super::examples::*;
    use super::*;
    use crate::model::Failure;

    #[test]
    fn one_early_retry_is_enough_and_timer_slack_is_not() {
        let after = |millis| {
            let findings = findings(Failure::Http(429), [Span::millis(millis)], |attempt| {
                attempt.retry_after = Some(Span::seconds(1))
            });
            severity(IgnoresRetryAfter, &findings)
        };
        assert_eq!([after(949), after(950), after(3000)], [Some(Severity::Warning), None, None]);
    }
}
