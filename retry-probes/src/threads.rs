//! State that threads share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread that has panicked does not take the others with it.
pub fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
