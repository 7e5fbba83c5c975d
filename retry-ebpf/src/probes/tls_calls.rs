//! Uprobes on TLS libraries: what a program writes before it is encrypted, and reads after it is decrypted.
//!
//! A function's end is probed at its return instructions. A uretprobe would replace the return address, which kills a
//! program that switches stacks or unwinds through it, and on some kernels one that runs under seccomp.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::{LruHashMap, PerCpuArray};
use aya_ebpf::programs::ProbeContext;
use retry_ebpf::MILLISECOND;
use retry_ebpf::hash::mix;
use retry_ebpf::wire::{tls_call, trap};

use crate::kernel::{Address, current_task_is_observed, now, offset, read_user};
use crate::segment::{Segment, UserMemory};
use crate::{plaintext, rustls};

/// By the frame or the goroutine that has entered a function. User space sets the size.
#[map]
static TLS_CALLS: LruHashMap<u64, Call> = LruHashMap::with_max_entries(1, 0);
#[map]
static TLS_TRAPS: PerCpuArray<u64> = PerCpuArray::with_max_entries(2, 0);

#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    session: u64,
    buffer: u64,
    /// Where the count of bytes is put, for the functions that do not return it.
    count: u64,
}

/// A probed function, at its entry or at its end.
struct Frame {
    registers: Address,
    /// Its attachment's cookie.
    kind: u64,
    ids: u64,
}

impl Frame {
    #[inline(always)]
    fn of(context: &ProbeContext) -> Option<Self> {
        let is_observed = current_task_is_observed();
        // SAFETY: the counter is this CPU's, and the helper is given the program's context.
        let kind = unsafe {
            *TLS_TRAPS.get_ptr_mut(if is_observed { trap::OBSERVED } else { trap::OUTSIDE })? += 1;
            helper::bpf_get_attach_cookie(context.as_ptr())
        };
        is_observed.then(|| Self { registers: Address(context.as_ptr() as u64), kind, ids: bpf_get_current_pid_tgid() })
    }

    #[inline(always)]
    fn is(&self, bit: u64) -> bool {
        self.kind & bit != 0
    }

    #[inline(always)]
    fn argument(&self, index: usize) -> u64 {
        self.registers.get(if self.is(tls_call::GO) {
            offset!(go_arguments[index])
        } else {
            offset!(c_arguments[index])
        })
    }

    /// At the entry.
    #[inline(always)]
    fn session(&self) -> u64 {
        plaintext::session_key(self.ids, self.argument(0))
    }

    /// What a function's entry and its end have in common. A fiber or a goroutine may come back on another thread, and a
    /// goroutine's stack may have moved.
    #[inline(always)]
    fn key(&self) -> u64 {
        let place: u64 =
            self.registers.get(if self.is(tls_call::GO) { offset!(go_routine) } else { offset!(regs_stack) });
        mix(
            mix(self.kind % (1 << tls_call::BITS), self.ids >> 32),
            place.wrapping_add(self.kind >> tls_call::DEPTH_SHIFT),
        )
    }

    /// A file may be probed more than once: containers that share a layer show it under several identities.
    #[inline(always)]
    fn is_echo(&self, session: u64) -> bool {
        let [_, last_session, at, kind] = *plaintext::last_call(self.ids);
        last_session == session && kind != self.kind && now().saturating_sub(at) < 10 * MILLISECOND
    }

    /// At the end: the call, and its result.
    #[inline(always)]
    fn ended(&self) -> Option<(Call, i32)> {
        let key = self.key();
        // SAFETY: a preallocated map's memory outlives any program run.
        let call = *unsafe { TLS_CALLS.get(key) }?;
        let _ = TLS_CALLS.remove(key);
        Some((call, self.registers.get(offset!(regs_result))))
    }

