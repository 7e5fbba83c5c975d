//! One target's traffic, second by second, with its healthy rate and the retries that a rise above it implies.

use std::collections::VecDeque;

use crate::model::{Evidence, Failure, Span, Time};

pub(crate) const SECOND: Span = Span::seconds(1);
/// A second is closed this long after its end, by when the kernel's counters have been read.
const LAG: Span = Span::millis(700);
pub(crate) const SECONDS_KEPT: usize = 120;
/// Open seconds. An attempt further ahead than this is counted in the last of them.
const MOST_OPEN: u64 = 4;
const BASELINE_SECONDS: usize = 15;
/// After a fault a target works off its backlog for this many seconds, which say nothing of its usual load.
const CATCH_UP: u32 = 2;
/// Fewer requests do not show how long one usually takes.
const FEWEST_TIMED: f64 = 30.0;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Second {
    pub attempts: f64,
    /// Attempts that showed no failure, including `unread`.
    pub goodput: f64,
    pub unread: f64,
    /// Those of the goodput that the probes timed, and for how long at least one of them was open.
    pub timed: f64,
    pub busy_s: f64,
    /// Failures, but for answers to bad requests.
    pub faults: f64,
    /// Refusals that waiting does not heal, as of a password or a certificate.
    pub denials: f64,
    pub timeouts: f64,
    /// Those of them that repeated no failure, and for how many whole seconds the longest time-out had waited.
    pub first_timeouts: f32,
    pub waited_s: u32,
    /// 503 and 429.
    pub shed: f64,
    /// Including `inferred`.
    pub retries: f64,
    pub inferred: f64,
    /// Attempts that follow a like failure, and may or may not be its retry.
    pub vague: f64,
    /// The same from a server, whose own callers may be asking more. Once the second is closed, only those that would have
    /// been inferred otherwise.
    pub suspected: f64,
    /// Retries for which the evidence is `shown`.
    pub shown: f64,
    /// Loops that retried, and those of them that had not before.
    pub loops: u32,
    pub new_loops: u32,
}

impl Second {
    pub fn first_attempts(&self) -> f64 {
        (self.attempts - self.retries).max(0.0)
    }

    /// What reports call goodput: the attempts that are known to have been served.
    pub fn read_goodput(&self) -> f64 {
        (self.goodput - self.unread).max(0.0)
    }

    /// The attempts that count towards an outage.
    pub fn unserved(&self) -> f64 {
        self.faults + self.denials
    }

    pub fn amplification(&self) -> f64 {
        (self.attempts / self.first_attempts().max(1.0)).max(1.0)
    }

    /// What most of its retries rest on.
    pub fn evidence(&self) -> Evidence {
        match self.retries / 2.0 {
            half if self.inferred > half => Evidence::Assumed,
            half if self.shown > half => Evidence::Shown,
            _ => Evidence::Likely,
        }
    }

