//! Prometheus metrics: a registry that the engine thread writes, and its exposition. `docs/metrics.md` lists them.

mod exposition;
mod incidents;
pub mod labels;
mod new_series;
mod registry;

pub use self::exposition::{Status, encode, families};
pub use self::new_series::NewSeries;
pub use self::registry::Registry;
