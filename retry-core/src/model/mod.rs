//! The words that every stage shares: times, targets, attempts, calls, the events that tell of them, and the plain parts
//! of a report.

mod cache;
mod call;
mod event;
mod failure;
mod message;
mod observation;
mod origin;
mod queue;
mod reach;
pub(crate) mod report;
pub mod shares;
mod target;
pub(crate) mod time;
mod trace;
mod unread;
pub mod wording;

pub use self::cache::Cache;
pub use self::call::{
    CallEnd, CallId, Caller, Context, ContextKind, Evidence, Headers, Incoming, Task, TestId, ThreadState,
};
pub use self::event::Event;
pub(crate) use self::failure::Class;
pub use self::failure::Failure;
pub use self::message::{Delivery, Past, QueueEvent};
pub use self::observation::{
    Attempt, Body, Descriptors, Exit, Launch, Observation, Pauses, Pid, Process, Request, Served, Shed, Tid,
};
pub use self::origin::{Exception, Origin, Retrier, Runtime, Thrown};
pub use self::queue::EventQueue;
pub use self::reach::{Program, Reach};
pub(crate) use self::report::Shape;
pub use self::report::TargetSummary;
pub use self::target::{Address, Scope, Target};
pub use self::time::{Span, Time};
pub use self::trace::{Frame, REMEMBERED_SITES, SiteId, Trace};
pub use self::unread::{Replies, Unread};
