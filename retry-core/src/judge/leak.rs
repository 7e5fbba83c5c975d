//! Each attempt leaves a descriptor open, so a long outage ends with a process that can open nothing.

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Progress, Rules, Severity, Verdict};
use crate::model::Descriptors;
use crate::model::wording::{counted, number};
use crate::thresholds::check;

/// A process opens and closes other things too, so one step in this many may be off.
const STEPS_PER_ODD_ONE: u64 = 5;

/// What to change.
pub const ADVICE: &str = "Close what a failed attempt has opened before the next one.";

/// The settings of `leak`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// At least this many attempts must each leave the same number of descriptors open.
    #[serde(deserialize_with = "check::count")]
    pub attempts: u64,
}

impl Default for Rule {
    fn default() -> Self {
        Self { attempts: 10 }
    }
}

/// The latest run of attempts that each found the same number of descriptors more than the one before.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tracker {
    last: Descriptors,
    /// Attempts since that reading.
    unread: u64,
    step: u64,
    attempts: u64,
    odd_steps: u64,
    /// The most that were open when a garbage collector closed them.
    collected_at: u32,
}

impl Tracker {
    fn add(&mut self, now: Descriptors, attempts: u64) {
        self.unread = self.unread.saturating_add(attempts);
        if now.open == 0 {
            return;
        }
        let (before, steps) = (std::mem::replace(&mut self.last, now).open, std::mem::take(&mut self.unread));
        let grown = u64::from(now.open.saturating_sub(before));
        self.attempts = self.attempts.saturating_add(steps);
        if before == 0 || (self.step > 0 && grown == self.step.saturating_mul(steps)) {
            return;
        }
        let is_collected = u64::from(before.saturating_sub(now.open)) > self.step * STEPS_PER_ODD_ONE;
        if self.step == 0 && grown >= steps {
            self.step = grown / steps;
        } else if self.step > 0 && !is_collected && (self.odd_steps + 1) * STEPS_PER_ODD_ONE <= self.attempts {
            self.odd_steps += 1;
        } else {
            if is_collected && self.step > 0 {
                self.collected_at = self.collected_at.max(before);
            }
            (self.step, self.attempts, self.odd_steps) = (0, 1, 0);
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    type Tracker = Tracker;

    fn track(tracker: &mut Tracker, progress: &Progress, _: &Rules) {
        if let Progress::Retried { step, .. } = progress {
            let [before, now] = step.descriptors;
            if tracker.attempts == 0 && tracker.unread == 0 {
                tracker.add(before, 1);
            }
            tracker.add(now, step.gaps.count);
        }
    }

    fn episode(tracker: &Tracker, case: &Case) -> Option<Verdict> {
        let rule = &case.rules.leak;
        let episode = case.episode;
        let Tracker { last: Descriptors { open, limit }, step, attempts, odd_steps, .. } = *tracker;
        // A collector's next run may come somewhat later than its last.
        let may_be_collected = open / 2 < tracker.collected_at;
        if step == 0 || may_be_collected || attempts - odd_steps < rule.attempts || episode.processes > 1 {
            return None;
        }
        let until_limit = episode.duration() / (episode.attempts - 1) * (u64::from(limit.saturating_sub(open)) / step);
        Some(Verdict {
            severity: Severity::Warning,
            sentence: format!(
                "{}. Each left {} open: the process has {}, and at this pace it reaches its limit of {} in {until_limit}.",
                case.summary(),
                counted(step, "descriptor"),
                number(open.into()),
                number(limit.into()),
            ),
            advice: ADVICE,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::super::Kind::Leak;
    use super::super::examples::*;
    use super::*;
    use crate::model::{Attempt, Span};

    fn evidence(attempts: usize, open: impl Fn(u32) -> u32) -> Option<String> {
        let number = Cell::new(0);
        let read = |attempt: &mut Attempt| {
            attempt.descriptors = Descriptors { open: open(number.replace(number.get() + 1)), limit: 1024 }
        };
        let findings = findings(REFUSED, vec![Span::millis(100); attempts - 1], read);
        findings.into_iter().find(|finding| finding.kind == Leak).map(|finding| finding.evidence)
    }

    #[test]
    fn it_takes_ten_attempts_and_tells_the_time_that_is_left() {
        assert_eq!(evidence(9, |n| 4 + n), None);
        assert!(evidence(10, |n| if n == 0 { 0 } else { 4 + n }).is_some(), "the first attempt has no reading");
        let told = evidence(11, |n| 404 + 2 * n).unwrap();
        assert!(told.ends_with("Each left 2 descriptors open: the process has 424, and at this pace it reaches its limit of 1,024 in 30 s."), "{told}");
        assert!(evidence(40, |n| 4 + n + u32::from(n % 16 == 8)).is_some(), "other work opens a file now and then");
    }

    #[test]
    fn one_step_in_five_may_be_off_and_those_do_not_count() {
        let with_jumps = |attempts, jumps: &[u32], by| {
            evidence(attempts, |n| 100 + 2 * n - jumps.iter().filter(|&&at| n >= at).count() as u32 * by).is_some()
        };
        assert_eq!([with_jumps(11, &[4], 1), with_jumps(10, &[4], 1), with_jumps(11, &[3], 1)], [true, false, false]);
        assert_eq!([with_jumps(12, &[4, 9], 1), with_jumps(12, &[4, 8], 1)], [true, false]);
        assert_eq!([with_jumps(11, &[4], 12), with_jumps(11, &[4], 13)], [true, false], "a collection");
        assert!(evidence(11, |n| if n % 2 == 0 { 4 + 3 * n } else { 0 }).unwrap().contains("Each left 3 "));
    }

    #[test]
    fn descriptors_that_come_for_other_reasons_or_are_collected_are_no_leak() {
        assert_eq!(evidence(50, |_| 4), None);
        assert_eq!(evidence(50, |n| 4 + n * 3 + n * n % 7), None);
        assert_eq!(evidence(50, |n| 4 + n.min(8)), None);
        assert_eq!(evidence(45, |n| 4 + n % 20), None);
        assert_eq!(evidence(55, |n| 4 + n % 20), None, "it has been seen to collect them");
        assert!(evidence(70, |n| 4 + if n < 20 { n } else { n - 20 }).is_some(), "it has stopped doing so");
    }
}
