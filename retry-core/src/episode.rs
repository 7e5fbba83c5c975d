//! What is known of one failure and its retries. Its size does not grow with their number.

use std::sync::Arc;

use crate::delay::{Delays, Gaps};
use crate::findings::{ignores_retry_after, tight_loop};
use crate::{Attempt, Failure, Pauses, Settings, Shape, Span, Tid, Time};

const MOST_ERRORS: usize = 8;
const MOST_THREADS: usize = 64;
/// Timers run out in a process all the time. A gap that is shorter than any of them was not spent waiting for one.
const SHORTEST_TIMER: Span = Span::micros(900);
/// No sleep is shorter, so a run of shorter gaps did not each hold one.
const SHORTEST_SLEEP: Span = Span::micros(20);
/// Reading past the end of a stream a few times is sloppy, but it is not retrying.
const FEWEST_HASTY_READS: u64 = 20;
/// From this spread on, gaps look like independent arrivals.
const INDEPENDENT_SPREAD: f64 = 0.75;

/// The attempt that the next one would repeat.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Last {
    pub tid: Tid,
    pub start: Time,
    pub end: Time,
    pub failure: Option<Failure>,
    pub retry_after: Option<Span>,
    pub pauses: Pauses,
}

/// How sure it is that an attempt repeats the one before it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Link {
    /// Nothing tells this caller from another: there was no request to read, or many like it were in flight.
    pub anonymous: bool,
    /// The requests agree as far as both were seen, but a body was not.
    pub body_unseen: bool,
    /// It was made by a new process.
    pub restarted: bool,
    /// Events were lost in between, and a success may have been among them.
    pub across_loss: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Episode {
    pub operation: Option<Arc<str>>,
    local: bool,
    pub start: Time,
    pub last: Last,
    pub attempts: u64,
    pub errors: Vec<(Failure, u64)>,
    pub threads: Vec<Tid>,
    pub processes: u64,
    pub delays: Delays,
    anonymous_links: u64,
    unseen_bodies: u64,
    /// The start and the attempts of the part that no lost event can have split.
    pub unbroken: (Time, u64),
    pub tightness: tight_loop::Tracker,
    pub impatience: ignores_retry_after::Tracker,
}

impl Last {
    fn of(attempt: &Attempt) -> Self {
        let Attempt { tid, start, end, failure, retry_after, pauses, .. } = *attempt;
        Self { tid, start, end, failure, retry_after, pauses }
    }

    /// Whether a timer ran out between this attempt and that one.
    pub fn timer_before(&self, next: &Attempt) -> bool {
        next.pauses.timer_at > self.end && next.start - self.end >= SHORTEST_TIMER
    }

    fn gaps_before(&self, next: &Attempt, settings: &Settings) -> Gaps {
        let mut total = match next.busy {
            Some(busy) => next.end - self.end - busy,
            None => next.start - self.end,
        };
        let slept = if next.tid == self.tid { next.pauses.slept - self.pauses.slept } else { Span::ZERO };
        // Some clients sleep first and only then close the socket that timed out.
        if self.failure == Some(Failure::Timeout) {
            total = total.max(slept.min(next.start - self.start));
        }
        let slept = slept.min(total);
        let timed = match next.busy {
            Some(_) => slept > total / 16 && total / next.count >= SHORTEST_SLEEP,
            None => slept > Span::ZERO || self.timer_before(next),
        };
        let are_waits = timed || total / next.count >= settings.stitching.shortest_wait;
        Gaps { count: next.count, total, slept, timed, are_waits }
    }
}

