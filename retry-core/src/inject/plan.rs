//! Which command covers which point, and which runs are still worth making.

use std::collections::BTreeSet;

use super::{Census, Point, Reaction, Trial};
use crate::Span;

/// Once, to reach the code after a retry. A hundred times, to meet caps and delays.
const TIMES: [u32; 2] = [1, 100];

/// What a command did when it was left alone.
pub struct Baseline {
    pub took: Span,
    pub census: Census,
    pub points: Vec<Point>,
}

/// Each point once, with the place of the quickest command that reaches it.
pub fn cover(commands: &[Baseline]) -> Vec<(usize, &Point)> {
    let mut quickest_first: Vec<_> = commands.iter().enumerate().collect();
    quickest_first.sort_by_key(|(_, command)| command.took);
    let mut covered = BTreeSet::new();
    let all = quickest_first.into_iter().flat_map(|(place, command)| command.points.iter().map(move |it| (place, it)));
    let mut chosen: Vec<_> = all.filter(|(_, point)| covered.insert(point.identity())).collect();
    chosen.sort_by_key(|&(place, _)| place);
    chosen
}

/// How many runs each fault may take.
pub fn most_runs(chosen: &[u32], point: &Point) -> usize {
    if chosen.is_empty() { TIMES.len() + usize::from(point.remaining > 1) } else { chosen.len() }
}

/// How many attempts to fail in the next run of a fault, given the last. `chosen` takes the place of the usual counts.
pub fn next_times(chosen: &[u32], last: Option<&Trial>) -> Option<u32> {
    let all = if chosen.is_empty() { &TIMES } else { chosen };
    let Some(last) = last else { return all.iter().copied().min() };
    // More failures of what is not tried again would show nothing more.
    let is_settled =
        matches!(last.reaction, Reaction::NoRetry | Reaction::FailsOver | Reaction::NoTimeout | Reaction::NotReached);
    if chosen.is_empty() && last.times > 1 {
        return last.doubt().filter(|&times| times > 1 && last.times == TIMES[1]);
    }
    let next = all.iter().copied().filter(|&times| times > last.times).min();
    next.filter(|_| !chosen.is_empty() || !is_settled || last.may_hide_retries)
}
