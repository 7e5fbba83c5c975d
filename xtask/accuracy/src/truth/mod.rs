//! What a perfect observer would report: the documented rules, applied to the true calls and the true waits.
//!
//! Each rule is tried twice, with its thresholds moved a quarter each way. If the two disagree, either answer is right.

mod episodes;
mod targets;

use std::collections::{BTreeMap, BTreeSet};

use retry_core::Time;

use super::history::{DEPENDENCY_PORT, History, TrueAttempt, peer};

/// Kinds that can rightly be notes. A note of any other kind is a doubt, and is not scored.
pub const NOTES: [&str; 4] = ["abandoned_call", "no_backoff", "no_delay", "unbounded"];
pub const NESTED_RETRIES: &str = "nested_retries";
const NESTED_FROM: u64 = 9;

/// That a target has a finding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    /// False for a claim that it is at least a note.
    pub is_warning: bool,
    pub kind: String,
    pub target: String,
}

impl Claim {
    pub fn new(is_warning: bool, kind: &str, target: &str) -> Self {
        // Nested retries span several targets, and may be told of any.
        let target = if kind == NESTED_RETRIES { "" } else { target };
        Self { is_warning, kind: kind.into(), target: target.into() }
    }
}

#[derive(Debug, Default)]
pub struct Truth {
    /// These two are by target.
    pub attempts: BTreeMap<String, u64>,
    pub retries: BTreeMap<String, u64>,
    pub required: BTreeSet<Claim>,
    /// Those that are required, and those that are too near a threshold to be wrong.
    pub allowed: BTreeSet<Claim>,
    /// The most attempts that one call became, through several layers.
    pub nested_attempts: Option<u64>,
    /// False where notes were not labelled.
    pub has_notes: bool,
    pub is_undecidable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Margin {
    Strict,
    Lenient,
}

impl Margin {
    fn pick<T>(self, strict: T, lenient: T) -> T {
        if self == Self::Strict { strict } else { lenient }
    }

    fn reaches(self, value: f64, threshold: f64) -> bool {
        value >= threshold * self.pick(1.25, 0.75)
    }

    fn is_under(self, value: f64, threshold: f64) -> bool {
        value < threshold * self.pick(0.75, 1.25)
    }
}

/// Attempts in the order in which they started.
type Attempts<'a> = [&'a TrueAttempt];

/// The dependency is healthy until `fault_at`.
pub fn judge(history: &History, fault_at: Time) -> Truth {
    let mut truth = Truth { has_notes: true, ..Truth::default() };
    let ended = history.attempts.iter().filter(|attempt| attempt.has_ended);
    for (peer_asked, attempts) in group(ended, |attempt| attempt.attempt.target.clone()) {
        let target = peer_asked.address.to_string();
        truth.attempts.insert(target.clone(), attempts.len() as u64);
        truth.retries.insert(target.clone(), attempts.iter().filter(|attempt| attempt.purpose.is_retry).count() as u64);
        let mut episodes = group(attempts.iter().copied(), |attempt| attempt.purpose.episode);
        episodes.retain(|_, episode| episode.len() > 1);
        if peer_asked == peer(DEPENDENCY_PORT) {
            truth.nested_attempts = nested_attempts(&attempts);
        }
        for (margin, claims) in [(Margin::Strict, &mut truth.required), (Margin::Lenient, &mut truth.allowed)] {
            let mut rules = targets::rules(&attempts, fault_at, margin);
            rules.extend(episodes.values().flat_map(|episode| episodes::rules(episode, margin)));
            // A policy's count is exact, and three times three is the usual case, so this rule has no margin.
            rules.push(Rule::warning(NESTED_RETRIES, truth.nested_attempts.is_some()));
            let held = rules.into_iter().filter(|rule| rule.holds);
            claims.extend(held.map(|rule| Claim::new(rule.is_warning, rule.kind, &target)));
        }
    }
    truth.allowed.extend(truth.required.iter().cloned());
    truth
}

struct Rule {
    kind: &'static str,
    is_warning: bool,
    holds: bool,
}

impl Rule {
    fn warning(kind: &'static str, holds: bool) -> Self {
        Self { kind, is_warning: true, holds }
    }

    fn note(kind: &'static str, holds: bool) -> Self {
        Self { kind, is_warning: false, holds }
    }
}

fn nested_attempts(attempts: &Attempts) -> Option<u64> {
    let calls = group(attempts.iter().copied(), |attempt| attempt.purpose.root).into_values();
    let nested = calls.filter(|call| call.iter().any(|attempt| attempt.purpose.layers > 1));
    nested.map(|call| call.len() as u64).max().filter(|&most| most >= NESTED_FROM)
}

fn group<'a, K: Ord>(
    attempts: impl Iterator<Item = &'a TrueAttempt>,
    key: impl Fn(&TrueAttempt) -> K,
) -> BTreeMap<K, Vec<&'a TrueAttempt>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    attempts.for_each(|attempt| groups.entry(key(attempt)).or_default().push(attempt));
    groups
}
