//! The copy of a connection's open request, and the hashes that tell requests apart without parsing them.

use retry_ebpf::hash::mix;
use retry_ebpf::wire::LONG_RANGE;

use crate::connection::Connection;
use crate::global::global;
use crate::kernel::{Step, opaque, repeat};
use crate::segment::{Segment, Source};

/// The most that one segment adds to the copy of a request that it did not start.
pub const LATER_SEGMENT: usize = LONG_RANGE / 2;
/// How much of a request line tells requests apart in the kernel.
pub const LINE_LIMIT: u32 = 256;

impl Connection {
    /// Keeps a copy of the start of a request.
    #[inline(always)]
    pub fn hold<S: Source>(&mut self, segment: &Segment<S>) {
        self.copied = segment.load(&mut self.request) as u32;
        (self.request_bytes, self.lead) = (segment.len, self.copied);
    }

    #[inline(always)]
    pub fn hold_more<S: Source>(&mut self, segment: &Segment<S>) {
        let copied = opaque(self.copied as usize);
        // The verifier bounds an offset and a length each by itself, so the two share the buffer's room.
        if copied <= LONG_RANGE - LATER_SEGMENT
            && self.copied == self.request_bytes
            && let Some(room) = self.request[copied..].first_chunk_mut::<LATER_SEGMENT>()
        {
            self.copied += segment.load(room) as u32;
        }
        self.request_bytes = self.request_bytes.saturating_add(segment.len);
    }

    #[inline(always)]
    pub fn may_have_body(&self) -> bool {
        !matches!(self.request, [b'G', b'E', b'T', ..] | [b'H', b'E', b'A', ..])
    }

    #[inline(always)]
    pub fn line_hash(&self) -> u64 {
        self.hash_of_line(b'\r')
    }

    /// A hash of a request's first segment, where it has no line.
    #[inline(always)]
    pub fn lead_hash(&self) -> u64 {
        self.hash_of_first(self.lead.min(LINE_LIMIT))
    }
}

global! {
    impl Connection {
        pub fn hash_of_first(&self, len: u32) -> u64 {
            let mut words = Words { connection: self, len, hash: len.into() };
            repeat(len.div_ceil(8), &mut words);
            words.hash
        }

        /// A hash of the request line, up to its end or to the first `end`.
        pub fn hash_of_line(&self, end: u8) -> u64 {
            let mut line = Line { connection: self, hash: 1, end };
            repeat(self.copied.min(LINE_LIMIT), &mut line);
            line.hash
        }
    }
}

struct Line<'a> {
    connection: &'a Connection,
    hash: u64,
    end: u8,
}

impl Step for Line<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let byte = self.connection.request[opaque(round) % LINE_LIMIT as usize];
        self.hash = mix(self.hash, byte.into());
        byte != b'\r' && byte != self.end
    }
}

struct Words<'a> {
    connection: &'a Connection,
    len: u32,
    hash: u64,
}

impl Step for Words<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let Some(word) = self.connection.request.as_chunks().0.get(opaque(round)) else { return false };
        let unused_bits = (8 * round as u32 + 8).saturating_sub(self.len) * 8;
        self.hash = mix(self.hash, u64::from_le_bytes(*word) << (unused_bits % 64));
        true
    }
}
