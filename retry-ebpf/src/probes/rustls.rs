//! rustls 0.23, whose sessions move in memory once their handshake is over.
//!
//! So a handshake gets a stream of its own, and an address that then writes is taken to be that of the thread's, or else
//! the process's, latest handshake. The record that follows shows whether that was right.

use retry_ebpf::hash::mix;

use crate::kernel::{Slots, now, read_user};
use crate::plaintext;
use crate::tls_calls::plaintext_sent;

const MOST_CHUNKS: u64 = 64;

/// By a hash of the process and the address: that hash, and the key of its stream.
static ADDRESSES: Slots<[u64; 2], 8192> = Slots::new([0; 2]);
/// By thread and by process: the stream of the latest handshake.
static HANDSHAKES: Slots<u64, 4096> = Slots::new(0);
/// By thread: the stream that it has just written to for the first time.
static GUESSES: Slots<u64, 4096> = Slots::new(0);

#[inline(always)]
fn thread(ids: u64) -> u64 {
    ids & u64::from(u32::MAX)
}

/// The key for a stream, should the thread be about to send a ClientHello.
#[inline(always)]
pub fn new_session(ids: u64) -> u64 {
    plaintext::session_key(ids, now())
}

/// The current thread has begun or finished the handshake of a stream, whichever library's it is.
#[inline(always)]
pub fn note_handshake(ids: u64, stream: u64) {
    (*HANDSHAKES.slot(thread(ids)), *HANDSHAKES.slot(ids >> 32)) = (stream, stream);
}

/// The stream that the current thread has guessed at since it last sent a record, or zero.
#[inline(always)]
pub fn take_guess(ids: u64) -> u64 {
    core::mem::take(GUESSES.slot(thread(ids)))
}

#[inline(always)]
fn entry_of(ids: u64, address: u64) -> (u64, &'static mut [u64; 2]) {
    let hash = mix(mix(1, ids >> 32), address);
    (hash, ADDRESSES.slot(hash >> 32))
}

/// The stream of the session at an address, or zero.
#[inline(always)]
pub fn session(ids: u64, address: u64) -> u64 {
    let (hash, entry) = entry_of(ids, address);
    entry[1] * u64::from(entry[0] == hash)
}

/// `chunks` is the address of an `OutboundChunks`: a null and a slice, or a slice of slices and a range.
#[inline(always)]
pub fn wrote(ids: u64, address: u64, chunks: u64) {
    let [slices, first, second] = read_user::<[u64; 3]>(chunks);
    if slices != 0 && (first > MOST_CHUNKS || second != 0) {
        return;
    }
    let mut stream = session(ids, address);
    if plaintext::stream_of(stream).is_none_or(|known| known.is_closed) {
        let is_new = |key: &u64| {
            key >> 32 == ids >> 32 && plaintext::stream_of(*key).is_some_and(|it| !it.is_written && !it.is_closed)
        };
        let own = Some(*HANDSHAKES.slot(thread(ids))).filter(is_new);
        stream = own.or(Some(*HANDSHAKES.slot(ids >> 32)).filter(is_new)).unwrap_or(0);
        let (hash, entry) = entry_of(ids, address);
        (*entry, *GUESSES.slot(thread(ids))) = ([hash, stream], stream);
    }
    let (slices, count) = if slices == 0 { (chunks + 8, 1) } else { (slices, first) };
    // A callback would be one frame more than the verifier allows.
    for index in 0..count {
        let [bytes, len] = read_user::<[u64; 2]>(slices + 16 * index);
        plaintext_sent(stream, bytes, len as u32);
    }
}
