//! Who calls a target, and what each does when a call fails.

use std::sync::Arc;

use super::timeline::rounded;
use crate::model::report::CallerReport;

const MOST_CALLERS: usize = 16;
/// What is left of a caller's recent retries after each second.
const DECAY: f64 = 0.8;
const NEXT_TO_NONE: f64 = 0.5;

#[derive(Clone, Default)]
struct Caller {
    name: Arc<str>,
    attempts: u64,
    retries: u64,
    /// The attempts that may be retries, which include those.
    suspects: u64,
    failures: u64,
    /// Lately: its retries, and its suspects.
    recent_retries: f64,
    recent_suspects: f64,
    /// Calls that met a fault, with their attempts: those that it gave up on, and all of them.
    abandoned: (u64, u64),
    faulted: (u64, u64),
    /// The most attempts of a call that it had not given up on.
    longest_unfinished: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Callers {
    all: Vec<Caller>,
    /// Retries are being inferred, so the attempts that may be retries count as such.
    pub is_inferring: bool,
}

impl Callers {
    fn named(&mut self, name: &Arc<str>) -> &mut Caller {
        let place = self.all.iter().position(|caller| caller.name == *name).unwrap_or_else(|| {
            if self.all.len() <= MOST_CALLERS {
                let name = if self.all.len() < MOST_CALLERS { name.clone() } else { "other".into() };
                self.all.push(Caller { name, ..Caller::default() });
            }
            self.all.len() - 1
        });
        &mut self.all[place]
    }

    /// Whoever retries now must be named, so one that has not lately joins `other`.
    fn make_room_for(&mut self, name: &Arc<str>) {
        if self.all.len() < MOST_CALLERS || self.all.iter().any(|caller| caller.name == *name) {
            return;
        }
        let quiet = self.all.iter_mut().take(MOST_CALLERS).filter(|caller| caller.recent_suspects < NEXT_TO_NONE);
        if let Some(slot) = quiet.min_by_key(|caller| (caller.retries, caller.attempts)) {
            let gone = std::mem::replace(slot, Caller { name: name.clone(), ..Caller::default() });
            self.named(&gone.name).absorb(&gone);
        }
    }

    /// `suspects` may be retries.
    pub fn attempted(&mut self, name: &Arc<str>, attempts: u64, suspects: u64) {
        if suspects > 0 {
            self.make_room_for(name);
        }
        let caller = self.named(name);
        caller.attempts = caller.attempts.saturating_add(attempts);
        caller.suspects = caller.suspects.saturating_add(suspects);
        caller.recent_suspects += suspects as f64;
    }

    pub fn retried(&mut self, name: &Arc<str>, retries: u64) {
        self.make_room_for(name);
        let caller = self.named(name);
        caller.retries = caller.retries.saturating_add(retries);
        caller.recent_retries += retries as f64;
    }

    pub fn failed(&mut self, name: &Arc<str>, count: u64) {
        let caller = self.named(name);
        caller.failures = caller.failures.saturating_add(count);
    }

    /// A call that met a fault has ended, or has got this far.
    pub fn called(&mut self, name: &Arc<str>, attempts: u64, gave_up: bool) {
        let caller = self.named(name);
        let add = |(calls, total): (u64, u64)| (calls + 1, total.saturating_add(attempts));
        caller.faulted = add(caller.faulted);
        if gave_up {
            caller.abandoned = add(caller.abandoned);
        } else {
            caller.longest_unfinished = caller.longest_unfinished.max(attempts);
        }
    }

    pub fn age_one_second(&mut self) {
        for caller in &mut self.all {
            caller.recent_retries *= DECAY;
            caller.recent_suspects *= DECAY;
        }
    }

    /// Each caller's share of the latest retries.
    pub fn shares(&self) -> impl Iterator<Item = (&Arc<str>, f64)> {
        let recent = |caller: &Caller| if self.is_inferring { caller.recent_suspects } else { caller.recent_retries };
        let total: f64 = self.all.iter().map(recent).sum();
        let retrying = self.all.iter().filter(move |caller| total >= NEXT_TO_NONE && recent(caller) > 0.0);
        retrying.map(move |caller| (&caller.name, recent(caller) / total))
    }

    pub fn busiest(&self) -> Option<&str> {
        self.all.iter().max_by_key(|caller| caller.attempts).map(|caller| &*caller.name)
    }

