//! Which command covers which point, and which runs are still worth making.

use std::collections::{BTreeMap, BTreeSet};

use super::{Point, Reaction, Trial};
use crate::model::Span;

/// One failure reaches the code after a retry, and this many meet caps and delays.
const MANY: u32 = 100;
/// The most attempts that a run may be asked to fail.
pub const MOST_TIMES: u32 = 100_000;

/// What a command did when it was left alone.
pub struct Baseline {
    /// How long it ran.
    pub took: Span,
    /// Some of its points may be missing.
    pub is_cut: bool,
    /// Where it can be made to fail.
    pub points: Vec<Point>,
}

/// Each point once, with the place of the quickest command that reaches it; or else once for each such command.
pub fn cover(commands: &[Baseline], is_by_command: bool) -> Vec<(usize, &Point)> {
    let mut quickest_first: Vec<_> = commands.iter().enumerate().collect();
    quickest_first.sort_by_key(|(_, command)| command.took);
    let mut covered = BTreeSet::new();
    let all = quickest_first.into_iter().flat_map(|(place, command)| command.points.iter().map(move |it| (place, it)));
    let mut chosen: Vec<_> = all.filter(|(_, point)| is_by_command || covered.insert(point.identity())).collect();
    chosen.sort_by_key(|&(place, _)| place);
    chosen
}

/// The places of commands that have a point which another covers, though it may stand for other code.
pub fn passed_over(commands: &[Baseline], covered: &[(usize, &Point)]) -> Vec<usize> {
    let mut covering = BTreeMap::<_, BTreeSet<_>>::new();
    for &(place, point) in covered.iter().filter(|(_, point)| point.is_interpreted()) {
        covering.entry(point.identity()).or_default().insert(place);
    }
    let is_left = |place, point: &Point| covering.get(&point.identity()).is_some_and(|by| !by.contains(&place));
    (0..commands.len()).filter(|&place| commands[place].points.iter().any(|point| is_left(place, point))).collect()
}

/// How many times the usual patience a run needs, since it has that many more failures to wait through.
pub fn patience_for(chosen: &[u32], point: &Point, times: u32) -> u64 {
    if chosen.is_empty() && !point.is_concurrent { times.div_ceil(MANY).into() } else { 1 }
}

/// How many runs each fault may take.
pub fn most_runs(chosen: &[u32], point: &Point) -> usize {
    if chosen.is_empty() { 2 + usize::from(point.has_later_calls()) } else { chosen.len() }
}

/// How many attempts to fail in the next run of a fault, given the last. `chosen` takes the place of the usual counts.
pub fn next_times(chosen: &[u32], point: &Point, last: Option<&Trial>) -> Option<u32> {
    if !chosen.is_empty() {
        return chosen.iter().copied().filter(|&times| last.is_none_or(|last| times > last.times)).min();
    }
    // Concurrent calls share the failures, so there must be enough for each.
    let calls = if point.is_concurrent { point.remaining } else { 1 };
    let many = (u64::from(MANY) * calls).min(MOST_TIMES.into()) as u32;
    match last {
        None => Some(1),
        Some(last) if last.times == 1 => match last.reaction {
            Reaction::FailsOver | Reaction::NoTimeout | Reaction::NotReached => None,
            // A later call may be the one that retries.
            Reaction::NoRetry => point.has_later_calls().then_some(many),
            _ => Some(many),
        },
        Some(last) if last.times == many && last.may_hide_a_loop() => Some(many + MANY),
        Some(last) => last.doubt().filter(|&times| times > 1 && last.times == many && !point.is_concurrent),
    }
}
