//! `mkdir` as a lock. Healthy programs meet `EEXIST` all day, and go on to use the folder. One that waits and makes the
//! same call again, with nothing done in between, is waiting for the folder to go.

use crate::clocks;
use crate::kernel::Slots;

#[derive(Clone, Copy)]
#[repr(C)]
struct Existing {
    /// A hash of the thread, the path, and the thread's progress so far.
    key: u64,
    at: u64,
    is_told: u64,
}

/// By thread.
static LAST: Slots<Existing, 1024> = Slots::new(Existing { key: 0, at: 0, is_told: 0 });

/// Notes an `EEXIST`. If it is a retry, this gives the time of the failure that was held back before it, or zero.
#[inline(always)]
pub fn retried(pid: u32, tid: u32, key: u64, now: u64) -> Option<u64> {
    let has_waited = |since| clocks::of_thread(tid).is_some_and(|clock| clock.timer_at > since);
    let last = LAST.slot(tid.into());
    let is_retry = last.key == key && has_waited(last.at);
    let held_since = last.at * u64::from(last.is_told == 0);
    *last = Existing { key, at: now, is_told: is_retry.into() };
    // Only a thread that has a clock has its waits noted.
    clocks::read(pid, tid, now);
    is_retry.then_some(held_since)
}
