//! One file for each command. Each gives the process's exit status.

pub mod replay;
pub mod run;
