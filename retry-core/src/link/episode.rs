//! What is known of one failure and its retries. Its size does not grow with their number.

use std::collections::VecDeque;
use std::sync::Arc;

use super::delay::{Delays, Gaps};
use super::grounds::{Grounds, Link};
use super::last::Last;
use crate::model::report::Beat;
use crate::model::{Attempt, CallEnd, Caller, Descriptors, Failure, SiteId, Span, Task, Tid, Time};
use crate::thresholds::Stitching;

const MOST_ERRORS: usize = 8;
const MOST_BEATS: usize = 32;
const MOST_SITES: usize = 4;
const MOST_THREADS: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Episode {
    pub operation: Option<Arc<str>>,
    pub local: bool,
    is_unix: bool,
    pub start: Time,
    pub last: Last,
    pub attempts: u64,
    pub errors: Vec<(Failure, u64)>,
    /// Failures that deny the request, and whose reply said to wait and ask again.
    pub invited: u64,
    /// Runs of a command that wrote nothing at all, as `grep -q` and `test` do.
    pub silent: u64,
    /// Processes that exited with 0 in spite of their failure.
    pub content: u64,
    /// How long its latest attempt that timed out had waited.
    pub timeout: Option<Span>,
    pub threads: Vec<Tid>,
    pub processes: u64,
    /// Those of its first attempts that had one.
    pub sites: Vec<SiteId>,
    /// The first place at which it was seen to sleep.
    pub wait_site: SiteId,
    pub delays: Delays,
    pub grounds: Grounds,
    /// Its latest attempts. A lone failure has none yet.
    pub beats: VecDeque<Beat>,
    /// Once events have been lost in it: its attempts since the last loss.
    stretch: Option<Box<Episode>>,
    /// Earlier attempts may have been lost or forgotten.
    pub is_start_unseen: bool,
    /// Where only system calls show it and those are sampled: for how long they had been watched as it began.
    pub(super) watched_before: Option<Span>,
}

/// One retry or a counted run of them, for the findings that keep track of each.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub gaps: Gaps,
    /// From the end of the attempt before it to its own.
    pub elapsed: Span,
    /// The wait that the failure before it asked for.
    pub retry_after: Option<Span>,
    /// At the attempt before it, and at its own start. Zeros for a run.
    pub descriptors: [Descriptors; 2],
    pub abandoned: Option<CallEnd>,
    /// The bytes of content in the attempt before it and in its own, if it has lost all or most of them.
    pub drained: Option<[u64; 2]>,
    /// The failure before it, if that was of a write which may have been carried out, with its idempotency key.
    pub lost_write: Option<(Failure, u64)>,
    /// The idempotency key of its own request, if that is a write. Zero stands for none.
    pub write_key: Option<u64>,
    /// It has found a connection dead that was kept from before the last failure.
    pub is_on_dead_connection: bool,
    /// Set if it may not be a retry at all, since a success may have been lost: the attempts up to that loss.
    pub ended_stretch: Option<Box<Episode>>,
}

impl Episode {
    /// Whether it may have been under way before system calls were watched. A spin takes a moment to be noticed.
    pub fn is_sampled(&self) -> bool {
        self.watched_before.is_some_and(|before| before < self.delays.longest * 2 + Span::millis(100))
    }

    /// With the step within it, if the attempt is a counted run.
    pub(super) fn begin(attempt: &Attempt, caller: &Caller) -> (Self, Option<Step>) {
        let mut episode = Self {
            operation: None,
            local: !attempt.target.is_peer(),
            is_unix: attempt.target.is_unix(),
            start: attempt.start,
            last: Last::of(attempt, caller),
            attempts: 0,
            errors: Vec::new(),
            invited: 0,
            silent: 0,
            content: 0,
            timeout: None,
            threads: Vec::new(),
            processes: 1,
            sites: Vec::new(),
            wait_site: SiteId::default(),
            delays: Delays::default(),
            grounds: Grounds::default(),
            beats: VecDeque::new(),
            stretch: None,
            is_start_unseen: false,
            watched_before: None,
        };
        episode.count(attempt, caller);
        let step = (attempt.count > 1).then(|| {
            let (elapsed, count) = (attempt.end - attempt.start, attempt.count - 1);
            let total = elapsed - attempt.busy.unwrap_or_default();
            let gaps = Gaps { count, total, waited: total, slept: Span::ZERO, timed: false, are_waits: false };
            episode.delays.add(gaps);
            (episode.grounds.at_once, episode.grounds.firm) = (count, count);
            Step {
                gaps,
                elapsed,
                retry_after: None,
                descriptors: Default::default(),
                abandoned: None,
                drained: None,
                lost_write: None,
                write_key: None,
                is_on_dead_connection: false,
                ended_stretch: None,
            }
        });
        (episode, step)
    }