    pub fn loudest(&self) -> Option<(&Arc<str>, f64)> {
        self.shares().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Attempts for each call if every call failed, and whether it may be more. None if no caller has met a fault.
    pub fn worst_case(&self, nested: Option<(&str, u64)>) -> Option<(f64, bool)> {
        self.all.iter().find_map(Caller::attempts_per_call)?;
        let calls = |caller: &Caller| caller.attempts.saturating_sub(caller.retries).max(1) as f64;
        let each = |caller: &Caller| {
            let nested = nested.filter(|(name, _)| **name == *caller.name).map_or(1, |(_, attempts)| attempts);
            caller.attempts_per_call().unwrap_or(1.0).max(nested as f64)
        };
        let attempts: f64 = self.all.iter().map(|caller| calls(caller) * each(caller)).sum();
        let is_lower_bound = self.all.iter().any(|caller| !caller.has_shown_its_cap());
        Some((attempts / self.all.iter().map(calls).sum::<f64>(), is_lower_bound))
    }

    /// The most retries first.
    pub fn report(&self) -> Vec<CallerReport> {
        let mut callers: Vec<_> = self.all.iter().collect();
        callers.sort_by_key(|caller| std::cmp::Reverse((caller.retries, caller.failures, caller.attempts)));
        let report = |caller: &Caller| CallerReport {
            service: caller.name.to_string(),
            attempts: caller.attempts,
            failures: caller.failures,
            retries: caller.retries,
            attempts_per_failed_call: caller.attempts_per_call().map(rounded),
            cap_observed: caller.has_shown_its_cap(),
        };
        callers.into_iter().map(report).collect()
    }
}

impl Caller {
    /// Its policy is its own, and so is not kept.
    fn absorb(&mut self, other: &Self) {
        self.attempts = self.attempts.saturating_add(other.attempts);
        self.retries = self.retries.saturating_add(other.retries);
        self.suspects = self.suspects.saturating_add(other.suspects);
        self.failures = self.failures.saturating_add(other.failures);
    }

    fn has_shown_its_cap(&self) -> bool {
        self.abandoned.0 > 0
    }

    /// A mean and not the most, since a budget lets a few calls retry in full and the rest not at all.
    fn attempts_per_call(&self) -> Option<f64> {
        let mean = |(calls, attempts): (u64, u64)| attempts as f64 / calls.max(1) as f64;
        let seen = if self.has_shown_its_cap() { mean(self.abandoned) } else { self.longest_unfinished as f64 };
        // Among calls that cannot be told apart, the few that look like loops do so by chance.
        (self.faulted.0 > 0 && self.suspects / 2 <= self.retries).then(|| seen.max(mean(self.faulted)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(callers: &Callers) -> Vec<String> {
        callers.shares().map(|(name, share)| format!("{name} {share:.2}")).collect()
    }

    #[test]
    fn old_retries_count_for_less_and_in_the_end_for_nothing() {
        for is_inferring in [false, true] {
            let mut callers = Callers { is_inferring, ..Callers::default() };
            callers.attempted(&"calm".into(), 10, 0);
            callers.attempted(&"early".into(), 10, 10);
            callers.retried(&"early".into(), 10);
            callers.age_one_second();
            callers.attempted(&"late".into(), 2, 2);
            callers.retried(&"late".into(), 2);
            assert_eq!(shares(&callers), ["early 0.80", "late 0.20"]);
            (0..13).for_each(|_| callers.age_one_second());
            assert_eq!(shares(&callers).len(), 2);
            callers.age_one_second();
            assert_eq!(shares(&callers), [""; 0]);
        }
    }

    #[test]
    fn only_a_new_retrier_takes_a_place_and_only_when_there_is_none() {
        let names_after = |known: usize, name: &str, retries| {
            let mut callers = Callers::default();
            (0..known).for_each(|number| callers.attempted(&number.to_string().into(), 1 + number as u64, 0));
            callers.attempted(&name.into(), 1, retries);
            let has = |name: &str| callers.all.iter().any(|caller| *caller.name == *name);
            (has("0"), has(name), callers.all.len())
        };
        assert_eq!([names_after(15, "new", 1), names_after(16, "5", 1)], [(true, true, 16); 2]);
        assert_eq!([names_after(16, "new", 1), names_after(16, "new", 0)], [(false, true, 17), (true, false, 17)]);
    }
}
