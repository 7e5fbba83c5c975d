//! A storm that is keeping its target down: the calls are ones that it used to serve, and only their retries are new.
//! An observer can show the risk of this, and cannot prove it.

use serde::{Deserialize, Serialize};

use super::storm::{self, INFERRED};
use super::{Finder, Kind, Reading, Severity, Sign, TargetCase, Verdict};
use crate::model::wording::{rate, rate_of};
use crate::model::{Class, Evidence, Span};
use crate::queue_model::time_to_drain;
use crate::tally::timeline::{SECOND, SECONDS_KEPT, Second};
use crate::thresholds::check;

/// How long a backlog that should drain is given to do so. Other hosts' retries, which are not seen, may prevent it.
const SECONDS_TO_DRAIN: usize = 90;

/// The settings of `metastable_risk`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// Goodput must stay collapsed, with retries over budget, for this many seconds in a row.
    #[serde(deserialize_with = "check::window")]
    pub seconds: usize,
    /// Goodput is under this share of the healthy rate.
    #[serde(deserialize_with = "check::share")]
    pub goodput_share: f64,
    /// Over this many seconds, first attempts are at most `load_factor` times the healthy rate, and all attempts more.
    #[serde(deserialize_with = "check::window")]
    pub load_seconds: usize,
    /// The multiple of the healthy rate that still counts as the usual load.
    #[serde(deserialize_with = "check::factor")]
    pub load_factor: f64,
    /// It clears once there has been no sign of it for this long.
    #[serde(deserialize_with = "check::time")]
    pub calm: Span,
}

impl Default for Rule {
    fn default() -> Self {
        Self { seconds: 8, goodput_share: 0.5, load_seconds: 4, load_factor: 1.2, calm: Span::seconds(8) }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    type Tracker = ();

    fn second(case: &TargetCase) -> Sign {
        case.rules.metastable_risk.check(case, &case.rules.storm)
    }
}

/// Whether its callers only time out, and offer less with all their retries than it is known to be able to serve.
fn should_drain(case: &TargetCase, whole: &Second, lately: &Second) -> bool {
    let offered = whole.attempts.max(lately.attempts);
    let drains = |capacity| time_to_drain(whole.timeouts, offered, capacity).is_some();
    whole.shed == 0.0 && case.timeline.rate_while_busy().is_some_and(drains)
}

/// None if it only passes on the failures of a peer that is down, which less load would not bring back.
fn signs_of_life(case: &TargetCase, whole: &Second) -> Option<String> {
    if let Some((root, failure)) = (case.root_below)(case.target) {
        let sentence = format!("It passes on the failures of {} ({failure}), which may be overloaded.", root.address);
        return matches!(failure.class(), Class::Late | Class::Shed).then_some(sentence);
    }
    let sentence = match (whole.goodput > 0.0, whole.shed > 0.0) {
        (_, true) => "It answers 503 or 429, so it is up, and may be shedding load.",
        (true, _) => "It has served a few calls meanwhile, so it is overloaded rather than hung.",
        _ => "Calls time out and none has been answered, so it may be overloaded or hung.",
    };
    Some(sentence.to_owned())
}

impl Rule {
    fn check(&self, case: &TargetCase, storm: &storm::Rule) -> Sign {
        let Some(healthy) = case.open_for(Kind::Storm).and(case.timeline.healthy_rate()) else { return Sign::Absent };
        let is_collapsed = |second: &Second| {
            let is_overload = (second.timeouts + second.shed) * 2.0 > second.attempts - second.goodput;
            storm.is_over_budget(second) && second.goodput < healthy * self.goodput_share && is_overload
        };
        let running = case.timeline.running(is_collapsed);
        if running == 0 {
            return Sign::Absent;
        }
        let (lately, usual) = (Second::mean(case.timeline.last(self.load_seconds)), healthy * self.load_factor);
        if running < self.seconds || lately.first_attempts() > usual || lately.attempts <= usual {
            return Sign::Lingering;
        }
        let whole = Second::mean(case.timeline.last(running));
        if running < SECONDS_TO_DRAIN && should_drain(case, &whole, &lately) {
            return Sign::Lingering;
        }
        let Some(signs_of_life) = signs_of_life(case, &whole) else { return Sign::Lingering };
        let is_inferred = lately.evidence() == Evidence::Assumed;
        let sentence = format!(
            "{} became {}; goodput has been {} for {}{}; this target served {} before. {signs_of_life}{}",
            rate_of(lately.first_attempts(), "calls"),
            rate_of(lately.attempts, "attempts"),
            if whole.goodput < 0.05 { "0".to_owned() } else { rate(whole.goodput) },
            if running == SECONDS_KEPT { "over " } else { "" },
            SECOND * running as u64,
            rate(healthy),
            if is_inferred { INFERRED } else { "" },
        );
        let advice =
            "Retries may be all that keeps it down. Pause them or shed load to recover, then cap them with a budget.";
        Sign::Present(Reading {
            verdict: Verdict { severity: Severity::Critical, sentence, advice },
            // While calls die away at the end, the figures of the collapse itself stay.
            weight: running as f64 * lately.first_attempts().min(healthy),
            lasted: SECOND * running as u64,
            calm: self.calm,
            evidence: lately.evidence(),
            context: None,
            service: None,
            call_site: None,
        })
    }
}
