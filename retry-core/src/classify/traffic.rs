//! Where no call is known, timing is all that tells a loop from an actor's usual traffic, or from many callers.

use crate::link::episode::Episode;
use crate::link::gap_stats::FEWEST_GAPS;
use crate::model::{Failure, Pauses, Shape, Span};

/// Failures of one request that come faster than this are a loop however they are spaced, unless that is its usual pace.
const HASTY: Span = Span::millis(1);
/// A burst of concurrent calls is over before it has made this many attempts. Concurrent spins are not.
const LONGEST_BURST: u64 = 1000;
/// Shorter gaps than this take their shape from the ticks of a runtime's timers.
const STEADY: Span = Span::millis(20);
const OVERLAPS_OF_A_CROWD: u64 = 10;

/// One request that is followed by refusals has not been seen to repeat.
pub(super) fn repeats_a_request(episode: &Episode) -> bool {
    episode.grounds.requests_seen > episode.attempts / 2
}

pub(super) fn is_crowd(episode: &Episode) -> bool {
    let grounds = &episode.grounds;
    grounds.overlapping >= OVERLAPS_OF_A_CROWD || episode.is_mostly(grounds.crowded.saturating_add(grounds.overlapping))
}

/// One task fails in turn, however uneven its gaps.
fn is_in_turn(episode: &Episode) -> bool {
    episode.is_mostly(episode.grounds.at_once) && !is_crowd(episode)
}

/// Whether they come as often as a server's own checks of that target did while it was healthy.
pub(super) fn is_poll(episode: &Episode) -> bool {
    let each = episode.duration() / episode.delays.gaps.max(1);
    episode.grounds.polled_every.is_some_and(|usual| each.max(usual) * 2 <= each.min(usual) * 3)
}

/// Whether the failures only take the place of the actor's successes.
pub(super) fn is_usual(episode: &Episode) -> bool {
    let (comparison, delays) = (&episode.grounds.comparison, &episode.delays);
    // A ROLLBACK or a refresh of metadata between attempts keeps a pace too, but it is the loop's own.
    let is_own_pace = comparison.has_no_past && episode.error().has_requests_between();
    let is_back_to_back = !delays.has_waits() && (episode.processes > 1 || is_in_turn(episode));
    // Among frequent like requests, the one that comes next after a failure is as likely another caller's.
    let came_anyway = delays.gaps < FEWEST_GAPS
        && episode.processes == 1
        && !episode.is_mostly(episode.grounds.by_own_task)
        && comparison.busy_spacing.is_some_and(|spacing| delays.total / delays.gaps <= spacing * 5);
    super::is_like_usual_calls(episode)
        && !is_own_pace
        && ((comparison.keeps_pace && !is_back_to_back) || came_anyway || is_woken_by_work(episode))
}

/// A pool's worker is handed its calls at an even pace, and one refusal may take the place of several requests. But no
/// timer ends its waits, as one would a loop's.
fn is_woken_by_work(episode: &Episode) -> bool {
    let are_timers_seen = episode.last.pauses != Pauses::default();
    are_timers_seen
        && !episode.is_mostly(episode.delays.timed)
        && episode.grounds.spacing.median() >= STEADY
        && !repeats_a_request(episode)
        && episode.processes == 1
        && episode.grounds.comparison.adds_no_load
}

/// A new caller needs a request or a timer to bring it. With neither, each failure has led to the next attempt, on
/// whichever of a client's threads.
fn is_self_driven(episode: &Episode) -> bool {
    let grounds = &episode.grounds;
    !grounds.serves && grounds.overlapping == 0 && repeats_a_request(episode) && episode.is_mostly(grounds.unprompted)
}

pub(super) fn is_many_callers(episode: &Episode) -> bool {
    let (grounds, delays) = (&episode.grounds, &episode.delays);
    let is_one_task = episode.is_mostly(grounds.by_own_task) || is_in_turn(episode) || episode.processes > 1;
    if is_one_task || is_self_driven(episode) || !(is_crowd(episode) || grounds.spacing.is_random()) {
        return false;
    }
    let hasty = grounds.comparison.interval.map_or(HASTY, |usual| HASTY.min(usual / 10));
    // Where many calls wait for a time-out, one is always about to end as another starts.
    let is_hasty =
        delays.gaps >= FEWEST_GAPS && delays.total / delays.gaps < hasty && episode.error() != Failure::Timeout;
    if grounds.overlapping > 0 && is_crowd(episode) {
        return episode.attempts < LONGEST_BURST || !is_hasty;
    }
    let is_steady = || {
        delays.gaps >= 3
            && grounds.spacing.median() >= STEADY
            && !matches!(delays.shape(), Shape::None | Shape::Irregular)
            // The first few of random gaps often rise by chance.
            && !(grounds.spacing.is_random() && delays.has_long_tail(grounds.spacing.median()))
    };
    !is_hasty && !is_steady()
}
