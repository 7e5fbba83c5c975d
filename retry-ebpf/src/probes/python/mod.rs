//! Python's frames, walked as an attempt starts, since they lie on the heap and are gone a moment later.
//!
//! Only a process whose stack has been looked at is walked, so a healthy host pays nothing. A walk costs six reads of the
//! program's memory for each frame.

mod places;
mod threads;

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use retry_ebpf::context::CallerEvent;
use retry_ebpf::hash::mix;
use retry_ebpf::python::{FrameHeader, MOST_FRAMES, TEXT_ROOM, Version, lines};
use retry_ebpf::samples::{STACK_ROOM, Sample};

use self::places::{Place, role};
pub use self::threads::expect;
use crate::kernel::{Step, opaque, read_user, repeat};

const PART: usize = 256;
/// A frame's owner from here on is the interpreter or C code, and it has no place in a program.
const FIRST_HIDDEN_OWNER: u8 = 3;
/// From 3.14 a reference to a code object has flags in its low bits.
const TAGS: u64 = 3;
/// The bytes of line tables that one walk may read.
const TABLE_BUDGET: u32 = 128 * 1024;

/// A program that interrupts a walk may spoil it, which costs one attempt its frames.
#[map]
static PYTHON_WALK: PerCpuArray<Walk> = PerCpuArray::with_max_entries(1, 0);

/// A walk's place. It is kept in a map, where the verifier does not follow its values.
#[repr(C)]
struct Walk {
    version: Version,
    pid: u64,
    innermost: u64,
    /// The frame in hand, its code object and its place, and the frame that comes next.
    frame: u64,
    code: u64,
    place: Place,
    next: u64,
    /// Hashes of all frames, of the program's own, and of the test's.
    all: u64,
    own: u64,
    test: u64,
    /// What stands for the test if a runner turns out to have called it, and the last frame's code if that may be one.
    candidate: u64,
    callee: u64,
    depth: u32,
    /// The frames from here on only run the task.
    is_past_task: u32,
    budget: u32,
    /// What is being read in parts, and its latest 8 characters.
    reading: u64,
    left: u64,
    window: u64,
    part: [u64; PART / 8],
    search: lines::Search,
    written: u32,
}

#[inline(always)]
fn walk() -> Option<&'static mut Walk> {
    // SAFETY: the value is this CPU's, and lives as long as the map.
    PYTHON_WALK.get_ptr_mut(0).map(|walk| unsafe { &mut *walk })
}

#[inline(always)]
fn member<T: Copy>(object: u64, offset: u16) -> T {
    read_user(object.wrapping_add(offset.into()))
}

impl Walk {
    /// Moves to the next frame, and says whether it has a line.
    #[inline(always)]
    fn advance(&mut self) -> bool {
        let (frame, version) = (self.next, &self.version);
        (self.frame, self.next) = (frame, member(frame, version.frame_previous));
        self.code = member::<u64>(frame, version.frame_code) & !TAGS;
        if version.frame_owner != 0 && member::<u8>(frame, version.frame_owner) >= FIRST_HIDDEN_OWNER {
            return false;
        }
        let instruction: u64 = member(frame, version.frame_instruction);
        let offset = match version.minor {
            9 => instruction as u32,
            10 => (instruction as u32).wrapping_mul(2),
            _ => instruction.wrapping_sub(self.code).wrapping_sub(version.code_size.into()) as u32,
        };
        // A frame that has not begun is before its first instruction.
        offset as i32 >= 0 && places::find(self, offset)
    }

    /// Reads the next part of what is being read, if `round` is at its start. A read past the end could fault.
    #[inline(always)]
    fn byte(&mut self, round: usize) -> Option<u8> {
        if round.is_multiple_of(PART) {
            let (len, from) = (opaque(self.left as usize).min(PART), self.reading.wrapping_add(round as u64));
            // SAFETY: the length is within the buffer's.
            if unsafe { helper::bpf_probe_read_user(self.part.as_mut_ptr().cast(), len as u32, from as *const _) } != 0
            {
                return None;
            }
        }
        self.left = self.left.wrapping_sub(1);
        Some((self.part[opaque(round / 8) % (PART / 8)] >> (round % 8 * 8)) as u8)
    }

    /// A string's characters, their bytes, and the width of one. It is empty unless it has the usual compact form.
    #[inline(always)]
    fn text(&self, string: u64) -> (u64, u64, u32) {
        const COMPACT: u32 = 1 << 5;
        const ASCII: u32 = 1 << 6;
        let (characters, state) = (member::<u64>(string, 16), member::<u32>(string, 32));
        let width = if state & COMPACT == 0 { 0 } else { state >> 2 & 7 };
        let start = if state & ASCII == 0 { self.version.wide_text } else { self.version.ascii_text };
        (string.wrapping_add(start.into()), characters.wrapping_mul(width.into()), width)
    }
}

