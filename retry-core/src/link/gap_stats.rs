//! Tells one loop from many callers by timing. A loop's gaps are alike, or grow. Independent callers arrive at random, so
//! about a quarter of their gaps are under half the median, and a quarter are over twice it. No usual jitter does both.

use std::collections::VecDeque;

use crate::model::Span;

const KEPT: usize = 96;
/// With fewer gaps than this, anything may look like anything.
pub(crate) const FEWEST_GAPS: u64 = 8;

#[derive(Clone, Debug, Default)]
pub(crate) struct GapStats {
    recent: VecDeque<Span>,
    seen: u64,
    /// How many gaps have been judged, and how many of those were in a random stretch.
    judged: u64,
    random: u64,
    median: Span,
}

impl GapStats {
    pub fn add(&mut self, gap: Span) {
        if self.recent.len() == KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(gap);
        self.seen += 1;
        // Early on each judgement replaces the last. Later they add up, so that a long episode is what it mostly was.
        let is_early = self.seen <= KEPT as u64;
        if self.seen < FEWEST_GAPS || self.seen.is_multiple_of(if is_early { 4 } else { 32 }) {
            let mut gaps: Vec<_> = self.recent.iter().copied().collect();
            let middle = gaps.len() / 2;
            self.median = *gaps.select_nth_unstable(middle).1;
            let short = gaps.iter().filter(|&&gap| gap < self.median / 2).count();
            let long = gaps.iter().filter(|&&gap| gap > self.median * 2).count();
            let is_random = self.seen >= FEWEST_GAPS && short.min(long) * 10 >= gaps.len();
            let (kept, fresh) = if is_early { (0, self.seen) } else { (self.random, self.seen - self.judged) };
            (self.judged, self.random) = (self.seen, kept + if is_random { fresh } else { 0 });
        }
    }

    pub fn is_random(&self) -> bool {
        self.random * 2 > self.judged
    }

    /// Of the latest gaps, waits or not.
    pub fn median(&self) -> Span {
        self.median
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `gap` is given numbers that are spread evenly over 0..1, in no order.
    fn is_random(gap: impl Fn(f64) -> f64) -> bool {
        let mut stats = GapStats::default();
        (1..300).for_each(|n| stats.add(Span::from_millis(gap((f64::from(n) * 0.618_034).fract()))));
        stats.is_random()
    }

    #[test]
    fn a_long_episode_is_what_it_mostly_was() {
        let is_random = |random_gaps: u64, steady_gaps| {
            let mut stats = GapStats::default();
            (0..random_gaps)
                .map(|n| [1, 10, 100][n as usize % 3])
                .chain(vec![10; steady_gaps])
                .for_each(|gap| stats.add(Span(gap)));
            stats.is_random()
        };
        assert_eq!([is_random(640, 320), is_random(320, 640), is_random(0, 0)], [true, false, false]);
    }

    #[test]
    fn arrivals_are_random_and_jitter_is_not() {
        assert!(is_random(|chance| -10.0 * chance.ln()));
        assert!(!is_random(|chance| 100.0 * chance), "full jitter");
        assert!(!is_random(|chance| if chance < 0.5 { 1.0 } else { 100.0 }), "a hidden repeat");
        assert!(!is_random(|chance| if chance < 0.8 { 0.05 } else { 9.0 * chance }), "a spin on a busy machine");
    }
}
