//! The real binary, with its real probes, watching real programs. `cargo xtask test` runs these as root.

mod alerting;
mod daemon;
mod settings;
mod site;
mod command;
mod harness;
mod local;
mod network;
mod recordings;
mod refusals;
mod showcase;
