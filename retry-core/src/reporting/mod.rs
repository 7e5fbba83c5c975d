//! What the engine gives out: reports, live views, and word of findings as they open and clear.

mod archive;
pub(crate) mod board;
mod call_graph;
pub(crate) mod hops;
mod outbox;
pub(crate) mod overview;
mod policies;
mod policy;
mod publisher;
mod report;
mod spread;
mod summary;

pub use self::board::{Board, Change, Entry, Sighting};
pub(crate) use self::call_graph::{CALM, CallGraph, MOST_LAYERS};
pub use self::hops::Hop;
pub use self::overview::{Detail, UnreadRow};
pub(crate) use self::policies::Policies;
pub use self::policy::{Backoff, Policy, PolicyChange};
pub(crate) use self::publisher::Publisher;
pub use self::report::{Episode, Report};
pub(crate) use self::summary::{describe, target_row};
