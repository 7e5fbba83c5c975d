//! A target that has stopped serving. This is no retry bug, but it is what the retries around it are about.

use serde::{Deserialize, Serialize};

use super::{Finder, Kind, Reading, Severity, Sign, TargetCase, Verdict};
use crate::model::wording::{rate, rate_of};
use crate::model::{Evidence, Span};
use crate::tally::timeline::{OutageSpan, SECOND, Timeline};
use crate::thresholds::check;

/// A lower rate would be written as zero.
const LEAST_SHOWN_RATE: f64 = 0.05;

/// The settings of `outage`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// At least this many attempts must meet a fault, or be held up by time-outs, with none served meanwhile.
    #[serde(deserialize_with = "check::count")]
    pub faults: u32,
    /// Those faults must span at least this many seconds.
    #[serde(deserialize_with = "check::window")]
    pub seconds: usize,
    /// It clears in the first second in which half of the attempts succeed, or once nothing has failed for this long.
    #[serde(deserialize_with = "check::time")]
    pub calm: Span,
}

impl Default for Rule {
    fn default() -> Self {
        Self { faults: 5, seconds: 3, calm: Span::seconds(60) }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    type Tracker = ();

    fn second(case: &TargetCase) -> Sign {
        case.rules.outage.check(case)
    }
}

impl Rule {
    /// The outage that the target is in, if it is in one.
    pub(crate) fn span(&self, timeline: &Timeline) -> Option<OutageSpan> {
        let span = timeline.outage_span(0, self.calm);
        // A peer that hangs holds its clients up, so few attempts fail. One slow request says nothing of the others.
        let held_up =
            timeline.healthy_rate().filter(|_| span.first_timeouts >= 2.0).unwrap_or(0.0) * span.seconds as f64;
        let is_met = span.faults.max(held_up) >= self.faults.into() && span.seconds >= self.seconds;
        (is_met && (timeline.peak_goodput > 0.0 || timeline.has_served_earlier)).then_some(span)
    }

    fn check(&self, case: &TargetCase) -> Sign {
        let (served, unserved) = (case.second.goodput, case.second.unserved());
        // A service in front of a dead one still answers its health checks.
        let has_recovered = served > 0.0 && served >= unserved;
        let told = match case.open_for(Kind::Outage) {
            Some(lasted) if has_recovered => Some((
                case.timeline.outage_span(case.timeline.running(|it| it.goodput > 0.0), self.calm),
                lasted - SECOND,
            )),
            Some(_) if served > 0.0 => return Sign::Lingering,
            _ if unserved == 0.0 => None,
            Some(lasted) => Some((case.timeline.outage_span(0, self.calm), lasted)),
            None => self.span(case.timeline).map(|span| (span, span.lasted())),
        };
        let Some((span, lasted)) = told else { return Sign::Absent };
        let seconds = case.timeline.last((lasted.0 / SECOND.0) as usize + usize::from(has_recovered)).rev();
        let usual = case.timeline.healthy_rate().filter(|&usual| usual >= LEAST_SHOWN_RATE);
        let sentence = format!(
            "It served {} for {lasted}: {} failed{}.{}{}",
            if seconds.skip(has_recovered.into()).any(|it| it.goodput > 0.0) { "little" } else { "nothing" },
            rate_of(span.faults / span.seconds.max(1) as f64, "attempts"),
            case.latest_unserved.map(|fault| format!(", the last with {fault}")).unwrap_or_default(),
            usual.map(|usual| format!(" It had served {}.", rate(usual))).unwrap_or_default(),
            if has_recovered { " Then it recovered." } else { "" },
        );
        let advice = "Look at the target itself. If its callers retried badly, other findings say so.";
        Sign::Present(Reading {
            verdict: Verdict { severity: Severity::Info, sentence, advice },
            // The latest reading is the one to tell.
            weight: 0.0,
            lasted,
            calm: if has_recovered { Span::ZERO } else { self.calm },
            evidence: Evidence::Shown,
            context: None,
            service: None,
            call_site: None,
        })
    }
}
