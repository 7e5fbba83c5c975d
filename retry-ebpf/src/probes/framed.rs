//! Connections in a framed protocol: which turns are tapped, and the pieces that user space gets of those.
//!
//! A quiet turn costs a copy of its requests and a look at each message's head. It sends nothing.

use retry_ebpf::MILLISECOND;
use retry_ebpf::dialogue::{Courier, Dialogue, HEAD, Side, mark};
use retry_ebpf::exchange::{Ending, Transition, state};
use retry_ebpf::hash::mix;
use retry_ebpf::wire::{PieceEvent, dialect, kind, outcome, piece};

use crate::callers::Via;
use crate::connection::{ANY_REQUEST, Connection, NEXT_REQUESTS};
use crate::global::{global, global_on_segment};
use crate::kernel::{Step, repeat};
use crate::segment::{Bytes, Segment, Source};
use crate::stream::Stream;
use crate::{following, outstanding, ring};

/// A segment of 64 KiB with more units than this has no usual ones.
const MOST_UNITS: u32 = 32 * 1024;
/// Turns that are tapped after a failure, whatever they ask. A transaction is retried from its start.
const COMMAND_TURNS: u64 = 4;
const TRANSACTION_TURNS: u64 = 16;
/// A client that asks again after this much silence may have given up on its last command.
const LONG_SILENCE: u64 = 100 * MILLISECOND;

impl Stream {
    #[inline(always)]
    pub fn before_request<S: Source>(&mut self, segment: &Segment<S>, in_caller: bool, now: u64) {
        let silence = now.saturating_sub(self.connection.exchange.active_at);
        if self.dialogue.abandons_requests() && self.dialogue.is_awaiting() && silence >= LONG_SILENCE {
            self.tap();
        }
        let Self { connection, dialogue, .. } = self;
        let starts = dialogue.is_between_requests() && connection.exchange.ask(now, dialogue.is_unused());
        if (starts || connection.flow.pid == 0) && in_caller {
            if dialogue.is_always_tapped() {
                following::heed_user_space(connection.flow.pid, now);
            }
            let via = if dialogue.has_writer() { Via::Helper } else { Via::Direct };
            connection.assign(via, now);
        }
        (connection.exchange.active_at, connection.held_at) = (now, now);
        if dialogue.is_always_tapped() {
            if dialogue.is_between_turns() {
                dialogue.begin_turn(true);
            }
        } else if dialogue.is_between_turns() {
            connection.hold(segment);
            dialogue.begin_turn((connection.exchange.first && dialogue.is_tapped) || connection.is_turn_wanted(now));
        } else {
            connection.hold_more(segment);
        }
    }

    #[inline(always)]
    fn walk<S: Source, const PEER: bool>(&mut self, segment: &Segment<S>, now: u64) -> u32 {
        let side = if PEER { Side::Peer } else { Side::Client };
        self.dialogue.begin_segment(side, segment.len);
        let mut walk = Walk::<S, PEER> { stream: self, segment: *segment, now };
        repeat(MOST_UNITS, &mut walk);
        self.dialogue.marks(side)
    }

    #[inline(always)]
    pub fn after_answers(&mut self, marks: u32, now: u64) {
        if marks & mark::SUSPECT != 0 {
            self.pay_for_retries(now);
        }
        if self.dialogue.served > 0 && !self.connection.count_served(self.dialogue.served, now, true) {
            self.connection.send_served(self.dialogue.served, now);
        }
        self.connection.exchange.active_at = now;
    }

    #[inline(always)]
    pub fn end_dialogue(&mut self, cause: Ending, change: &Transition) {
        let (dialogue, is_last) = (&self.dialogue, change.to != state::CLOSE_WAIT);
        // A check that the server is up leaves when it is asked to log in.
        let has_left = dialogue.is_challenged && cause.outcome == outcome::TIMEOUT;
        let is_turned_away = dialogue.may_be_turned_away()
            && cause.outcome != outcome::TIMEOUT
            && self.connection.exchange.is_recent(cause.at);
        if (is_turned_away || (dialogue.is_awaiting() && !has_left)) && !dialogue.is_always_tapped() {
            self.tap();
            self.pay_for_retries(cause.at);
        }
        let dialogue = &self.dialogue;
        if dialogue.is_known {
            let flags = (piece::LAST * u16::from(is_last))
                | (piece::TURN * u16::from(!dialogue.is_tapped))
                | (piece::HEARD * u16::from(dialogue.is_heard || has_left))
                | (piece::TURNED_AWAY * u16::from(is_turned_away));
            self.send_ending(cause.at, cause.code, cause.outcome, flags);
        }
        if is_last {
            // A connection that only logged in was an attempt all the same.
            if !self.dialogue.is_tapped && self.dialogue.is_unused() {
                self.connection.count_served(1, cause.at, false);
            }
            self.dialogue.dialect = dialect::OVER;
        }
    }
}

global_on_segment! {
    impl Stream {
        /// Gives the marks that it came across.
        pub fn walk_sent<S: Source>(&mut self, segment: &Segment<S>, now: u64) -> u32 {
            self.walk::<S, false>(segment, now)
        }

        pub fn walk_received<S: Source>(&mut self, segment: &Segment<S>, now: u64) -> u32 {
            self.walk::<S, true>(segment, now)
        }
    }
}

