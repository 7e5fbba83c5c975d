//! System calls that return because time ran out: sleeps, and polls and futex waits that nothing woke.

use retry_ebpf::calls::role;
use retry_ebpf::{MICROSECOND, MILLISECOND, SECOND, errno};

use crate::call::Call;
use crate::clocks;
use crate::kernel::{current_task, now, offset, read_user};
use crate::sites::{self, Reason};

/// Runtimes nap for microseconds all day. Such a nap says nothing of what the process's other threads wait for.
const SHORTEST_SHARED_SLEEP: u64 = 500 * MICROSECOND;
/// In place of a target, so that waits have a ration of looks of their own.
const WAITS: u64 = u64::MAX;
const TIMER_ABSTIME: u64 = 1;
const FUTEX_COMMAND: u64 = 0x7f;
const FUTEX_WAIT: u64 = 0;
const FUTEX_WAIT_BITSET: u64 = 9;

/// Whose wait a timer was.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Timer {
    Sleep,
    /// The thread waited for its own sake.
    Rest,
    /// An event loop or a scheduler waited on behalf of any of its tasks.
    Shared,
}

#[inline(never)]
pub fn on_exit(call: &Call) {
    const UNKNOWN: u64 = 0;
    let (timer, length) = match (call.class.role, call.result) {
        (role::NANOSLEEP, 0) => (Timer::Sleep, timespec(call.argument(0))),
        (role::CLOCK_NANOSLEEP, 0) if call.argument(1) & TIMER_ABSTIME != 0 => (Timer::Sleep, UNKNOWN),
        (role::CLOCK_NANOSLEEP, 0) => (Timer::Sleep, timespec(call.argument(2))),
        (role::POLL, 0) if call.argument(2) as i32 > 0 => {
            // Polling nothing is how curl, for one, sleeps.
            let timer = if call.argument(1) as u32 == 0 { Timer::Sleep } else { Timer::Rest };
            (timer, u64::from(call.argument(2) as u32) * MILLISECOND)
        }
        (role::SELECT, 0) if clocks::has_not_blocked(call.tid) => return,
        (role::SELECT, 0) if call.argument(0) as u32 == 0 || call.argument(1) as u32 == 0 => (Timer::Rest, UNKNOWN),
        (role::SELECT, 0) => (Timer::Shared, UNKNOWN),
        (role::EPOLL, 0) if call.argument(3) as i32 > 0 => (Timer::Shared, UNKNOWN),
        (role::EPOLL_PRECISE, 0) if timespec(call.argument(3)) > 1 => (Timer::Shared, UNKNOWN),
        (role::FUTEX, result) => match (call.argument(1) & FUTEX_COMMAND, result == -i64::from(errno::ETIMEDOUT)) {
            (FUTEX_WAIT_BITSET, true) => (Timer::Rest, UNKNOWN),
            (FUTEX_WAIT, true) => (Timer::Shared, UNKNOWN),
            (FUTEX_WAIT | FUTEX_WAIT_BITSET, false) => return woken(call),
            _ => return,
        },
        _ => return,
    };
    let now = now();
    if let Some(clock) = clocks::of_thread(call.tid) {
        let length = if length == UNKNOWN { now.saturating_sub(clock.awake_at) } else { length };
        clock.slept += if timer == Timer::Sleep { length } else { 0 };
        clock.rested += if timer == Timer::Shared { 0 } else { length };
        (clock.awake_at, clock.timer_at) = (now, now);
    }
    if timer != Timer::Shared {
        locate_wait(call.pid, call.tid, now);
    }
    if length == UNKNOWN || length >= SHORTEST_SHARED_SLEEP {
        clocks::note_timer(call.pid, now);
        if timer == Timer::Sleep && call.pid == call.tid {
            clocks::note_child_sleep(current_task().follow(offset!(task_real_parent)).get(offset!(task_tgid)), now);
        }
    }
}

/// The function that both sleeps and attempts is the one that retries.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn locate_wait(pid: u32, tid: u32, now: u64) -> u32 {
    if clocks::take_failure(tid) && sites::is_wanted(Reason::Retry, pid, WAITS, now) {
        clocks::note_wait(tid, sites::look(0));
    }
    0
}

#[inline(always)]
fn woken(call: &Call) {
    if let Some(clock) = clocks::of_thread(call.tid) {
        clock.awake_at = now();
    }
}

/// At least one nanosecond, since zero stands for a length that is not known.
#[inline(always)]
fn timespec(address: u64) -> u64 {
    let [seconds, nanoseconds] = read_user::<[u64; 2]>(address);
    seconds.wrapping_mul(SECOND).wrapping_add(nanoseconds).max(1)
}
