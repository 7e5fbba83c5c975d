//! Attempts that come in equal groups. Each group is either one call of a poller, or one attempt of an outer retry layer.

use crate::link::episode::Episode;
use crate::model::Span;

/// Libraries hide single repeats, and a pair or two of anything can be chance.
const FEWEST: usize = 3;
/// In fewer attempts than this, random waits too often look like a jittered backoff that starts over.
const ENOUGH_FOR_JITTER: usize = 15;

/// How many attempts each group has, going by the first few groups.
pub(crate) fn size(episode: &Episode) -> Option<u64> {
    let gaps = episode.delays.first_gaps();
    let attempts = gaps.len() + 1;
    let fits = |&size: &usize| are_groups(&gaps[..attempts / size * size - 1], size, episode);
    (FEWEST..=attempts / FEWEST).filter(|_| !episode.is_broken()).find(fits).map(|size| size as u64)
}

/// The same, if the groups come as often as the actor's calls used to, and so are calls.
pub(crate) fn attempts_per_call(episode: &Episode) -> Option<u64> {
    let may_be_calls = super::is_like_usual_calls(episode) && !episode.is_mostly(episode.grounds.in_call);
    let added = episode.grounds.comparison.added_load.filter(|&added| may_be_calls && added >= 1.5)?;
    size(episode).filter(|&size| added <= size as f64 * 1.5)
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
