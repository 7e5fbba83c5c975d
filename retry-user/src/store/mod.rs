//! What is kept on disk: the daemon's history, and recordings.

pub mod history;
pub mod recent;
pub mod recording;
