//! One file for each command. Each gives the process's exit status.

pub mod advise;
pub mod config;
pub mod daemon;
mod daemon_flags;
pub mod demo;
pub mod doctor;
pub mod export;
pub mod findings;
pub mod incidents;
pub mod inject;
pub mod manual;
pub mod policies;
pub mod read_stacks;
pub mod replay;
pub mod run;
pub mod scan;
mod session_flags;
pub mod silence;
pub mod top;
mod values;
