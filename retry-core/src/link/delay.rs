//! An episode's waits, and the shape that they make.

use std::collections::VecDeque;

use crate::model::{Shape, Span};

/// How many of the first waits, and of the last, are kept.
const SAMPLE: usize = 32;
/// Fewer long waits may be a busy machine's stalls.
const WAITS_AT_CEILING: usize = 8;

/// The gaps before one retry, or before a run of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gaps {
    pub count: u64,
    pub total: Span,
    /// The part of that which the thread did not spend on a processor or in the run queue, as far as is known.
    pub waited: Span,
    pub slept: Span,
    /// A sleep or a timer ran out in them.
    pub timed: bool,
    /// They were timed or long, and not just the time that it takes to try again.
    pub are_waits: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Delays {
    pub gaps: u64,
    pub waits: u64,
    pub timed: u64,
    pub total: Span,
    pub waited: Span,
    pub slept: Span,
    pub longest: Span,
    pub longest_wait: Span,
    /// The first gaps, waits or not.
    opening: Vec<Span>,
    /// The first waits, and the last of those after them. Gaps that were no wait are in neither.
    first: Vec<Span>,
    later: VecDeque<Span>,
}

impl Delays {
    pub fn add(&mut self, gaps: Gaps) {
        let each = gaps.total / gaps.count;
        self.gaps = self.gaps.saturating_add(gaps.count);
        self.total += gaps.total;
        self.waited += gaps.waited;
        self.slept += gaps.slept;
        (self.longest, self.longest_wait) = (self.longest.max(each), self.longest_wait.max(gaps.waited / gaps.count));
        self.opening
            .extend(std::iter::repeat_n(each, gaps.count.min((2 * SAMPLE - self.opening.len()) as u64) as usize));
        self.timed = self.timed.saturating_add(if gaps.timed { gaps.count } else { 0 });
        if !gaps.are_waits {
            return;
        }
        let each = gaps.waited / gaps.count;
        self.waits = self.waits.saturating_add(gaps.count);
        for _ in 0..gaps.count.min(2 * SAMPLE as u64) {
            if self.first.len() < SAMPLE {
                self.first.push(each);
                continue;
            }
            if self.later.len() == SAMPLE {
                self.later.pop_front();
            }
            self.later.push_back(each);
        }
    }

    pub fn first_waits(&self) -> &[Span] {
        &self.first
    }

    /// The median of the last few waits.
    pub fn lately(&self) -> Span {
        median(self.sample().rev().take(9))
    }

    /// A length that several of the first and the last waits reach. Jitter, or a second loop whose attempts are mixed in,
    /// keeps most gaps below a backoff's cap, and this is near that cap.
    pub fn ceiling(&self) -> Span {
        let mut waits: Vec<_> = self.sample().collect();
        waits.sort_unstable();
        waits.iter().rev().nth(WAITS_AT_CEILING - 1).copied().unwrap_or_default()
    }

    pub fn typical(&self) -> Span {
        median(self.sample())
    }

    pub fn first_gaps(&self) -> &[Span] {
        &self.opening
    }

    /// A busy machine stalls a loop now and then, and some libraries repeat every attempt once without a wait.
    pub fn has_waits(&self) -> bool {
        self.waits.saturating_mul(4) > self.gaps
    }

    /// A backoff has reached its cap by the end of the first waits, and stays under it. Random arrivals have no cap.
    pub fn has_long_tail(&self, median_gap: Span) -> bool {
        !self.later.is_empty() && self.longest > median_gap * 4
    }

    pub fn shape(&self) -> Shape {
        if !self.has_waits() {
            return Shape::None;
        }
        let waits: Vec<f64> = self.sample().map(Span::as_seconds).collect();
        growth(&waits).unwrap_or_else(|| if is_level(&waits) { level_shape(&waits) } else { Shape::Irregular })
    }

    fn sample(&self) -> impl DoubleEndedIterator<Item = Span> {
        self.first.iter().chain(&self.later).copied()
    }
}

fn median(spans: impl Iterator<Item = Span>) -> Span {
    let mut spans: Vec<_> = spans.collect();
    spans.sort_unstable();
    spans.get(spans.len() / 2).copied().unwrap_or_default()
}

fn middle(waits: &[f64]) -> f64 {
    median(waits.iter().map(|&wait| Span::from_millis(wait * 1e3))).as_seconds()
}

/// Whether three waits in four are as near their median as timers and scheduling allow.
fn is_level(waits: &[f64]) -> bool {
    let middle = middle(waits);
    let slack = 0.15 * middle + (0.5 * middle).min(0.003);
    waits.iter().filter(|&&wait| (wait - middle).abs() <= slack).count() * 4 >= waits.len() * 3
}

/// Waits that are mostly level have still grown if the first few were all far shorter.
fn level_shape(waits: &[f64]) -> Shape {
    let level = middle(waits);
    match waits.iter().take_while(|&&wait| wait < level / 2.0).count() {
        0..3 => Shape::Fixed,
        short => growth(&waits[short - 2..]).unwrap_or(Shape::Irregular),
    }
}

