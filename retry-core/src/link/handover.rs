//! Tells a loop that a runtime hands from task to task from several tasks that each run their own.
//!
//! The two look alike until a goroutine comes back, or a thread comes back from a wait of its own that spanned another's
//! attempt. So a loop starts out shared, and keeps enough to be taken apart for as long as that may still happen.

use super::episode::{Episode, Step};
use super::grounds::Link;
use super::last::Last;
use super::likeness;
use crate::model::{Attempt, Caller, Request, Span};
use crate::thresholds::Stitching;

/// Once threads have had this many attempts each, on average, and none has come back from a wait of its own, the loop is one.
const ATTEMPTS_PER_THREAD: usize = 4;
/// A loop that starts a new goroutine for each attempt never gets there, and is judged after this many.
const GOROUTINES_TO_JUDGE: usize = 16;
const MOST_KEPT: usize = 1024;

#[derive(Default)]
pub(super) enum Handover {
    /// One task so far.
    #[default]
    Single,
    Undecided(Box<History>),
    /// One loop, whichever task runs it.
    Shared,
    /// One task's own loop, among others like it.
    Pinned,
}

pub(super) struct History {
    /// The loop as it stood when a second task came.
    first: Part,
    since: Vec<(Attempt, Caller, Link)>,
    /// Each task's last attempt, the latest last.
    tasks: Vec<Last>,
}

/// One task's attempts.
#[derive(Clone)]
pub(super) struct Part {
    pub episode: Episode,
    pub request: Option<Request>,
    pub steps: Vec<Step>,
}

impl Handover {
    pub fn is_pinned(&self) -> bool {
        matches!(self, Self::Pinned)
    }

    pub fn pin(&mut self) {
        *self = Self::Pinned;
    }

    pub fn is_settled(&self) -> bool {
        let Self::Undecided(history) = self else { return true };
        history.is_of_goroutines() && history.since.len() >= GOROUTINES_TO_JUDGE
    }

    pub fn kept(&self) -> usize {
        if let Self::Undecided(history) = self { history.since.len() } else { 0 }
    }

    /// Stops wondering.
    pub fn accept(&mut self) {
        if matches!(self, Self::Undecided(_)) {
            *self = Self::Shared;
        }
    }

    /// Notes an attempt that is about to extend `episode`.
    pub fn note(
        &mut self,
        episode: &Episode,
        request: Option<&Request>,
        attempt: &Attempt,
        caller: &Caller,
        link: Link,
    ) {
        let last = &episode.last;
        if matches!(self, Self::Single) && last.is_other_task(attempt, caller) {
            let first = Part { episode: episode.clone(), request: request.cloned(), steps: Vec::new() };
            *self = Self::Undecided(Box::new(History { first, since: Vec::new(), tasks: vec![*last] }));
        } else if matches!(self, Self::Single) && last.has_own_task() && last.is_same_task(attempt, caller) {
            self.pin();
        }
        let Self::Undecided(history) = self else { return };
        history.since.push((attempt.clone(), *caller, link));
        history.tasks.retain(|known| !known.is_same_task(attempt, caller));
        history.tasks.push(Last::of(attempt, caller));
        if history.is_of_goroutines() && history.since.len() >= MOST_KEPT {
            // One may come back however many have not.
            history.since.drain(..MOST_KEPT / 2);
            history.tasks.drain(..history.tasks.len().saturating_sub(MOST_KEPT / 2));
        } else if attempt.busy.is_some()
            || history.since.len() >= (ATTEMPTS_PER_THREAD * history.tasks.len()).min(MOST_KEPT)
        {
            *self = Self::Shared;
        }
    }

    /// Whether the attempt's task comes back to a loop of its own, which others' attempts were mixed into.
    pub fn is_returning(&self, attempt: &Attempt, caller: &Caller) -> bool {
        let Self::Undecided(history) = self else { return false };
        let Some(place) = history.tasks.iter().rposition(|last| last.is_same_task(attempt, caller)) else {
            return false;
        };
        let last = &history.tasks[place];
        let rested = attempt.pauses.rested - last.pauses.rested;
        let spans_others = match &history.tasks[place + 1..] {
            _ if last.has_own_task() => return true,
            [] => false,
            // A caller may hand one hidden repeat to a helper, and rest only once that has failed too.
            [helper] => rested > attempt.start - helper.end,
            _ => true,
        };
        let idle = attempt.start - last.end - last.busy_before(attempt, caller, true);
        spans_others && attempt.start > last.end && rested * 4 >= idle * 3 && rested > Span::ZERO
    }

    /// One episode for each task.
    pub fn separate(&self, rules: &Stitching) -> Vec<Part> {
        let Self::Undecided(history) = self else { return Vec::new() };
        let mut parts = vec![history.first.clone()];
        for (attempt, caller, link) in &history.since {
            match parts.iter_mut().find(|part| part.episode.last.is_same_task(attempt, caller)) {
                Some(part) => {
                    part.steps.push(part.episode.extend(attempt, caller, *link, rules));
                    likeness::refine(&mut part.request, attempt);
                }
                None => {
                    let (episode, step) = Episode::begin(attempt, caller);
                    parts.push(Part { episode, request: attempt.request.clone(), steps: step.into_iter().collect() });
                }
            }
        }
        parts
    }
}

impl History {
    fn is_of_goroutines(&self) -> bool {
        self.first.episode.last.has_own_task()
    }
}
