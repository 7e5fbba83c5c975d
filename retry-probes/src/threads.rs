//! Threads, and the state that they share.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow};

/// A thread that has panicked does not take the others with it.
pub fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a thread that leaves every signal to whoever expects it.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> anyhow::Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let started = std::thread::Builder::new().name(name.into()).spawn(work);
    mask.thread_set_mask()?;
    Ok(started?)
}

/// A thread that is stopped and joined when this is dropped, so that what it has attached goes with its owner.
pub(crate) struct ThreadGuard(Option<(PipeWriter, JoinHandle<()>)>);

/// Tells such a thread when to stop.
pub(crate) struct StopSignal(PipeReader);

impl ThreadGuard {
    pub fn spawn(name: &str, work: impl FnOnce(StopSignal) + Send + 'static) -> anyhow::Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        Ok(Self(Some((writer, spawn(name, move || work(StopSignal(reader)))?))))
    }
}

impl Drop for ThreadGuard {
    fn drop(&mut self) {
        if let Some((writer, thread)) = self.0.take() {
            drop(writer);
            let _ = thread.join();
        }
    }
}

impl StopSignal {
    /// Waits until `input` can be read or the time is up. False once the thread is to stop.
    pub fn wait_for(&self, input: BorrowedFd, timeout: impl Into<PollTimeout>) -> bool {
        let mut waited = [input, self.0.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        poll(&mut waited, timeout).is_err() || waited[1].any() != Some(true)
    }
}
