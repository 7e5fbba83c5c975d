//! Retrying sooner than the server asked.

use serde::{Deserialize, Serialize};

use super::{Case, Severity, Verdict};
use crate::Span;
use crate::wording::counted;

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
    pub fn add(&mut self, asked: Option<Span>, waited: Span, rule: &Rule) {
        if let Some(asked) = asked.filter(|&asked| waited + rule.tolerance < asked) {
            if self.early == 0 {
                self.example = (asked, waited);
            }
            self.early += 1;
        }
    }
}

impl Rule {
    pub(super) fn check(&self, case: &Case) -> Option<Verdict> {
        let Tracker { early, example: (asked, waited) } = case.episode.impatience;
        (early > 0).then(|| Verdict {
            severity: Severity::Warning,
            evidence: format!(
                "{} came too soon: told to wait {asked}, it came back after {waited}.",
                counted(early, "retry")
            ),
            advice: "Wait at least as long as Retry-After says, or give up.",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Kind::IgnoresRetryAfter;
    use super::super::examples::*;
    use super::*;
    use crate::Failure;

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
