//! What the fuzz targets give their input to.

#[path = "../../retry-core/tests/hostile.rs"]
pub mod protocols;
