//! Follows a connection whose protocol is made of framed messages, reading only each message's first 16 bytes.
//!
//! That is enough to count requests and answers, and to tell "plainly fine" from "look at this". A *turn* runs from one
//! moment with nothing unanswered to the next. It is either quiet, and only counted, or *tapped*: its messages go to
//! user space, which alone says what they mean. A suspect answer taps a quiet turn from its start.

pub mod dialects;
pub mod recognise;
pub mod records;

use self::records::Records;
use crate::wire::PIECE_ROOM;

/// How many bytes are read at the start of each unit.
pub const HEAD: usize = 16;
const EMPTY_STRING: &[u8] = b"$0\r\n\r\n";
/// A tap that has had this many answers with no suspect one closes, even if its turn goes on.
const PATIENCE: u32 = 256;

/// What a walk over one segment came across.
pub mod mark {
    /// An answer may be a failure, so the turn is tapped.
    pub const SUSPECT: u32 = 1;
    /// The bytes are not what the protocol allows here.
    pub const LOST: u32 = 2;
    /// What follows is encrypted.
    pub const SECURED: u32 = 4;
    /// Nothing that follows is a request or an answer.
    pub const OVER: u32 = 8;
    /// A request shows that its turn has to be tapped.
    pub const WANTED: u32 = 1 << 16;
}

/// Who sent a segment. It is the index into [`Dialogue::cursors`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The observed process, which connected.
    Client = 0,
    /// The server that it connected to.
    Peer = 1,
}

/// Where a walk reads from, and sends to.
pub trait Courier {
    /// Copies `len` bytes from this place in the segment.
    fn read(&mut self, at: u32, into: &mut [u8; HEAD], len: u32);
    /// Sends the cursor's range of the segment.
    fn forward(&mut self, dialogue: &mut Dialogue, side: Side);
    /// Sends the first `len` bytes of the cursor's head, which came in an earlier segment.
    fn forward_head(&mut self, dialogue: &mut Dialogue, side: Side, len: u32);
    /// Sends what the client has said in this turn.
    fn catch_up(&mut self, dialogue: &mut Dialogue);
}

/// A place in one direction's bytes. A *unit* is a message, or one element of a Redis message.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct Cursor {
    /// The start of the unit. The verifier bounds an offset and a length each by itself, hence the double room.
    pub head: [u8; 2 * HEAD],
    /// Bytes of `head` that came in earlier segments.
    stashed: u32,
    /// Bytes of the unit, and units of the message, that are still to come.
    left: u32,
    units: u32,
    /// Bytes of the message that are still to be forwarded.
    wanted: u32,
    /// What `wanted` will be after this unit, which is left out. An empty string is forwarded in its place.
    wanted_later: u32,
    at: u32,
    len: u32,
    /// Where in the segment the bytes to forward start.
    pub range_from: u32,
    /// How many bytes are to be forwarded. Zero for none.
    pub range_len: u32,
    /// Pieces sent so far.
    pub sequence: u16,
    /// The bits of [`mark`] that this segment has set so far, and the protocol's own above them.
    pub marks: u32,
    /// The range starts with a unit.
    pub is_aligned: bool,
    /// The range ends in a message that is cut short.
    pub is_cut: bool,
    in_line: bool,
    /// The next unit is the second of its message.
    is_second: bool,
}

/// All that the probes keep of one connection's messages.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dialogue {
    /// The client's and the peer's.
    pub cursors: [Cursor; 2],
    /// Used only where the dialect is TLS.
    pub records: Records,
    /// A bit for each HTTP/2 stream whose first DATA frame is still to come.
    bodies: u64,
    /// Each direction writes only its own count, since the two can run at once.
    asked: u32,
    answered: u32,
    /// How many of the first requests were the handshake, which is no attempt of its own.
    greetings: u32,
    answered_before_turn: u32,
    patience: u32,
    /// Quiet answers in the last segment.
    pub served: u32,
    /// One of [`dialect`](crate::wire::dialect), or the number of another of the [`dialects`].
    pub dialect: u8,
    /// This turn's messages go to user space.
    pub is_tapped: bool,
    /// User space has been sent something of it.
    pub is_known: bool,
    /// It was joined midway.
    pub is_joined: bool,
    /// The next piece from the client starts a turn.
    pub starts_turn: bool,
    /// The turn before this one was tapped.
    pub follows_tap: bool,
    /// Part of an answer has come.
    pub is_heard: bool,
    has_spoken: bool,
    is_logging_in: bool,
    /// A PostgreSQL request has begun, and its Sync has not come.
    is_asking: bool,
    /// The turn prepared a statement, and goes on so that its text is at hand when it is run.
    is_preparing: bool,
    is_negotiating: bool,
    is_extended: bool,
    /// The client has said goodbye.
    is_parting: bool,
    /// It is over with the next answer.
    is_last: bool,
    has_columns: bool,
    /// The peer has spoken last in a login, so it is the client that has to go on.
    pub is_challenged: bool,
    /// The Redis reply that is passing answers an `EXEC`.
    is_in_exec: bool,
    /// The Redis command that is passing may take a job off a queue.
    is_popping: bool,
    /// It belongs to a job queue's worker, so every turn is tapped.
    is_worker: bool,
    /// The number of the latest `EXEC` among the requests.
    exec: u32,
}

