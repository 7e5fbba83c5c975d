//! What stands before a connection's first real answer: a proxy's greeting, interim replies and upgrades. And the rest of
//! a failure's head, where that does not fit into the attempt's event.
//!
//! A reply from 200 to 399 costs none of this, unless its request may fail inside a 200.

use retry_ebpf::SECOND;
use retry_ebpf::dialogue::{HEAD, recognise};
use retry_ebpf::exchange::Ending;
use retry_ebpf::heads::{Heads, Kind};
use retry_ebpf::proxies::{self, Reply, Socks};
use retry_ebpf::wire::{LONG_RANGE, PIECE_ROOM, dialect, outcome, piece};

use crate::callers::NOBODY;
use crate::global::{global, global_on_segment};
use crate::kernel::{Slots, Step, repeat};
use crate::segment::{Segment, Source};
use crate::stream::{NO_ENDING, OK, Stream};
use crate::{framed, ring};

/// Enough for 64 KiB of heads in one segment.
const MOST_STEPS: u32 = 8192;
const MOST_PIECES: u32 = 5;
const LONGEST_PROXY_LINE: u32 = 107;
/// A WebSocket that has lasted this long was not turned away.
const WORKS_AFTER: u64 = 2 * SECOND;
const DROP_REMEMBERED: u64 = 600 * SECOND;
const CLOSE_FRAME: u8 = 0x88;

/// By peer: when it last dropped a WebSocket.
static DROPPED_AT: Slots<u64, 1024> = Slots::new(0);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Handshake {
    pub heads: Heads,
    socks: Socks,
    has_begun: bool,
    /// The upgrade has succeeded, and no message has come yet.
    pub is_websocket: bool,
    is_closed_by_client: bool,
}

impl Handshake {
    pub const NONE: Self = Self {
        heads: Heads::NONE,
        socks: Socks::None,
        has_begun: false,
        is_websocket: false,
        is_closed_by_client: false,
    };

    /// Whether the peer's bytes are wanted although no attempt is open.
    #[inline(always)]
    pub fn is_in_failure(&self) -> bool {
        self.heads.kind == Kind::Failure
    }
}

#[inline(always)]
fn skip<S: Source>(segment: &mut Segment<S>, bytes: u32) {
    *segment = segment.part(bytes, segment.len.saturating_sub(bytes));
}

#[inline(always)]
fn success(at: u64) -> Ending {
    Ending { at, code: 0, outcome: outcome::SUCCESS }
}

impl Stream {
    /// Takes off what the client says to a proxy, or on a WebSocket.
    #[inline(always)]
    pub fn sent_handshake<S: Source>(&mut self, segment: &mut Segment<S>, now: u64) {
        let handshake = &self.handshake;
        if !handshake.has_begun || handshake.socks != Socks::None || handshake.is_websocket {
            skip(segment, self.greet(segment, now));
        }
    }

    /// Takes off the peer's bytes that are not yet its answer. If they end the attempt, none are left.
    #[inline(always)]
    pub fn received_handshake<S: Source>(&mut self, segment: &mut Segment<S>, status: u16, now: u64) -> Ending {
        let (handshake, connection) = (&self.handshake, &self.connection);
        let is_answer = connection.exchange.http && connection.exchange.is_awaiting();
        if handshake.socks != Socks::None {
            return self.socks_replied(segment, now);
        }
        if handshake.is_websocket {
            return self.first_frame(segment, now);
        }
        if handshake.heads.kind == Kind::Plain {
            let is_suspect = is_answer && status == OK && connection.may_fail_in_body();
            if !(is_suspect || is_answer && Heads::is_needed(status, connection.is_connect())) {
                return NO_ENDING;
            }
            self.handshake.heads.is_suspect = is_suspect;
        }
        self.read_heads(segment);
        let Heads { kind, at, starts_at, is_ended, .. } = self.handshake.heads;
        skip(segment, if kind == Kind::Failure { starts_at } else { at });
        if kind == Kind::Failure || !is_ended {
            return NO_ENDING;
        }
        (self.handshake.heads, self.connection.exchange.active_at) = (Heads::NONE, now);
        match kind {
            // A `CONNECT` that has been failing recovers here. Its tunnel opens once that has been told.
            Kind::Tunnel if self.connection.may_be_a_retry(now) => {
                (self.handshake.heads.kind, segment.len) = (Kind::Tunnel, 0);
                return success(now);
            }
            Kind::Tunnel => self.open_tunnel(now),
            Kind::Http2 => self.upgrade_to_http2(),
            Kind::WebSocket => {
                self.handshake.is_websocket = true;
                return self.first_frame(segment, now);
            }
            _ => {
                (self.dialogue.dialect, segment.len) = (dialect::OVER, 0);
                return success(now);
            }
        }
        NO_ENDING
    }

