//! What TLS gives away without its keys: each record's type and length, and alerts that come before encryption.
//!
//! TLS 1.3 disguises the rest of its handshake, its session tickets and its alerts as data. Their lengths tell them apart.

use super::{Cursor, mark};
use crate::exchange::{Ending, Exchange, Transition, state};
use crate::wire::outcome;

const CHANGE_CIPHER: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;
/// The description of an alert that is encrypted.
const UNREADABLE: u8 = 255;
/// Stands for an answer to a ClientHello that is not TLS at all.
const NOT_TLS: u8 = 254;
/// Two bytes, a type and a tag. Java pads each record by 16.
const ALERT_LEN: u32 = 19;
const PADDED_ALERT_LEN: u32 = 35;
const TICKET_LENS: core::ops::RangeInclusive<u32> = 60..=600;
const OPENSSL_TICKET_REMAINDER: u32 = 10;
/// A shorter record may be an acknowledgement or a goodbye, which expects no answer.
const SHORTEST_REQUEST: u32 = 64;

const ALERTED: u32 = 1 << 8;
/// A cursor's mark: the client has finished its handshake.
pub const ESTABLISHED: u32 = 1 << 9;
const PARTING: u32 = 1 << 10;
const SPOKE: u32 = 1 << 11;
const EARNEST: u32 = 1 << 12;
const DOUBTED: u32 = 1 << 13;
/// A cursor's mark: a session ticket came, and [`Records::ticket_len`] is its length.
pub const TICKET: u32 = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Party {
    Neither = 0,
    Client,
    Peer,
    /// The peer closed without a word.
    Fin,
}

/// What the records so far say of one TLS connection.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Records {
    /// When a record came that is either the answer or the first of two tickets.
    doubted_at: u64,
    parted_at: u64,
    doubted_len: u32,
    /// The length of this peer's tickets, where it is known.
    pub ticket_len: u32,
    /// Who sent the first of the latest records, if those look like alerts.
    parted: Party,
    alert: u8,
    tickets: u8,
    /// The handshake is over, or the connection was joined after it.
    pub is_established: bool,
    /// The client has not read all that the peer sent. The caller sets it, where [`Records::is_in_doubt`] says so.
    pub has_unread: bool,
    has_changed_cipher: bool,
    has_heard: bool,
    /// The client's Finished is still to come, behind its certificate.
    is_proving: bool,
    expects_tickets: bool,
    /// The client has been asked for a certificate, and the peer has said nothing since.
    awaits_verdict: bool,
    /// The client has sent a request or a goodbye.
    has_spoken: bool,
}

/// The alert that goes with a result of OpenSSL's check of a certificate. Zero if that found no fault.
#[inline(always)]
pub fn alert_for(verdict: i32) -> u8 {
    match verdict {
        0 => 0,
        // certificate_expired, certificate_revoked, unknown_ca and bad_certificate
        10 => 45,
        23 => 44,
        2 | 18..=21 => 48,
        _ => 42,
    }
}

impl Records {
    #[inline(always)]
    pub(super) fn join(&mut self) {
        self.is_established = true;
    }

    #[inline(always)]
    pub(super) fn note<const PEER: bool>(&mut self, cursor: &mut Cursor) {
        const FATAL: u8 = 2;
        let ([kind, major, _, _, _, level, description, ..], len) = (cursor.head, cursor.left.saturating_sub(5));
        let is_first_heard = PEER && !core::mem::replace(&mut self.has_heard, true) && !self.is_established;
        let marks = match kind {
            _ if is_first_heard && (major != 3 || !(CHANGE_CIPHER..=DATA).contains(&kind)) => {
                self.alerted(NOT_TLS) | mark::OVER
            }
            _ if major != 3 => mark::LOST,
            ALERT if len == 2 && level == FATAL => self.alerted(description),
            ALERT => PARTING,
            DATA if PEER => self.peer_data(len),
            DATA => self.client_data(len, &mut cursor.marks),
            CHANGE_CIPHER | HANDSHAKE if PEER => 0,
            CHANGE_CIPHER => {
                self.has_changed_cipher = true;
                0
            }
            // The Finished of TLS 1.2. A second ClientHello is longer.
            HANDSHAKE if self.has_changed_cipher && len <= 80 && !self.is_established => {
                self.is_established = true;
                ESTABLISHED
            }
            HANDSHAKE => 0,
            _ => mark::LOST,
        };
        cursor.marks |= marks;
        self.has_spoken |= !PEER && marks & (SPOKE | PARTING) != 0;
        if marks & SPOKE != 0 {
            (self.parted, cursor.marks) = (Party::Neither, cursor.marks & !PARTING);
        }
    }

    #[inline(always)]
    fn alerted(&mut self, description: u8) -> u32 {
        self.alert = description;
        ALERTED
    }

    #[inline(always)]
    fn client_data(&mut self, len: u32, earlier: &mut u32) -> u32 {
        let (is_alert, is_finished) = (matches!(len, ALERT_LEN | PADDED_ALERT_LEN), matches!(len, 53 | 69 | 85));
        match (self.is_established, is_alert) {
            // Early data.
            (false, _) if !self.has_heard => 0,
            (false, true) => self.alerted(UNREADABLE),
            (false, false) => {
                (self.is_established, self.expects_tickets, self.is_proving) = (true, true, !is_finished);
                self.awaits_verdict = !is_finished;
                ESTABLISHED
            }
            (true, true) => PARTING,
            _ if self.is_proving && is_finished => {
                (self.is_proving, self.has_spoken, *earlier) = (false, false, *earlier & !(SPOKE | EARNEST));
                ESTABLISHED
            }
            _ => SPOKE | (EARNEST * u32::from(len >= SHORTEST_REQUEST)),
        }
    }