impl Cursor {
    #[inline(always)]
    fn is_between_messages(&self) -> bool {
        self.left == 0 && self.stashed == 0 && self.units == 0 && !self.in_line
    }

    /// Passes over bytes that were never seen. False if that may have hidden something.
    #[inline(always)]
    pub fn skip(&mut self, bytes: u32) -> bool {
        let is_harmless = bytes <= self.left && self.wanted == 0;
        self.left = self.left.saturating_sub(bytes);
        is_harmless
    }
}

impl Dialogue {
    /// A connection on which no protocol has been recognised.
    // SAFETY: every field is an integer or a bool, or made of them.
    pub const NONE: Self = unsafe { core::mem::zeroed() };

    /// Whether a request has begun and has no whole answer yet.
    #[inline(always)]
    pub fn is_awaiting(&self) -> bool {
        self.asked != self.answered || self.is_asking
    }

    /// Whether the client's next bytes are a request of their own, and not the rest of one or of a login.
    #[inline(always)]
    pub fn is_between_requests(&self) -> bool {
        self.cursors[0].is_between_messages() && !self.is_logging_in && !self.is_asking
    }

    /// Whether the client's next bytes start a turn.
    #[inline(always)]
    pub fn is_between_turns(&self) -> bool {
        let is_answered = !self.is_awaiting() || (!self.is_pipelined() && self.is_heard);
        !self.has_spoken
            || (self.is_between_requests() && is_answered && !self.is_preparing && !self.is_always_tapped())
    }

    /// Whether nothing but a handshake has been asked.
    #[inline(always)]
    pub fn is_unused(&self) -> bool {
        self.asked == self.greetings && !self.is_joined && !self.is_asking
    }

    /// Whether a close by the peer could be a refusal: nothing has been asked, and the client has not said goodbye.
    #[inline(always)]
    pub fn may_be_turned_away(&self) -> bool {
        self.is_unused() && !self.is_parting
    }

    /// How many answers have come since the turn began.
    #[inline(always)]
    pub fn answered_in_turn(&self) -> u32 {
        self.answered.wrapping_sub(self.answered_before_turn)
    }

    /// Whether both sides have sent only whole messages.
    #[inline(always)]
    pub fn is_between_messages(&self) -> bool {
        let is_clear = |it: &Cursor| it.is_between_messages() && it.wanted_later == 0;
        is_clear(&self.cursors[0]) & is_clear(&self.cursors[1])
    }

    /// Whether the client has sent only part of a message.
    #[inline(always)]
    pub fn is_mid_request(&self) -> bool {
        !self.cursors[0].is_between_messages()
    }

    /// Starts a turn, quiet or tapped. What earlier turns asked counts as answered.
    #[inline(always)]
    pub fn begin_turn(&mut self, is_tapped: bool) {
        if self.has_spoken {
            self.answered = self.asked;
        }
        (self.has_spoken, self.answered_before_turn, self.patience) = (true, self.answered, PATIENCE);
        (self.starts_turn, self.follows_tap) = (true, self.is_tapped);
        self.is_tapped = is_tapped || self.is_always_tapped() || self.is_worker;
    }

    /// Sends this turn to user space from its start. A tap that is open already stays open for longer.
    #[inline(always)]
    pub fn tap(&mut self, courier: &mut impl Courier) {
        self.patience = PATIENCE;
        if !self.is_tapped {
            (self.is_tapped, self.starts_turn) = (true, true);
            courier.catch_up(self);
        }
    }

    /// Call this, and then `step` until it says false.
    #[inline(always)]
    pub fn begin_segment(&mut self, side: Side, len: u32) {
        let cursor = &mut self.cursors[side as usize];
        (cursor.at, cursor.len, cursor.marks, cursor.range_len) = (0, len, 0, 0);
        self.is_challenged = side == Side::Peer && self.is_logging_in;
        if side == Side::Peer {
            self.served = 0;
        }
    }

