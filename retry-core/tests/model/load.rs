//! The findings on a target as a whole.

use retry_core::Span;
use retry_core::findings::{Rules, Severity};

/// One second at a target. Each failing call is a loop of its own, and makes all its attempts within the second.
#[derive(Clone, Copy, Debug)]
pub struct Second {
    pub served: u32,
    pub failing_calls: u32,
    pub retries_each: u32,
    /// The failures are 503s, and not resets.
    pub is_overloaded: bool,
}

impl Second {
    fn calls(&self) -> f64 {
        (self.served + self.failing_calls).into()
    }

    fn attempts(&self) -> f64 {
        self.calls() + f64::from(self.failing_calls * self.retries_each)
    }

    fn is_over_budget(&self, rules: &Rules) -> bool {
        self.attempts() - self.calls() > rules.storm.budget_share * self.calls() + rules.storm.budget_floor
    }
}

fn mean(seconds: &[Second], of: fn(&Second) -> f64) -> f64 {
    seconds.iter().map(of).sum::<f64>() / seconds.len() as f64
}

/// The worst that a storm gets.
pub fn storm(seconds: &[Second], rules: &Rules) -> Option<Severity> {
    let severity = |window: &[Second]| {
        let loops: u32 = window.iter().map(|second| second.failing_calls).sum();
        let is_critical =
            mean(window, Second::attempts) / mean(window, Second::calls) >= rules.storm.critical_amplification;
        (window.iter().all(|second| second.is_over_budget(rules)) && loops >= rules.storm.loops)
            .then_some(if is_critical { Severity::Critical } else { Severity::Warning })
    };
    seconds.windows(rules.storm.seconds).filter_map(severity).max()
}

/// For an outage that follows a healthy rate, and is shorter than a storm takes to clear.
pub fn is_metastable(healthy: f64, seconds: &[Second], rules: &Rules) -> bool {
    let rule = &rules.metastable_risk;
    let is_collapsed = |second: &Second| {
        second.is_over_budget(rules) && second.is_overloaded && f64::from(second.served) < healthy * rule.goodput_share
    };
    (rule.seconds..=seconds.len()).any(|end| {
        let (lately, usual) = (&seconds[end - rule.load_seconds..end], healthy * rule.load_factor);
        storm(&seconds[..end - 1], rules).is_some()
            && seconds[end - rule.seconds..end].iter().all(is_collapsed)
            && mean(lately, Second::calls) <= usual
            && mean(lately, Second::attempts) > usual
    })
}

/// How many times a target that has served goes down. Every second has faults.
pub fn outages(seconds: &[Second], rules: &Rules) -> usize {
    let faults = |spell: &[Second]| spell.iter().map(Second::attempts).sum::<f64>();
    let is_outage =
        |spell: &&[Second]| spell.len() >= rules.outage.seconds && faults(spell) >= rules.outage.faults.into();
    let has_recovered = |second: &Second| f64::from(second.served * 2) >= second.attempts().max(1.0);
    let has_outage = |stretch: &&[Second]| stretch.split(|second| second.served > 0).any(|spell| is_outage(&spell));
    seconds.split(has_recovered).filter(has_outage).count()
}

/// For loops that all wait as long, and whose retries start within `spread` of each other.
pub fn is_herd(loops: u64, retries: u32, wait: Span, spread: Span, rules: &Rules) -> bool {
    let rule = &rules.herd;
    let is_in_step = (spread.0 as f64) < wait.0 as f64 * rule.window_share;
    loops >= rule.loops && retries >= rule.rounds && is_in_step && wait >= Span::millis(20)
}

/// For one call that makes rounds of equal size.
pub fn is_nested(rounds: u64, size: u64, inner_wait: Span, outer_wait: Span, rules: &Rules) -> bool {
    rounds >= 3 && size >= 3 && rounds * size >= rules.nested_retries.attempts && outer_wait >= inner_wait * 2
}

/// Of the targets at which a program meets an error, those that go against the rest.
pub fn odd_ones(is_retried: &[bool], rules: &Rules) -> Vec<usize> {
    let alike = |at: usize| is_retried.iter().filter(|&&other| other == is_retried[at]).count() as f64;
    let is_odd = |&at: &usize| alike(at) * rules.inconsistent_policy.majority <= is_retried.len() as f64 - alike(at);
    (0..is_retried.len()).filter(is_odd).collect()
}