    /// Most servers send two tickets of one length. A resumed session gets one, which may be a few blocks off.
    #[inline(always)]
    fn peer_data(&mut self, len: u32) -> u32 {
        self.is_proving = false;
        if !self.is_established {
            return 0;
        }
        // In TLS 1.3 a server judges the client's certificate only after the client's handshake is over.
        let is_verdict = core::mem::take(&mut self.awaits_verdict) && self.parted == Party::Neither;
        if len == ALERT_LEN {
            return if is_verdict { self.alerted(UNREADABLE) } else { PARTING };
        }
        let off_by = len.abs_diff(self.ticket_len);
        let is_as_before =
            self.doubted_len == 0 && (off_by == 0 || self.tickets == 0 && off_by <= 48 && off_by.is_multiple_of(16));
        if self.expects_tickets && TICKET_LENS.contains(&len) {
            if len == self.doubted_len || is_as_before {
                self.tickets += 1 + u8::from(len == self.doubted_len);
                (self.ticket_len, self.doubted_len, self.doubted_at) = (len, 0, 0);
                self.expects_tickets = self.tickets < 2;
                return TICKET;
            }
            if self.doubted_len == 0 && self.tickets == 0 {
                self.doubted_len = len;
                return DOUBTED;
            }
        }
        (self.expects_tickets, self.doubted_len, self.doubted_at) = (false, 0, 0);
        SPOKE
    }

    /// Whether the client has said nothing since its handshake, not even goodbye.
    #[inline(always)]
    pub fn is_unspoken(&self) -> bool {
        !self.has_spoken
    }

    /// Whether `sent` needs `has_unread` to be set.
    #[inline(always)]
    pub fn is_in_doubt(&self) -> bool {
        self.doubted_at != 0
    }

    /// What the client's records end. A client that reads a doubted record and then speaks has had its answer.
    #[inline(always)]
    pub fn sent(&mut self, marks: u32, exchange: &mut Exchange, now: u64) -> Option<Ending> {
        if marks & ESTABLISHED != 0 {
            exchange.rest(now);
        }
        if marks & SPOKE != 0 && self.is_in_doubt() && !self.has_unread {
            (self.expects_tickets, self.doubted_len) = (false, 0);
            return exchange.received(core::mem::take(&mut self.doubted_at), 0);
        }
        self.alerts(marks, Party::Client, exchange, now)
    }

    /// Whether the client's records hold a request, and if so whether it surely expects an answer.
    #[inline(always)]
    pub fn request(marks: u32) -> Option<bool> {
        (marks & SPOKE != 0).then_some(marks & EARNEST != 0)
    }

    /// What the peer's records end, given their marks. None if no attempt ends.
    #[inline(always)]
    pub fn received(&mut self, marks: u32, exchange: &mut Exchange, now: u64) -> Option<Ending> {
        if marks & DOUBTED != 0 && self.doubted_len != 0 && exchange.is_awaiting() {
            self.doubted_at = now;
        }
        let alerted = self.alerts(marks, Party::Peer, exchange, now);
        if marks & SPOKE != 0 && exchange.is_awaiting() { exchange.received(now, 0) } else { alerted }
    }

    #[inline(always)]
    fn alerts(&mut self, marks: u32, party: Party, exchange: &mut Exchange, now: u64) -> Option<Ending> {
        if marks & PARTING != 0 && self.parted == Party::Neither {
            (self.parted, self.parted_at) = (party, now);
        }
        if marks & ALERTED == 0 {
            return None;
        }
        exchange.end(Ending { at: now, code: self.alert.into(), outcome: outcome::ALERT })
    }

    /// A change as the stream of plaintext should take it. None if its reader may not have read all that came before.
    #[inline(always)]
    pub fn for_plaintext(&mut self, change: &Transition, exchange: &Exchange, has_unread: bool) -> Option<Transition> {
        self.note_fin(change);
        let is_peers = change.to == state::CLOSE_WAIT || (change.to == state::CLOSE && change.error != 0);
        let is_unanswered = exchange.is_awaiting() && self.doubted_at == 0;
        match self.parted {
            Party::Client => Some(Transition { to: state::FIN_WAIT1, abandoned: true, ..*change }),
            _ if is_peers && !is_unanswered && (has_unread || change.to == state::CLOSE_WAIT) => None,
            Party::Peer if !is_peers => Some(Transition { to: state::LAST_ACK, read_to_end: true, ..*change }),
            _ => Some(*change),
        }
    }

    /// Whoever said goodbye first is the one who left, whichever FIN came first.
    #[inline(always)]
    pub fn changed(&mut self, change: &Transition, exchange: &mut Exchange) -> Option<Ending> {
        self.note_fin(change);
        // A reset discards what was not yet sent, such as a second ticket.
        let was_ticket = change.error != 0 && self.doubted_len % 16 == OPENSSL_TICKET_REMAINDER;
        match self.parted {
            _ if change.to == state::ESTABLISHED => exchange.changed(change),
            _ if self.is_in_doubt() && !was_ticket => {
                exchange.end(Ending { at: self.doubted_at, code: 0, outcome: outcome::SUCCESS })
            }
            Party::Neither | Party::Fin => exchange.changed(change),
            party => exchange.parted(party == Party::Client, self.parted_at),
        }
    }

    #[inline(always)]
    fn note_fin(&mut self, change: &Transition) {
        if change.to == state::CLOSE_WAIT && self.parted == Party::Neither {
            self.parted = Party::Fin;
        }
    }
}
