//! Bytes that one side has sent, wherever they lie: in a packet, in a program's memory, or in the probes' own.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helper;
use retry_ebpf::dialogue::HEAD;

use crate::kernel::opaque;

pub trait Bytes: Copy {
    /// Says whether it could.
    ///
    /// # Safety
    /// `into` must have room for `len` bytes.
    unsafe fn copy(self, offset: u32, into: *mut u8, len: u32) -> bool;
}

/// Where a program's own traffic lies.
pub trait Source: Bytes {
    /// Whether its bytes may be a socket's own, and so TLS records.
    const MAY_BE_RECORDS: bool;

    fn origin(self) -> Origin;
}

pub enum Origin {
    Packet(*const c_void),
    Memory(u64),
}

#[derive(Clone, Copy)]
pub struct Packet(pub *const c_void);

#[derive(Clone, Copy)]
pub struct UserMemory(pub u64);

/// The buffer of a system call.
#[derive(Clone, Copy)]
pub struct Transferred(pub u64);

#[derive(Clone, Copy)]
pub struct OwnMemory(pub *const u8);

impl Source for Packet {
    const MAY_BE_RECORDS: bool = true;

    #[inline(always)]
    fn origin(self) -> Origin {
        Origin::Packet(self.0)
    }
}

impl Source for UserMemory {
    const MAY_BE_RECORDS: bool = false;

    #[inline(always)]
    fn origin(self) -> Origin {
        Origin::Memory(self.0)
    }
}

impl Source for Transferred {
    const MAY_BE_RECORDS: bool = true;

    #[inline(always)]
    fn origin(self) -> Origin {
        Origin::Memory(self.0)
    }
}

impl Bytes for Packet {
    #[inline(always)]
    unsafe fn copy(self, offset: u32, into: *mut u8, len: u32) -> bool {
        // SAFETY: the caller vouches for the room, and the helper checks the range against a packet that is rarely linear.
        unsafe { helper::bpf_skb_load_bytes(self.0, offset, into.cast(), len) == 0 }
    }
}

impl Bytes for UserMemory {
    #[inline(always)]
    unsafe fn copy(self, offset: u32, into: *mut u8, len: u32) -> bool {
        // SAFETY: the caller vouches for the room, and the helper survives a fault.
        unsafe { helper::bpf_probe_read_user(into.cast(), len, (self.0 + u64::from(offset)) as *const c_void) == 0 }
    }
}

impl Bytes for Transferred {
    #[inline(always)]
    unsafe fn copy(self, offset: u32, into: *mut u8, len: u32) -> bool {
        // SAFETY: the caller vouches for the room.
        unsafe { UserMemory(self.0).copy(offset, into, len) }
    }
}

impl Bytes for OwnMemory {
    #[inline(always)]
    unsafe fn copy(self, _: u32, into: *mut u8, len: u32) -> bool {
        // SAFETY: as above. Such bytes are always taken from their start.
        unsafe { helper::bpf_probe_read_kernel(into.cast(), len, self.0.cast()) == 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Segment<S> {
    pub source: S,
    pub offset: u32,
    pub len: u32,
}

#[repr(C, align(8))]
pub struct Head(pub [u8; HEAD]);

impl Segment<UserMemory> {
    pub const EMPTY: Self = Self { source: UserMemory(0), offset: 0, len: 0 };
}

impl Segment<OwnMemory> {
    #[inline(always)]
    pub fn of(bytes: &[u8], len: u32) -> Self {
        Self { source: OwnMemory(bytes.as_ptr()), offset: 0, len }
    }
}

impl<S: Bytes> Segment<S> {
    #[inline(always)]
    pub fn part(&self, from: u32, len: u32) -> Self {
        Self { source: self.source, offset: self.offset + from, len }
    }

    /// Copies as much as fits, and says how much that was.
    #[inline(always)]
    pub fn load<const ROOM: usize>(&self, into: &mut [u8; ROOM]) -> usize {
        // In this form every verifier can see that the length is not zero.
        let last = opaque((self.len as usize).min(ROOM).wrapping_sub(1));
        if last >= ROOM {
            return 0;
        }
        // SAFETY: the length is within the buffer.
        if unsafe { self.source.copy(self.offset, into.as_mut_ptr(), last as u32 + 1) } { last + 1 } else { 0 }
    }

    /// Filled up with zeros.
    #[inline(always)]
    pub fn head(&self) -> Head {
        let mut head = Head([0; HEAD]);
        self.load(&mut head.0);
        head
    }
}
