//! Uprobes on TLS libraries: what a program writes before it is encrypted, and reads after it is decrypted.
//!
//! A library's session is tied to its socket by the thread that calls the library and then sends a record. From there
//! on its plaintext is a stream like any other, and ends when the socket does. Each call costs a trap or two, in every
//! process that uses the file; outside the observed cgroup the program returns at once.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{map, uprobe, uretprobe};
use aya_ebpf::maps::{LruHashMap, RingBuf};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use retry_ebpf::MILLISECOND;
use retry_ebpf::hash::mix;
use retry_ebpf::wire::{Sighting, dialect, tls_call};

use crate::kernel::{
    Address, Slots, Typed, VIEWPOINT, current_task, current_task_is_observed, now, offset, read_user, setting,
};
use crate::processes;
use crate::segment::{Segment, UserMemory};
use crate::stream::{Stored, Stream};

/// Making the keys of a ClientHello can take this long on a busy machine.
const RECORD_FOLLOWS_WITHIN: u64 = 250 * MILLISECOND;
const LOOK_AGAIN_AFTER: u64 = 5000 * MILLISECOND;

/// By process and session. User space sets the sizes.
#[map]
static PLAINTEXTS: LruHashMap<u64, Stored> = LruHashMap::with_max_entries(1, 0);
/// By thread or goroutine.
#[map]
static TLS_CALLS: LruHashMap<u64, Call> = LruHashMap::with_max_entries(1, 0);
/// Processes in which to look for libraries. Each wakes the reader, which is racing the process.
#[map]
static SIGHTINGS: RingBuf = RingBuf::with_byte_size(64 * 1024, 0);

static NEW_STREAM: Stored = [0; _];
/// By thread: the session that it last called the library for, when, and through which attachment.
static LAST_CALLS: Slots<[u64; 4], 4096> = Slots::new([0; 4]);
/// By process: when it was last seen to speak TLS through a library that is not probed.
static UNPROBED_AT: Slots<u64, 4096> = Slots::new(0);

#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    session: u64,
    buffer: u64,
    /// Where the count of bytes is put, for the functions that do not return it.
    count: u64,
}

#[inline(always)]
fn is_on() -> bool {
    setting(&VIEWPOINT.reads_tls) != 0
}

#[inline(always)]
fn stream_of(session: u64) -> Option<&'static mut Stream> {
    // SAFETY: a preallocated map's memory outlives any program run, and it was filled with a valid `Stream`.
    PLAINTEXTS.get_ptr_mut(session).map(|stored| unsafe { &mut *stored.cast::<Stream>() })
}

#[inline(always)]
fn bound_to(socket: &Stream) -> Option<&'static mut Stream> {
    if !is_on() || socket.plaintext == 0 {
        return None;
    }
    stream_of(socket.plaintext).filter(|stream| stream.connection.id == !socket.connection.id)
}

/// The stream that speaks for a socket, if its plaintext is being seen.
#[inline(always)]
pub fn of(socket: &Stream) -> Option<&'static mut Stream> {
    bound_to(socket).filter(|stream| stream.is_written && socket.dialogue.records.is_established)
}

/// Ties a socket that is sending a record to the session that its thread has just worked on.
#[inline(always)]
pub fn bind(socket: &mut Stream, now: u64) {
    if is_on() && socket.plaintext == 0 {
        bind_last_call(socket, now);
    }
}

#[inline(never)]
fn bind_last_call(socket: &mut Stream, now: u64) {
    let task = current_task();
    let tid = task.get::<u32>(offset!(task_pid)).into();
    let [caller, session, at, _] = core::mem::take(LAST_CALLS.slot(tid));
    if caller != tid || now.saturating_sub(at) > RECORD_FOLLOWS_WITHIN {
        let last = UNPROBED_AT.slot(task.get::<u32>(offset!(task_tgid)).into());
        if now.saturating_sub(*last) > LOOK_AGAIN_AFTER {
            *last = now;
            sight(task, true);
        }
        return;
    }
    // Only a handshake shows that a session at a known address is a new one.
    let is_late = socket.dialogue.records.is_established;
    if PLAINTEXTS.insert(session, &NEW_STREAM, if is_late { BPF_NOEXIST } else { BPF_ANY }.into()).is_err() {
        return;
    }
    let Some(stream) = stream_of(session) else { return };
    socket.plaintext = session;
    let (outer, inner) = (&socket.connection, &mut stream.connection);
    inner.open(!outer.id, outer.flow.peer);
    (inner.flow.pid, inner.tid, inner.born, inner.pauses) = (outer.flow.pid, outer.tid, outer.born, outer.pauses);
    (inner.follows_failure, inner.descriptors, inner.site) = (outer.follows_failure, outer.descriptors, outer.site);
    inner.caller = outer.caller;
    if is_late {
        return inner.exchange.adopt();
    }
    inner.exchange.connect(outer.exchange.start);
    inner.exchange.rest(now);
    if socket.cleartext_dialect == dialect::MYSQL {
        stream.dialogue.expect_mysql_login();
    }
}

/// The time that the handshake took is not idleness.
#[inline(always)]
pub fn establish(socket: &Stream, now: u64) {
    if let Some(stream) = bound_to(socket) {
        stream.connection.exchange.active_at = now;
    }
}

