//! How an attempt on a client's TCP socket ends, judged from who spoke last and how the connection closed.

use crate::wire::outcome;
use crate::{MILLISECOND, SECOND, errno};

/// The kernel's TCP states.
#[expect(missing_docs, reason = "each is the kernel's `TCP_` constant of that name")]
pub mod state {
    pub const ESTABLISHED: u32 = 1;
    pub const SYN_SENT: u32 = 2;
    pub const SYN_RECV: u32 = 3;
    pub const FIN_WAIT1: u32 = 4;
    pub const FIN_WAIT2: u32 = 5;
    pub const CLOSE: u32 = 7;
    pub const CLOSE_WAIT: u32 = 8;
    pub const LAST_ACK: u32 = 9;
}

/// A connection left unused for this long was a spare, so its first attempt starts with the request.
const SPARE_AFTER: u64 = 20 * MILLISECOND;
/// A peer that drops an unused connection later than this is reaping idle ones, not turning the client away.
const TURNED_AWAY_WITHIN: u64 = SECOND;
/// A client that leaves sooner than this was not waiting for an answer.
const SHORTEST_TIMEOUT: u64 = 10 * MILLISECOND;
/// The same where the protocol is unknown, and may have no answers at all.
const SHORTEST_OPAQUE_TIMEOUT: u64 = 100 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Phase {
    /// No attempt is open. This is the zeroed state.
    Settled = 0,
    Connecting,
    Connected,
    Awaiting,
    /// Nothing more on this connection is an attempt.
    Over,
}

/// The attempt that is open on one connection, if any. Times are `CLOCK_MONOTONIC` nanoseconds.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Exchange {
    /// When the latest attempt started.
    pub start: u64,
    /// When the handshake ended or the client last sent.
    pub active_at: u64,
    /// When the first side closed its half.
    half_closed_at: u64,
    phase: Phase,
    /// The latest request was HTTP/1.
    pub http: bool,
    /// The open attempt is the one that made the connection.
    pub first: bool,
    /// Something came that may have been the answer, or have shared its segment.
    heard: bool,
    /// The open request is no mere goodbye or acknowledgement.
    pub is_earnest: bool,
    is_adopted: bool,
}

/// A change of TCP state, with what the socket says at that moment.
#[derive(Clone, Copy)]
pub struct Transition {
    /// When it changed, in `CLOCK_MONOTONIC` nanoseconds.
    pub now: u64,
    /// The [`state`] that it left.
    pub from: u32,
    /// The [`state`] that it entered.
    pub to: u32,
    /// The socket's pending error number, or zero.
    pub error: u16,
    /// What ICMP said while the kernel kept trying.
    pub soft_error: u16,
    /// The socket got as far as a source port.
    pub bound: bool,
    /// The client can no longer read: it called `close`, not just `shutdown`.
    pub abandoned: bool,
    /// The client read up to the peer's FIN, so it was looking for an answer.
    pub read_to_end: bool,
}

/// How an attempt ended.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub struct Ending {
    /// When, in `CLOCK_MONOTONIC` nanoseconds. It may be earlier than the event that showed it.
    pub at: u64,
    /// The error number, status or alert that goes with `outcome`, or zero.
    pub code: u16,
    /// One of [`outcome`].
    pub outcome: u8,
}

#[inline(always)]
const fn ending(outcome: u8, at: u64) -> Option<Ending> {
    Some(Ending { at, code: 0, outcome })
}

#[inline(always)]
const fn failed(error: u16, at: u64) -> Option<Ending> {
    // EPIPE is a reset that answers a request sent after the peer's FIN.
    if error == errno::EPIPE {
        ending(outcome::CLOSED, at)
    } else {
        Some(Ending { at, code: error, outcome: outcome::ERRNO })
    }
}

/// What the client's bytes are to the attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Sent {
    /// A request that carries on the attempt begun by `connect`.
    FirstRequest,
    /// A request that starts an attempt now.
    NewAttempt,
    /// They go on with the request that is open.
    MoreOfRequest,
    /// They belong to no attempt.
    Nothing,
}

