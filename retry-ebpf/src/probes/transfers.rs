//! Bytes that a system call has moved, on a Unix socket or for the JVM's hook, go to their stream here.
//!
//! Reading them takes nearly all the stack and the verifier's budget that a program has. So the system call probe hands
//! over to these programs by tail calls, and they to themselves for each further buffer of a vector.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::{PerCpuArray, ProgramArray};
use aya_ebpf::programs::BtfTracePointContext;
use retry_ebpf::context::transfer;
use retry_ebpf::wire::dialect;

use crate::call::Call;
use crate::global::global;
use crate::kernel::read_user;
use crate::segment::{Segment, Transferred};
use crate::stream::Stream;
use crate::{notes, plaintext, unix};

/// Places in `wire::STREAM_PROGRAMS`.
pub const UNIX_CALL: u32 = 0;
pub const SENT: u32 = 1;
pub const RECEIVED: u32 = 2;

#[map]
static STREAM_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(3, 0);
/// `sys_exit` never nests.
#[map]
static TRANSFER: PerCpuArray<Transfer> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Transfer {
    key: u64,
    /// The bytes, or the next `iovec`.
    next: u64,
    left: u32,
    is_vector: u16,
    is_plaintext: u16,
}

/// It returns only if the kernel allows no more tail calls.
#[inline(always)]
pub fn hand_over(context: &BtfTracePointContext, program: u32) {
    // SAFETY: the context is the running program's, and every program in the map is of its kind.
    unsafe { STREAM_PROGRAMS.tail_call(context, program) };
}

#[inline(always)]
fn in_hand() -> Option<&'static mut Transfer> {
    // SAFETY: the value is this CPU's, and lives as long as the map.
    TRANSFER.get_ptr_mut(0).map(|transfer| unsafe { &mut *transfer })
}

/// Notes a call's bytes, and gives the program that is to read them.
#[inline(always)]
pub fn of_unix(key: u64, call: &Call, how: u8, len: u32) -> u32 {
    const VECTOR_OF_MESSAGE: u64 = 16;
    let (at, is_message) = (call.argument(1), how & transfer::MESSAGE != 0);
    let next = if is_message { read_user(at.wrapping_add(VECTOR_OF_MESSAGE)) } else { at };
    let is_vector = (is_message || how & transfer::VECTOR != 0).into();
    if let Some(transfer) = in_hand() {
        *transfer = Transfer { key, next, left: len, is_vector, is_plaintext: 0 };
    }
    if how & transfer::WRITES != 0 { SENT } else { RECEIVED }
}

#[inline(always)]
pub fn of_plaintext(session: u64, bytes: u64, len: u32) {
    if let Some(transfer) = in_hand() {
        *transfer = Transfer { key: session, next: bytes, left: len, is_vector: 0, is_plaintext: 1 };
    }
}

impl Transfer {
    #[inline(always)]
    fn stream(&self) -> Option<&'static mut Stream> {
        if self.is_plaintext == 0 {
            unix::find(self.key).map(|it| &mut it.stream)
        } else {
            plaintext::stream_of(self.key)
        }
    }

    #[inline(always)]
    fn take_buffer(&mut self) -> (u64, u32) {
        let [buffer, room] = if self.is_vector == 0 { [self.next, u64::MAX] } else { read_user(self.next) };
        let len = room.min(self.left.into()) as u32;
        (self.next, self.left) = (self.next.wrapping_add(16), self.left - len);
        (buffer, len)
    }

    /// Goes on to the next buffer, if there is one.
    #[inline(always)]
    fn go_on(&self, context: &BtfTracePointContext, program: u32) {
        if self.left > 0 {
            hand_over(context, program);
            self.stream().filter(|it| it.dialogue.dialect != dialect::NONE).map(Stream::lose_track);
        }
    }
}

#[btf_tracepoint(function = "sys_exit")]
pub fn stream_sent(context: BtfTracePointContext) -> i32 {
    let Some(transfer) = in_hand() else { return 0 };
    take_sent_buffer();
    transfer.go_on(&context, SENT);
    if transfer.is_plaintext == 0 {
        unix::find(transfer.key).map(unix::UnixStream::after_request);
    }
    Call::current().inspect(notes::use_up);
    0
}

#[btf_tracepoint(function = "sys_exit")]
pub fn stream_received(context: BtfTracePointContext) -> i32 {
    take_received_buffer();
    in_hand().inspect(|transfer| transfer.go_on(&context, RECEIVED));
    0
}

#[inline(always)]
fn take_sent_buffer() -> Option<()> {
    let transfer = in_hand()?;
    let (buffer, len) = transfer.take_buffer();
    transfer.stream().map(|stream| stream.take_sent(buffer, len))
}

#[inline(always)]
fn take_received_buffer() -> Option<()> {
    let transfer = in_hand()?;
    let (buffer, len) = transfer.take_buffer();
    transfer.stream().map(|stream| stream.take_received(buffer, len))
}

global! {
    impl Stream {
        fn take_sent(&mut self, buffer: u64, len: u32) {
            self.sent(&mut Segment { source: Transferred(buffer), offset: 0, len }, true);
        }

        fn take_received(&mut self, buffer: u64, len: u32) {
            self.received(&mut Segment { source: Transferred(buffer), offset: 0, len });
        }
    }
}