    /// Call this once the segment's ending, if it has one, has been told.
    #[inline(always)]
    pub fn after_reply<S: Source>(&mut self, segment: &Segment<S>, has_ended: bool, now: u64) {
        if self.handshake.heads.kind == Kind::Tunnel && has_ended {
            self.open_tunnel(now);
        } else if self.handshake.is_in_failure() {
            let (wanted, sent) = (self.handshake.heads.take_wanted(), LONG_RANGE as u32 * u32::from(has_ended));
            self.send_rest(&segment.part(sent, wanted.saturating_sub(sent)), now);
        }
    }

    #[inline(always)]
    fn open_tunnel(&mut self, now: u64) {
        self.connection.exchange.tunnel(now);
        self.connection.forget_request();
        self.handshake = Handshake::NONE;
    }

    #[inline(always)]
    fn socks_replied<S: Source>(&mut self, segment: &mut Segment<S>, now: u64) -> Ending {
        match self.handshake.socks.replied(&segment.head().0, segment.len) {
            Reply::Other => {}
            Reply::Step => segment.len = 0,
            Reply::Granted(len) => {
                skip(segment, len);
                self.open_tunnel(now);
            }
            Reply::Refused(code) => {
                (self.dialogue.dialect, segment.len) = (dialect::OVER, 0);
                return Ending { at: now, code, outcome: outcome::ERRNO };
            }
        }
        NO_ENDING
    }

    /// A WebSocket counts as served at once, since it may stay quiet for hours. Only where its peer has been dropping them
    /// does the verdict wait for the first message.
    #[inline(always)]
    fn first_frame<S: Source>(&mut self, segment: &mut Segment<S>, now: u64) -> Ending {
        const CONTROL: u8 = 0x08;
        let ([kind, len, ..], rest) = (segment.head().0, core::mem::take(&mut segment.len));
        if kind == CLOSE_FRAME {
            return self.websocket_ends(Ending { at: now, code: 0, outcome: outcome::CLOSED });
        }
        if rest > 0 && (kind & CONTROL == 0 || rest > 2 + u32::from(len)) {
            return self.websocket_ends(success(now));
        }
        let dropped_at = *DROPPED_AT.slot(self.connection.peer_hash());
        let is_new = self.connection.exchange.active_at == now;
        if is_new && (dropped_at == 0 || now.saturating_sub(dropped_at) > DROP_REMEMBERED) {
            self.connection.is_counted = true;
            return success(now);
        }
        if now.saturating_sub(self.connection.exchange.active_at) < WORKS_AFTER {
            return NO_ENDING;
        }
        self.websocket_ends(success(now))
    }

    #[inline(always)]
    fn websocket_ends(&mut self, ending: Ending) -> Ending {
        let is_dropped = matches!(ending.outcome, outcome::CLOSED | outcome::ERRNO)
            && !self.handshake.is_closed_by_client
            && ending.at.saturating_sub(self.connection.exchange.active_at) < WORKS_AFTER;
        self.dialogue.dialect = dialect::OVER;
        *DROPPED_AT.slot(self.connection.peer_hash()) = ending.at * u64::from(is_dropped);
        match (is_dropped, self.connection.is_counted) {
            (true, _) => ending,
            (false, true) => NO_ENDING,
            (false, false) => success(ending.at),
        }
    }

