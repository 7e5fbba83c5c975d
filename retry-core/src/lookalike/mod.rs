//! Failures that follow each other as a retry would, and are something else.

pub(crate) mod failover;
pub(crate) mod pace;
pub(crate) mod rhythm;

use serde::{Deserialize, Serialize};

use self::pace::Comparison;
use self::rhythm::{FEWEST_GAPS, Rhythm};
use crate::episode::{Episode, Link};
use crate::settings::check;
use crate::{Attempt, Failure, Pauses, Shape, Span};

/// Reading past the end of a stream a few times is sloppy, but it is not retrying.
const FEWEST_HASTY_READS: u64 = 20;
/// What a program takes to go from a failure to its next attempt, if it does nothing else.
const BACK_TO_BACK: Span = Span::millis(3);
/// Failures of one request that come faster than this are a loop however they are spaced, unless that is its usual pace.
const HASTY: Span = Span::millis(1);
/// A burst of concurrent calls is over before it has made this many attempts. Concurrent spins are not.
const LONGEST_BURST: u64 = 1000;
/// Shorter gaps than this take their shape from the ticks of a runtime's timers.
const STEADY: Span = Span::millis(20);
const OVERLAPS_OF_A_CROWD: u64 = 10;
/// Asking the same thing twice is not yet a shape.
const FEWEST_DROPS: u64 = 3;
const FEWEST_RESTARTS: u64 = 3;
const FEWEST_HASTY_RESTARTS: u64 = 10;
/// The probes only count a success that starts later than this.
pub(crate) const LATEST_FAILOVER: Span = Span::millis(50);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lookalikes {
    /// A success on another target that starts this soon after a failure is a failover.
    #[serde(deserialize_with = "check::failover_time")]
    pub failover_within: Span,
    /// An actor has a healthy pace after this many successes.
    #[serde(deserialize_with = "check::count")]
    pub healthy_successes: u64,
    /// Failures that come up to this many times faster or slower only continue that pace.
    #[serde(deserialize_with = "check::factor")]
    pub pace_tolerance: f64,
}

impl Default for Lookalikes {
    fn default() -> Self {
        Self { failover_within: LATEST_FAILOVER, healthy_successes: 5, pace_tolerance: 1.5 }
    }
}

/// What a chain of failures is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nature {
    Retries,
    /// It may be many calls that each failed once, for this reason. It is shown, and draws no finding.
    Doubtful(&'static str),
    /// The actor's usual traffic, failing. Only a rise in the target's load can show retries among it.
    UsualTraffic,
    /// Housekeeping, or calls that were served elsewhere.
    Innocent,
}

/// What an episode gathers in order to be told from its look-alikes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clues {
    rhythm: Rhythm,
    crowded: u64,
    overlapping: u64,
    unseen_bodies: u64,
    /// Attempts whose request was seen.
    pub requests_seen: u64,
    /// Failures that were seen one by one, and how many of those another target made good.
    pub failures_sent: u64,
    pub failed_over: u64,
    pub comparison: Comparison,
    /// Set where it is really the actor's usual calls, one after another, each of this many attempts.
    pub attempts_per_call: Option<u64>,
}

impl Clues {
    pub fn linked(&mut self, attempt: &Attempt, link: Link, gap: Span) {
        self.crowded = self.crowded.saturating_add(if link.crowded { attempt.count } else { 0 });
        self.unseen_bodies += u64::from(link.body_unseen);
        if attempt.overlaps {
            self.overlapping = self.overlapping.saturating_add(attempt.count);
        } else {
            self.rhythm.add(gap, attempt.count);
        }
    }
}

impl Episode {
    pub fn nature(&self) -> Nature {
        let (clues, delays) = (&self.clues, &self.delays);
        if self.attempts < 2 || (self.is_inferred() && self.attempts < FEWEST_DROPS) {
            Nature::Innocent
        } else if matches!(self.error(), Failure::Exited(_) | Failure::Killed(_)) {
            self.nature_of_restarts()
        } else if self.local {
            if self.is_housekeeping() { Nature::Innocent } else { Nature::Retries }
        } else if self.fails_over() || (clues.unseen_bodies.max(clues.overlapping) >= delays.gaps && delays.waits == 0)
        {
            Nature::Innocent
        } else if self.is_usual_traffic() {
            Nature::UsualTraffic
        } else if clues.unseen_bodies > delays.gaps / 2 {
            Nature::Doubtful("the request bodies were not seen, so they may differ")
        } else if self.is_many_callers() {
            Nature::Doubtful(
                "the attempts cannot be told apart, and they overlap or come at random as many callers' do",
            )
        } else {
            Nature::Retries
        }
    }

