//! Which processes are followed: those whose reads and writes are looked at, to tie their attempts to their requests.
//!
//! Following costs each system call a few table reads, so it is bought with a budget of system calls. Each failure adds
//! to the budget. A healthy process gets one budget every 30 s, as a sample of what its requests need.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use retry_ebpf::SECOND;
use retry_ebpf::context::{Context, WANTED_SLOTS, follow};

use crate::kernel::{Slots, setting};
use crate::{hook, watch};

/// System calls, which is some 50 to 200 requests.
const BUDGET: u32 = 2048;
const LARGEST_BUDGET: u32 = 64 * BUDGET;
/// Where every system call is looked at anyway, only requests use up the budget.
const PRICE_OF_A_REQUEST: u32 = 32;
const LASTS: u64 = 60 * SECOND;
const SAMPLE_EVERY: u64 = 30 * SECOND;
const ATTEMPTS_PER_SAMPLE: u16 = 128;

#[unsafe(no_mangle)]
pub static CONTEXT: Context = Context::ZERO;

/// User space puts a process here when it finds a failure that the probes cannot see, as in HTTP/2 and DNS.
#[map]
static FOLLOW_WANTED: Array<u32> = Array::with_max_entries(WANTED_SLOTS, 0);

static PROCESSES: Slots<Following, 8192> = Slots::new(Following::of_nobody(0));

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Following {
    pid: u32,
    budget: u32,
    since: u64,
    until: u64,
    sampled_at: u64,
    pub exchanges: u32,
    /// Attempts that are still to be told of in this sample.
    pub samples: u16,
    /// It has been seen to read a request.
    pub serves: u16,
}

#[inline(always)]
fn mode() -> u32 {
    setting(&CONTEXT.follows)
}

/// The state of a process that is followed now.
#[inline(always)]
pub fn of(pid: u32, now: u64) -> Option<&'static mut Following> {
    Some(PROCESSES.slot(pid.into()))
        .filter(|it| it.pid == pid && it.budget > 0 && now < it.until && hook::attached_since() != 0)
}

#[inline(always)]
fn claim(pid: u32) -> &'static mut Following {
    let following = PROCESSES.slot(pid.into());
    if following.pid != pid {
        *following = Following::of_nobody(pid);
    }
    following
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn follow_process(pid: u32, now: u64) -> u32 {
    if mode() != follow::NEVER {
        let following = claim(pid);
        if following.budget == 0 || now >= following.until {
            (following.budget, following.since) = (0, now);
        }
        (following.budget, following.until) = ((following.budget + BUDGET).min(LARGEST_BUDGET), now + LASTS);
        watch::of(pid).follow(true);
    }
    0
}

#[inline(always)]
pub fn stop(pid: u32) {
    if let Some(following) = of(pid, 0) {
        following.budget = 0;
    }
}

#[inline(always)]
pub fn process_starts(pid: u32, now: u64) {
    if mode() == follow::ALWAYS {
        *PROCESSES.slot(pid.into()) = Following::of_nobody(pid);
        follow_process(pid, now);
    }
}

/// Starts a sample if one is due.
#[inline(always)]
pub fn attempt_starts(pid: u32, now: u64) -> Option<&'static mut Following> {
    if mode() == follow::NEVER || hook::attached_since() == 0 {
        return None;
    }
    let following = claim(pid);
    let is_due = following.sampled_at == 0 || now.saturating_sub(following.sampled_at) >= SAMPLE_EVERY;
    if is_due {
        (following.sampled_at, following.samples) = (now, ATTEMPTS_PER_SAMPLE);
    }
    if is_due || mode() == follow::ALWAYS {
        follow_process(pid, now);
    }
    of(pid, now)
}

#[inline(always)]
pub fn heed_user_space(pid: u32, now: u64) {
    // SAFETY: an array's memory outlives any program run, and a race costs one budget more or less.
    if let Some(wanted) = FOLLOW_WANTED.get_ptr_mut(pid % WANTED_SLOTS).map(|wanted| unsafe { &mut *wanted })
        && *wanted == pid
    {
        *wanted = 0;
        follow_process(pid, now);
    }
}

/// Pays for a system call. False if the process is not followed after all.
#[inline(always)]
pub fn system_call(pid: u32) -> bool {
    let following = PROCESSES.slot(pid.into());
    if mode() == follow::ALWAYS {
        return following.pid == pid;
    }
    let has_budget = following.pid == pid && following.budget > 0;
    if has_budget {
        following.budget -= 1;
    } else {
        watch::of(pid).follow(false);
    }
    has_budget
}

/// For a read or a write. A server that makes no attempts of its own gets one budget a second.
#[inline(always)]
pub fn transfer(pid: u32, now: u64) -> Option<&'static mut Following> {
    if mode() == follow::ALWAYS && now + LASTS >= PROCESSES.slot(pid.into()).until + SECOND {
        follow_process(pid, now);
    }
    of(pid, now)
}

impl Following {
    const fn of_nobody(pid: u32) -> Self {
        Self { pid, budget: 0, since: 0, until: 0, sampled_at: 0, exchanges: 0, samples: 0, serves: 0 }
    }

    #[inline(always)]
    pub fn since(&self) -> u64 {
        self.since.max(hook::attached_since())
    }

    #[inline(always)]
    pub fn request_read(&mut self) {
        self.serves = 1;
        if mode() == follow::ALWAYS {
            self.budget = self.budget.saturating_sub(PRICE_OF_A_REQUEST);
        }
    }
}
