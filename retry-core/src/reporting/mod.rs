//! What the engine gives out: reports, live views, and word of findings as they open and clear.

mod archive;
pub(crate) mod board;
pub(crate) mod overview;
mod publisher;
mod report;
mod summary;

pub use self::board::{Board, Change, Entry, Sighting};
pub use self::overview::{Detail, UnreadRow};
pub(crate) use self::publisher::Publisher;
pub use self::report::{Episode, Report};
pub(crate) use self::summary::{describe, target_row};
