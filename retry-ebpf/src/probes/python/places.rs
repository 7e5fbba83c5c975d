//! An instruction's line, and whose code it is. Finding these reads a whole table, so they are remembered.

use retry_ebpf::hash::mix;
use retry_ebpf::python::{TEXT_ROOM, lines};

use super::{Walk, member};
use crate::kernel::{Slots, Step, read_user, repeat};

/// What the name of a function says that it may be.
pub mod role {
    pub const TEST: u16 = 1;
    pub const ASYNC_TEST: u16 = 2;
    /// It runs a step of any asyncio task.
    pub const SCHEDULER: u16 = 3;
}

const IS_COROUTINE: u32 = 0x80;
/// In a `bytes` object.
const SIZE: u16 = 16;
const CONTENT: u64 = 32;
/// What a path holds: a part of the standard library's or a built-in module's, the two parts of `-packages/`, a part of
/// asyncio's, or of a test runner's.
const STANDARD: u16 = 1;
const HYPHEN: u16 = 2;
const PACKAGES: u16 = 4;
const ASYNCIO: u16 = 8;
const RUNNER: u16 = 16;

static PLACES: Slots<Place, 8192> = Slots::new(Place { key: 0, line: 0, marks: 0, role: 0 });

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Place {
    key: u64,
    pub line: u32,
    marks: u16,
    pub role: u16,
}

impl Place {
    #[inline(always)]
    pub fn is_library(&self) -> bool {
        self.marks & STANDARD != 0 || self.marks & (HYPHEN | PACKAGES) == HYPHEN | PACKAGES
    }

    #[inline(always)]
    pub fn is_runner(&self) -> bool {
        self.marks & RUNNER != 0
    }
}

/// Puts the place of an instruction of the walk's code object into the walk, and says whether it has a line.
#[inline(always)]
pub(super) fn find(walk: &mut Walk, offset: u32) -> bool {
    let (table, file) = (member(walk.code, walk.version.code_lines), member(walk.code, walk.version.code_file));
    let key = mix(mix(mix(walk.code, table), file), walk.pid << 32 | u64::from(offset));
    walk.place = *PLACES.slot(key >> 32);
    if walk.place.key != key {
        walk.place.key = key;
        find_line(walk, table, offset);
        find_owner(walk);
        if walk.place.line != 0 {
            *PLACES.slot(walk.place.key >> 32) = walk.place;
        }
    }
    walk.place.line != 0
}

#[inline(always)]
fn find_line(walk: &mut Walk, table: u64, offset: u32) {
    walk.search =
        lines::Search::new(walk.version.minor.into(), member(walk.code, walk.version.code_first_line), offset);
    (walk.reading, walk.left) = (table.wrapping_add(CONTENT), member(table, SIZE));
    repeat(walk.left.min(walk.budget.into()) as u32, &mut Table(walk));
    walk.place.line = walk.search.line(walk.left == 0);
}

#[inline(always)]
fn find_owner(walk: &mut Walk) {
    (walk.reading, walk.left, _) = walk.text(member(walk.code, walk.version.code_file));
    (walk.window, walk.place.marks) = (0, 0);
    repeat(walk.left.min(TEXT_ROOM as u64) as u32, &mut Path(walk));
    let (name, ..) = walk.text(member(walk.code, walk.version.code_file + 8));
    walk.place.role = match &read_user::<u32>(name).to_ne_bytes() {
        b"test" if member::<u32>(walk.code, walk.version.code_flags) & IS_COROUTINE == 0 => role::TEST,
        b"test" => role::ASYNC_TEST,
        b"_run" | b"run\0" if walk.place.marks == STANDARD | ASYNCIO => role::SCHEDULER,
        _ => 0,
    };
}

struct Table<'a>(&'a mut Walk);

impl Step for Table<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        self.0.budget = self.0.budget.saturating_sub(1);
        self.0.byte(round).is_some_and(|byte| self.0.search.take(byte))
    }
}

struct Path<'a>(&'a mut Walk);

impl Step for Path<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let Some(byte) = self.0.byte(round) else { return false };
        // Wide characters are padded with zeros.
        if byte != 0 {
            self.0.window = self.0.window << 8 | u64::from(byte);
        }
        let is = |part: &[u8; 8]| u16::from(self.0.window == u64::from_be_bytes(*part));
        self.0.place.marks |= ((is(b"lib/pyth") | is(b"b64/pyth") | is(b"<frozen ")) * STANDARD)
            | (is(b"-package") * HYPHEN)
            | (is(b"ackages/") * PACKAGES)
            | (is(b"/asyncio") * ASYNCIO)
            | ((is(b"/_pytest") | is(b"nittest/")) * RUNNER);
        true
    }
}
