//! Whether the system call hook is attached. A daemon keeps it detached while nothing fails, so whatever the hook
//! has learned holds only back to the moment when it was last attached.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};
use retry_ebpf::MILLISECOND;
use retry_ebpf::hook::{ATTACHED_SINCE, ENTRIES, IS_WANTED, UNIX_USED_AT};

#[map]
static HOOK: Array<u64> = Array::with_max_entries(ENTRIES, 0);
/// A record here wakes user space, which would otherwise learn of a failure only at its next poll.
#[map]
static HOOK_WANTED: RingBuf = RingBuf::with_byte_size(4096, 0);

#[inline(always)]
fn entry(index: u32) -> Option<&'static mut u64> {
    // SAFETY: an array's memory outlives any program run, and a race only repeats a request for the hook.
    HOOK.get_ptr_mut(index).map(|entry| unsafe { &mut *entry })
}

/// Zero while it is detached.
#[inline(always)]
pub fn attached_since() -> u64 {
    entry(ATTACHED_SINCE).map_or(0, |since| *since)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn want_hook() -> u32 {
    if let Some(is_wanted) = entry(IS_WANTED).filter(|is_wanted| **is_wanted == 0 && attached_since() == 0) {
        *is_wanted = 1;
        // One that does not fit has others before it.
        let _ = HOOK_WANTED.output::<u64>(1, 0);
    }
    0
}

#[inline(always)]
pub fn note_unix_use(now: u64) {
    // Every processor reads this cache line at each system call, so it is seldom written.
    if let Some(at) = entry(UNIX_USED_AT).filter(|at| now.saturating_sub(**at) > 100 * MILLISECOND) {
        *at = now;
    }
}
