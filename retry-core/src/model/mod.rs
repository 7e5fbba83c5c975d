//! The words that every stage shares: times, targets, attempts, calls, and the events that tell of them.

mod call;
mod event;

pub use self::call::{CallEnd, CallId, Caller, Headers, Incoming, Task, ThreadState};
pub use self::event::Event;
use crate::{Attempt, Observation, Pid, Span, Target, Time};