    pub fn mean<'a>(seconds: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let count = seconds.clone().count().max(1) as f64;
        let of = |field: fn(&Self) -> f64| seconds.clone().map(field).sum::<f64>() / count;
        Self {
            attempts: of(|second| second.attempts),
            goodput: of(|second| second.goodput),
            unread: of(|second| second.unread),
            faults: of(|second| second.faults),
            timeouts: of(|second| second.timeouts),
            shed: of(|second| second.shed),
            retries: of(|second| second.retries),
            inferred: of(|second| second.inferred),
            shown: of(|second| second.shown),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Open {
    counts: Second,
    /// When its first and its last attempt ended.
    span: Option<(Time, Time)>,
}

#[derive(Clone, Copy)]
struct HealthySecond {
    first_attempts: f64,
    /// The time over which those came.
    span: Span,
    timed: f64,
    busy_s: f64,
}

/// Time-outs that began before the first of them had ended. None of those can be a retry.
#[derive(Clone, Copy)]
struct Onset {
    start: Time,
    end: Time,
    count: f64,
    latest: Time,
}

/// Seconds with no success, from the first in which an attempt met a fault or began to wait in vain.
#[derive(Clone, Copy, Default)]
pub(crate) struct OutageSpan {
    pub seconds: usize,
    pub faults: f64,
    pub first_timeouts: f32,
}

impl OutageSpan {
    pub fn lasted(self) -> Span {
        SECOND * self.seconds as u64
    }
}

#[derive(Clone)]
pub(crate) struct Timeline {
    /// Where the first open second starts.
    pub closed_until: Time,
    open: VecDeque<Open>,
    pub closed: VecDeque<Second>,
    /// The latest ones.
    healthy: VecDeque<HealthySecond>,
    last_healthy_attempt: Option<Time>,
    catching_up: u32,
    onset: Option<Onset>,
    pub peak_goodput: f64,
    pub has_served_earlier: bool,
}

impl Timeline {
    pub fn new(start: Time) -> Self {
        Self {
            closed_until: start,
            open: VecDeque::new(),
            closed: VecDeque::new(),
            healthy: VecDeque::new(),
            last_healthy_attempt: None,
            catching_up: 0,
            onset: None,
            peak_goodput: 0.0,
            has_served_earlier: false,
        }
    }

    /// Spreads `count` attempts evenly from `first` to `last`. `add` is given each second, with its share.
    pub fn count(&mut self, count: u64, span: [Time; 2], mut add: impl FnMut(&mut Second, f64)) {
        self.spread(count, span, |open, (start, end), share| {
            open.span = Some(open.span.map_or((start, end), |(since, until)| (since.min(start), until.max(end))));
            open.counts.attempts += share;
            add(&mut open.counts, share);
        });
    }

    /// For attempts that are counted as served too.
    pub fn count_unread(&mut self, count: u64, span: [Time; 2]) {
        self.spread(count, span, |open, _, share| open.counts.unread += share);
    }

    fn spread(&mut self, count: u64, [first, last]: [Time; 2], mut add: impl FnMut(&mut Open, (Time, Time), f64)) {
        let place = |at: Time| ((at - self.closed_until).0 / SECOND.0).min(MOST_OPEN - 1);
        let (from, to) = (place(first.min(last)), place(last));
        self.open.resize(self.open.len().max(to as usize + 1), Open::default());
        for index in from..=to {
            let start = if index == from { first } else { self.closed_until + SECOND * index };
            let end = if index == to { last } else { self.closed_until + SECOND * (index + 1) };
            let share = count as f64 * if from == to { 1.0 } else { (end - start).0 as f64 / (last - first).0 as f64 };
            add(&mut self.open[index as usize], (start, end), share);
        }
    }

    pub fn note_failure(&mut self, failure: Failure, start: Time, end: Time) {
        if failure == Failure::Timeout {
            let onset = self.onset.filter(|onset| end - onset.latest < SECOND * 2);
            let onset = onset.unwrap_or(Onset { start, end, count: 0.0, latest: end });
            self.onset = Some(Onset { count: onset.count + f64::from(start < onset.end), latest: end, ..onset });
        }
    }

    /// Closes one second, if one has ended. With `is_final` nothing more will be counted, so there is no need to wait.
    pub fn close_one(&mut self, now: Time, is_final: bool) -> bool {
        if now - self.closed_until < SECOND + if is_final { Span::ZERO } else { LAG } {
            return false;
        }
        let Open { counts: mut second, span } = self.open.pop_front().unwrap_or_default();
        self.closed_until = self.closed_until + SECOND;
        let added = self.added_attempts(&second);
        second.inferred = (added - second.retries).clamp(0.0, second.vague);
        second.retries += second.inferred;
        second.suspected = (added - second.retries).clamp(0.0, second.suspected);
        self.peak_goodput = self.peak_goodput.max(second.goodput);
        if let Some(span) = span {
            self.learn_healthy_rate(&second, span);
        }
        if self.closed.len() == SECONDS_KEPT {
            self.closed.pop_front();
        }
        self.closed.push_back(second);
        true
    }

    /// Passes over a silence that is longer than all that is kept.
    pub fn skip_silence(&mut self, now: Time) {
        let silent = (now - self.closed_until).0 / SECOND.0;
        if self.open.is_empty() && silent > 2 * SECONDS_KEPT as u64 {
            self.closed_until = self.closed_until + SECOND * (silent - SECONDS_KEPT as u64);
        }
    }

    /// The latest closed seconds, oldest first. Fewer if there have not been as many.
    pub fn last(&self, seconds: usize) -> impl DoubleEndedIterator<Item = &Second> + Clone {
        self.closed.range(self.closed.len().saturating_sub(seconds)..)
    }

    /// For how many seconds this has held.
    pub fn running(&self, holds: impl Fn(&Second) -> bool) -> usize {
        self.closed.iter().rev().take_while(|second| holds(second)).count()
    }

    /// The span that ends `ago` seconds back. It does not reach across `calm` without a fault.
    pub fn outage_span(&self, ago: usize, calm: Span) -> OutageSpan {
        let (mut span, mut reach) = (OutageSpan::default(), 0);
        for (back, second) in self.closed.iter().rev().skip(ago).enumerate() {
            if second.goodput > 0.0 || SECOND * (back - span.seconds) as u64 >= calm.max(SECOND) {
                break;
            }
            if second.unserved() > 0.0 {
                span.faults += second.unserved();
                span.first_timeouts += second.first_timeouts;
                reach = reach.max(back + 1 + second.waited_s as usize);
            }
            if back < reach {
                span.seconds = back + 1;
            }
        }
        span
    }

    /// Going by its last three seconds that had attempts.
    pub fn is_mostly_failing(&self) -> bool {
        let busy = self.closed.iter().rev().filter(|second| second.attempts > 0.0).take(3);
        busy.map(|second| second.unserved() - second.goodput).sum::<f64>() > 0.0
    }

    /// First attempts a second, when it last was healthy.
    pub fn healthy_rate(&self) -> Option<f64> {
        let (count, span) =
            self.healthy.iter().fold((0.0, Span::ZERO), |sum, it| (sum.0 + it.first_attempts, sum.1 + it.span));
        (span >= SECOND / 2 && count >= 4.0).then(|| count / span.as_seconds())
    }

    /// What it served a second, when it last was healthy, while it had work from this host. By the utilisation law that
    /// is the capacity of a single worker, and less than that of several.
    pub fn rate_while_busy(&self) -> Option<f64> {
        let (count, busy_s) = self.healthy.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.timed, sum.1 + it.busy_s));
        (count >= FEWEST_TIMED && busy_s > 0.0).then(|| count / busy_s)
    }

