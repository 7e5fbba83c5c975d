//! One file for each command. Each gives the process's exit status.

pub mod config;
pub mod daemon;
pub mod demo;
pub mod doctor;
pub mod findings;
pub mod inject;
pub mod manual;
mod observing;
pub mod replay;
pub mod run;
pub mod top;
mod values;
