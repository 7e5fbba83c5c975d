//! Prometheus metrics: a ledger that the observer writes, and its exposition. `docs/metrics.md` lists them.

mod exposition;
mod labels;
mod ledger;

pub use self::exposition::{Status, render};
pub use self::ledger::Ledger;
