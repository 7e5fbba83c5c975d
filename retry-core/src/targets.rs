//! Totals for each target.

use foldhash::HashMap;

use crate::Target;
use crate::report::TargetReport;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub attempts: u64,
    pub failures: u64,
    pub retries: u64,
}

impl Counts {
    /// Takes back what was counted for something, and counts it anew.
    pub fn replace(&mut self, old: Self, new: Self) {
        self.attempts = self.attempts.saturating_sub(old.attempts).saturating_add(new.attempts);
        self.failures = self.failures.saturating_sub(old.failures).saturating_add(new.failures);
        self.retries = self.retries.saturating_sub(old.retries).saturating_add(new.retries);
    }
}

#[derive(Default)]
pub(crate) struct Targets {
    counts: HashMap<Target, Counts>,
    /// All targets past the limit, so that totals stay right.
    other: Counts,
    limit: usize,
}

impl Targets {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn of(&mut self, target: &Target) -> &mut Counts {
        if self.counts.len() < self.limit && !self.counts.contains_key(target) {
            self.counts.insert(target.clone(), Counts::default());
        }
        self.counts.get_mut(target).unwrap_or(&mut self.other)
    }

    /// The most retried first.
    pub fn report(&self) -> Vec<TargetReport> {
        let mut listed: Vec<_> = self.counts.iter().collect();
        listed.sort_unstable_by_key(|&(target, counts)| (std::cmp::Reverse((counts.retries, counts.attempts)), target));
        let named = listed.into_iter().map(|(target, counts)| (target.address.to_string(), target.scope, *counts));
        named
            .chain([("other".to_owned(), None, self.other)])
            .filter(|(.., counts)| counts.attempts > 0)
            .map(|(target, scope, Counts { attempts, failures, retries })| TargetReport {
                target,
                scope: scope.map(|scope| scope.to_string()),
                attempts,
                failures,
                retries,
            })
            .collect()
    }
}