impl Exchange {
    /// No attempt is open, and nothing has been seen.
    // SAFETY: every field is an integer, a bool, or an enum whose zero is named.
    pub const NONE: Self = unsafe { core::mem::zeroed() };

    /// Starts a connection's first attempt, and forgets all that came before.
    #[inline(always)]
    pub fn connect(&mut self, now: u64) {
        *self = Self { start: now, active_at: now, phase: Phase::Connecting, first: true, ..Self::NONE };
    }

    /// Takes up a connection that was made before the probes were there, or of which they have lost track.
    #[inline(always)]
    pub fn adopt(&mut self) {
        *self = Self { is_adopted: true, ..Self::NONE };
    }

    /// Whether the client's next bytes may show a protocol whose start was not seen.
    #[inline(always)]
    pub fn may_join(&self) -> bool {
        self.is_adopted && !self.http
    }

    /// Whether nothing has been asked on a connection whose start was seen.
    #[inline(always)]
    pub fn is_unused(&self) -> bool {
        matches!(self.phase, Phase::Connecting | Phase::Connected)
    }

    /// Whether the client has spoken, and the attempt is still open.
    #[inline(always)]
    pub fn is_awaiting(&self) -> bool {
        self.phase == Phase::Awaiting
    }

    /// The client starts a TLS handshake, which is part of the first attempt that it makes under TLS.
    #[inline(always)]
    pub fn shake_hands(&mut self, now: u64) {
        if !self.is_unused() {
            self.start = now;
        }
        (self.phase, self.active_at, self.http, self.heard, self.first) = (Phase::Awaiting, now, false, false, true);
    }

    /// A handshake is done, and the attempt goes on with the first request.
    #[inline(always)]
    pub fn rest(&mut self, now: u64) {
        if self.is_open() {
            (self.phase, self.active_at, self.heard, self.is_earnest) = (Phase::Connected, now, false, false);
        }
    }

    /// A proxy has connected the client to its origin, and the attempt goes on as if the connection were new.
    #[inline(always)]
    pub fn tunnel(&mut self, now: u64) {
        *self = Self { start: self.start, active_at: now, phase: Phase::Connected, first: true, ..Self::NONE };
    }

    /// The peer has said something, and the attempt stays open to see what follows.
    #[inline(always)]
    pub fn hear(&mut self, now: u64) {
        (self.phase, self.active_at, self.heard) = (Phase::Awaiting, now, true);
    }

    /// For a framed protocol: the client sends between requests. Says whether that starts an attempt, as it does unless
    /// it follows right on the connection's handshake.
    #[inline(always)]
    pub fn ask(&mut self, now: u64, is_unused: bool) -> bool {
        self.first = is_unused;
        let starts = !is_unused || now.saturating_sub(self.active_at) >= SPARE_AFTER;
        if starts {
            self.start = now;
        }
        starts
    }

    /// Ends the open attempt, and with it the connection.
    #[inline(always)]
    pub fn end(&mut self, ending: Ending) -> Option<Ending> {
        let was_open = self.is_open();
        self.phase = Phase::Over;
        was_open.then_some(ending)
    }

    /// Ends the open attempt, given who said goodbye first and when.
    #[inline(always)]
    pub fn parted(&mut self, by_client: bool, at: u64) -> Option<Ending> {
        let is_unanswered = self.is_awaiting() && (self.first || self.is_earnest) && !self.heard;
        let outcome = match by_client {
            true if is_unanswered && at.saturating_sub(self.active_at) >= SHORTEST_OPAQUE_TIMEOUT => outcome::TIMEOUT,
            false if is_unanswered || (self.is_unused() && self.is_recent(at)) => outcome::CLOSED,
            _ => outcome::SUCCESS,
        };
        self.end(Ending { at, code: 0, outcome })
    }

