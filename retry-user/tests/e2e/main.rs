//! The real binary, with its real probes, watching real programs. `cargo xtask test` runs these as root.

mod alerting;
mod calls;
mod command;
mod crashes;
mod daemon;
mod functions;
mod harness;
mod hooks;
mod inject;
mod local;
mod manual;
mod network;
mod overload;
mod protocols;
mod python;
mod recordings;
mod refusals;
mod servers;
mod settings;
mod showcase;
mod site;
mod sites;
mod tls;
mod top;
mod unix;
mod wire;
