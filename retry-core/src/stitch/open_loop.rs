//! A failure that may yet be retried, and what it takes for an attempt to continue it.

use std::sync::Arc;

use super::handover::Handover;
use super::likeness;
use super::shelves::Owner;
use crate::episode::{Episode, Link};
use crate::findings::nested_retries::Enclosed;
use crate::lookalike::pace::{Mark, Paces, Progress};
use crate::processes::{Known, Serial};
use crate::{Attempt, Failure, Request, Settings, Span, Target, Time};

/// A client may open its next connection just before it closes the one that timed out.
const LATE_CLOSE: Span = Span::millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LoopId(pub u64);

/// A failure that may yet be retried, with its retries so far.
pub(crate) struct Loop {
    pub id: LoopId,
    pub target: Target,
    pub episode: Episode,
    /// The most that has been seen of what it asks.
    pub(super) request: Option<Request>,
    /// Who made the last attempt, and who is retrying. They differ for a shell loop.
    pub process: Serial,
    pub actor: Known,
    /// The service of `process`.
    pub service: Arc<str>,
    /// `process` made more than one of the attempts.
    pub process_retried: bool,
    /// Where it is shelved, and its place in the order of all attempts.
    pub(super) owner: Owner,
    pub(super) turn: u64,
    pub(super) handover: Handover,
    pub(super) mark: Mark,
    /// A loop with the same request has been evicted.
    pub(super) has_lost_twin: bool,
    pub enclosed: Option<Enclosed>,
}

impl Loop {
    /// When it will have ended, if no retry comes.
    pub fn deadline(&self, settings: &Settings) -> Time {
        let is_lone = self.episode.delays.waits == 0 && self.episode.attempts < 3;
        let floor = if is_lone { settings.stitching.first_retry_within } else { Span::ZERO };
        self.episode.last.end + self.quiet_for(settings).max(floor)
    }

    /// A retry is told of only as it ends, so one that began in time is given as long as the last took, and more.
    pub(super) fn closes_at(&self, settings: &Settings) -> Time {
        let took = self.episode.last.end - self.episode.last.start;
        self.deadline(settings) + (took * 2).min(settings.stitching.quiet_at_most) + Span::millis(250)
    }

    /// The silence that shows a loop with its waits to have ended.
    pub fn quiet_for(&self, settings: &Settings) -> Span {
        let expected = self.episode.delays.longest.max(self.episode.last.retry_after.unwrap_or_default());
        (expected * 4).min(settings.stitching.quiet_at_most).max(settings.stitching.quiet_at_least)
    }

    /// Whether its next attempt would not be overdue at this moment, going by its pace so far.
    pub fn expects_retry_at(&self, at: Time) -> bool {
        let (last, delays) = (&self.episode.last, &self.episode.delays);
        let wait = delays.longest.max(last.retry_after.unwrap_or_default());
        let one_attempt = (self.episode.duration() - delays.total) / self.episode.attempts;
        at - last.end <= (wait + one_attempt) * 4 + Span::seconds(1)
    }

    /// Whether it can be judged: it will not turn out to be several threads' loops.
    pub fn is_settled(&self) -> bool {
        self.owner == Owner::Exited || self.handover.is_settled()
    }

    pub(super) fn has_ended_by(&self, attempt: &Attempt) -> bool {
        let last = &self.episode.last;
        let grace = if last.failure == Some(Failure::Timeout) {
            LATE_CLOSE.min((last.end - last.start) / 4)
        } else {
            Span::ZERO
        };
        let is_call = attempt.target.is_local() && !attempt.target.is_program();
        attempt.busy.is_some() || is_call || last.end <= attempt.start + grace
    }

    /// Whether an attempt of the same process may be this loop's, going by its thread.
    pub(super) fn admits_thread(&self, attempt: &Attempt) -> bool {
        let last = &self.episode.last;
        // A runtime moves a loop to another thread when it waits. Without a wait, system calls are their thread's own.
        last.tid == attempt.tid
            || (!self.handover.is_pinned() && (!attempt.target.is_local() || last.timer_before(attempt)))
    }

    /// Whether an attempt could hardly be another loop's.
    pub(super) fn plainly_owns(&self, attempt: &Attempt) -> bool {
        !self.has_lost_twin
            && self.request.is_some()
            && attempt.request.is_some()
            && self.episode.last.tid == attempt.tid
    }

    pub(super) fn extend(&mut self, attempt: &Attempt, link: Link, settings: &Settings) {
        self.process_retried = !link.restarted;
        if !link.restarted {
            self.handover.note(&self.episode, self.request.as_ref(), attempt, link);
        }
        self.episode.extend(attempt, link, settings);
        likeness::refine(&mut self.request, attempt);
    }

    pub(super) fn compare_pace(&mut self, process: &Known, paces: &Paces, settings: &Settings) {
        let episode = &mut self.episode;
        let progress = Progress {
            now: episode.last.end,
            recovered: episode.recovered(),
            restarted: episode.processes > 1,
            idle_share: (episode.delays.total.as_seconds() / episode.duration().max(Span(1)).as_seconds()).min(1.0),
        };
        episode.clues.comparison = paces.compare(process, &self.target, &self.mark, &progress, &settings.lookalikes);
    }
}
