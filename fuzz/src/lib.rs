//! What the fuzz targets play their input to.

#[path = "../../retry-core/tests/hostile.rs"]
pub mod hostile;
