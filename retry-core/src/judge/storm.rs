//! Many loops' retries exceed a target's budget. Each may be polite; together they multiply its load.

use serde::{Deserialize, Serialize};

use super::{Finder, Reading, Severity, Sign, TargetCase, Verdict};
use crate::model::wording::{rate, rate_of, times};
use crate::model::{Evidence, Span};
use crate::tally::timeline::{SECOND, Second};
use crate::thresholds::check;

/// The settings of `storm`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// The budget is this share of first attempts…
    #[serde(deserialize_with = "check::share")]
    pub budget_share: f64,
    /// …plus this many retries a second.
    #[serde(deserialize_with = "check::amount")]
    pub budget_floor: f64,
    /// Retries must be over budget for this many seconds in a row.
    #[serde(deserialize_with = "check::window")]
    pub seconds: usize,
    /// They must come from at least this many loops, unless they are inferred.
    #[serde(deserialize_with = "check::count")]
    pub loops: u32,
    /// It is critical from this many attempts for each first attempt.
    #[serde(deserialize_with = "check::factor")]
    pub critical_amplification: f64,
    /// It clears once retries have stayed under budget for this long.
    #[serde(deserialize_with = "check::time")]
    pub calm: Span,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            budget_share: 0.2,
            budget_floor: 10.0,
            seconds: 3,
            loops: 10,
            critical_amplification: 2.0,
            calm: Span::seconds(15),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    type Tracker = ();

    fn second(case: &TargetCase) -> Sign {
        case.rules.storm.check(case)
    }
}

impl Rule {
    pub(crate) fn budget(&self, second: &Second) -> f64 {
        self.budget_share * second.first_attempts() + self.budget_floor
    }

    pub(super) fn is_over_budget(&self, second: &Second) -> bool {
        second.retries > self.budget(second)
    }

    /// A server's attempts have risen, and it is not known whether its requests have.
    fn suspect(&self, case: &TargetCase) -> Sign {
        let as_retries = |second: &Second| Second { retries: second.retries + second.suspected, ..*second };
        let running = case.timeline.running(|second| self.is_over_budget(&as_retries(second)));
        let Some(healthy) = case.timeline.healthy_rate().filter(|_| running >= self.seconds) else {
            return Sign::Absent;
        };
        let attempts = rate_of(Second::mean(case.timeline.last(self.seconds)).attempts, "attempts");
        let sentence = format!(
            "The load rose from {} to {attempts} as they began to fail. They come from a server whose own requests could \
             not be counted, so it is only assumed that the rise is retries.",
            rate(healthy)
        );
        let (verdict, lasted) =
            (Verdict { severity: Severity::Info, sentence, advice: ADVICE }, SECOND * running as u64);
        Sign::Present(Reading {
            verdict,
            weight: 0.0,
            lasted,
            calm: self.calm,
            evidence: Evidence::Assumed,
            context: None,
            service: None,
            call_site: None,
        })
    }

    fn check(&self, case: &TargetCase) -> Sign {
        let running = case.timeline.running(|second| self.is_over_budget(second));
        if running == 0 {
            return self.suspect(case);
        }
        let window = case.timeline.last(self.seconds);
        let mean = Second::mean(window.clone());
        let is_inferred = mean.evidence() == Evidence::Assumed;
        // Each second's loops, with those that joined after it, are all different loops.
        let (loops, _) = window
            .rev()
            .fold((0, 0), |(most, later), second| (u32::max(most, second.loops + later), later + second.new_loops));
        if loops < self.loops && !is_inferred {
            return Sign::Absent;
        }
        if running < self.seconds {
            return Sign::Lingering;
        }
        let severity =
            if mean.amplification() >= self.critical_amplification { Severity::Critical } else { Severity::Warning };
        let load = match mean.first_attempts() {
            ..1.0 => format!("With no new calls, retries alone made {}", rate_of(mean.attempts, "attempts")),
            calls => format!(
                "{} became {} ({})",
                rate_of(calls, "calls"),
                rate_of(mean.attempts, "attempts"),
                times(mean.amplification())
            ),
        };
        let who =
            case.callers.loudest().map(|(name, share)| format!(" {:.0}% of them came from {name}.", share * 100.0));
        let sentence = format!(
            "{load}: {}, where a budget would allow {}.{}{}",
            rate_of(mean.retries, "retries"),
            rate(self.budget(&mean)),
            who.unwrap_or_default(),
            if is_inferred { INFERRED } else { "" },
        );
        Sign::Present(Reading {
            verdict: Verdict { severity, sentence, advice: ADVICE },
            // The fullest picture is the one with both calls and retries in it.
            weight: mean.retries * mean.first_attempts().max(1.0),
            lasted: SECOND * running as u64,
            calm: self.calm,
            evidence: mean.evidence(),
            context: None,
            service: None,
            call_site: None,
        })
    }
}

const ADVICE: &str =
    "Cap retries with a budget that all of a client's calls share. Backoff alone does not lower this load.";
pub(super) const INFERRED: &str = " The requests cannot be told apart, so retries are inferred from the rise in load.";
