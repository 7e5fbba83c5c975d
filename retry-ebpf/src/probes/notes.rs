//! Notes from the hooks in Python, Node and the JVM, which come as the paths of system calls that fail with `ENOTDIR`.
//!
//! Those about the next attempt stay here, so a healthy attempt costs no event. A daemon reads none of them.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use retry_ebpf::calls::{operand, role};
use retry_ebpf::context::{CallerEvent, caller, transfer};
use retry_ebpf::notes::{NO_ID, PLAINTEXT_MARK, PREFIX, letter, plaintext as shown};
use retry_ebpf::samples::look;

use crate::call::Call;
use crate::kernel::{Slots, VIEWPOINT, current_task, offset, read_user, setting};
use crate::{incoming, ring, syscalls, transfers};

static THREADS: Slots<Thread, 4096> = Slots::new(Thread { tid: 0, is_pending: 0, test: 0, next: Next::NONE });

#[derive(Clone, Copy)]
#[repr(C)]
struct Thread {
    tid: u32,
    is_pending: u32,
    test: u64,
    next: Next,
}

/// The fields of a note about an attempt, as they stand in it.
#[derive(Clone, Copy)]
#[repr(C)]
struct Next {
    site: u64,
    place: u64,
    task: u64,
    call: u64,
    test: u64,
    depth: [u8; 4],
}

impl Next {
    const NONE: Self = Self { site: 0, place: 0, task: 0, call: 0, test: 0, depth: [0; 4] };
}

#[inline(always)]
pub fn are_read() -> bool {
    setting(&VIEWPOINT.sites) >= look::AHEAD
}

#[inline(always)]
fn id(characters: u64) -> u64 {
    if characters == NO_ID { 0 } else { characters }
}

#[inline(always)]
fn of(tid: u32) -> Option<&'static mut Thread> {
    Some(THREADS.slot(tid.into())).filter(|thread| are_read() && thread.tid == tid)
}

/// Says whether the call was a note.
#[inline(always)]
pub fn take(call: &Call) -> bool {
    match call.class.operand {
        operand::PATH => take_note(call.argument(0), call.pid, call.tid) != 0,
        operand::PATH_AT => take_note(call.argument(1), call.pid, call.tid) != 0,
        _ => false,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn take_note(path: u64, pid: u32, tid: u32) -> u32 {
    let word = |at: usize| u64::from_ne_bytes(core::array::from_fn(|place| PREFIX[at + place]));
    let is_at = |at: usize| read_user::<u64>(path.wrapping_add(at as u64)) == word(at);
    if !(is_at(0) && is_at(8) && is_at(PREFIX.len() - 8)) {
        return 0;
    }
    let (note, thread) = (path + PREFIX.len() as u64, THREADS.slot(tid.into()));
    if thread.tid != tid {
        (thread.tid, thread.is_pending, thread.test) = (tid, 0, 0);
    }
    match read_user::<u8>(note) {
        letter::ATTEMPT => {
            let len = core::mem::offset_of!(Next, depth) + size_of_val(&thread.next.depth);
            let (into, from) = ((&raw mut thread.next).cast(), (note + 1) as *const _);
            // SAFETY: the length is within the fields', and any bytes are valid for them.
            thread.is_pending =
                (unsafe { aya_ebpf::helpers::generated::bpf_probe_read_user(into, len as u32, from) } == 0).into();
        }
        letter::CALL => incoming::name_call(tid, read_user(note + 1)),
        letter::TEST => {
            thread.test = id(read_user(note + 1));
            if thread.test != 0 {
                ring::send_note(pid, tid, note);
            }
        }
        _ => ring::send_note(pid, tid, note),
    }
    1
}

/// Takes a write with which the JVM's hook shows plaintext, and gives the program that is to read it.
#[inline(always)]
pub fn plaintext(call: &Call) -> Option<u32> {
    const HEADER: i64 = 17;
    let is_write = are_read() && call.result >= HEADER && incoming::transfer_of(call) == transfer::WRITES;
    if !(is_write && read_user::<u64>(call.argument(1)) == PLAINTEXT_MARK && syscalls::is_observed()) {
        return None;
    }
    Some(take_plaintext(call.argument(1) + HEADER as u64, (call.result - HEADER) as u32))
        .filter(|&program| program != 0)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn take_plaintext(bytes: u64, len: u32) -> u32 {
    let ids = bpf_get_current_pid_tgid();
    let session = crate::plaintext::session_key(ids, read_user(bytes - 9));
    transfers::of_plaintext(session, bytes, len);
    match read_user::<u8>(bytes - 1) {
        shown::CALL => crate::plaintext::note_call(ids, session, 0),
        shown::HELLO => crate::plaintext::note_hello(&read_user(bytes), session),
        shown::READ => return transfers::RECEIVED,
        shown::WRITTEN => {
            crate::plaintext::note_written(session);
            return transfers::SENT;
        }
        _ => {}
    }
    0
}

/// A note is for the next connect or write alone. A later attempt may be one that the hook has not seen.
#[inline(always)]
pub fn use_up(call: &Call) {
    if let Some(thread) = of(call.tid)
        && (call.class.role == role::CONNECT || incoming::transfer_of(call) & transfer::WRITES != 0)
    {
        thread.is_pending = 0;
    }
}

/// A new program knows nothing of the last one's tests.
#[inline(always)]
pub fn forget(tid: u32) {
    if let Some(thread) = of(tid) {
        thread.tid = 0;
    }
}

/// The site that a hook has given for the attempt that the current thread starts, or zero.
#[inline(always)]
pub fn site() -> u64 {
    of(current_task().get(offset!(task_pid))).filter(|it| it.is_pending != 0).map_or(0, |it| id(it.next.site))
}

/// Adds what a hook has said of the attempt that a thread starts.
#[inline(always)]
pub fn describe(tid: u32, into: &mut CallerEvent, now: u64) {
    let Some(Thread { is_pending, test, next, .. }) = of(tid) else { return };
    let test = if *is_pending == 0 { *test } else { id(next.test) };
    if test != 0 {
        into.test = test;
    }
    if *is_pending == 0 {
        return;
    }
    // Digits compare as their number does.
    (into.stack, into.depth, into.task) = (id(next.place), u32::from_be_bytes(next.depth), id(next.task));
    // What a thread has read says nothing of a task that it only sends for.
    if into.task != 0 {
        into.call = 0;
    }
    if let Some(reader) = incoming::named_call(next.call).filter(|reader| reader.at >= into.followed_since) {
        (into.call, into.flags) = (reader.call, into.flags | caller::CALL_IS_KNOWN);
        reader.check_for_hang_up(now);
    }
}
