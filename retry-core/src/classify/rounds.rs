//! Attempts that come in equal groups. Each group is either one call of a poller, or one attempt of an outer retry layer.

use crate::link::episode::Episode;
use crate::model::Span;

/// Libraries hide single repeats, and a pair or two of anything can be chance.
const FEWEST: usize = 3;
/// In fewer attempts than this, random waits too often look like a jittered backoff that starts over.
const ENOUGH_FOR_JITTER: usize = 15;

/// How many attempts each group has, going by the first few groups.
pub(crate) fn size(episode: &Episode) -> Option<u64> {
    // Without a request to compare, backoffs that start over would as likely be one call after another.
    size_where(episode, episode.operation.is_some())
}

/// The same, if the groups are calls. They are if they come as often as the actor's calls used to, or if it pauses
/// between them for as long as it did between those.
pub(crate) fn attempts_per_call(episode: &Episode) -> Option<u64> {
    let comparison = &episode.grounds.comparison;
    let added = comparison.added_load.filter(|&added| added >= 1.5);
    let pause = comparison.interval.filter(|_| episode.is_mostly(episode.grounds.by_own_task));
    let may_be_calls = super::is_like_usual_calls(episode) && !episode.is_mostly(episode.grounds.in_call);
    let size = (may_be_calls && (added.is_some() || pause.is_some())).then(|| size_where(episode, true))??;
    let mut between = episode.delays.first_gaps().iter().skip(size as usize - 1).step_by(size as usize);
    let keeps_pause = pause.is_some_and(|usual| between.all(|&gap| gap.max(usual) * 2 <= gap.min(usual) * 3));
    (keeps_pause || added.is_some_and(|added| added <= size as f64 * 1.5)).then_some(size)
}

fn size_where(episode: &Episode, may_start_over: bool) -> Option<u64> {
    let gaps = episode.delays.first_gaps();
    let attempts = gaps.len() + 1;
    let fits = |&size: &usize| are_groups(&gaps[..attempts / size * size - 1], size, may_start_over);
    (FEWEST..=attempts / FEWEST).filter(|_| !episode.is_broken()).find(fits).map(|size| size as u64)
}

/// Whether a long wait follows every `size` attempts, or the same backoff starts over there.
fn are_groups(gaps: &[Span], size: usize, may_start_over: bool) -> bool {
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
    stand_apart || (may_start_over && groups().all(|group| grows(group) && is_like_first(group)))
}
