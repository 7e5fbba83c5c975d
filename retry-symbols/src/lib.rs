//! Reads the files of observed programs: ELF, DWARF, Go's tables, unwind tables and perf maps. None of them is trusted.
//!
//! [`Opened`] and [`functions`] find the places to probe. They run with privileges, so they read a bounded amount and map
//! nothing. [`stacks`] parses far more, and is made to run in a process that can be lost.

#![warn(missing_docs)]

mod binary;
pub mod command_line;
pub mod functions;
pub mod stacks;

pub use self::binary::{Binary, Ends, Function, Identity, Instructions, Opened, Signature, demangled};
