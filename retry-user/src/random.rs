//! Random numbers for jitter.

/// From zero to one.
pub fn chance() -> f64 {
    f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX)
}
