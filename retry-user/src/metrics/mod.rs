//! Prometheus metrics: a registry that the engine thread writes, and its exposition. `docs/metrics.md` lists them.

mod births;
mod exposition;
mod holdings;
mod incidents;
pub mod labels;
mod registry;

pub use self::births::Births;
pub use self::exposition::{Status, encode, families};
pub use self::registry::Registry;
