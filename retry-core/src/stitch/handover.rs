//! Tells a loop that a runtime hands from thread to thread from several threads that each run their own.
//!
//! The two look alike until a thread comes back from a wait of its own that spanned another's attempt. So a loop starts
//! out shared, and keeps enough to be taken apart for as long as that may still happen.

use super::likeness;
use crate::episode::{Episode, Link};
use crate::{Attempt, Pauses, Request, Settings, Tid, Time};

/// Once threads have had this many attempts each, on average, and none has shown a rhythm, the loop is one.
const ATTEMPTS_PER_THREAD: usize = 4;
const MOST_KEPT: usize = 1024;

#[derive(Default)]
pub(super) enum Handover {
    /// One thread so far.
    #[default]
    Single,
    Undecided(Box<History>),
    /// One loop, whichever thread runs it.
    Shared,
    /// One thread's own loop, among others like it.
    Pinned,
}

pub(super) struct History {
    /// The loop as it stood when a second thread came.
    first: (Episode, Option<Request>),
    since: Vec<(Attempt, Link)>,
    /// Each thread's last attempt, the latest last.
    threads: Vec<(Tid, Time, Pauses)>,
}

impl Handover {
    pub fn is_pinned(&self) -> bool {
        matches!(self, Self::Pinned)
    }

    pub fn is_settled(&self) -> bool {
        !matches!(self, Self::Undecided(_))
    }

    pub fn kept(&self) -> usize {
        if let Self::Undecided(history) = self { history.since.len() } else { 0 }
    }

    /// Stops wondering.
    pub fn accept(&mut self) {
        if !self.is_settled() {
            *self = Self::Shared;
        }
    }

    /// Notes an attempt that is about to extend `episode`.
    pub fn note(&mut self, episode: &Episode, request: Option<&Request>, attempt: &Attempt, link: Link) {
        let last = &episode.last;
        if matches!(self, Self::Single) && attempt.tid != last.tid {
            let (first, threads) = ((episode.clone(), request.cloned()), vec![(last.tid, last.end, last.pauses)]);
            *self = Self::Undecided(Box::new(History { first, since: Vec::new(), threads }));
        }
        let Self::Undecided(history) = self else { return };
        history.since.push((attempt.clone(), link));
        history.threads.retain(|(tid, ..)| *tid != attempt.tid);
        history.threads.push((attempt.tid, attempt.end, attempt.pauses));
        if attempt.busy.is_some() || history.since.len() >= (ATTEMPTS_PER_THREAD * history.threads.len()).min(MOST_KEPT)
        {
            *self = Self::Shared;
        }
    }

    /// Whether the attempt's thread has rested since its own last attempt, right through another thread's.
    pub fn is_own_rhythm(&self, attempt: &Attempt) -> bool {
        let Self::Undecided(history) = self else { return false };
        let Some(place) = history.threads.iter().position(|&(tid, ..)| tid == attempt.tid) else { return false };
        let (_, end, pauses) = history.threads[place];
        let rested = attempt.pauses.rested - pauses.rested;
        let spans_others = match history.threads[place + 1..] {
            [] => false,
            // A caller may hand one hidden repeat to a helper, and rest only once that has failed too.
            [(_, helper_end, _)] => rested > attempt.start - helper_end,
            _ => true,
        };
        spans_others && attempt.start > end && rested * 4 >= (attempt.start - end) * 3
    }

    /// One episode for each thread.
    pub fn separate(&self, settings: &Settings) -> Vec<(Episode, Option<Request>)> {
        let Self::Undecided(history) = self else { return Vec::new() };
        let mut parts = vec![history.first.clone()];
        for (attempt, link) in &history.since {
            match parts.iter_mut().find(|(episode, _)| episode.last.tid == attempt.tid) {
                Some((episode, request)) => {
                    episode.extend(attempt, *link, settings);
                    likeness::refine(request, attempt);
                }
                None => parts.push((Episode::begin(attempt, settings), attempt.request.clone())),
            }
        }
        parts
    }
}
