//! The probes' side in user space: loads the eBPF object, attaches it to a cgroup, and decodes what it sends.
//!
//! Start with [`Probes`]. Nothing outside this crate knows aya or the kernel's tables.

#![warn(missing_docs)]

mod attached;
pub mod cgroup;
mod containers;
mod decode;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hook;
pub mod host;
mod load;
mod probe;
mod sites;
mod system_calls;
pub mod threads;
mod tls;

pub use self::attached::{POLL_EVERY, Probes};
pub use self::containers::Container;
pub use self::load::diverter::Diverter;
pub use self::probe::{Probe, ProbeStatus};
pub use self::sites::Audience;
