//! What the fuzz targets give their input to.

#[path = "../../retry-core/tests/arbitrary.rs"]
pub mod protocols;
