//! Prometheus metrics: a registry that the engine thread writes, and its exposition. `docs/metrics.md` lists them.

mod exposition;
pub mod labels;
mod registry;

pub use self::exposition::{Status, render};
pub use self::registry::Registry;
