//! One file for each command. Each gives the process's exit status.

pub mod config;
pub mod daemon;
pub mod demo;
pub mod doctor;
pub mod findings;
pub mod inject;
pub mod manual;
pub mod read_stacks;
pub mod replay;
pub mod run;
pub mod scan;
mod session_flags;
pub mod top;
mod values;
