//! retryscope's engine. It takes [`Observation`]s in time order, stitches attempts into episodes, and judges them.
//! It does no I/O and reads no clock, so a recording gives the same report as the run that it was made from.
//!
//! To learn what an episode is, read `tests/model/episodes.rs` first.

#![forbid(unsafe_code)]

mod archive;
pub mod board;
mod delay;
mod engine;
mod episode;
mod failure;
pub mod findings;
mod habits;
mod hostnames;
pub mod inject;
mod load;
mod lookalike;
pub mod meter;
pub mod model;
mod observation;
pub mod overview;
mod processes;
pub mod protocols;
mod publisher;
pub mod report;
mod restarts;
mod sequencer;
mod settings;
mod sites;
mod stitch;
mod target;
mod targets;
mod time;
pub mod wording;

pub use delay::Shape;
pub use engine::Engine;
pub use failure::Failure;
pub use lookalike::Lookalikes;
pub use observation::{
    Attempt, Body, Descriptors, Exit, Launch, Observation, Pauses, Pid, Process, Request, Served, Shed, Tid,
};
pub use processes::ANCESTOR_LEVELS;
pub use sequencer::Sequencer;
pub use settings::{Glob, Limits, Peers, Selector, Settings, Stitching, TargetPattern};
pub use sites::{Frame, REMEMBERED_SITES, SiteId, Trace};
pub use target::{Address, Scope, Target};
pub use time::{Span, Time};
