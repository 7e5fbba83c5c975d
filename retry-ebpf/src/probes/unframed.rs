//! Connections that are followed only by who speaks last: HTTP/1, and protocols that are not known.

use retry_ebpf::SECOND;
use retry_ebpf::dialogue::recognise;
use retry_ebpf::exchange::{Ending, Sent, Transition, state};
use retry_ebpf::hash::{BodyHash, mix};
use retry_ebpf::unread::cause;
use retry_ebpf::wire::{Pauses, flag, outcome};

use crate::callers::{self, Via};
use crate::connection::Connection;
use crate::global::global;
use crate::kernel::{Slots, Step, repeat};
use crate::request::LATER_SEGMENT;
use crate::ring;
use crate::segment::{Head, Segment, Source};

/// How much of a retried request is hashed. Its length tells longer ones apart.
const HASH_LIMIT: u32 = 32 * 1024;
const HASH_CHUNK: usize = 16;
const BRIEF_SEGMENTS: u8 = 8;
const BRIEF_TIME: u64 = 5 * SECOND;
const SHAPE_REMEMBERED: u64 = 600 * SECOND;

/// The start of a connection in an unknown protocol, for as long as it is short. Both sides' bytes are in `request`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Brief {
    segments_left: u8,
    peer_spoke_last: bool,
    /// The first attempt has been answered, and is kept open to see whether the peer hangs up.
    is_withheld: bool,
}

/// The last brief exchange that a peer hung up on.
#[repr(C)]
#[derive(Clone, Copy)]
struct Shape {
    key: u64,
    transcript: u64,
    repeats: u64,
    pid: u32,
    tid: u32,
    start: u64,
    end: u64,
    pauses: Pauses,
}

/// By peer and the client's first bytes.
static SHAPES: Slots<Shape, 1024> =
    Slots::new(Shape { key: 0, transcript: 0, repeats: 0, pid: 0, tid: 0, start: 0, end: 0, pauses: Pauses::ZERO });

impl Brief {
    pub const BEGUN: Self = Self { segments_left: BRIEF_SEGMENTS, peer_spoke_last: false, is_withheld: false };

    #[inline(always)]
    pub fn end(&mut self) {
        self.segments_left = 0;
    }
}

impl Connection {
    #[inline(always)]
    pub fn sent_unframed<S: Source>(&mut self, segment: &Segment<S>, starts_http: bool, in_caller: bool, now: u64) {
        let sent = self.exchange.sent(now, starts_http);
        let via = if starts_http { Via::Helper } else { Via::Direct };
        if sent == Sent::NewAttempt && in_caller {
            self.assign(via, now);
        } else if sent == Sent::FirstRequest && in_caller {
            callers::note_first_request(&mut self.caller, via, now);
        }
        if starts_http {
            self.brief = Brief { segments_left: 0, peer_spoke_last: false, is_withheld: false };
            self.hold(segment);
            self.body = BodyHash::ZERO;
            self.hashing_body = self.may_have_body() && self.may_be_a_retry(now);
        } else if sent == Sent::MoreOfRequest && self.exchange.http {
            self.hold_more(segment);
        } else {
            (self.unread, self.sizes) = (cause::PROTOCOL, [segment.len, 0]);
            return self.transcribe(segment, false, now);
        }
        if self.hashing_body {
            let len = segment.len.min(HASH_LIMIT.saturating_sub(self.request_bytes.saturating_sub(segment.len)));
            repeat(len.div_ceil(HASH_CHUNK as u32), &mut Hashing { bytes: segment.part(0, len), hash: &mut self.body });
        }
    }

    #[inline(always)]
    pub fn received_unframed<S: Source>(&mut self, segment: &Segment<S>, head: &Head, now: u64) -> Option<Ending> {
        if self.exchange.http {
            return self.exchange.received(now, recognise::http_status(&head.0));
        }
        self.unread = cause::PROTOCOL;
        self.transcribe(segment, true, now);
        // A recovery is told at once, unless this peer is one that answers and hangs up.
        let may_wait = self.brief.is_withheld || self.last_shape(now).is_some() || !self.is_success_awaited(now);
        if self.brief.segments_left > 0 && may_wait {
            self.brief.is_withheld = true;
            self.exchange.hear(now);
            return None;
        }
        self.brief.end();
        self.exchange.received(now, 0)
    }

