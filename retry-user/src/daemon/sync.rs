//! What the daemon's threads are made of. Under test that is shuttle's, which chooses the order in which they run.

#[cfg(not(test))]
pub use std::{sync::*, thread};

#[cfg(test)]
pub use shuttle::{sync::*, thread};

/// A thread that has panicked does not take the others with it.
pub fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
