//! What is known of one failure and its retries. Its size does not grow with their number.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::delay::{Delays, Gaps};
use crate::findings::{ignores_retry_after, leak, tight_loop};
use crate::lookalike::Clues;
use crate::overview::Beat;
use crate::{Attempt, Failure, Pauses, Settings, SiteId, Span, Tid, Time};

const MOST_ERRORS: usize = 8;
const MOST_BEATS: usize = 32;
const MOST_SITES: usize = 4;
const MOST_THREADS: usize = 64;
/// Timers run out in a process all the time. A gap that is shorter than any of them was not spent waiting for one.
const SHORTEST_TIMER: Span = Span::micros(900);
/// No sleep is shorter, so a run of shorter gaps did not each hold one.
const SHORTEST_SLEEP: Span = Span::micros(20);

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
    /// Many like it were in flight, so which failure it repeats is a guess.
    pub crowded: bool,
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
    pub local: bool,
    pub start: Time,
    pub last: Last,
    pub attempts: u64,
    pub errors: Vec<(Failure, u64)>,
    pub threads: Vec<Tid>,
    pub processes: u64,
    /// Those of its first attempts that had one.
    pub sites: Vec<SiteId>,
    pub delays: Delays,
    pub clues: Clues,
    /// Its latest attempts. A lone failure has none yet.
    pub beats: VecDeque<Beat>,
    /// Once events have been lost in it: the longest of its earlier stretches without a loss, and the latest.
    stretches: Option<Box<[Episode; 2]>>,
    /// Earlier attempts may have been lost or forgotten.
    pub is_start_unseen: bool,
    pub tightness: tight_loop::Tracker,
    pub impatience: ignores_retry_after::Tracker,
    pub leak: leak::Tracker,
    /// How soon after an attempt its process died, and of which signal, if this was the last that it retried.
    pub crash: Option<(Span, &'static str)>,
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
            sites: Vec::new(),
            delays: Delays::default(),
            clues: Clues::default(),
            beats: VecDeque::new(),
            stretches: None,
            is_start_unseen: false,
            tightness: tight_loop::Tracker::default(),
            impatience: ignores_retry_after::Tracker::default(),
            leak: leak::Tracker::default(),
            crash: None,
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
        self.extend_stretches(attempt, link, settings);
        let gaps = self.last.gaps_before(attempt, settings);
        self.impatience.add(self.last.retry_after, gaps.total / gaps.count, &settings.findings.ignores_retry_after);
        self.wait(gaps, attempt, settings);
        self.beat(attempt, gaps);
        self.processes += u64::from(link.restarted);
        self.clues.linked(attempt, link, gaps.total / gaps.count);
        self.count(attempt);
    }

    fn extend_stretches(&mut self, attempt: &Attempt, link: Link, settings: &Settings) {
        if link.across_loss || self.is_challenge_answered_by(attempt) {
            let longest = self.stretches.take().map_or_else(
                || self.clone(),
                |stretches| {
                    let [earlier, latest] = *stretches;
                    std::cmp::max_by_key(earlier, latest, |stretch| stretch.attempts)
                },
            );
            self.stretches =
                Some(Box::new([longest, Self { is_start_unseen: true, ..Self::begin(attempt, settings) }]));
        } else if let Some([_, latest]) = self.stretches.as_deref_mut() {
            latest.extend(attempt, link, settings);
        }
    }

    /// The parts that are sure to be one episode each. A success that was lost may have ended it between them.
    pub fn unbroken(&self) -> &[Self] {
        self.stretches.as_deref().map_or(std::slice::from_ref(self), |stretches| stretches)
    }

    /// Whether its latest stretch is a lone login challenge.
    pub fn is_challenge(&self) -> bool {
        let latest = self.stretches.as_deref().map_or(self, |[_, latest]| latest);
        latest.attempts == 1 && matches!(self.last.failure, Some(Failure::Http(401 | 407)))
    }

    /// A login challenge that the client answers was no failure.
    pub fn is_challenge_answered_by(&self, attempt: &Attempt) -> bool {
        self.is_challenge() && attempt.failure != self.last.failure
    }

    pub fn is_broken(&self) -> bool {
        self.stretches.is_some()
    }

    pub fn crashed(&mut self, at: Time, signal: &'static str) {
        let after = at - self.last.end;
        self.crash = Some(self.crash.filter(|&(sooner, _)| sooner < after).unwrap_or((after, signal)));
        if let Some([_, latest]) = self.stretches.as_deref_mut() {
            latest.crashed(at, signal);
        }
    }

    fn beat(&mut self, attempt: &Attempt, gaps: Gaps) {
        let millis = |span: Span| span.as_millis() as f32;
        if self.beats.is_empty() {
            let (took_ms, count) = (millis(self.duration()), self.attempts.try_into().unwrap_or(u32::MAX));
            self.beats.push_back(Beat {
                gap_ms: 0.0,
                slept_ms: 0.0,
                took_ms,
                count,
                thread: self.last.tid.0,
                failed: true,
            });
        } else if self.beats.len() == MOST_BEATS {
            self.beats.pop_front();
        }
        self.beats.push_back(Beat {
            gap_ms: millis(gaps.total),
            slept_ms: millis(gaps.slept),
            took_ms: millis(attempt.end - self.last.end - gaps.total),
            count: attempt.count.try_into().unwrap_or(u32::MAX),
            thread: attempt.tid.0,
            failed: attempt.failure.is_some(),
        });
    }

    fn wait(&mut self, gaps: Gaps, attempt: &Attempt, settings: &Settings) {
        let since = if self.attempts == 0 { attempt.start } else { self.last.end };
        self.tightness.add(gaps, attempt.end - since, &settings.findings.tight_loop);
        self.delays.add(gaps);
    }

    fn count(&mut self, attempt: &Attempt) {
        self.attempts = self.attempts.saturating_add(attempt.count);
        self.last = Last::of(attempt);
        self.leak.add(attempt);
        if attempt.request.is_some() {
            self.clues.requests_seen = self.clues.requests_seen.saturating_add(attempt.count);
        }
        if self.operation.is_none() {
            self.operation = attempt.request.as_ref().map(|request| request.operation.clone());
        }
        if self.threads.len() < MOST_THREADS && !self.threads.contains(&attempt.tid) {
            self.threads.push(attempt.tid);
        }
        if attempt.site.is_known() && self.sites.len() < MOST_SITES && !self.sites.contains(&attempt.site) {
            self.sites.push(attempt.site);
        }
        let Some(failure) = attempt.failure else { return };
        self.clues.failures_sent += u64::from(attempt.busy.is_none());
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
}