    /// What the walk over this side's segment came across, with [`mark::LOST`] if it stopped short for no known reason.
    #[inline(always)]
    pub fn marks(&self, side: Side) -> u32 {
        let cursor = &self.cursors[side as usize];
        // A walk that stops early has met more units than it may take.
        cursor.marks
            | if cursor.at < cursor.len && cursor.marks & (mark::SECURED | mark::OVER) == 0 { mark::LOST } else { 0 }
    }

    /// Passes one unit, or as much of it as the segment holds.
    #[inline(always)]
    pub fn step<const PEER: bool>(&mut self, courier: &mut impl Courier) -> bool {
        let side = if PEER { Side::Peer } else { Side::Client };
        let Cursor { left, stashed, .. } = &self.cursors[side as usize];
        let is_aligned = *left == 0 && *stashed == 0;
        if *left == 0 {
            self.begin_unit::<PEER>(courier);
        }
        let cursor = &mut self.cursors[side as usize];
        let stops = cursor.marks & (mark::LOST | mark::SECURED | mark::OVER) != 0;
        let mut passed = cursor.left.min(cursor.len - cursor.at);
        let taken = passed.min(cursor.wanted).min(PIECE_ROOM as u32 - cursor.range_len);
        if cursor.range_len == 0 {
            (cursor.range_from, cursor.is_aligned) = (cursor.at, is_aligned);
        }
        (cursor.range_len, cursor.wanted) = (cursor.range_len + taken, cursor.wanted - taken);
        if cursor.wanted > 0 {
            passed = taken;
        }
        cursor.is_cut = taken > 0 && cursor.wanted == 0 && (cursor.left > taken || cursor.units > 0 || cursor.in_line);
        (cursor.at, cursor.left) = (cursor.at + passed, cursor.left - passed);
        let goes_on = cursor.at < cursor.len && !stops;
        if cursor.range_len > 0 && (cursor.is_cut || taken == 0 || !goes_on || cursor.range_len == PIECE_ROOM as u32) {
            courier.forward(self, side);
            self.cursors[side as usize].range_len = 0;
        }
        goes_on
    }

    /// Never inlined, so that the verifier forgets which of its many ways it took.
    #[inline(never)]
    fn begin_unit<const PEER: bool>(&mut self, courier: &mut impl Courier) {
        let side = if PEER { Side::Peer } else { Side::Client };
        let cursor = &mut self.cursors[side as usize];
        if PEER && cursor.wanted_later > 0 {
            cursor.wanted = core::mem::take(&mut cursor.wanted_later);
            cursor.head[..EMPTY_STRING.len()].copy_from_slice(EMPTY_STRING);
            courier.forward_head(self, side, EMPTY_STRING.len() as u32);
        }
        let cursor = &mut self.cursors[side as usize];
        let stashed = cursor.stashed % HEAD as u32;
        if stashed == 0 {
            cursor.head[..HEAD].fill(0);
        }
        let fresh = (HEAD as u32 - stashed).min(cursor.len - cursor.at);
        if let Some(room) = cursor.head[stashed as usize..].first_chunk_mut() {
            courier.read(cursor.at, room, fresh);
        }
        self.measure::<PEER>();
        let cursor = &mut self.cursors[side as usize];
        let seen = cursor.stashed + (HEAD as u32 - cursor.stashed).min(cursor.len - cursor.at);
        if seen < cursor.left.min(HEAD as u32) {
            (cursor.stashed, cursor.left, cursor.at) = (seen, 0, cursor.len);
            return;
        }
        let is_suspect = self.note::<PEER>();
        if PEER && is_suspect {
            self.cursors[side as usize].marks |= mark::SUSPECT;
            self.tap(courier);
        }
        self.count_answer::<PEER>();
        let cursor = &mut self.cursors[side as usize];
        let stashed = core::mem::take(&mut cursor.stashed);
        cursor.left = cursor.left.saturating_sub(stashed);
        cursor.wanted *= u32::from(self.is_tapped);
        if stashed > 0 && cursor.wanted > 0 {
            courier.forward_head(self, side, stashed);
        }
    }

    /// This follows the tap, so that a suspect answer is not among those that user space is told to pass over.
    #[inline(always)]
    fn count_answer<const PEER: bool>(&mut self) {
        let cursor = &mut self.cursors[1];
        if !PEER || cursor.marks & dialects::ANSWER == 0 {
            return;
        }
        cursor.marks ^= dialects::ANSWER | (mark::OVER * u32::from(self.is_last));
        self.patience = self.patience.saturating_sub(1);
        self.is_tapped &= self.patience > 0;
        self.answered = self.answered.wrapping_add(1);
        (self.is_heard, self.is_logging_in, self.has_columns, self.is_challenged) = (false, false, false, false);
        self.served += u32::from(!self.is_tapped && self.answered.wrapping_sub(self.greetings) as i32 > 0);
    }
}

#[cfg(test)]
mod tests;