    /// What the end of the connection means, given what it would mean for a request.
    #[inline(always)]
    pub fn ended_handshake(&mut self, ending: Ending) -> Option<Ending> {
        let ending = if self.handshake.is_websocket { self.websocket_ends(ending) } else { ending };
        (ending.outcome != NO_ENDING.outcome).then_some(ending)
    }
}

global! {
    impl Stream {
        /// The request that asked for the upgrade is answered on the first stream.
        fn upgrade_to_http2(&mut self) {
            let Self { connection, dialogue, .. } = self;
            dialogue.expect_http2_preface();
            dialogue.begin_turn(true);
            let request = Segment::of(&connection.request, connection.copied);
            framed::send(connection, dialogue, &request, piece::CUT | piece::ALIGNED, connection.exchange.start);
            connection.exchange.http = false;
        }
    }
}

global_on_segment! {
    impl Stream {
        fn read_heads<S: Source>(&mut self, segment: &Segment<S>) {
            self.handshake.heads.begin_segment(segment.len);
            repeat(MOST_STEPS, &mut Lines { stream: self, segment });
        }

        fn send_rest<S: Source>(&mut self, rest: &Segment<S>, now: u64) {
            let pieces = rest.len.div_ceil(PIECE_ROOM as u32).min(MOST_PIECES);
            repeat(pieces, &mut Rest { stream: self, rest: *rest, now });
        }

        /// Says how many of the bytes are for a proxy or a WebSocket.
        fn greet<S: Source>(&mut self, segment: &Segment<S>, now: u64) -> u32 {
            let (handshake, head) = (&mut self.handshake, segment.head().0);
            let mut header = 0;
            if !core::mem::replace(&mut handshake.has_begun, true) && self.connection.exchange.is_unused() {
                handshake.socks = Socks::offered(&head, segment.len);
                handshake.heads.at = proxies::proxy_header_len(&head);
                if proxies::is_proxy_line(&head) {
                    let mut line = ProxyLine { segment, end: &mut handshake.heads.at };
                    repeat(LONGEST_PROXY_LINE.div_ceil(HEAD as u32), &mut line);
                }
                header = handshake.heads.at;
            }
            if handshake.is_websocket {
                handshake.is_closed_by_client |= head[0] == CLOSE_FRAME;
            } else if handshake.socks != Socks::None {
                self.connection.exchange.sent(now, false);
            } else {
                return header;
            }
            segment.len
        }
    }
}

struct ProxyLine<'a, S> {
    segment: &'a Segment<S>,
    end: &'a mut u32,
}

impl<S: Source> Step for ProxyLine<'_, S> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let at = (round * HEAD) as u32;
        let line = recognise::line_len(&self.segment.part(at, self.segment.len.saturating_sub(at)).head().0);
        *self.end = if line == 0 { 0 } else { at + line };
        line == 0
    }
}

struct Lines<'a, S> {
    stream: &'a mut Stream,
    segment: &'a Segment<S>,
}

impl<S: Source> Step for Lines<'_, S> {
    #[inline(always)]
    fn step(&mut self, _: usize) -> bool {
        let (is_connect, heads) = (self.stream.connection.is_connect(), &mut self.stream.handshake.heads);
        heads.step(&self.segment.part(heads.at, self.segment.len.saturating_sub(heads.at)).head().0, is_connect)
    }
}

struct Rest<'a, S> {
    stream: &'a Stream,
    rest: Segment<S>,
    now: u64,
}

impl<S: Source> Step for Rest<'_, S> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let (Stream { connection, dialogue, .. }, at) = (self.stream, (round * PIECE_ROOM) as u32);
        ring::send_piece(connection.flow.pid, &NOBODY, &self.rest.part(at, self.rest.len.wrapping_sub(at)), |event| {
            framed::describe(event, connection, dialogue, piece::FROM_PEER, self.now);
        });
        true
    }
}
