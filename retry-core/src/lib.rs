//! retryscope's engine. It takes events in time order, ties attempts to the calls that they are for, stitches them into
//! episodes, and judges those. It does no I/O and reads no clock, so a recording gives the same report as the run that it
//! was made from.
//!
//! Data goes one way, and each folder uses only those before it:
//!
//! | folder | job |
//! |---|---|
//! | [`model`], `thresholds` | The shared words and settings |
//! | [`protocols`] | What bytes mean |
//! | `context` | Processes, the calls that they serve, and their usual traffic |
//! | `link` | Which failure each attempt repeats |
//! | `classify` | Whether a chain of failures is retries, and on what evidence |
//! | `tally` | The one count of attempts and retries, and each peer's load |
//! | [`judge`] | The findings |
//! | [`reporting`] | Reports, retry policies and live views |
//! | [`engine`] | Takes each event through those stages |
//! | [`incidents`] | Gathers the findings of one outage under its root |
//! | [`queue_model`] | What an outage would do under other policies |
//!
//! Start with [`engine::Engine`]. The [`Engine`] and [`Settings`] at the root, and the types of [`board`], [`findings`],
//! [`overview`] and [`report`] that have a namesake in those folders, are the first release's. They keep their shape, and
//! so know nothing of calls.
//!
//! To learn what an episode is, read `tests/model/episodes.rs` first.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod classify;
mod context;
pub mod engine;
pub mod incidents;
pub mod inject;
pub mod judge;
mod link;
pub mod model;
pub mod protocols;
pub mod queue_model;
pub mod reporting;
mod tally;
mod thresholds;
mod v1;

pub use context::processes::ANCESTOR_LEVELS;
pub use model::report::Shape;
pub use model::{
    Address, Attempt, Body, Descriptors, Exit, Failure, Frame, Launch, Observation, Pauses, Pid, Process,
    REMEMBERED_SITES, Request, Scope, Served, Shed, SiteId, Span, Target, Tid, Time, Trace, wording,
};
pub use tally::meter;
pub use thresholds::{Glob, Limits, Lookalikes, Peers, Selector, Stitching, TargetPattern};
pub use v1::{Engine, Sequencer, Settings, board, findings, overview, report};