/// The shape of waits that rise, and then perhaps stay at a cap.
fn growth(waits: &[f64]) -> Option<Shape> {
    let highest = waits.iter().copied().fold(0.0, f64::max);
    // Long episodes are judged by their usual top, so that one stall is not taken for the cap.
    let top = if waits.len() > SAMPLE { middle(&waits[SAMPLE..]) } else { highest };
    let (ramp, capped) = waits.split_at(waits.iter().position(|&wait| wait >= 0.9 * top)? + 1);
    let rise = ramp[ramp.len() - 1] / ramp[0].max(1e-6);
    let stays_up = capped.is_empty() || middle(capped) >= if rise >= 4.0 { 0.4 } else { 0.85 } * ramp[ramp.len() - 1];
    if rise < 1.4 || !stays_up || (ramp.len() < 3 && waits.len() > 3) {
        return None;
    }
    // The step that reaches a cap is cut short by it.
    let ramp = if capped.len() >= 2 && ramp.len() > 3 { &ramp[..ramp.len() - 1] } else { ramp };
    let logarithms: Vec<f64> = ramp.iter().map(|wait| wait.max(1e-6).ln()).collect();
    let (factor, curve) = fit(&logarithms);
    let (_, line) = fit(ramp);
    let curve_error = root_mean_square(logarithms.iter().zip(curve).map(|(seen, fitted)| seen - fitted));
    let line_error = root_mean_square(ramp.iter().zip(line).map(|(seen, fitted)| (seen - fitted) / seen.max(fitted)));
    // Jitter hides the curve, so more of it is allowed the further the waits have come.
    let jitter_allowed = (rise.ln() / 4.0).clamp(0.1, 0.9);
    if ramp.len() > 2 && line_error < curve_error && line_error <= 0.1 {
        Some(Shape::Linear)
    } else {
        (factor.exp() >= 1.15 && curve_error <= jitter_allowed).then_some(Shape::Exponential)
    }
}

/// The least-squares line through evenly spaced values: its slope, and its value at each of them.
fn fit(values: &[f64]) -> (f64, impl Iterator<Item = f64> + use<>) {
    let count = values.len();
    let (centre, mean) = ((count - 1) as f64 / 2.0, values.iter().sum::<f64>() / count as f64);
    let places = (0..count).map(move |place| place as f64 - centre);
    let slope = places.clone().zip(values).map(|(x, y)| x * (y - mean)).sum::<f64>()
        / places.clone().map(|x| x * x).sum::<f64>();
    (slope, places.map(move |x| mean + slope * x))
}

fn root_mean_square(errors: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = errors.fold((0.0, 0.0), |(count, sum), error| (count + 1.0, sum + error * error));
    (sum / count).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Milliseconds, where zero is no wait.
    fn shape(waits: impl IntoIterator<Item = u64>) -> Shape {
        let mut delays = Delays::default();
        for wait in waits {
            delays.add(Gaps {
                count: 1,
                total: Span::millis(wait),
                waited: Span::millis(wait),
                slept: Span::ZERO,
                timed: false,
                are_waits: wait > 0,
            });
        }
        delays.shape()
    }

    #[test]
    fn plain_shapes() {
        assert_eq!(shape([0, 0, 0]), Shape::None);
        assert_eq!(shape([100]), Shape::Fixed);
        assert_eq!(shape([101, 100, 108, 100]), Shape::Fixed);
        assert_eq!(shape([100, 200, 300]), Shape::Linear);
        assert_eq!(shape([100, 200]), Shape::Exponential);
        assert_eq!(shape([101, 203, 400]), Shape::Exponential);
        assert_eq!(shape([100, 150, 225, 337, 506]), Shape::Exponential);
        assert_eq!(shape([300, 40, 700, 90, 20]), Shape::Irregular);
    }

    #[test]
    fn a_cap_does_not_hide_growth() {
        assert_eq!(shape([100, 200, 400].into_iter().chain([500; 200])), Shape::Exponential);
        assert_eq!(shape([143, 136, 108, 102, 296, 775].into_iter().chain([980; 70])), Shape::Exponential);
        assert_eq!(shape((1..=100).map(|n| (n * 100).min(1000))), Shape::Linear);
    }

    #[test]
    fn jitter_does_not_hide_growth_nor_make_it() {
        assert_eq!(shape([130, 150, 520, 610, 2100, 2600]), Shape::Exponential);
        assert_eq!(shape([60, 90, 145, 70, 120, 55, 100]), Shape::Irregular);
    }

    #[test]
    fn stalls_and_hidden_repeats_change_nothing() {
        assert_eq!(shape([40, 41, 95, 40, 40, 42, 40, 40]), Shape::Fixed);
        assert_eq!(shape([0, 0, 0, 30, 0, 0, 0, 0]), Shape::None);
        assert_eq!(shape([0, 100, 0, 200, 0, 400, 0]), Shape::Exponential);
    }
}
