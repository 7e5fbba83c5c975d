//! Layers of retries that multiply. Within one actor they show as equal groups of attempts. Through a service on this
//! host, each of the caller's attempts encloses several of the service's.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Reading, Severity, Verdict};
use crate::episode::Episode;
use crate::settings::check;
use crate::stitch::{Loop, LoopId};
use crate::{Attempt, Pid, Span, Target, Time};

/// Libraries hide single repeats, and a pair or two of anything can be chance.
const FEWEST: usize = 3;
/// In fewer attempts than this, random waits too often look like a jittered backoff that starts over.
const ENOUGH_FOR_JITTER: usize = 15;
const ATTEMPTS_KEPT: usize = 128;
/// What a service may take to pass a request on, or an answer back.
const HOP: Span = Span::millis(25);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    #[serde(deserialize_with = "check::count")]
    pub attempts: u64,
    #[serde(deserialize_with = "check::time")]
    pub calm: Span,
}

impl Default for Rule {
    fn default() -> Self {
        Self { attempts: 9, calm: Span::seconds(60) }
    }
}

/// One call's attempts on a target.
pub(crate) struct Nesting {
    pub target: Target,
    pub attempts: u64,
    pub reading: Reading,
}

/// The loop of another process that each of a loop's latest attempts has enclosed.
#[derive(Clone, Copy)]
pub(crate) struct Enclosed {
    inner: LoopId,
    outer_attempts: u64,
    inner_attempts: u64,
}

struct Seen {
    id: LoopId,
    pid: Pid,
    program: Arc<str>,
    target: Target,
    start: Time,
    end: Time,
}

/// The latest attempts of all loops.
#[derive(Default)]
pub(crate) struct Tracker(VecDeque<Seen>);

impl Tracker {
    /// Notes the attempt that `open` has just begun with or been extended by.
    pub fn attempted(&mut self, open: &mut Loop, attempt: &Attempt, rule: &Rule) -> Option<Nesting> {
        let found = self.through_a_service(open, attempt, rule).or_else(|| within_an_actor(open, rule));
        if self.0.len() == ATTEMPTS_KEPT {
            self.0.pop_front();
        }
        let Attempt { pid, start, end, .. } = *attempt;
        self.0.push_back(Seen {
            id: open.id,
            pid,
            program: open.actor.service.clone(),
            target: open.target.clone(),
            start,
            end,
        });
        found
    }

    fn through_a_service(&self, open: &mut Loop, outer: &Attempt, rule: &Rule) -> Option<Nesting> {
        let before = open.enclosed.take();
        let inside = self.0.iter().rev().take_while(|seen| seen.end > outer.start).filter(|seen| {
            seen.pid != outer.pid && seen.start > outer.start && seen.end <= outer.end && seen.target != outer.target
        });
        // The answer comes right after the service's last attempt, and its first came right after the request.
        let hop = HOP.min((outer.end - outer.start) / 8).max(Span::millis(2));
        let is_last = |seen: &&Seen| outer.end - seen.end <= hop;
        let is_same = |seen: &&Seen| before.is_some_and(|before| before.inner == seen.id);
        let last = inside.clone().filter(is_last).find(is_same).or_else(|| inside.clone().find(is_last))?;
        let group = inside.filter(|seen| seen.id == last.id);
        let count = group.clone().count() as u64;
        group.last().filter(|first| first.start - outer.start <= hop && (count >= 2 || outer.failure.is_none()))?;

        let before = before.filter(|before| before.inner == last.id);
        let (outer_attempts, inner_attempts) =
            before.map_or((1, count), |it| (it.outer_attempts + 1, it.inner_attempts + count));
        open.enclosed = Some(Enclosed { inner: last.id, outer_attempts, inner_attempts });
        (inner_attempts >= rule.attempts && outer_attempts >= 2 && count >= 2).then(|| {
            let layers = format!(
                "{} made {outer_attempts} on {}, and {} made {count} for each of those",
                open.actor.service, open.target.address, last.program
            );
            // Naming both layers says more than the same attempts do as groups.
            rule.nesting(last.target.clone(), inner_attempts, &layers, open.episode.duration(), 0.5)
        })
    }
}

fn within_an_actor(open: &mut Loop, rule: &Rule) -> Option<Nesting> {
    let episode = &open.episode;
    let gaps = episode.delays.first_gaps();
    let attempts = gaps.len() + 1;
    if episode.clues.attempts_per_call.is_some()
        || episode.is_broken()
        || episode.attempts != attempts as u64
        || episode.attempts < rule.attempts
    {
        return None;
    }
    let size =
        (FEWEST..=attempts / FEWEST).find(|&size| attempts.is_multiple_of(size) && are_groups(gaps, size, episode))?;
    let rounds = attempts / size;
    // Rounds that come as often as calls used to are calls, with only the one layer.
    let usual = 1.5..=size as f64 * 1.5;
    if episode.is_like_usual_calls() && episode.clues.comparison.added_load.is_some_and(|added| usual.contains(&added))
    {
        open.episode.clues.attempts_per_call = Some(size as u64);
        return None;
    }
    let layers = format!("{} made {rounds} rounds of {size}", open.actor.service);
    Some(rule.nesting(open.target.clone(), episode.attempts, &layers, episode.duration(), 0.0))
}

/// Whether a long wait follows every `size` attempts, or the same backoff starts over there.
fn are_groups(gaps: &[Span], size: usize, episode: &Episode) -> bool {
    let groups = || gaps.chunks(size).map(|group| &group[..size - 1]);
    let longest_inner = groups().flatten().copied().max().unwrap_or_default();
    let stand_apart =
        gaps.iter().skip(size - 1).step_by(size).all(|&gap| gap >= (longest_inner * 2).max(Span::millis(10)));
    let first = &gaps[..size - 1];
    let parts = if gaps.len() + 1 < ENOUGH_FOR_JITTER { 5 } else { 2 };
    let is_like_first = |group: &[Span]| {
        group.iter().zip(first).all(|(&a, &b)| a.max(b) - a.min(b) <= (a.max(b) / parts).max(Span::millis(5)))
    };
    let grows = |group: &[Span]| group[size - 2] * 2 >= (group[0] * 3).max(Span::millis(40));
    // Without a request to compare, those would as likely be one call after another.
    stand_apart || (episode.operation.is_some() && groups().all(|group| grows(group) && is_like_first(group)))
}

impl Rule {
    fn nesting(&self, target: Target, attempts: u64, layers: &str, lasted: Span, bonus: f64) -> Nesting {
        let verdict = Verdict {
            severity: Severity::Warning,
            evidence: format!("One call became {attempts} attempts: {layers}."),
            advice: "Retry in one layer only, and have the others pass the failure on.",
        };
        let reading = Reading { verdict, weight: attempts as f64 + bonus, lasted, calm: self.calm, is_inferred: false };
        Nesting { target, attempts, reading }
    }
}