    /// Whether a close at this moment is a response to what was last said.
    #[inline(always)]
    pub fn is_recent(&self, now: u64) -> bool {
        now.saturating_sub(self.active_at) < TURNED_AWAY_WITHIN
    }

    /// For a framed protocol: what this change would mean for any request that is still open.
    #[inline(always)]
    pub fn cause(&self, change: &Transition) -> Option<Ending> {
        let has_waited = change.now.saturating_sub(self.active_at) >= SHORTEST_OPAQUE_TIMEOUT;
        match change.to {
            state::CLOSE_WAIT | state::LAST_ACK => ending(outcome::CLOSED, change.now),
            state::FIN_WAIT1 if change.abandoned || has_waited => ending(outcome::TIMEOUT, change.now),
            state::CLOSE if change.error != 0 => failed(change.error, change.now),
            state::CLOSE if change.abandoned || change.from == state::ESTABLISHED => {
                ending(outcome::TIMEOUT, change.now)
            }
            state::CLOSE => ending(outcome::CLOSED, change.now),
            _ => None,
        }
    }

    /// Whether bytes from the peer would end an attempt.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Connecting | Phase::Connected | Phase::Awaiting)
    }

    /// Whether TCP's handshake is still under way.
    #[inline(always)]
    pub fn is_connecting(&self) -> bool {
        self.phase == Phase::Connecting
    }

    /// Whether the client's next bytes may be the start of a request or of a handshake.
    #[inline(always)]
    pub fn is_between_requests(&self) -> bool {
        self.phase != Phase::Over && (self.phase != Phase::Awaiting || self.heard)
    }

    /// Whether the client's next bytes may be the start of an HTTP request.
    #[inline(always)]
    pub fn may_start_http(&self) -> bool {
        match self.phase {
            Phase::Connecting | Phase::Connected => true,
            // One that was taken up in the middle of a request shows its protocol with the next.
            Phase::Settled => self.http || self.is_adopted,
            Phase::Awaiting => self.heard,
            Phase::Over => false,
        }
    }

    /// The client sent bytes. `starts_http` says that they begin an HTTP/1 request.
    #[inline(always)]
    pub fn sent(&mut self, now: u64, starts_http: bool) -> Sent {
        let quiet_for = now.saturating_sub(self.active_at);
        self.active_at = now;
        let sent = match self.phase {
            Phase::Over => return Sent::Nothing,
            Phase::Awaiting if !starts_http => {
                // A client that keeps sending without an answer expects none.
                self.heard |= !self.http && quiet_for >= SHORTEST_OPAQUE_TIMEOUT;
                return Sent::MoreOfRequest;
            }
            // The rest of a body that was answered early.
            Phase::Settled if self.http && !starts_http => return Sent::Nothing,
            Phase::Connected if quiet_for >= SPARE_AFTER => Sent::NewAttempt,
            Phase::Connecting | Phase::Connected => Sent::FirstRequest,
            Phase::Settled | Phase::Awaiting => {
                self.first = false;
                Sent::NewAttempt
            }
        };
        if sent == Sent::NewAttempt {
            self.start = now;
        }
        (self.phase, self.http, self.heard, self.is_earnest) = (Phase::Awaiting, starts_http, false, false);
        sent
    }

    /// The peer sent bytes. `status` is the HTTP status that they start with, or zero.
    #[inline(always)]
    pub fn received(&mut self, now: u64, status: u16) -> Option<Ending> {
        const SWITCHING_PROTOCOLS: u16 = 101;
        if !self.is_open() {
            return None;
        }
        if self.http && (100..200).contains(&status) && status != SWITCHING_PROTOCOLS {
            return None;
        }
        self.phase = if status == SWITCHING_PROTOCOLS { Phase::Over } else { Phase::Settled };
        match status {
            0 if self.http => ending(outcome::UNKNOWN, now),
            400.. => Some(Ending { at: now, code: status, outcome: outcome::STATUS }),
            _ => ending(outcome::SUCCESS, now),
        }
    }

    /// Takes a change of TCP state, and says how it ends the open attempt. None if it ends none.
    #[inline(always)]
    pub fn changed(&mut self, change: &Transition) -> Option<Ending> {
        if self.phase == Phase::Connecting && (change.from, change.to) != (state::SYN_SENT, state::CLOSE) {
            (self.phase, self.active_at) = (Phase::Connected, change.now);
        }
        if matches!(change.to, state::CLOSE_WAIT | state::FIN_WAIT1 | state::LAST_ACK) && self.half_closed_at == 0 {
            self.half_closed_at = change.now;
        }
        let ended = match self.phase {
            Phase::Connecting if change.bound => self.connect_ended(change),
            Phase::Connected => self.unused_ended(change),
            // After a first answer in an unknown protocol, the last bytes sent are as likely a goodbye as a request.
            Phase::Awaiting if self.http || self.first || self.is_earnest => self.request_ended(change),
            _ => None,
        };
        if ended.is_some() {
            self.phase = Phase::Over;
        }
        ended
    }

    #[inline(always)]
    fn connect_ended(&self, change: &Transition) -> Option<Ending> {
        match (change.error, change.soft_error) {
            (0, 0) if change.now.saturating_sub(self.start) < SHORTEST_TIMEOUT => ending(outcome::UNKNOWN, change.now),
            (0, 0) => ending(outcome::TIMEOUT, change.now),
            (0, error) | (error, _) => failed(error, change.now),
        }
    }

    #[inline(always)]
    fn unused_ended(&self, change: &Transition) -> Option<Ending> {
        let dropped_at = if self.half_closed_at == 0 { change.now } else { self.half_closed_at };
        let turned_away = self.is_recent(dropped_at);
        match change.to {
            state::LAST_ACK if turned_away && change.read_to_end => ending(outcome::CLOSED, dropped_at),
            state::CLOSE if turned_away && change.error != 0 => failed(change.error, dropped_at),
            state::FIN_WAIT1 | state::LAST_ACK | state::CLOSE => ending(outcome::SUCCESS, change.now),
            _ => None,
        }
    }

    #[inline(always)]
    fn request_ended(&self, change: &Transition) -> Option<Ending> {
        let Transition { now, to, .. } = *change;
        // A client that half-closes at once is saying "that is all". One that does so later has stopped waiting.
        let half_closed = matches!(change.from, state::FIN_WAIT1 | state::FIN_WAIT2);
        let left_late = half_closed && self.half_closed_at.saturating_sub(self.active_at) >= SHORTEST_OPAQUE_TIMEOUT;
        let unanswered = if self.http { outcome::UNKNOWN } else { outcome::SUCCESS };
        match to {
            state::CLOSE_WAIT if !self.http => None,
            state::FIN_WAIT1 if !change.abandoned => None,
            state::CLOSE_WAIT | state::FIN_WAIT1 | state::LAST_ACK | state::CLOSE if self.heard => {
                ending(unanswered, now)
            }
            state::CLOSE_WAIT => ending(outcome::CLOSED, now),
            state::LAST_ACK if self.http || change.read_to_end => {
                ending(outcome::CLOSED, self.half_closed_at.max(self.active_at))
            }
            state::LAST_ACK => ending(unanswered, now),
            state::CLOSE if left_late => ending(outcome::TIMEOUT, self.half_closed_at),
            state::CLOSE if change.error != 0 => failed(change.error, now),
            state::CLOSE if half_closed && !change.abandoned => {
                ending(if self.http { outcome::CLOSED } else { unanswered }, now)
            }
            state::FIN_WAIT1 | state::CLOSE => {
                let patience = if self.http { SHORTEST_TIMEOUT } else { SHORTEST_OPAQUE_TIMEOUT };
                ending(if now.saturating_sub(self.active_at) < patience { unanswered } else { outcome::TIMEOUT }, now)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests;
