//! Finds the current thread's state in CPython, and the interpreter's version, with no help from user space: a short
//! process is gone before its files could be read.
//!
//! The interpreter keeps a pointer to the state on the C stack. It is the word that leads to this thread's own id, and to a
//! frame whose objects have one version's sizes. User space checks that version against the file before it shows a line.

use aya_ebpf::helpers::generated as helper;
use retry_ebpf::python::{VERSIONS, Version};

use super::{PART, TAGS, Walk, member, walk};
use crate::following::CONTEXT;
use crate::goroutines;
use crate::kernel::{Slots, Step, current_task, offset, opaque, read_user, repeat, setting};

const WORDS_OF_STACK: u32 = 4096;
/// A thread that runs no Python is searched this often, and then only when its stack is looked at.
const MOST_MISSES: u16 = 3;
/// On aarch64 a thread's id is the address of a structure just below its thread pointer.
const NEAR: u64 = 4096;
const TYPE: u16 = 8;
const TYPE_NAME: u16 = 24;
const TYPE_SIZE: u16 = 32;
/// The first of the three places where a version has a thread's id.
const FIRST_THREAD_ID: u64 = 136;

/// The processes that have mapped an interpreter.
static PROCESSES: Slots<u32, 4096> = Slots::new(0);
static THREADS: Slots<Thread, 4096> = Slots::new(Thread { state: 0, tid: 0, version: 0, misses: 0 });

#[derive(Clone, Copy)]
#[repr(C)]
struct Thread {
    state: u64,
    tid: u32,
    version: u16,
    misses: u16,
}

#[inline(always)]
fn current_thread() -> &'static mut Thread {
    let tid: u32 = current_task().get(offset!(task_pid));
    let thread = THREADS.slot(tid.into());
    if thread.tid != tid {
        *thread = Thread { state: 0, tid, version: 0, misses: 0 };
    }
    thread
}

/// The current process has mapped an interpreter.
#[inline(always)]
pub fn expect() {
    let pid: u32 = current_task().get(offset!(task_tgid));
    (*PROCESSES.slot(pid.into()), current_thread().misses) = (pid, 0);
}

#[inline(always)]
pub fn is_expected(pid: u32) -> bool {
    *PROCESSES.slot(pid.into()) == pid
}

/// Puts the version and the innermost frame into the walk. Zero if there are none.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_frames() -> u32 {
    let (Some(walk), thread, at) = (walk(), current_thread(), setting(&CONTEXT.task_thread_pointer)) else { return 0 };
    if at == 0 || thread.misses >= MOST_MISSES {
        return 0;
    }
    (walk.pid, walk.window) =
        (current_task().get::<u32>(offset!(task_tgid)).into(), current_task().address().get(at as usize));
    if thread.state == 0 || !is_state(walk, thread.state, thread.version.into()) {
        walk.reading = goroutines::saved_registers().get::<u64>(offset!(regs_stack)) & !(PART as u64 - 1);
        thread.state = 0;
        repeat(WORDS_OF_STACK, &mut Stack { walk, thread });
        thread.misses += u16::from(thread.state == 0);
    }
    (thread.state != 0).into()
}

/// The walk's window holds the thread pointer.
#[inline(always)]
fn is_own_id(walk: &Walk, id: u64) -> bool {
    walk.window.wrapping_sub(id) < NEAR
}

#[inline(always)]
fn is_state(walk: &mut Walk, state: u64, version: usize) -> bool {
    let Some(version) = VERSIONS.get(opaque(version)) else { return false };
    if !is_own_id(walk, member(state, version.thread_id)) {
        return false;
    }
    let frame = innermost_frame(state, version);
    let class: u64 = member(member::<u64>(frame, version.frame_code) & !TAGS, TYPE);
    let size = |class| member::<u64>(class, TYPE_SIZE);
    (walk.version, walk.innermost) = (*version, frame);
    read_user::<u32>(member(class, TYPE_NAME)) == u32::from_ne_bytes(*b"code")
        && size(class) == version.code_size.into()
        // 3.9 and 3.10 differ only in their frames, which are objects with room for one variable.
        && (version.minor > 10 || size(member(frame, TYPE)) == u64::from(version.frame_locals) + 8)
}

#[inline(always)]
fn innermost_frame(state: u64, version: &Version) -> u64 {
    let frame = member(state, version.thread_frame);
    match version.minor {
        11 => member(frame, 8),
        12 => member(frame, 0),
        _ => frame,
    }
}

struct Stack<'a> {
    walk: &'a mut Walk,
    thread: &'a mut Thread,
}

impl Step for Stack<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let walk = &mut *self.walk;
        if round.is_multiple_of(PART / 8) {
            let from = walk.reading.wrapping_add(8 * round as u64) as *const _;
            // SAFETY: the length is the buffer's.
            unsafe { helper::bpf_probe_read_user(walk.part.as_mut_ptr().cast(), PART as u32, from) };
        }
        walk.left = walk.part[opaque(round) % (PART / 8)];
        let is_pointer = walk.left >= NEAR && walk.left & 0xffff_0000_0000_0007 == 0;
        let leads_here = |at: u64| is_own_id(walk, read_user(walk.left + FIRST_THREAD_ID + at));
        if is_pointer && (leads_here(0) || leads_here(16) || leads_here(40)) {
            repeat(VERSIONS.len() as u32, &mut Versions(self));
        }
        self.thread.state == 0
    }
}

struct Versions<'a, 'b>(&'a mut Stack<'b>);

impl Step for Versions<'_, '_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let Stack { walk, thread } = self.0;
        if is_state(walk, walk.left, round) {
            (thread.state, thread.version) = (walk.left, round as u16);
        }
        thread.state == 0
    }
}
