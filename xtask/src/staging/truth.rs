//! What really happened during an incident, by the logs.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::logs::{Attempt, Log};

/// A target's budget of retries is this share of its first attempts, and so many a second.
const BUDGET: (f64, f64) = (0.2, 10.0);
/// Attempts are logged as they end, so the latest requests may have none yet.
const IN_FLIGHT: Duration = Duration::from_secs(5);

pub struct Truth {
    pub log: Log,
    pub fault_began: SystemTime,
    pub ended: SystemTime,
}

impl Truth {
    pub fn attempts_on(&self, target: &str) -> impl Iterator<Item = &Attempt> {
        self.log.attempts.iter().filter(move |attempt| attempt.target == target)
    }

    pub fn retries(&self) -> usize {
        self.log.attempts.iter().filter(|attempt| attempt.number > 1).count()
    }

    pub fn retries_on(&self, target: &str) -> usize {
        self.attempts_on(target).filter(|attempt| attempt.number > 1).count()
    }

    /// Of a user's call that failed throughout, which is the most that any made at one operation.
    pub fn attempts_per_call(&self, target: &str) -> usize {
        let mut counts = HashMap::new();
        for attempt in self.attempts_on(target).filter(|attempt| attempt.call != "health") {
            *counts.entry((&attempt.call, &attempt.operation)).or_insert(0) += 1;
        }
        counts.into_values().max().unwrap_or(0)
    }

    /// Any window counts, since the daemon's seconds need not begin when ours do.
    pub fn was_over_budget(&self, target: &str, span: Duration) -> bool {
        let attempts: Vec<_> = self.attempts_on(target).collect();
        attempts.iter().filter(|attempt| attempt.number > 1).any(|start| {
            let window = attempts.iter().filter(|attempt| (start.ended..start.ended + span).contains(&attempt.ended));
            let (retries, first) = window.partition::<Vec<&&Attempt>, _>(|attempt| attempt.number > 1);
            retries.len() as f64 > BUDGET.0 * first.len() as f64 + BUDGET.1 * span.as_secs_f64()
        })
    }

    pub fn retries_after_hang_ups(&self) -> usize {
        let hang_ups: HashMap<_, _> = self.log.hang_ups.iter().map(|(call, time)| (call, *time)).collect();
        let is_late = |attempt: &&Attempt| hang_ups.get(&attempt.call).is_some_and(|&time| attempt.ended > time);
        self.log.attempts.iter().filter(|attempt| attempt.number > 1).filter(is_late).count()
    }

    /// Requests that a service received and that no caller logged, as when a library retries by itself.
    pub fn unlogged_attempts(&self) -> usize {
        let mut received = HashMap::new();
        for request in self.log.requests.iter().filter(|request| request.arrived + IN_FLIGHT < self.ended) {
            *received.entry((request.call.as_str(), request.service.address())).or_insert(0_usize) += 1;
        }
        for attempt in &self.log.attempts {
            received.entry((&attempt.call, &attempt.target)).and_modify(|count| *count = count.saturating_sub(1));
        }
        received.into_values().sum()
    }
}
