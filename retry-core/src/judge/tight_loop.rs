//! Many attempts in a row with next to no waiting: it burns a core, and floods whatever is trying to recover.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Progress, Rules, Severity, Verdict};
use crate::link::delay::Gaps;
use crate::model::Span;
use crate::model::wording::rate;
use crate::thresholds::check;

/// The settings of `tight_loop`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// This many waits in a row…
    #[serde(deserialize_with = "check::window")]
    pub waits: usize,
    /// …add up to less than this…
    pub total_wait: Span,
    /// …at this many attempts a second or more. Slow time-outs are a wait of their own.
    #[serde(deserialize_with = "check::amount")]
    pub rate: f64,
    /// It is critical from this many attempts a second.
    #[serde(deserialize_with = "check::amount")]
    pub critical_rate: f64,
}

impl Default for Rule {
    fn default() -> Self {
        Self { waits: 20, total_wait: Span::millis(500), rate: 2.0, critical_rate: 1000.0 }
    }
}

/// Remembers the fastest stretch that met the rule.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tracker {
    /// The last waits, each with the time that it and its attempt took.
    window: VecDeque<(Span, Span)>,
    waited: Span,
    elapsed: Span,
    fastest: Option<f64>,
}

impl Tracker {
    fn add(&mut self, gaps: Gaps, elapsed: Span, rule: &Rule) {
        let step = (gaps.waited / gaps.count, elapsed / gaps.count);
        for _ in 0..gaps.count.min(rule.waits as u64) {
            if let Some((waited, elapsed)) =
                (self.window.len() >= rule.waits).then(|| self.window.pop_front()).flatten()
            {
                (self.waited, self.elapsed) = (self.waited - waited, self.elapsed - elapsed);
            }
            self.window.push_back(step);
            (self.waited, self.elapsed) = (self.waited + step.0, self.elapsed + step.1);
            let rate = self.window.len() as f64 / self.elapsed.max(Span(1)).as_seconds();
            if self.window.len() >= rule.waits && self.waited < rule.total_wait && rate >= rule.rate {
                self.fastest = Some(self.fastest.map_or(rate, |fastest| fastest.max(rate)));
            }
        }
    }

    pub fn is_tight(&self) -> bool {
        self.fastest.is_some()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    type Tracker = Tracker;

    fn track(tracker: &mut Tracker, progress: &Progress, rules: &Rules) {
        // A client that goes through its pool after the server has restarted stops when the pool is empty.
        if let Progress::Retried { step, .. } = progress
            && !step.is_on_dead_connection
        {
            tracker.add(step.gaps, step.elapsed, &rules.tight_loop);
        }
    }

    fn episode(tracker: &Tracker, case: &Case) -> Option<Verdict> {
        let rule = &case.rules.tight_loop;
        let fastest = tracker.fastest?;
        let is_unread = case.episode.operation.is_none() && !case.episode.is_mostly(case.episode.grounds.shown);
        let caveat = if is_unread && case.episode.attempts < 100 {
            " No request could be read, so these may be separate calls."
        } else {
            ""
        };
        Some(Verdict {
            severity: if fastest >= rule.critical_rate { Severity::Critical } else { Severity::Warning },
            sentence: format!("{}, {}, at up to {}.{caveat}", case.summary(), case.waits(), rate(fastest)),
            advice: "Wait between attempts, with exponential backoff and jitter, and give up after a few.",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Kind::TightLoop;
    use super::super::examples::*;
    use super::*;

    #[test]
    fn it_takes_twenty_waits_under_half_a_second() {
        assert_eq!(steady(TightLoop, REFUSED, 20, Span::millis(5)), None);
        assert_eq!(steady(TightLoop, REFUSED, 21, Span::micros(24_999)), Some(Severity::Warning));
        assert_eq!(steady(TightLoop, REFUSED, 200, Span::millis(25)), None);
    }

    #[test]
    fn a_thousand_a_second_is_critical() {
        assert_eq!(steady(TightLoop, REFUSED, 21, Span::micros(990)), Some(Severity::Critical));
        assert_eq!(steady(TightLoop, REFUSED, 21, Span::micros(991)), Some(Severity::Warning));
    }

    #[test]
    fn slow_time_outs_pace_a_loop() {
        let taking = |millis| {
            findings(crate::model::Failure::Timeout, [Span::ZERO; 30], |attempt| {
                attempt.end = attempt.start + Span::millis(millis)
            })
        };
        assert_eq!(severity(TightLoop, &taking(500)), Some(Severity::Warning));
        assert_eq!(severity(TightLoop, &taking(501)), None);
    }

    #[test]
    fn a_tight_stretch_counts_whatever_follows() {
        let waits = [Span::millis(2); 20].into_iter().chain([Span::seconds(1); 40]);
        assert_eq!(severity(TightLoop, &findings(REFUSED, waits, |_| {})), Some(Severity::Warning));
    }
}
