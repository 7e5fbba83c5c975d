//! Loops that retry in lock-step, so that their load comes in spikes.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use serde::{Deserialize, Serialize};

use super::{Fact, Finder, Reading, Scene, Severity, Verdict};
use crate::link::LoopId;
use crate::model::wording::number;
use crate::model::{Evidence, Span, Target, Time};
use crate::tally::Role;
use crate::thresholds::check;

/// Past this many retries, only every second loop is followed, then every fourth, and so on.
const MOST_KEPT: usize = 4096;
/// Below this, scheduling spreads retries more than a herd's window allows.
const SHORTEST_WAIT: Span = Span::millis(20);
/// A retry is kept for this many times its wait, which is three rounds of a backoff that triples.
const KEPT_FOR_WAITS: u64 = 16;

/// The settings of `herd`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// At least this many loops must be in step.
    #[serde(deserialize_with = "check::count")]
    pub loops: u64,
    /// Each of them must have been in step for this many retries.
    #[serde(deserialize_with = "check::count")]
    pub rounds: u32,
    /// Retries are in step if they start within this share of their wait.
    #[serde(deserialize_with = "check::share")]
    pub window_share: f64,
    /// It clears after this long, or after four of its waits if that is longer.
    #[serde(deserialize_with = "check::time")]
    pub calm: Span,
}

impl Default for Rule {
    fn default() -> Self {
        Self { loops: 10, rounds: 3, window_share: 0.125, calm: Span::seconds(15) }
    }
}

#[derive(Clone, Copy)]
struct Retry {
    start: Time,
    wait: Span,
    id: LoopId,
}

/// A target's latest retries.
#[derive(Clone, Default)]
struct Retries {
    retries: Vec<Retry>,
    /// One loop in two to this power is followed.
    thinning: u32,
    has_news: bool,
    /// The latest spike that has been told of.
    told_until: Time,
}

/// By target, with the service that retried last.
#[derive(Clone, Default)]
pub(crate) struct Check(BTreeMap<Target, (Arc<str>, Retries)>);

impl Finder for Check {
    type Tracker = ();

    fn observe(&mut self, fact: &Fact, scene: &Scene) {
        if let Fact::Attempted { attempt, open, target, role: Role::Retry { id, wait, .. }, .. } = *fact
            && (self.0.len() < scene.settings.limits.loads || self.0.contains_key(target))
        {
            let (service, retries) = self.0.entry(target.clone()).or_default();
            service.clone_from(&open.service);
            retries.retried(id, attempt.start, wait);
        }
    }

    fn readings(&mut self, scene: &Scene) -> Vec<(Target, Reading)> {
        let found = self.0.iter_mut().filter_map(|(target, (service, retries))| {
            Some((target.clone(), retries.check(scene.now, &scene.settings.of(service, target).findings.herd)?))
        });
        let found = found.collect();
        self.0.retain(|_, (_, retries)| !retries.retries.is_empty());
        found
    }
}

impl Retries {
    fn retried(&mut self, id: LoopId, start: Time, wait: Span) {
        let is_followed = |id: LoopId, thinning| id.0.wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros() >= thinning;
        if wait < SHORTEST_WAIT || !is_followed(id, self.thinning) {
            return;
        }
        if self.retries.len() >= MOST_KEPT {
            self.thinning += 1;
            self.retries.retain(|retry| is_followed(retry.id, self.thinning));
        }
        self.retries.push(Retry { start, wait, id });
        self.has_news = true;
    }

    fn check(&mut self, now: Time, rule: &Rule) -> Option<Reading> {
        let found = std::mem::take(&mut self.has_news).then(|| self.latest_herd(rule)).flatten();
        self.retries.retain(|retry| now - retry.start < retry.wait * KEPT_FOR_WAITS + Span::seconds(2));
        self.thinning = if self.retries.is_empty() { 0 } else { self.thinning };
        let (loops, anchor, spread) = found.filter(|(_, anchor, _)| anchor.start >= self.told_until)?;
        self.told_until = anchor.start;
        let sentence = format!(
            "{}{} loops retried in lock-step for {} rounds: after waiting {}, they all came back within {spread}.",
            if self.thinning > 0 { "About " } else { "" },
            number(loops.saturating_mul(1 << self.thinning.min(32))),
            rule.rounds,
            anchor.wait,
        );
        let advice = "Add jitter: wait a random time between zero and the backoff.";
        Some(Reading {
            verdict: Verdict { severity: Severity::Warning, sentence, advice },
            weight: loops as f64 * f64::from(self.thinning).exp2(),
            lasted: now - (anchor.start - anchor.wait * u64::from(rule.rounds)),
            calm: rule.calm.max(anchor.wait * 4),
            evidence: Evidence::Likely,
            context: None,
            service: None,
            call_site: None,
        })
    }

    /// The latest spike in which enough loops were in step yet again: how many, its first retry, and its width.
    fn latest_herd(&mut self, rule: &Rule) -> Option<(u64, Retry, Span)> {
        self.retries.sort_unstable_by_key(|retry| (retry.start, retry.id));
        let before = |time: Time| self.retries.partition_point(|retry| retry.start < time);
        let (mut rounds, mut latest, mut at) = (HashMap::<LoopId, u32>::default(), None, 0);
        while let Some(&anchor) = self.retries.get(at) {
            let window = Span((anchor.wait.0 as f64 * rule.window_share) as u64);
            let end = before(anchor.start + window).max(at + 1);
            // A loop whose wait is shorter than the window is in it whatever its timing, and perhaps many times.
            let members = || self.retries[at..end].iter().filter(|retry| retry.wait >= window);
            // Steady traffic at a fixed wait stays in step too, but it makes no spike.
            let around = before(anchor.start + anchor.wait / 2) - before(anchor.start - anchor.wait / 2);
            if ((end - at) as u64) < rule.loops || (end - at) * 2 < around || (members().count() as u64) < rule.loops {
                rounds.remove(&anchor.id);
                at += 1;
                continue;
            }
            let mut in_step = 0;
            for retry in members() {
                let rounds = rounds.entry(retry.id).or_default();
                *rounds += 1;
                in_step += u64::from(*rounds >= rule.rounds);
            }
            if in_step >= rule.loops {
                latest = Some((in_step, anchor, self.retries[end - 1].start - anchor.start));
            }
            at = end;
        }
        latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_quick_loops_beside_a_slow_one_are_no_herd() {
        let (mut retries, at) = (Retries::default(), |second| Time(0) + Span::seconds(second));
        retries.retried(LoopId(9), at(100), Span::seconds(64));
        for (second, id) in (101..110).flat_map(|second| [(second, 1), (second, 2), (second, 3)]) {
            retries.retried(LoopId(id), at(second), Span::seconds(1));
        }
        assert!(retries.check(at(110), &Rule::default()).is_none());
    }
}
