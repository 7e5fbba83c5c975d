//! What is known around an attempt: its process, the calls that this is serving, its usual traffic, and names and sites.

pub mod calls;
pub mod coverage;
pub mod fan_out;
pub mod hostnames;
pub mod messages;
pub mod pace;
mod polls;
pub mod processes;
pub mod restarts;
pub mod retrier;
pub mod sites;
pub mod test_names;