    /// Retries are the load that failure adds. A rise that came before the failures, or that is being served, is new work.
    fn added_attempts(&self, second: &Second) -> f64 {
        let Some(mut calls) = self.healthy_rate().filter(|&rate| !is_well_above(second.goodput, rate)) else {
            return 0.0;
        };
        if let Some(onset) = self.onset.filter(|onset| self.closed_until - onset.latest < SECOND * 2) {
            let seconds = (onset.end - onset.start).as_seconds();
            let expected = calls * seconds;
            if onset.count > expected + 2.5 * expected.sqrt() + 2.0 {
                calls = (onset.count + 2.0 * onset.count.sqrt()) / seconds.max(0.01);
            }
        }
        let added = second.attempts - calls;
        if added < (3.0 * calls.sqrt()).max(calls / 2.0) { 0.0 } else { added }
    }

    fn learn_healthy_rate(&mut self, second: &Second, (first, last): (Time, Time)) {
        if second.faults * 10.0 > second.attempts {
            (self.last_healthy_attempt, self.catching_up) = (None, CATCH_UP);
            return;
        }
        let mut since = self.last_healthy_attempt.replace(last);
        if self.catching_up > 0 {
            self.catching_up -= 1;
            return;
        }
        // A burst after a silence is a new phase, whose rate the silence would water down.
        let began_last_second = self.healthy.back().is_some_and(|it| it.span > SECOND * 3);
        if second.attempts >= 5.0 && since.take_if(|since| began_last_second || first - *since > SECOND * 2).is_some() {
            self.healthy.clear();
        }
        if self.healthy.len() == BASELINE_SECONDS {
            self.healthy.pop_front();
        }
        let first_attempts = (second.first_attempts() - f64::from(since.is_none())).max(0.0);
        let (span, timed, busy_s) = (last - since.unwrap_or(first), second.timed, second.busy_s);
        self.healthy.push_back(HealthySecond { first_attempts, span, timed, busy_s });
    }
}

/// To one decimal place. An empty sum is negative zero, which adding zero mends.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 10.0).round() / 10.0 + 0.0
}