/// A hash of the current thread's frames, or zero if it has none that can be read.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_python() -> u64 {
    let Some(walk) = walk() else { return 0 };
    if threads::find_frames() == 0 {
        return 0;
    }
    (walk.next, walk.budget, walk.depth, walk.is_past_task) = (walk.innermost, TABLE_BUDGET, 0, 0);
    (walk.all, walk.own, walk.test, walk.candidate, walk.callee) = (0, 0, 0, 0, 0);
    repeat(MOST_FRAMES, &mut Hashing(walk));
    walk.all
}

/// Adds the places in a Python program from which the current thread starts an attempt, and its test. Says whether it is
/// in a task that runs only libraries' code.
#[inline(always)]
pub fn describe(pid: u32, into: &mut CallerEvent) -> bool {
    if !threads::is_expected(pid) || walk_python() == 0 {
        return false;
    }
    let Some(walk) = walk() else { return false };
    if walk.own != 0 {
        (into.stack, into.depth, into.test) = (walk.own, walk.depth, walk.test);
    }
    walk.own == 0 && walk.is_past_task != 0
}

struct Hashing<'a>(&'a mut Walk);

impl Step for Hashing<'_> {
    #[inline(always)]
    fn step(&mut self, _: usize) -> bool {
        let walk = &mut *self.0;
        if walk.advance() {
            // By line, since the compiler doubles a loop's condition, and a call moves once it has been specialised.
            let here = mix(walk.code, walk.place.line.into());
            walk.all = mix(walk.all, here) | 1;
            if !walk.place.is_library() && walk.is_past_task == 0 {
                (walk.own, walk.depth) = (mix(walk.own, here) | 1, walk.depth.wrapping_add(1));
            }
            if walk.place.is_library() && walk.callee != 0 {
                // Runners keep the test's own object there, which tells one parameter's run from the next.
                walk.candidate = mix(walk.callee, member(walk.frame, walk.version.frame_locals)) | 1 << 63;
            }
            if walk.place.is_runner() {
                walk.test = walk.candidate;
            }
            walk.callee = 0;
            match walk.place.role {
                role::TEST => walk.callee = walk.code,
                role::ASYNC_TEST => walk.candidate = walk.code | 1 << 63,
                role::SCHEDULER => walk.is_past_task = 1,
                _ => {}
            }
        }
        walk.next != 0
    }
}

/// Writes the frames that have just been walked into a sample.
#[inline(always)]
pub fn copy(sample: &mut Sample) {
    let Some(walk) = walk() else { return };
    (walk.next, walk.written) = (walk.innermost, 0);
    repeat(MOST_FRAMES, &mut Copying { walk, sample });
    (sample.base, sample.len) = (walk.version.minor.into(), walk.written);
}

struct Copying<'a> {
    walk: &'a mut Walk,
    sample: &'a mut Sample,
}

impl Copying<'_> {
    /// Gives its length and the width of a character.
    #[inline(always)]
    fn write(&mut self, offset: u16) -> (u16, u32) {
        let (from, len, width) = self.walk.text(member(self.walk.code, offset));
        let room = self.sample.stack.get_mut(opaque(self.walk.written as usize)..);
        let (room, len) = (room.and_then(<[u8]>::first_chunk_mut::<TEXT_ROOM>), opaque(len as usize));
        let Some(room) = room.filter(|_| len <= TEXT_ROOM) else { return (0, 0) };
        // SAFETY: the length is within the buffer's.
        if unsafe { helper::bpf_probe_read_user(room.as_mut_ptr().cast(), len as u32, from as *const _) } != 0 {
            return (0, 0);
        }
        self.walk.written += len as u32;
        (len as u16, width)
    }
}

impl Step for Copying<'_> {
    #[inline(always)]
    fn step(&mut self, _: usize) -> bool {
        const HEADER: usize = size_of::<FrameHeader>();
        if self.walk.advance() {
            let at = opaque(self.walk.written as usize) & !7;
            if at > STACK_ROOM - HEADER - 2 * TEXT_ROOM {
                return false;
            }
            // SAFETY: it lies within the sample, and is aligned as that is.
            let header = unsafe { &mut *self.sample.stack.as_mut_ptr().add(at).cast::<FrameHeader>() };
            (header.line, self.walk.written) = (self.walk.place.line, (at + HEADER) as u32);
            (header.lens[0], header.widths[0]) = self.write(self.walk.version.code_name);
            (header.lens[1], header.widths[1]) = self.write(self.walk.version.code_file);
            self.walk.written = self.walk.written.wrapping_add(7) & !7;
        }
        self.walk.next != 0
    }
}
