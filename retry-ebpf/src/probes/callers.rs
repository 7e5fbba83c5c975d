//! Who makes an attempt: its thread or goroutine, the request that this is serving, and how it has spent its time.
//!
//! All of it is gathered only in a process that is followed. In any other, an attempt costs one table read.

use retry_ebpf::context::{CallerEvent, caller};
use retry_ebpf::wire::{Peer, kind};

use crate::following::{self, CONTEXT};
use crate::kernel::{Slots, current_task, offset, setting};
use crate::{clocks, goroutines, incoming, notes, python, ring};

/// For records that have no caller.
pub static NOBODY: CallerEvent = CallerEvent { kind: kind::CALLER, ..CallerEvent::ZERO };

/// The goroutines that have connected. `net/http` starts a new one for each connect.
static DIALERS: Slots<u64, 4096> = Slots::new(0);

/// Which goroutine an attempt is for, if the one that makes it serves no request.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Via {
    /// That one itself.
    Direct,
    /// The one that waits for it, as when `net/http` writes a request.
    Helper,
    /// Either may connect.
    Connect,
}

/// Fills in the caller of the attempt that the current task starts.
#[inline(always)]
pub fn note(into: &mut CallerEvent, pid: u32, via: Via, now: u64) {
    (into.kind, into.followed_since) = (kind::CALLER, 0);
    if let Some(following) = following::attempt_starts(pid, now) {
        following.exchanges = following.exchanges.wrapping_add(1);
        (into.followed_since, into.exchanges) = (following.since(), following.exchanges);
        describe(into, via, now);
    }
}

/// The same for a system call, which is told of only if it fails, and so starts no sample.
#[inline(always)]
pub fn note_system_call(into: &mut CallerEvent, pid: u32, now: u64) {
    (into.kind, into.followed_since) = (kind::CALLER, 0);
    if let Some(following) = following::of(pid, now) {
        (into.followed_since, into.exchanges) = (following.since(), following.exchanges);
        describe(into, Via::Direct, now);
    }
}

#[inline(never)]
fn describe(into: &mut CallerEvent, via: Via, now: u64) {
    (into.flags, into.task, into.call, into.stack) = (0, 0, 0, 0);
    (into.test, into.wait_site) = (0, 0);
    if goroutines::running() != 0 {
        into.flags = caller::GO;
        return find_goroutine(into, via, now);
    }
    let task = current_task();
    let (tid, total) = (task.get::<u32>(offset!(task_pid)), |at: u32| task.address().get::<u64>(at as usize));
    let (on_cpu, queued) = (setting(&CONTEXT.task_on_cpu), setting(&CONTEXT.task_queued));
    into.on_cpu = if on_cpu == 0 { 0 } else { total(on_cpu) };
    into.queued = if queued == 0 { 0 } else { total(queued) };
    into.depth = (goroutines::saved_registers().get::<u64>(offset!(regs_stack)) as u32).wrapping_neg();
    clocks::describe(tid, into);
    tie(into, tid.into(), now);
    add_interpreter(into, now);
}

/// Adds what Python's frames and the hooks say. True if a library makes the attempt in a task of its own.
#[inline(always)]
pub fn add_interpreter(into: &mut CallerEvent, now: u64) -> bool {
    let task = current_task();
    let is_helper = python::describe(task.get(offset!(task_tgid)), into);
    notes::describe(task.get(offset!(task_pid)), into, now);
    is_helper
}

/// A connection that was dialled for one goroutine may be given to another, so its first request is looked at too.
#[inline(always)]
pub fn note_first_request(into: &mut CallerEvent, via: Via, now: u64) {
    if into.followed_since != 0 && into.flags & caller::GO != 0 {
        find_goroutine(into, via, now);
    }
}

#[inline(never)]
fn find_goroutine(into: &mut CallerEvent, via: Via, now: u64) {
    let (pid, running) = (current_task().get(offset!(task_tgid)), goroutines::running());
    let own = incoming::goroutine_key(pid, goroutines::id(running));
    let has_dialled = via == Via::Connect && core::mem::replace(DIALERS.slot(own), own) == own;
    let is_own = via == Via::Direct || has_dialled || incoming::reader(own).is_some();
    let found = if is_own { running } else { goroutines::waiting_for(running) };
    // A helper may run before its caller has begun to wait.
    if found != 0 {
        (into.task, into.call) = (goroutines::id(found), 0);
        let walked = goroutines::walk_stack(found, running);
        (into.stack, into.depth) = (walked >> goroutines::DEPTH_BITS, walked as u32 % (1 << goroutines::DEPTH_BITS));
        tie(into, incoming::goroutine_key(pid, into.task), now);
    }
}

#[inline(always)]
fn tie(into: &mut CallerEvent, task: u64, now: u64) {
    let Some(reader) = incoming::reader(task) else { return };
    into.flags |= caller::EVENT_LOOP * u8::from(reader.is_event_loop != 0);
    if reader.at >= into.followed_since {
        into.call = reader.call;
        reader.check_for_hang_up(now);
    }
}

/// Tells of an attempt as it starts, if a sample of a server is under way.
#[inline(always)]
pub fn sample(caller: &CallerEvent, pid: u32, peer: &Peer, now: u64) {
    if caller.followed_since != 0 {
        tell_sample(caller, pid, peer, now);
    }
}

#[inline(never)]
fn tell_sample(caller: &CallerEvent, pid: u32, peer: &Peer, now: u64) {
    let Some(following) = following::of(pid, now).filter(|it| it.samples > 0 && it.serves != 0) else { return };
    following.samples -= 1;
    let is_unsure = caller.flags & (caller::EVENT_LOOP | caller::CALL_IS_KNOWN) == caller::EVENT_LOOP;
    let call = if is_unsure { 0 } else { caller.call };
    ring::send_call(pid, |event| (event.kind, event.at, event.call, event.peer) = (kind::SAMPLED, now, call, *peer));
}

/// What failures must have in common to be counted as one run: a task, and the request or test that it serves.
#[inline(always)]
pub fn streak_owner(caller: &CallerEvent, pid: u32, tid: u32) -> u64 {
    use retry_ebpf::hash::mix;
    match caller.followed_since {
        0 => tid.into(),
        _ if caller.flags & caller::GO != 0 || caller.task != 0 => {
            mix(incoming::goroutine_key(pid, caller.task), caller.call)
        }
        _ => mix(tid.into(), caller.call ^ caller.test),
    }
}
