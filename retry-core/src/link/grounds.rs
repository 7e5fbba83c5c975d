//! Why each attempt was linked to the one before it, and what those links add up to.

use super::delay::Gaps;
use super::gap_stats::GapStats;
use super::last::Last;
use super::likeness::Likeness;
use super::repeats::Frequency;
use super::stacks::Stacks;
use super::{Loop, Seen};
use crate::context::calls::Call;
use crate::context::pace::Comparison;
use crate::model::{Attempt, CallEnd, Caller, Span};

/// A retry budget makes retries rare too, but those come promptly.
const BUDGETED_WITHIN: Span = Span::seconds(2);

/// What ties an attempt to a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tie {
    #[default]
    None,
    /// Its thread or goroutine read the request.
    Task,
    /// It has the trace id or the path of just one open request.
    Request,
    /// The count of requests in against attempts out. For a retry, only one open request had such a failure.
    Count,
    /// The count says that it is a retry, but not whose.
    Guess,
}

impl Tie {
    pub fn is_sure(self) -> bool {
        matches!(self, Self::Task | Self::Request)
    }
}

/// What is known of how an attempt relates to the one that it repeats.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Link {
    pub tie: Tie,
    /// Its caller had already stopped waiting.
    pub abandoned: Option<CallEnd>,
    /// Its process may have read a request in between.
    pub after_request: bool,
    /// An open request would explain it as well.
    pub has_other_call: bool,
    /// Its actor asks many different things, and this one again.
    pub is_distinct: bool,
    /// How often its actor repeats a request that has failed like this.
    pub frequency: Frequency,
    /// The count of a message that its worker's pool has been given again in between, or zero.
    pub redelivery: u32,
    /// Many like it were in flight, so which failure it repeats is a guess.
    pub crowded: bool,
    /// The requests agree as far as both were seen, but a body was not.
    pub body_unseen: bool,
    /// Its request is the same, but has lost all or most of its body.
    pub is_drained: bool,
    /// It went to another of a name's addresses.
    pub moved: bool,
    /// It was made by a new process.
    pub restarted: bool,
    /// The process before that one exited with 0.
    pub after_success: bool,
    /// Events were lost in between, and a success may have been among them.
    pub across_loss: bool,
}

impl Link {
    pub(super) fn of(likeness: Likeness) -> Self {
        Self { body_unseen: likeness == Likeness::BodyUnseen, ..Self::default() }
    }

    pub(super) fn within(call: &Call, open: &Loop, tie: Tie, likeness: Likeness, seen: &Seen) -> Self {
        // A turn in a protocol that is not read may end with any write, such as a TLS session ticket.
        let abandoned = call.ended_by(seen.attempt.start).filter(|&how| call.name.is_some() || how == CallEnd::HungUp);
        // A request that is never answered would be counted against all that its process retries later.
        let abandoned = abandoned.filter(|_| tie.is_sure() || call.ended_by(open.episode.start).is_none());
        Self { tie, abandoned, has_other_call: tie == Tie::None, ..Self::of(likeness) }
    }
}

/// An episode's links, counted by what speaks for and against them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Grounds {
    pub shown: u64,
    pub assumed: u64,
    /// Within a call, or declared by the client.
    pub in_call: u64,
    /// By the same goroutine or async task, or after the thread's own sleep.
    pub by_own_task: u64,
    /// By a task that did not stop between the failure and the attempt.
    pub at_once: u64,
    /// With no timer before it, in a process whose reads were followed.
    pub unprompted: u64,
    /// Those that no later attempt is likely to put in doubt.
    pub firm: u64,
    /// Rare and late repeats, which only their request links.
    pub by_chance: u64,
    /// Those, with prompt ones, and with late ones where it is not known yet how rare they are.
    pub perhaps_by_chance: u64,
    /// The highest of its links'.
    pub redelivery: u32,
    pub crowded: u64,
    pub overlapping: u64,
    pub unseen_bodies: u64,
    pub spacing: GapStats,
    /// Its process serves requests.
    pub serves: bool,
    /// How often it asked there for no request while all was well.
    pub polled_every: Option<Span>,
    /// Attempts whose request was seen.
    pub requests_seen: u64,
    pub stacks: Stacks,
    /// Failures that were seen one by one, and how many of those another target made good.
    pub failures_sent: u64,
    pub failed_over: u64,
    pub comparison: Comparison,
}

impl Grounds {
    pub(super) fn linked(&mut self, last: &Last, attempt: &Attempt, caller: &Caller, link: Link, gaps: Gaps) {
        let is_declared = last.is_declared_retry(caller);
        let is_same_task = !link.restarted && last.is_same_task(attempt, caller);
        let has_slept = is_same_task && last.is_slept_after_by(attempt, caller);
        let is_own_task = is_same_task && last.has_own_task() && !link.has_other_call;
        let at_once = !link.restarted && last.is_followed_at_once_by(attempt, caller);
        let is_woken_for_it = link.is_distinct && last.has_timer_woken(caller);
        // `for item in items: connect()` looks like `while not connect()`, even within one call.
        let is_same_thing = attempt.request.is_some() || gaps.are_waits;
        let is_shown = (link.tie.is_sure() && is_same_thing) || is_declared || has_slept;
        let is_alike = is_same_task || link.restarted || attempt.request.is_some() || attempt.busy.is_some();
        let is_likely = match link.tie {
            Tie::None if is_own_task || is_woken_for_it => true,
            Tie::None => is_alike && !(link.after_request || link.has_other_call || link.crowded || attempt.overlaps),
            tie => tie != Tie::Guess,
        };
        let in_call = link.tie != Tie::None || is_declared;
        let is_plain = link.restarted || link.moved || link.is_distinct || (is_same_task && attempt.request.is_some());
        let is_loose = !(is_shown || is_own_task || is_woken_for_it || at_once || link.restarted);
        let (is_rare, is_late) = (link.frequency == Frequency::Rare, gaps.total >= BUDGETED_WITHIN);
        let is_unproven = link.frequency == Frequency::Unknown && link.is_distinct && is_late;
        let counts = [
            (&mut self.shown, is_shown),
            (&mut self.assumed, !is_shown && !is_likely),
            (&mut self.in_call, in_call),
            (&mut self.by_own_task, has_slept || is_own_task),
            (&mut self.at_once, at_once),
            (&mut self.unprompted, caller.followed_since.is_some() && !last.timer_before(attempt)),
            (&mut self.firm, is_shown || in_call || is_own_task || (is_likely && (at_once || is_plain))),
            (&mut self.by_chance, is_loose && is_rare && is_late),
            (&mut self.perhaps_by_chance, is_loose && (is_rare || is_unproven)),
            (&mut self.crowded, link.crowded),
            (&mut self.overlapping, attempt.overlaps && !has_slept && !is_own_task && !link.tie.is_sure()),
        ];
        for (count, holds) in counts {
            *count = count.saturating_add(if holds { attempt.count } else { 0 });
        }
        self.redelivery = self.redelivery.max(link.redelivery);
        // A body that was declared and never sent is not unseen.
        self.unseen_bodies += u64::from(link.body_unseen && caller.content != Some(0));
        if !attempt.overlaps {
            self.spacing.add(gaps.total / gaps.count);
        }
    }

    pub(super) fn attempted(&mut self, attempt: &Attempt) {
        self.requests_seen = self.requests_seen.saturating_add(attempt.request.as_ref().map_or(0, |_| attempt.count));
        self.failures_sent += u64::from(attempt.failure.is_some() && attempt.busy.is_none());
        self.stacks.add(attempt.site);
    }
}
