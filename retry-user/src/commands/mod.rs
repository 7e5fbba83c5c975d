//! One file for each command. Each gives the process's exit status.

pub mod demo;
pub mod doctor;
pub mod replay;
pub mod run;
