//! When system calls were watched. A daemon only samples them while nothing fails.

use crate::model::{Span, Time};

#[derive(Clone, Copy, Default)]
pub(crate) struct Coverage {
    /// When the latest break began, if it goes on.
    stopped_at: Option<Time>,
    /// When the last one ended.
    resumed_at: Option<Time>,
    earlier_breaks: Span,
}

impl Coverage {
    pub fn set(&mut self, at: Time, are_watched: bool) {
        if are_watched {
            (self.earlier_breaks, self.stopped_at, self.resumed_at) = (self.unwatched(at), None, Some(at));
        } else {
            self.stopped_at.get_or_insert(at);
        }
    }

    /// For how long they have not been watched, in all.
    pub fn unwatched(&self, now: Time) -> Span {
        self.earlier_breaks + self.stopped_at.map_or(Span::ZERO, |at| now - at)
    }

    /// For how long they had been watched by then. None if there has been no break.
    pub fn watched_for(&self, by: Time) -> Option<Span> {
        if self.stopped_at.is_some() { Some(Span::ZERO) } else { self.resumed_at.map(|at| by - at) }
    }
}