    pub(super) fn extend(&mut self, attempt: &Attempt, caller: &Caller, link: Link, rules: &Stitching) -> Step {
        let mut ended_stretch = None;
        if link.across_loss || self.is_challenge_answered_by(attempt) {
            ended_stretch = Some(self.stretch.take().unwrap_or_else(|| self.clone().into()));
            self.stretch = Some(Self { is_start_unseen: true, ..Self::begin(attempt, caller).0 }.into());
        } else if let Some(stretch) = &mut self.stretch {
            stretch.extend(attempt, caller, link, rules);
        }
        let (last, gaps) = (self.last, self.last.gaps_before(attempt, caller, rules));
        if !self.wait_site.is_known() && last.is_slept_after_by(attempt, caller) {
            self.wait_site = caller.wait_site;
        }
        self.delays.add(gaps);
        self.beat(attempt, gaps);
        self.processes += u64::from(link.restarted);
        self.content += u64::from(link.after_success);
        self.grounds.linked(&last, attempt, caller, link, gaps);
        self.count(attempt, caller);
        if caller.task == Task::Unknown && last.has_own_task() {
            self.last.caller = last.caller;
        }
        Step {
            gaps,
            elapsed: attempt.end - last.end,
            retry_after: last.retry_after,
            descriptors: [
                last.descriptors,
                if attempt.busy.is_some() { Descriptors::default() } else { attempt.descriptors },
            ],
            abandoned: link.abandoned,
            drained: (last.caller.content.zip(caller.content).map(<[u64; 2]>::from))
                .filter(|&[before, now]| link.is_drained || (before > 0 && now == 0)),
            lost_write: (last.failure.filter(|it| it.is_lost_reply() && last.caller.is_write))
                .map(|failure| (failure, last.caller.headers.key)),
            write_key: caller.is_write.then_some(caller.headers.key),
            is_on_dead_connection: caller.is_on_old_connection
                && attempt.failure.is_some_and(|it| it.is_lost_reply() && it != Failure::Timeout),
            ended_stretch,
        }
    }

    /// Its latest part that is sure to be one episode. A success that was lost may have ended it before that.
    pub fn latest_stretch(&self) -> &Self {
        self.stretch.as_deref().unwrap_or(self)
    }

    pub fn is_broken(&self) -> bool {
        self.stretch.is_some()
    }

    /// Whether its latest stretch is a lone login challenge.
    pub fn is_challenge(&self) -> bool {
        self.latest_stretch().attempts == 1 && matches!(self.last.failure, Some(Failure::Http(401 | 407)))
    }

    /// A login challenge that the client answers was no failure.
    pub fn is_challenge_answered_by(&self, attempt: &Attempt) -> bool {
        self.is_challenge() && attempt.failure != self.last.failure
    }

    /// Chance may put a success elsewhere right after some failures, but not after most. The last one's may be to come.
    pub fn fails_over(&self) -> bool {
        let answerable = self.grounds.failures_sent.saturating_sub(u64::from(!self.recovered()));
        self.grounds.failed_over > 0 && self.grounds.failed_over * 4 >= answerable * 3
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

    fn count(&mut self, attempt: &Attempt, caller: &Caller) {
        self.attempts = self.attempts.saturating_add(attempt.count);
        self.last = Last::of(attempt, caller);
        self.grounds.attempted(attempt);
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
        self.invited +=
            u64::from(attempt.retry_after.is_some_and(|wait| wait != Attempt::NEVER) && !failure.is_fault());
        if failure == Failure::Timeout && attempt.count == 1 {
            self.timeout = Some(attempt.end - attempt.start);
        }
        self.silent += u64::from(caller.is_silent);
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

    /// Whether its failures were those of system calls on this host, with no request made.
    pub fn is_system_call(&self) -> bool {
        self.local || (self.is_unix && self.operation.as_deref().is_none_or(|operation| operation == "connect"))
    }

    /// Whether it asks a question whose usual answer is no: whether a page is there yet, or a file has a line.
    pub fn is_question(&self) -> bool {
        self.error() == Failure::Http(404) || (self.error() == Failure::Exited(1) && self.is_mostly(self.silent))
    }

    /// Whether only its shape says that its attempts failed.
    pub fn is_inferred(&self) -> bool {
        self.errors.iter().all(|(failure, _)| *failure == Failure::Dropped)
    }

    /// Whether more than half of its links are among these.
    pub fn is_mostly(&self, links: u64) -> bool {
        links > self.delays.gaps / 2
    }

    pub fn duration(&self) -> Span {
        self.last.end - self.start
    }

    pub fn recovered(&self) -> bool {
        self.last.failure.is_none()
    }
}
