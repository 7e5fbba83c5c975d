//! What a chain of linked failures is: retries, and on what evidence, or something that only looks like them.

pub mod rounds;
mod traffic;

use crate::context::processes::Processes;
use crate::link::Loop;
use crate::link::episode::Episode;
use crate::model::report::Outcome;
use crate::model::{Evidence, Failure, Span, Time};

/// Reading or writing past the end of a stream a few times is sloppy, but it is not retrying.
const FEWEST_PAST_THE_END: u64 = 20;
const BROKEN_PIPE: Failure = Failure::Errno(32);
/// Asking the same thing twice is not yet a shape.
const FEWEST_DROPS: u64 = 3;
const FEWEST_RESTARTS: u64 = 3;
const FEWEST_HASTY_RESTARTS: u64 = 10;
/// A loop with no firm links may turn out to be many callers until it is this old or this long.
pub(crate) const SURE_AFTER: (Span, u64) = (Span::seconds(2), 100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Classification {
    Retries(Evidence),
    /// Only their timing links the attempts of a process that was reading requests meanwhile. It draws notes at most.
    Unconfirmed,
    /// It may be many calls that each failed once, for this reason. It is shown, and draws no finding.
    Doubtful(&'static str),
    /// The actor's usual traffic, failing. Only a rise in the target's load can show retries among it.
    UsualTraffic,
    /// What it is instead.
    NotARetry(&'static str),
}

use self::Classification::*;

impl Classification {
    pub fn is_retries(self) -> bool {
        matches!(self, Retries(_))
    }

    /// Whether reports list it as an episode.
    pub fn is_listed(self) -> bool {
        !matches!(self, UsualTraffic | NotARetry(_))
    }

    pub fn evidence(self) -> Evidence {
        if let Retries(evidence) = self { evidence } else { Evidence::Assumed }
    }

    /// Why it is not held to be retries.
    pub fn objection(self) -> Option<&'static str> {
        match self {
            Retries(_) => None,
            Unconfirmed => {
                Some("the process got other requests or messages between the attempts, so they may be for those")
            }
            UsualTraffic => Some("the failures only keep the pace that the program had while they succeeded"),
            Doubtful(why) | NotARetry(why) => Some(why),
        }
    }
}

pub(crate) fn classify(episode: &Episode) -> Classification {
    let (grounds, delays) = (&episode.grounds, &episode.delays);
    let is_in_call = episode.is_mostly(grounds.in_call);
    let lookalike = if episode.attempts < if episode.is_inferred() { FEWEST_DROPS } else { 2 } {
        Some(NotARetry("nothing was tried again"))
    } else if matches!(episode.error(), Failure::Exited(_) | Failure::Killed(_)) {
        of_restarts(episode)
    } else if grounds.stacks.differ && episode.processes == 1 && !delays.has_waits() {
        Some(NotARetry("each attempt was made from another place in the program"))
    } else if episode.is_system_call() && is_housekeeping(episode) {
        Some(NotARetry("a few quick repeats of a system call are housekeeping"))
    } else if episode.local {
        None
    } else if episode.fails_over() {
        Some(NotARetry("another target served each failed attempt at once"))
    } else if grounds.unseen_bodies.max(grounds.overlapping) >= delays.gaps && delays.waits == 0 {
        Some(NotARetry("the attempts overlapped, or their bodies were not seen"))
    } else if !is_in_call && (traffic::is_poll(episode) || traffic::is_usual(episode)) && calls(episode) == 1 {
        Some(UsualTraffic)
    } else if episode.is_mostly(grounds.unseen_bodies) {
        Some(Doubtful("the request bodies were not seen, so they may differ"))
    } else if episode.is_mostly(grounds.by_chance) {
        Some(Doubtful("the program seldom repeats a failed request, so this one may have come up again by chance"))
    } else if !is_in_call && traffic::is_many_callers(episode) {
        Some(Doubtful("the attempts cannot be told apart, and they overlap or come at random as many callers' do"))
    } else {
        None
    };
    lookalike.unwrap_or_else(|| by_evidence(episode, is_in_call))
}

fn by_evidence(episode: &Episode, is_in_call: bool) -> Classification {
    let grounds = &episode.grounds;
    // A chain through a server's calls has one weak link for each, however many retries those make.
    if grounds.serves && !is_in_call && grounds.assumed > episode.delays.gaps / 10 {
        Unconfirmed
    } else if episode.is_inferred() || episode.is_mostly(grounds.assumed) {
        Retries(Evidence::Assumed)
    } else {
        Retries(if episode.is_mostly(grounds.shown) { Evidence::Shown } else { Evidence::Likely })
    }
}

/// Scripts ask the same failing question a few times, and feed one tool many inputs through a pipe.
fn of_restarts(episode: &Episode) -> Option<Classification> {
    let has_slept = episode.is_mostly(episode.delays.timed);
    if episode.attempts < if has_slept { FEWEST_RESTARTS } else { FEWEST_HASTY_RESTARTS } || traffic::is_crowd(episode)
    {
        return Some(NotARetry("the command ran only a few times, or several times at once"));
    }
    let why = "each run was given a pipe of its own, so their inputs may differ";
    (episode.grounds.unseen_bodies > 0).then_some(if has_slept { Doubtful(why) } else { NotARetry(why) })
}

/// Healthy programs try a lock and then wait for it, or clear a file out of the way, all day.
fn is_housekeeping(episode: &Episode) -> bool {
    let fewest_hasty =
        if matches!(episode.error(), Failure::EndOfFile | BROKEN_PIPE) { FEWEST_PAST_THE_END } else { 3 };
    episode.attempts < fewest_hasty && episode.delays.timed == 0 && episode.processes == 1
}

/// Whether more attempts are unlikely to change what an open loop is, so that its retries can be counted for good.
pub(crate) fn is_firm(open: &Loop) -> bool {
    let episode = &open.episode;
    let is_old = episode.duration() >= SURE_AFTER.0 || episode.attempts >= SURE_AFTER.1;
    let is_plain = episode.local || episode.is_mostly(episode.grounds.firm);
    (is_plain && (open.parent.is_some() || !open.awaits_frames())) || (is_old && open.is_settled())
}

/// Whether the next call of the actor's would look like a retry of this one.
pub(crate) fn is_like_usual_calls(episode: &Episode) -> bool {
    !traffic::repeats_a_request(episode) || !episode.grounds.comparison.requests_vary
}

/// Whether it is one loop that reconnects for all of a client's calls. That holds them up, and adds no load for each.
pub(crate) fn is_shared_reconnect(open: &Loop, outcome: Outcome) -> bool {
    let (episode, grounds) = (&open.episode, &open.episode.grounds);
    let is_reconnect = grounds.requests_seen < episode.attempts.div_ceil(2) && outcome != Outcome::GaveUp;
    is_reconnect
        && open.parent.is_none()
        && grounds.comparison.added_load.is_some_and(|added| added < 1.0)
        && calls(episode) == 1
}

/// More than one if it is really a row of calls.
pub(crate) fn calls(episode: &Episode) -> u64 {
    rounds::attempts_per_call(episode).map_or(1, |each| episode.attempts.div_ceil(each))
}

/// `now` is None for a loop that has closed.
pub(crate) fn outcome(open: &Loop, processes: &Processes, now: Option<Time>) -> Outcome {
    match processes.get(open.actor.serial).unwrap_or(&open.actor).ended {
        _ if open.episode.recovered() => Outcome::Recovered,
        // Stopped while its next attempt was still to be expected.
        Some((at, exit)) if exit.is_interruption() && open.expects_retry_at(at) => Outcome::Ongoing,
        None if now.is_some_and(|now| open.expects_retry_at(now)) => Outcome::Ongoing,
        _ => Outcome::GaveUp,
    }
}
