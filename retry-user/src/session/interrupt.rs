//! A shell ends a loop at Ctrl-C only if the command died of that signal. An exit status of 130 does not do.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SigSet, Signal, raise};

static HAS_COME: AtomicBool = AtomicBool::new(false);
static FIRST: OnceLock<Signal> = OnceLock::new();

/// The first signal that has asked for an end, whichever session has read it.
pub fn first() -> Option<u8> {
    FIRST.get().map(|&signal| signal as u8)
}

pub(super) fn note(signal: Signal) {
    FIRST.get_or_init(|| signal);
    HAS_COME.fetch_or(signal == Signal::SIGINT, Ordering::Relaxed);
}

/// For a last wait that nothing else would end. A session leaves these signals blocked.
pub fn allow() {
    let _ = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_unblock();
}

/// Call this once all is written and cleared away. It returns unless SIGINT has come and `status` stands for it.
pub fn pass_on(status: u8) -> u8 {
    if status == 128 + Signal::SIGINT as u8 && HAS_COME.load(Ordering::Relaxed) {
        let _ = raise(Signal::SIGINT).and_then(|()| SigSet::from(Signal::SIGINT).thread_unblock());
    }
    status
}