    /// Scripts ask the same failing question a few times, and feed one tool many inputs through a pipe.
    fn nature_of_restarts(&self) -> Nature {
        let has_slept = self.delays.timed * 2 > self.delays.gaps;
        if self.attempts < if has_slept { FEWEST_RESTARTS } else { FEWEST_HASTY_RESTARTS } || self.is_crowd() {
            Nature::Innocent
        } else if self.clues.unseen_bodies == 0 {
            Nature::Retries
        } else if has_slept {
            Nature::Doubtful("each run was given a pipe of its own, so their inputs may differ")
        } else {
            Nature::Innocent
        }
    }

    /// Whether only its shape says that its attempts failed.
    pub fn is_inferred(&self) -> bool {
        self.errors.iter().all(|(failure, _)| *failure == Failure::Dropped)
    }

    /// Healthy programs try a lock and then wait for it, or clear a file out of the way, all day.
    fn is_housekeeping(&self) -> bool {
        let fewest_hasty = if self.error() == Failure::EndOfFile { FEWEST_HASTY_READS } else { 3 };
        self.attempts < fewest_hasty && self.delays.timed == 0 && self.processes == 1
    }

    /// Chance may put a success elsewhere right after some failures, but not after most. The last one's may be to come.
    pub fn fails_over(&self) -> bool {
        let answerable = self.clues.failures_sent.saturating_sub(u64::from(!self.recovered()));
        self.clues.failed_over > 0 && self.clues.failed_over * 4 >= answerable * 3
    }

    pub fn calls(&self) -> u64 {
        self.clues.attempts_per_call.map_or(1, |each| self.attempts.div_ceil(each))
    }

    /// Whether the next call of the actor's would look like a retry of this one.
    pub fn is_like_usual_calls(&self) -> bool {
        !self.repeats_a_request() || !self.clues.comparison.requests_vary
    }

    /// One request that is followed by refusals has not been seen to repeat.
    fn repeats_a_request(&self) -> bool {
        self.clues.requests_seen > self.attempts / 2
    }

    /// Whether one thread slept from each attempt to the next, which makes them its own.
    pub fn was_slept_through(&self) -> bool {
        self.delays.slept > self.delays.total / 2
    }

    fn is_usual_traffic(&self) -> bool {
        let (Clues { comparison, rhythm, .. }, delays) = (&self.clues, &self.delays);
        if !self.is_like_usual_calls() {
            return false;
        }
        // The BEGIN and ROLLBACK between attempts keep a pace too, but it is the loop's own.
        if comparison.has_no_past
            && matches!(self.error(), Failure::Postgres(_) | Failure::Mysql(_) | Failure::Redis(_))
        {
            return false;
        }
        let is_one_after_another =
            rhythm.median() < BACK_TO_BACK && !rhythm.is_random() && !rhythm.is_ragged() && !self.is_crowd();
        let is_back_to_back = !delays.has_waits() && (self.processes > 1 || is_one_after_another);
        // Among frequent like requests, the one that comes next after a failure is as likely another caller's.
        let came_anyway = delays.gaps < FEWEST_GAPS
            && self.processes == 1
            && !self.was_slept_through()
            && comparison.busy_spacing.is_some_and(|spacing| delays.total / delays.gaps <= spacing * 5);
        (comparison.keeps_pace && !is_back_to_back) || came_anyway || self.is_woken_by_work()
    }

    /// A pool's worker is handed its calls at an even pace, and one refusal may take the place of several requests. But
    /// no timer ends its waits, as one would a loop's.
    fn is_woken_by_work(&self) -> bool {
        let (Clues { comparison, rhythm, .. }, delays) = (&self.clues, &self.delays);
        let are_timers_seen = self.last.pauses != Pauses::default();
        are_timers_seen
            && delays.timed * 2 <= delays.gaps
            && rhythm.median() >= STEADY
            && !self.repeats_a_request()
            && self.processes == 1
            && comparison.adds_no_load
    }

    fn is_crowd(&self) -> bool {
        self.clues.overlapping >= OVERLAPS_OF_A_CROWD
            || self.clues.crowded.saturating_add(self.clues.overlapping) > self.delays.gaps / 2
    }

    fn is_many_callers(&self) -> bool {
        let (clues, delays) = (&self.clues, &self.delays);
        if self.was_slept_through() || self.processes > 1 || !(self.is_crowd() || clues.rhythm.is_random()) {
            return false;
        }
        let hasty = clues.comparison.interval.map_or(HASTY, |usual| HASTY.min(usual / 10));
        // Where many calls wait for a time-out, one is always about to end as another starts.
        let is_hasty =
            delays.gaps >= FEWEST_GAPS && delays.total / delays.gaps < hasty && self.error() != Failure::Timeout;
        if clues.overlapping > 0 && self.is_crowd() {
            return self.attempts < LONGEST_BURST || !is_hasty;
        }
        let is_steady = || {
            delays.gaps >= 3
                && clues.rhythm.median() >= STEADY
                && !matches!(delays.shape(), Shape::None | Shape::Irregular)
                // The first few of random gaps often rise by chance.
                && !(clues.rhythm.is_random() && delays.has_long_tail(clues.rhythm.median()))
        };
        !is_hasty && !is_steady()
    }
}
