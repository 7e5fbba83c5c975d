//! What the engine must say, said slowly and plainly. Start with `episodes`.
//!
//! Left out, and tested by themselves: threads that show a rhythm of their own, bodies that were not seen, time-outs,
//! failovers, failures that keep a healthy pace, and crowds of like attempts.

pub mod calls;
pub mod counts;
pub mod episodes;
pub mod findings;
pub mod load;

use retry_core::{Attempt, Exit, Pid, Time};

/// All that happened.
#[derive(Debug, Default)]
pub struct History {
    pub lives: Vec<Life>,
    /// In the order in which they ended.
    pub attempts: Vec<Attempt>,
}

/// A child of one shell. All run the same program.
#[derive(Clone, Debug, PartialEq)]
pub struct Life {
    pub pid: Pid,
    pub born: Time,
    pub died: Option<(Time, Exit)>,
}

impl History {
    /// An id is used again once its process has gone.
    pub fn author(&self, attempt: &Attempt) -> &Life {
        self.lives.iter().rfind(|life| life.pid == attempt.pid && life.born < attempt.end).unwrap()
    }
}
