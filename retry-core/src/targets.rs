//! Totals for each target.

use foldhash::HashMap;

use crate::report::TargetReport;
use crate::{Target, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub attempts: u64,
    pub failures: u64,
    pub retries: u64,
    pub unclear: u64,
}

impl Counts {
    /// Takes back what was counted for something, and counts it anew.
    pub fn replace(&mut self, old: Self, new: Self) {
        self.attempts = self.attempts.saturating_sub(old.attempts).saturating_add(new.attempts);
        self.failures = self.failures.saturating_sub(old.failures).saturating_add(new.failures);
        self.retries = self.retries.saturating_sub(old.retries).saturating_add(new.retries);
        self.unclear = self.unclear.saturating_sub(old.unclear).saturating_add(new.unclear);
    }

    pub fn add(&mut self, more: Self) {
        self.replace(Self::default(), more);
    }
}

#[derive(Default)]
pub(crate) struct Targets {
    counts: HashMap<Target, (Counts, Time)>,
    /// The time that new counts are stamped with.
    pub now: Time,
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
            self.counts.insert(target.clone(), Default::default());
        }
        let Some((counts, active_at)) = self.counts.get_mut(target) else { return &mut self.other };
        *active_at = self.now;
        counts
    }

    pub fn forget_before(&mut self, time: Time) {
        self.counts.retain(|_, (_, active_at)| *active_at >= time);
    }

    pub fn totals_of(&self, target: &Target) -> TargetReport {
        let counts = self.counts.get(target).map(|(counts, _)| *counts).unwrap_or_default();
        TargetReport {
            scope: target.scope.map(|scope| scope.to_string()),
            ..totals(target.address.to_string(), &counts)
        }
    }

    /// The most retried first. `describe` adds what is known of a target beyond its totals.
    pub fn report(&self, describe: impl Fn(&Target, &mut TargetReport)) -> Vec<TargetReport> {
        let described = self.counts.keys().map(|target| {
            let mut report = self.totals_of(target);
            describe(target, &mut report);
            (target, report)
        });
        let mut listed: Vec<_> = described.collect();
        listed.sort_unstable_by_key(|(target, report)| (std::cmp::Reverse((report.retries, report.attempts)), *target));
        let all = listed.into_iter().map(|(_, report)| report).chain([totals("other".to_owned(), &self.other)]);
        all.filter(|report| report.attempts > 0).collect()
    }
}

fn totals(target: String, &Counts { attempts, failures, retries, unclear }: &Counts) -> TargetReport {
    TargetReport { target, attempts, failures, retries, unclear_attempts: unclear, ..TargetReport::default() }
}