/// Has user space look at a process that has started a program, or that speaks TLS unseen.
#[inline(always)]
pub fn sight(task: Typed, speaks_tls: bool) {
    if is_on() {
        let pid = processes::shown_pid(task.follow(offset!(task_group_leader)));
        // One that does not fit is told of again when it speaks.
        let _ = SIGHTINGS.output::<Sighting>(Sighting { pid, speaks_tls: speaks_tls.into() }, 0);
    }
}

/// A probed function, at its entry or at its end.
struct Frame {
    registers: Address,
    /// Its `tls_call` bits.
    kind: u64,
    ids: u64,
}

impl Frame {
    #[inline(always)]
    fn of(context: &impl EbpfContext) -> Option<Self> {
        // SAFETY: the helper is given the program's context.
        let kind = unsafe { helper::bpf_get_attach_cookie(context.as_ptr()) };
        current_task_is_observed().then(|| Self {
            registers: Address(context.as_ptr() as u64),
            kind,
            ids: bpf_get_current_pid_tgid(),
        })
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
        mix(mix(1, self.ids >> 32), self.argument(0))
    }

    /// A goroutine may come back on another thread.
    #[inline(always)]
    fn caller(&self) -> u64 {
        if self.is(tls_call::GO) {
            mix(mix(2, self.ids >> 32), self.registers.get(offset!(go_routine)))
        } else {
            self.ids
        }
    }

    #[inline(always)]
    fn note_call(&self, session: u64) {
        let tid = self.ids & u64::from(u32::MAX);
        *LAST_CALLS.slot(tid) = [tid, session, now(), self.kind];
    }

    /// Containers that share a layer show one file under several identities, so it may be probed more than once.
    #[inline(always)]
    fn is_echo(&self, session: u64) -> bool {
        let [_, last_session, at, kind] = *LAST_CALLS.slot(self.ids & u64::from(u32::MAX));
        last_session == session && kind != self.kind && now().saturating_sub(at) < 10 * MILLISECOND
    }

    /// At the end: the session, and the bytes that the call moved.
    #[inline(always)]
    fn moved(&self) -> Option<(u64, Segment<UserMemory>)> {
        let caller = self.caller();
        // SAFETY: a preallocated map's memory outlives any program run.
        let call = *unsafe { TLS_CALLS.get(caller) }?;
        let _ = TLS_CALLS.remove(caller);
        let result: i32 = self.registers.get(offset!(regs_result));
        let len = if self.is(tls_call::COUNTS_APART) { read_user(call.count) } else { result as u32 };
        (result > 0 && len > 0).then_some((call.session, Segment { source: UserMemory(call.buffer), offset: 0, len }))
    }
}

#[uprobe]
pub fn tls_entry(context: ProbeContext) -> u32 {
    let Some(frame) = Frame::of(&context) else { return 0 };
    let (session, writes) = (frame.session(), frame.is(tls_call::WRITES));
    // Any call may start an OpenSSL handshake.
    if !frame.is(tls_call::GO) {
        frame.note_call(session);
    }
    let is_followed = stream_of(session).map(|stream| stream.is_written |= writes).is_some();
    if writes || (is_followed && frame.is(tls_call::READS)) {
        let call = Call { session, buffer: frame.argument(1), count: frame.argument(3) };
        let _ = TLS_CALLS.insert(frame.caller(), call, 0);
    }
    0
}

/// Only the result says how much OpenSSL took.
#[uretprobe]
pub fn tls_wrote(context: RetProbeContext) -> u32 {
    if let Some((session, bytes)) = Frame::of(&context).and_then(|frame| frame.moved()) {
        wrote(session, &bytes);
    }
    0
}

#[uretprobe]
pub fn tls_read(context: RetProbeContext) -> u32 {
    read(&context);
    0
}

/// Go writes all or fails, so the entry of its record writer tells everything.
#[uprobe]
pub fn go_writes(context: ProbeContext) -> u32 {
    const APPLICATION_DATA: u8 = 23;
    let Some(frame) = Frame::of(&context) else { return 0 };
    let session = frame.session();
    if frame.is_echo(session) {
        return 0;
    }
    frame.note_call(session);
    let bytes = Segment { source: UserMemory(frame.argument(2)), offset: 0, len: frame.argument(3) as u32 };
    if frame.argument(1) as u8 == APPLICATION_DATA && bytes.len > 0 {
        wrote(session, &bytes);
    }
    0
}

/// At each return instruction. A uretprobe would crash a program whose stacks move.
#[uprobe]
pub fn go_read(context: ProbeContext) -> u32 {
    read(&context);
    0
}

#[inline(always)]
fn wrote(session: u64, bytes: &Segment<UserMemory>) {
    if let Some(stream) = stream_of(session) {
        stream.is_written = true;
        stream.sent(bytes, true);
    }
}

#[inline(always)]
fn read(context: &impl EbpfContext) {
    if let Some((session, bytes)) = Frame::of(context).and_then(|frame| frame.moved())
        && let Some(stream) = stream_of(session)
    {
        stream.received(&bytes);
    }
}