    /// At the end: the call, and how many bytes it moved.
    #[inline(always)]
    fn moved(&self) -> Option<(Call, u32)> {
        let (call, result) = self.ended().filter(|&(_, result)| result > 0)?;
        Some((call, if self.is(tls_call::COUNTS_APART) { read_user(call.count) } else { result as u32 }))
    }
}

#[uprobe]
pub fn tls_entry(context: ProbeContext) -> u32 {
    let Some(frame) = Frame::of(&context) else { return 0 };
    let session = if frame.is(tls_call::RUSTLS) { rustls::new_session(frame.ids) } else { frame.session() };
    // Any call may start a C library's handshake.
    if !frame.is(tls_call::GO | tls_call::VERIFIES) {
        plaintext::note_call(frame.ids, session, frame.kind);
    }
    // A write that sends a record ties its session to the socket before it ends.
    if frame.is(tls_call::WRITES) {
        plaintext::note_written(session);
    }
    let is_followed = || frame.is(tls_call::READS | tls_call::VERIFIES) && plaintext::stream_of(session).is_some();
    if frame.is(tls_call::WRITES) || is_followed() {
        let _ = TLS_CALLS.insert(frame.key(), Call { session, buffer: frame.argument(1), count: frame.argument(3) }, 0);
    }
    0
}

/// Only the result says how much a C library took. Go writes all or fails, so the entry of its record writer tells all.
#[uprobe]
pub fn tls_wrote(context: ProbeContext) -> u32 {
    const APPLICATION_DATA: u8 = 23;
    let Some(frame) = Frame::of(&context) else { return 0 };
    if frame.is(tls_call::RUSTLS) {
        // Where it returns a `Result`, the address for that comes first. Otherwise the third argument is a flag.
        let has_result = frame.argument(2) > u32::MAX.into();
        let (session, chunks) = (frame.argument(0), frame.argument(1));
        let (session, chunks) = if has_result { (chunks, frame.argument(2)) } else { (session, chunks) };
        rustls::wrote(frame.ids, session, chunks);
        return 0;
    }
    if !frame.is(tls_call::GO) {
        return frame.moved().map_or(0, |(call, len)| plaintext_sent(call.session, call.buffer, len));
    }
    let session = frame.session();
    if !frame.is_echo(session) {
        plaintext::note_call(frame.ids, session, frame.kind);
        if frame.argument(1) as u8 == APPLICATION_DATA {
            plaintext_sent(session, frame.argument(2), frame.argument(3) as u32);
        }
    }
    0
}

#[uprobe]
pub fn tls_read(context: ProbeContext) -> u32 {
    let Some(frame) = Frame::of(&context) else { return 0 };
    if frame.is(tls_call::RUSTLS) {
        // A `Payload`, whether it borrows its bytes or owns them.
        let [_, bytes, len] = read_user::<[u64; 3]>(frame.argument(1));
        return plaintext_received(rustls::session(frame.ids, frame.argument(0)), bytes, len as u32);
    }
    frame.moved().map_or(0, |(call, len)| plaintext_received(call.session, call.buffer, len))
}

/// Some clients check the certificate only after the handshake, and then leave with no alert.
#[uprobe]
pub fn tls_verified(context: ProbeContext) -> u32 {
    if let Some((call, verdict)) = Frame::of(&context).and_then(|frame| frame.ended())
        && let Some(stream) = plaintext::stream_of(call.session)
    {
        stream.certificate_alert = retry_ebpf::dialogue::records::alert_for(verdict);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn plaintext_sent(session: u64, buffer: u64, len: u32) -> u32 {
    if let Some(stream) = plaintext::stream_of(session) {
        stream.is_written = true;
        stream.sent(&mut Segment { source: UserMemory(buffer), offset: 0, len }, true);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn plaintext_received(session: u64, buffer: u64, len: u32) -> u32 {
    if let Some(stream) = plaintext::stream_of(session) {
        stream.received(&mut Segment { source: UserMemory(buffer), offset: 0, len });
    }
    0
}
