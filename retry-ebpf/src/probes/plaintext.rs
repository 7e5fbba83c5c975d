//! The plaintext of TLS connections, as streams of their own.
//!
//! A library's session is tied to its socket by the thread that calls the library and then sends a record. From there
//! on its plaintext is a stream like any other, and ends when the socket does.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{LruHashMap, RingBuf};
use retry_ebpf::MILLISECOND;
use retry_ebpf::dialogue::HEAD;
use retry_ebpf::hash::mix;
use retry_ebpf::wire::{PLAINTEXT_BYTES, Sighting, tls_call};

use crate::kernel::{Slots, Typed, VIEWPOINT, current_task, now, offset, setting};
use crate::segment::{Segment, Source};
use crate::stream::Stream;
use crate::{processes, rustls};

type Stored = [u64; PLAINTEXT_BYTES / 8];
const _: () = assert!(size_of::<Stream>() <= PLAINTEXT_BYTES);

/// Making the keys of a ClientHello can take this long on a busy machine.
const RECORD_FOLLOWS_WITHIN: u64 = 250 * MILLISECOND;
const LOOK_AGAIN_AFTER: u64 = 5000 * MILLISECOND;

/// By process and session. User space sets the size.
#[map]
static PLAINTEXTS: LruHashMap<u64, Stored> = LruHashMap::with_max_entries(1, 0);
/// Processes in which to look for libraries. Each wakes the reader, which is racing the process.
#[map]
static SIGHTINGS: RingBuf = RingBuf::with_byte_size(64 * 1024, 0);

static NEW_STREAM: Stored = [0; _];
/// By thread: the session that it last called the library for, when, and through which attachment.
static LAST_CALLS: Slots<[u64; 4], 4096> = Slots::new([0; 4]);
/// By process: when it was last seen to speak TLS through a library that is not probed.
static UNPROBED_AT: Slots<u64, 4096> = Slots::new(0);
/// By some of the random bytes of a ClientHello: those, and its session.
static HELLOS: Slots<[u64; 2], 1024> = Slots::new([0; 2]);

/// It starts with the process, so that user space can end the streams of one that it no longer probes.
#[inline(always)]
pub fn session_key(ids: u64, session: u64) -> u64 {
    ids & !u64::from(u32::MAX) | mix(1, session) >> 32
}

#[inline(always)]
pub fn last_call(ids: u64) -> &'static mut [u64; 4] {
    LAST_CALLS.slot(ids & u64::from(u32::MAX))
}

#[inline(always)]
pub fn note_call(ids: u64, session: u64, kind: u64) {
    *last_call(ids) = [ids & u64::from(u32::MAX), session, now(), kind];
}

#[inline(always)]
fn random_of(hello: &[u8; HEAD]) -> u64 {
    u64::from_le_bytes(hello.as_chunks().0[1]) >> 24
}

/// For a session whose records any thread may send.
#[inline(always)]
pub fn note_hello(hello: &[u8; HEAD], session: u64) {
    *HELLOS.slot(random_of(hello)) = [random_of(hello), session];
}

#[inline(always)]
pub fn note_written(session: u64) {
    if let Some(stream) = stream_of(session) {
        stream.is_written = true;
    }
}

/// The helper for this is not open to packet hooks.
#[inline(always)]
fn current_ids() -> u64 {
    let task = current_task();
    u64::from(task.get::<u32>(offset!(task_tgid))) << 32 | u64::from(task.get::<u32>(offset!(task_pid)))
}

#[inline(always)]
fn is_on() -> bool {
    setting(&VIEWPOINT.reads_tls) != 0
}

#[inline(always)]
pub fn stream_of(session: u64) -> Option<&'static mut Stream> {
    // SAFETY: a preallocated map's memory outlives any program run, and it was filled with a valid `Stream`.
    PLAINTEXTS.get_ptr_mut(session).map(|stored| unsafe { &mut *stored.cast::<Stream>() })
}

#[inline(always)]
pub fn bound_to(socket: &Stream) -> Option<&'static mut Stream> {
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
pub fn bind<S: Source>(socket: &mut Stream, record: &Segment<S>, now: u64) {
    if !is_on() {
        return;
    }
    let guess = rustls::take_guess(current_ids());
    if guess != 0 && guess != socket.plaintext {
        let _ = PLAINTEXTS.remove(guess);
    }
    if bound_to(socket).is_none() {
        bind_last_call(socket, record, now);
    }
}

#[inline(never)]
fn bind_last_call<S: Source>(socket: &mut Stream, record: &Segment<S>, now: u64) {
    let (task, random) = (current_task(), random_of(&record.head().0));
    socket.plaintext = 0;
    let tid = task.get::<u32>(offset!(task_pid)).into();
    let [caller, mut session, at, kind] = core::mem::take(LAST_CALLS.slot(tid));
    let hello = HELLOS.slot(random);
    if hello[0] == random && hello[1] != 0 {
        session = core::mem::take(&mut hello[1]);
    } else if caller != tid || now.saturating_sub(at) > RECORD_FOLLOWS_WITHIN {
        let last = UNPROBED_AT.slot(task.get::<u32>(offset!(task_tgid)).into());
        if now.saturating_sub(*last) > LOOK_AGAIN_AFTER {
            *last = now;
            sight(task, true);
        }
        return;
    }
    // Only a handshake shows that a session at a known address is a new one.
    let is_late = socket.dialogue.records.is_established;
    if is_late && kind & tls_call::RUSTLS != 0 {
        return;
    }
    if PLAINTEXTS.insert(session, &NEW_STREAM, if is_late { BPF_NOEXIST } else { BPF_ANY }.into()).is_err() {
        return;
    }
    let Some(stream) = stream_of(session) else { return };
    socket.plaintext = session;
    let (outer, inner) = (&socket.connection, &mut stream.connection);
    inner.open(!outer.id, outer.flow.peer);
    (inner.flow.pid, inner.tid, inner.born, inner.pauses) = (outer.flow.pid, outer.tid, outer.born, outer.pauses);
    (inner.follows_failure, inner.descriptors, inner.site) = (outer.follows_failure, outer.descriptors, outer.site);
    (inner.caller, inner.opened_at) = (outer.caller, outer.opened_at);
    if is_late {
        return inner.exchange.adopt();
    }
    inner.exchange.connect(outer.exchange.start);
    inner.exchange.rest(now);
    rustls::note_handshake(current_ids(), session);
    stream.dialogue.resume(socket.cleartext_dialect);
}

/// The time that the handshake took is not idleness.
#[inline(always)]
pub fn establish(socket: &Stream, now: u64) {
    if let Some(stream) = bound_to(socket) {
        stream.connection.exchange.active_at = now;
        rustls::note_handshake(current_ids(), socket.plaintext);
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