impl Episode {
    pub fn begin(attempt: &Attempt, settings: &Settings) -> Self {
        let mut episode = Self {
            operation: None,
            local: attempt.target.is_local(),
            start: attempt.start,
            last: Last::of(attempt),
            attempts: 0,
            errors: Vec::new(),
            threads: Vec::new(),
            processes: 1,
            delays: Delays::default(),
            anonymous_links: 0,
            unseen_bodies: 0,
            unbroken: (attempt.start, 0),
            tightness: tight_loop::Tracker::default(),
            impatience: ignores_retry_after::Tracker::default(),
        };
        if attempt.count > 1 {
            let total = attempt.end - attempt.start - attempt.busy.unwrap_or_default();
            let gaps = Gaps { count: attempt.count - 1, total, slept: Span::ZERO, timed: false, are_waits: false };
            episode.wait(gaps, attempt, settings);
        }
        episode.count(attempt);
        episode
    }

    pub fn extend(&mut self, attempt: &Attempt, link: Link, settings: &Settings) {
        let gaps = self.last.gaps_before(attempt, settings);
        if link.across_loss {
            self.unbroken = (attempt.start, 0);
        }
        self.impatience.add(self.last.retry_after, gaps.total / gaps.count, &settings.findings.ignores_retry_after);
        self.wait(gaps, attempt, settings);
        self.processes += u64::from(link.restarted);
        self.anonymous_links = self.anonymous_links.saturating_add(if link.anonymous { attempt.count } else { 0 });
        self.unseen_bodies += u64::from(link.body_unseen);
        self.count(attempt);
    }

    fn wait(&mut self, gaps: Gaps, attempt: &Attempt, settings: &Settings) {
        let since = if self.attempts == 0 { attempt.start } else { self.last.end };
        self.tightness.add(gaps, attempt.end - since, &settings.findings.tight_loop);
        self.delays.add(gaps);
    }

    fn count(&mut self, attempt: &Attempt) {
        self.attempts = self.attempts.saturating_add(attempt.count);
        self.unbroken.1 = self.unbroken.1.saturating_add(attempt.count);
        self.last = Last::of(attempt);
        if self.operation.is_none() {
            self.operation = attempt.request.as_ref().map(|request| request.operation.clone());
        }
        if self.threads.len() < MOST_THREADS && !self.threads.contains(&attempt.tid) {
            self.threads.push(attempt.tid);
        }
        let Some(failure) = attempt.failure else { return };
        if let Some((_, count)) = self.errors.iter_mut().find(|(known, _)| *known == failure) {
            *count = count.saturating_add(attempt.count);
        } else if self.errors.len() < MOST_ERRORS {
            self.errors.push((failure, attempt.count));
        }
    }

    /// The most frequent failure, and of several the earliest.
    pub fn error(&self) -> Failure {
        self.errors.iter().rev().max_by_key(|(_, count)| count).map_or(Failure::Closed, |(failure, _)| *failure)
    }

    pub fn duration(&self) -> Span {
        self.last.end - self.start
    }

    pub fn recovered(&self) -> bool {
        self.last.failure.is_none()
    }

    /// Whether this is retrying, and not one of the repeats that healthy programs make all day: trying a lock and then
    /// waiting for it, or clearing a file out of the way.
    pub fn is_retrying(&self) -> bool {
        if !self.local {
            return self.attempts >= 2 && (self.unseen_bodies < self.delays.gaps || self.delays.waits > 0);
        }
        let fewest_hasty = if self.error() == Failure::EndOfFile { FEWEST_HASTY_READS } else { 3 };
        self.attempts >= fewest_hasty || self.delays.timed > 0 || self.processes > 1
    }

    /// Why this may be many calls that each failed once. No finding is drawn from such an episode.
    pub fn doubt(&self) -> Option<&'static str> {
        let Delays { gaps, total, slept, .. } = self.delays;
        if self.unseen_bodies > gaps / 2 {
            return Some("the request bodies were not seen, so they may differ");
        }
        let anonymous = self.anonymous_links > gaps / 2 && slept < total / 2;
        let independent = || self.delays.spread() >= INDEPENDENT_SPREAD && self.delays.shape() == Shape::Irregular;
        (anonymous && independent())
            .then_some("the attempts come at random and cannot be told apart, so they may be many callers'")
    }
}
