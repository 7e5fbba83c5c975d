//! How much each thread has waited on timers. Attempts carry a reading, so that a sleep needs no event of its own.

use retry_ebpf::context::{CallerEvent, caller};
use retry_ebpf::wire::Pauses;

use crate::kernel::{Slots, Typed, current_task, offset};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ThreadClock {
    tid: u64,
    pub slept: u64,
    pub rested: u64,
    /// When the thread was last known to be awake. A wait for an absolute time does not say when it began.
    pub awake_at: u64,
    /// When a wait of its own last ran to its time-out.
    pub timer_at: u64,
    /// When it last read from a socket, and how often it had blocked by then or by its last attempt.
    read_at: u64,
    blocks: u64,
    /// Where it first slept after its last failure: a site, or `AWAITED` until then.
    wait_site: u64,
}

const AWAITED: u64 = 1;

#[derive(Clone, Copy)]
#[repr(C)]
struct LastTimer {
    pid: u64,
    at: u64,
}

static THREADS: Slots<ThreadClock, 8192> = Slots::new(ThreadClock {
    tid: 0,
    slept: 0,
    rested: 0,
    awake_at: 0,
    timer_at: 0,
    read_at: 0,
    blocks: 0,
    wait_site: 0,
});
static PROCESSES: Slots<LastTimer, 4096> = Slots::new(LastTimer { pid: 0, at: 0 });
/// By the parent of the process that slept.
static CHILDREN: Slots<LastTimer, 4096> = Slots::new(LastTimer { pid: 0, at: 0 });

/// The clock of a thread that has made an attempt.
#[inline(always)]
pub fn of_thread(tid: u32) -> Option<&'static mut ThreadClock> {
    let clock = THREADS.slot(tid.into());
    (clock.tid == u64::from(tid)).then_some(clock)
}

#[inline(always)]
pub fn note_failure(tid: u32) {
    if let Some(clock) = of_thread(tid) {
        clock.wait_site = AWAITED;
    }
}

/// Whether the thread has failed since it last slept.
#[inline(always)]
pub fn take_failure(tid: u32) -> bool {
    let clock = THREADS.slot(tid.into());
    let has_failed = clock.tid == u64::from(tid) && clock.wait_site == AWAITED;
    if has_failed {
        clock.wait_site = 0;
    }
    has_failed
}

#[inline(always)]
pub fn note_wait(tid: u32, site: u64) {
    THREADS.slot(tid.into()).wait_site = site;
}

#[inline(always)]
pub fn note_timer(pid: u32, now: u64) {
    *PROCESSES.slot(pid.into()) = LastTimer { pid: pid.into(), at: now };
}

#[inline(always)]
pub fn note_child_sleep(parent: u32, now: u64) {
    *CHILDREN.slot(parent.into()) = LastTimer { pid: parent.into(), at: now };
}

/// Reads the clocks as an attempt starts, and starts the thread's if this is its first.
#[inline(always)]
pub fn read(pid: u32, tid: u32, now: u64) -> Pauses {
    let clock = THREADS.slot(tid.into());
    if clock.tid != u64::from(tid) {
        (clock.tid, clock.slept, clock.rested, clock.timer_at) = (tid.into(), 0, 0, 0);
        clock.wait_site = 0;
    }
    clock.awake_at = now;
    Pauses { slept: clock.slept, rested: clock.rested, timer_at: last_timer(&PROCESSES, pid) }
}

/// When a `sleep` started by this task's parent or grandparent last ended: a shell loop's way of waiting.
#[inline(always)]
pub fn last_sleep_nearby(task: Typed) -> u64 {
    let parent = task.follow(offset!(task_real_parent));
    let grandparent = parent.follow(offset!(task_real_parent));
    last_timer(&CHILDREN, parent.get(offset!(task_tgid)))
        .max(last_timer(&CHILDREN, grandparent.get(offset!(task_tgid))))
}

#[inline(always)]
fn last_timer(table: &'static Slots<LastTimer, 4096>, pid: u32) -> u64 {
    let timer = table.slot(pid.into());
    if timer.pid == u64::from(pid) { timer.at } else { 0 }
}

#[inline(always)]
fn blocks() -> u64 {
    current_task().get(offset!(task_nvcsw))
}

/// Whether the current thread is known not to have blocked since its last read or attempt. A `select` has overwritten its
/// time-out as it returns, so only this tells that it had none.
#[inline(always)]
pub fn has_not_blocked(tid: u32) -> bool {
    of_thread(tid).is_some_and(|clock| clock.blocks == blocks())
}

/// The current thread has read from a socket, or has learned how a connect ended.
#[inline(always)]
pub fn note_read(tid: u32, now: u64) {
    if let Some(clock) = of_thread(tid) {
        (clock.read_at, clock.blocks) = (now, blocks());
    }
}

/// Adds what the current thread has done since its last read, as it starts an attempt.
#[inline(always)]
pub fn describe(tid: u32, into: &mut CallerEvent) {
    let (clock, blocks) = (THREADS.slot(tid.into()), blocks());
    let has_blocked = core::mem::replace(&mut clock.blocks, blocks) != blocks;
    let wait_site = core::mem::take(&mut clock.wait_site);
    (into.timer_at, into.wait_site) = (clock.timer_at, if wait_site == AWAITED { 0 } else { wait_site });
    into.flags |= (caller::HAS_BLOCKED * u8::from(has_blocked))
        | (caller::WOKE_ON_TIMER * u8::from(clock.timer_at > clock.read_at));
}
