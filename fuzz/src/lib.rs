//! What the fuzz targets play their input to.

#[path = "../../retry-core/tests/hostile/mod.rs"]
pub mod hostile;