/// More than chance gives in a second.
pub(super) fn is_well_above(count: f64, rate: f64) -> bool {
    count > rate + (3.0 * rate.sqrt()).max(0.15 * rate)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(millis: u64) -> Time {
        Time(0) + Span::millis(millis)
    }

    /// Counts a second, and closes it.
    fn pass(timeline: &mut Timeline, attempts: u64, over_ms: u64, add: impl FnMut(&mut Second, f64)) -> Second {
        let start = timeline.closed_until;
        timeline.count(attempts, [start, start + Span::millis(over_ms)], add);
        assert!(timeline.close_one(start + SECOND, true));
        timeline.closed[timeline.closed.len() - 1]
    }

    fn healthy_at_100_a_second() -> Timeline {
        let mut timeline = Timeline::new(Time(0));
        pass(&mut timeline, 51, 500, |second, share| second.goodput += share);
        assert_eq!(timeline.healthy_rate(), Some(100.0));
        timeline
    }

    fn failing(second: &mut Second, share: f64) {
        (second.faults, second.vague) = (share, share);
    }

    #[test]
    fn attempts_are_spread_over_their_seconds_and_those_far_ahead_share_the_last() {
        let mut timeline = Timeline::new(Time(0));
        timeline.count(200, [millis(500), millis(2500)], |_, _| {});
        timeline.count(7, [millis(60_000); 2], |_, _| {});
        while timeline.close_one(millis(6000), true) {}
        let attempts: Vec<_> = timeline.last(9).map(|second| second.attempts).collect();
        assert_eq!(attempts, [50.0, 100.0, 50.0, 7.0, 0.0, 0.0]);
    }

    #[test]
    fn a_healthy_rate_takes_half_a_second_and_four_gaps() {
        let rate = |(attempts, over_ms)| {
            let mut timeline = Timeline::new(Time(0));
            pass(&mut timeline, attempts, over_ms, |_, _| {});
            timeline.healthy_rate()
        };
        assert_eq!([(5, 500), (4, 500), (5, 499)].map(rate), [Some(8.0), None, None]);
    }

    #[test]
    fn a_burst_starts_a_new_rate_only_after_more_than_two_seconds_of_silence() {
        let rate_after = |silent_ms: u64| {
            let (mut timeline, start) = (healthy_at_100_a_second(), millis(500 + silent_ms));
            while timeline.close_one(start, true) {}
            timeline.count(501, [start, start + Span::millis(500)], |_, _| {});
            while timeline.close_one(start + SECOND * 2, true) {}
            timeline.healthy_rate().map(f64::round)
        };
        assert_eq!([rate_after(2000), rate_after(2600)], [Some(184.0), Some(1000.0)]);
    }

    #[test]
    fn retries_are_inferred_from_a_rise_by_half() {
        let inferred = |attempts| pass(&mut healthy_at_100_a_second(), attempts, 900, failing).inferred;
        assert_eq!([149, 150, 400].map(inferred), [0.0, 50.0, 300.0]);
    }

    #[test]
    fn time_outs_that_began_together_beyond_chance_were_calls() {
        let inferred = |(together, then_ms)| {
            let mut timeline = healthy_at_100_a_second();
            (0..together).for_each(|_| timeline.note_failure(Failure::Timeout, millis(0), millis(1000)));
            timeline.note_failure(Failure::Timeout, millis(1000), millis(then_ms));
            while timeline.close_one(millis(then_ms), true) {}
            pass(&mut timeline, 400, 900, failing).inferred.round()
        };
        // Chance gives up to 127 in that second, and 144 of them stand for up to 168 calls.
        assert_eq!([(127, 1500), (128, 1500), (144, 1500), (144, 2999)].map(inferred), [300.0, 249.0, 232.0, 232.0]);
        assert_eq!(inferred((144, 3000)), 300.0, "a pause of two seconds ends the onset");
    }

    #[test]
    fn a_long_silence_is_skipped_but_for_the_seconds_that_are_kept() {
        let resumes_at = |(now, attempts): (u64, u64)| {
            let mut timeline = Timeline::new(Time(0));
            (0..attempts).for_each(|_| timeline.count(1, [Time(0); 2], |_, _| {}));
            timeline.skip_silence(millis(now * 1000));
            timeline.closed_until.0 / SECOND.0
        };
        assert_eq!([(240, 0), (241, 0), (9000, 0), (9000, 1)].map(resumes_at), [0, 121, 8880, 0]);
    }

    #[test]
    fn chance_is_three_deviations_or_15_percent() {
        let cases = [(130.0, 100.0), (131.0, 100.0), (11_500.0, 10_000.0), (11_501.0, 10_000.0)];
        assert_eq!(cases.map(|(count, rate)| is_well_above(count, rate)), [false, true, false, true]);
    }
}