    #[inline(always)]
    fn transcribe<S: Source>(&mut self, segment: &Segment<S>, from_peer: bool, now: u64) {
        if self.brief.segments_left == 0 {
            return;
        }
        if self.brief.segments_left == BRIEF_SEGMENTS && !from_peer {
            self.lead = segment.len;
        }
        self.hold_more(segment);
        let is_brief =
            self.request_bytes <= LATER_SEGMENT as u32 && now.saturating_sub(self.exchange.start) < BRIEF_TIME;
        self.brief.segments_left = (self.brief.segments_left - 1) * u8::from(is_brief && self.exchange.first);
        self.brief.peer_spoke_last = from_peer;
    }

    #[inline(always)]
    fn shape_key(&self) -> u64 {
        mix(self.peer_hash(), self.lead_hash())
    }

    #[inline(never)]
    fn last_shape(&self, now: u64) -> Option<&'static mut Shape> {
        let key = self.shape_key();
        Some(SHAPES.slot(key)).filter(|shape| shape.key == key && now.saturating_sub(shape.end) < SHAPE_REMEMBERED)
    }

    #[inline(always)]
    pub fn changed_unframed(&mut self, change: &Transition) -> Option<Ending> {
        let Brief { segments_left, peer_spoke_last, is_withheld } = self.brief;
        let hangs_up = change.from == state::ESTABLISHED && (change.to == state::CLOSE_WAIT || change.error != 0);
        if segments_left > 0
            && peer_spoke_last
            && is_withheld
            && self.exchange.is_open()
            && self.is_dropped(hangs_up, change.now)
        {
            self.exchange.end(Ending { at: change.now, code: 0, outcome: outcome::DROPPED });
            return None;
        }
        if change.to != state::ESTABLISHED {
            self.brief.end();
        }
        self.exchange.changed(change)
    }

    /// For a success: the key of the run of dropped connections that it ends, or zero.
    #[inline(always)]
    pub fn end_drops(&self, now: u64) -> u64 {
        if !self.brief.is_withheld || !self.exchange.first {
            return 0;
        }
        self.last_shape(now).filter(|shape| shape.repeats > 0).map_or(0, |shape| core::mem::take(&mut shape.key))
    }
}

global! {
    impl Connection {
        /// Tells of a brief exchange that ends as the last one did. The first is kept back, and counts as served.
        fn is_dropped(&self, hangs_up: bool, now: u64) -> bool {
            let (key, transcript) = (self.shape_key(), self.hash_of_first(self.copied));
            let shape = SHAPES.slot(key);
            let is_remembered = shape.key == key && now.saturating_sub(shape.end) < SHAPE_REMEMBERED;
            // A client that has read the same refusal may well close before its peer does.
            if !is_remembered || shape.transcript != transcript {
                if hangs_up && self.exchange.is_recent(now) && (!is_remembered || shape.repeats == 0) {
                    let (pid, tid, start, pauses) = (self.flow.pid, self.tid, self.exchange.start, self.pauses);
                    *shape = Shape { key, transcript, repeats: 0, pid, tid, start, end: now, pauses };
                }
                return false;
            }
            let mut event = self.event(&Ending { at: now, code: 0, outcome: outcome::DROPPED });
            (event.flags, event.detail) = (flag::BODY_HASHED, key);
            ring::send(&event, &self.caller);
            if shape.repeats == 0 {
                (event.pid, event.tid, event.pauses) = (shape.pid, shape.tid, shape.pauses);
                (event.start, event.end, event.flags) = (shape.start, shape.end, event.flags | flag::COUNTED);
                ring::send(&event, &callers::NOBODY);
            }
            (shape.repeats, shape.end) = (shape.repeats + 1, now);
            true
        }
    }
}

struct Hashing<'a, S> {
    bytes: Segment<S>,
    hash: &'a mut BodyHash,
}

impl<S: Source> Step for Hashing<'_, S> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let (mut chunk, done) = ([0; HASH_CHUNK], (round * HASH_CHUNK) as u32);
        let len = self.bytes.part(done, self.bytes.len.saturating_sub(done)).load(&mut chunk);
        for (place, byte) in chunk.into_iter().enumerate() {
            // A loop that ends at `len` is one whose bound old verifiers lose.
            if place < crate::kernel::opaque(len) {
                self.hash.push(byte);
            }
        }
        len > 0
    }
}
