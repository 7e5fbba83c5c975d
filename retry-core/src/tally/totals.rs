//! Totals for each target.

use foldhash::HashMap;

use crate::model::report::{TargetReport, TargetSummary};
use crate::model::{Replies, Target, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub attempts: u64,
    pub failures: u64,
    /// Including `inferred`.
    pub retries: u64,
    pub inferred: u64,
    pub unclear: u64,
    pub unread: u64,
    /// Why the latest of those were not read.
    pub replies: Replies,
}

impl Counts {
    pub fn add(&mut self, more: Self) {
        self.attempts = self.attempts.saturating_add(more.attempts);
        self.failures = self.failures.saturating_add(more.failures);
        self.retries = self.retries.saturating_add(more.retries);
        self.inferred = self.inferred.saturating_add(more.inferred);
        self.unclear = self.unclear.saturating_add(more.unclear);
        self.unread = self.unread.saturating_add(more.unread);
        self.replies = if more.unread > 0 { more.replies } else { self.replies };
    }

    /// So many retries that were inferred have been linked since.
    pub fn confirm(&mut self, retries: u64) {
        self.inferred = self.inferred.saturating_sub(retries);
    }
}

#[derive(Clone, Default)]
pub(crate) struct Totals {
    counts: HashMap<Target, (Counts, Time)>,
    /// The time that new counts are stamped with.
    pub now: Time,
    /// All targets past the limit, so that totals stay right.
    other: Counts,
    limit: usize,
}

impl Totals {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn only(&self, target: &Target) -> Self {
        Self {
            counts: self.counts.get(target).map(|counts| (target.clone(), *counts)).into_iter().collect(),
            ..Self::new(1)
        }
    }

    pub fn of(&mut self, target: &Target) -> &mut Counts {
        if self.counts.len() < self.limit && !self.counts.contains_key(target) {
            self.counts.insert(target.clone(), Default::default());
        }
        let Some((counts, active_at)) = self.counts.get_mut(target) else { return &mut self.other };
        *active_at = self.now;
        counts
    }

    /// So many attempts are no longer unclear.
    pub fn clear_up(&mut self, target: &Target, attempts: u64) {
        let counts = self.counts.get_mut(target).map_or(&mut self.other, |(counts, _)| counts);
        counts.unclear = counts.unclear.saturating_sub(attempts);
    }

    pub fn forget_before(&mut self, time: Time) {
        self.counts.retain(|_, (_, active_at)| *active_at >= time);
    }

    pub fn totals_of(&self, target: &Target) -> TargetSummary {
        let counts = self.counts.get(target).map(|(counts, _)| *counts).unwrap_or_default();
        totals(target.address.to_string(), target.scope.map(|scope| scope.to_string()), &counts)
    }

    /// The most retried first. `describe` adds what is known of a target beyond its totals.
    pub fn report(&self, describe: impl Fn(&Target, &mut TargetReport)) -> Vec<TargetSummary> {
        let described = self.counts.keys().map(|target| {
            let mut report = self.totals_of(target);
            describe(target, &mut report.totals);
            (target, report)
        });
        let mut listed: Vec<_> = described.collect();
        listed.sort_unstable_by_key(|(target, report)| (std::cmp::Reverse((report.retries, report.attempts)), *target));
        let all = listed.into_iter().map(|(_, report)| report).chain([totals("other".to_owned(), None, &self.other)]);
        all.filter(|report| report.attempts > 0).collect()
    }
}

fn totals(target: String, scope: Option<String>, counts: &Counts) -> TargetSummary {
    let Counts { attempts, failures, retries, inferred, unclear, unread, replies } = *counts;
    let totals = TargetReport {
        target,
        scope,
        attempts,
        failures,
        retries,
        inferred_retries: inferred,
        unclear_attempts: unclear,
        ..TargetReport::default()
    };
    TargetSummary { totals, replies, unread_attempts: unread.min(attempts) }
}