global! {
    impl Stream {
        pub fn send_ending(&self, at: u64, code: u16, outcome: u8, flags: u16) {
            ring::send_piece(self.connection.flow.pid, &self.connection.caller, &Segment::EMPTY, |event| {
                describe(event, &self.connection, &self.dialogue, flags, at);
                (event.outcome, event.code) = (outcome, code as u8);
            });
        }

        pub fn tap(&mut self) {
            let now = self.connection.held_at;
            self.dialogue.tap(&mut Sender { connection: &self.connection, segment: &Segment::EMPTY, now });
        }

        fn pay_for_retries(&self, now: u64) {
            let (connection, peer) = (&self.connection, self.connection.peer_hash());
            let turns = if self.dialogue.may_be_in_transaction() { TRANSACTION_TURNS } else { COMMAND_TURNS };
            connection.note_trouble(now);
            outstanding::grant(connection.flow.pid, mix(peer, connection.lead_hash()), 1, now);
            outstanding::grant(connection.flow.pid, mix(peer, NEXT_REQUESTS), turns, now);
            if connection.exchange.first {
                outstanding::grant(connection.flow.pid, mix(peer, ANY_REQUEST), 1, now);
            }
        }
    }
}

struct Walk<'a, S, const PEER: bool> {
    stream: &'a mut Stream,
    segment: Segment<S>,
    now: u64,
}

impl<S: Source, const PEER: bool> Step for Walk<'_, S, PEER> {
    #[inline(always)]
    fn step(&mut self, _: usize) -> bool {
        let mut courier = Sender { connection: &self.stream.connection, segment: &self.segment, now: self.now };
        self.stream.dialogue.step::<PEER>(&mut courier)
    }
}

struct Sender<'a, S> {
    connection: &'a Connection,
    segment: &'a Segment<S>,
    now: u64,
}

impl<S: Source> Courier for Sender<'_, S> {
    #[inline(always)]
    fn read(&mut self, at: u32, into: &mut [u8; HEAD], len: u32) {
        self.segment.part(at, len).load(into);
    }

    #[inline(always)]
    fn forward(&mut self, dialogue: &mut Dialogue, side: Side) {
        let cursor = &dialogue.cursors[side as usize];
        let range = self.segment.part(cursor.range_from, cursor.range_len);
        let flags =
            side as u16 | (piece::CUT * u16::from(cursor.is_cut)) | (piece::ALIGNED * u16::from(cursor.is_aligned));
        send(self.connection, dialogue, &range, flags, self.now);
    }

    #[inline(always)]
    fn forward_head(&mut self, dialogue: &mut Dialogue, side: Side, len: u32) {
        let head = Segment::of(&dialogue.cursors[side as usize].head, len);
        send(self.connection, dialogue, &head, side as u16 | piece::ALIGNED, self.now);
    }

    #[inline(always)]
    fn catch_up(&mut self, dialogue: &mut Dialogue) {
        let connection = self.connection;
        let is_incomplete = connection.copied < connection.request_bytes || dialogue.is_mid_request();
        let flags = (piece::CUT | piece::INCOMPLETE) * u16::from(is_incomplete);
        send(connection, dialogue, &Segment::of(&connection.request, connection.copied), flags, connection.held_at);
    }
}

#[inline(never)]
pub fn send<S: Bytes>(connection: &Connection, dialogue: &mut Dialogue, bytes: &Segment<S>, flags: u16, at: u64) {
    let from_peer = flags & piece::FROM_PEER != 0;
    let starts_turn = !from_peer && core::mem::take(&mut dialogue.starts_turn);
    let [client, peer] = &mut dialogue.cursors;
    let count = if from_peer { &mut peer.sequence } else { &mut client.sequence };
    (*count, dialogue.is_known) = (count.wrapping_add(1), true);
    ring::send_piece(connection.flow.pid, &connection.caller, bytes, |event| {
        describe(
            event,
            connection,
            dialogue,
            flags | (piece::TURN * u16::from(starts_turn)) | (piece::UNBROKEN * u16::from(dialogue.follows_tap)),
            at,
        );
    });
}

#[inline(always)]
pub fn describe(event: &mut PieceEvent, connection: &Connection, dialogue: &Dialogue, flags: u16, at: u64) {
    (event.kind, event.dialect, event.outcome, event.code) = (kind::PIECE, dialogue.dialect, 0, 0);
    event.flags =
        flags | (piece::FIRST * u16::from(connection.exchange.first)) | (piece::JOINED * u16::from(dialogue.is_joined));
    event.sequences = [dialogue.cursors[0].sequence, dialogue.cursors[1].sequence];
    (event.descriptors, event.site) = (connection.descriptors, connection.site);
    event.answered = dialogue.answered_in_turn();
    (event.pid, event.tid, event.connection) = (connection.flow.pid, connection.tid, connection.id);
    (event.start, event.at, event.peer, event.pauses) =
        (connection.exchange.start, at, connection.flow.peer, connection.pauses);
}
