//! All that is kept of one client connection, and which part of the probes its bytes go to.

use aya_ebpf::btf_maps::SkStorage;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::btf_map;
use retry_ebpf::dialogue::records::{self, Records};
use retry_ebpf::dialogue::{Dialogue, mark, recognise};
use retry_ebpf::exchange::{Ending, Sent, Transition};
use retry_ebpf::hash::mix;
use retry_ebpf::heads::Heads;
use retry_ebpf::unread::cause;
use retry_ebpf::wire::{Peer, dialect, kind, outcome, piece};

use crate::callers::Via;
use crate::census::{self, Turns};
use crate::connection::{self, Connection};
use crate::global::global;
use crate::handshakes::Handshake;
use crate::kernel::{self, Slots, Typed, now, offset};
use crate::segment::{Head, Segment, Source};
use crate::{diversions, overflow, parked, plaintext};

#[repr(C)]
pub struct Stream {
    pub connection: Connection,
    pub dialogue: Dialogue,
    pub handshake: Handshake,
    /// For each side, the sequence number after its last byte.
    pub passed: [Option<u32>; 2],
    /// The key of the stream of its plaintext, or zero.
    pub plaintext: u64,
    /// What was spoken before TLS began.
    pub cleartext_dialect: u8,
    /// Otherwise it is a stream of plaintext.
    pub is_socket: bool,
    /// It is among those whose number decides whether idle sockets are parked.
    pub is_resident: bool,
    /// How often in a row it was needed again soon after it had been parked.
    pub quick_returns: u8,
    /// For a stream of plaintext: the program has been seen to write to it.
    pub is_written: bool,
    /// For a stream of plaintext: the alert that the library's verdict on the certificate stands for, or zero.
    pub certificate_alert: u8,
    /// For a stream of plaintext: its socket is closing or closed.
    pub is_closed: bool,
    pub turns: Turns,
}

pub const OK: u16 = 200;
pub const NO_ENDING: Ending = Ending { at: 0, code: 0, outcome: 0 };

/// Opaque words, so that the kernel need not understand Rust's description of the type.
type Stored = [u64; size_of::<Stream>().div_ceil(8)];

/// Freed with its socket, so there is never more than one for each live client socket.
#[btf_map]
static STREAMS: SkStorage<Stored> = SkStorage::new();
/// By peer.
static TICKET_LENS: Slots<u32, 4096> = Slots::new(0);

/// An accepted socket inherits its listener's backlog.
#[inline(always)]
pub fn is_client(socket: Typed) -> bool {
    socket.get::<u32>(offset!(sock_max_ack_backlog)) == 0
}

#[inline(always)]
pub fn find(socket: Typed) -> Option<&'static mut Stream> {
    storage(socket, false).or_else(|| parked::restore(socket, || allocate(socket)))
}

#[inline(always)]
pub fn create(socket: Typed) -> Option<&'static mut Stream> {
    let stream = allocate(socket)?;
    stream.open(connection::peer_of(socket.address()));
    if census::is_on() {
        stream.turns.taken = 0;
        diversions::restore(socket, &mut stream.connection.flow.peer);
    }
    Some(stream)
}

/// Frees the stream of a socket that may now lie idle, if there are many.
#[inline(always)]
pub fn rest(stream: &mut Stream, socket: Typed) {
    if stream.park(socket) {
        // SAFETY: the helper is given a map and a socket, and the memory outlives this program run.
        unsafe {
            helper::bpf_sk_storage_delete(core::ptr::from_ref(&STREAMS).cast_mut().cast(), socket.0.cast_mut().cast())
        };
    }
}

#[inline(always)]
fn allocate(socket: Typed) -> Option<&'static mut Stream> {
    let Some(stream) = storage(socket, true) else {
        overflow::count_lost(1);
        return None;
    };
    stream.set_resident(true);
    Some(stream)
}

#[inline(always)]
fn storage(socket: Typed, make: bool) -> Option<&'static mut Stream> {
    // SAFETY: zeros are a valid `Stream`, and `Stored` has its size.
    unsafe { kernel::socket_storage(&STREAMS, socket, make) }
}

impl Stream {
    /// A socket may be connected again after a failure.
    #[inline(always)]
    pub fn open(&mut self, peer: Peer) {
        (self.passed, self.plaintext, self.dialogue.dialect) = ([None; 2], 0, dialect::NONE);
        (self.handshake, self.connection.caller.kind, self.is_socket) = (Handshake::NONE, kind::CALLER, true);
        // SAFETY: the helper takes nothing and cannot fail.
        self.connection.open(mix(mix(1, now()), unsafe { helper::bpf_get_prandom_u32() }.into()), peer);
    }

    #[inline(always)]
    pub fn sent<S: Source>(&mut self, segment: &mut Segment<S>, in_caller: bool) {
        let now = now();
        if self.dialogue.dialect == dialect::NONE {
            self.sent_handshake(segment, now);
        }
        if segment.len == 0 {
            return;
        }
        let may_start_attempt = in_caller && self.may_start_attempt();
        if self.dialogue.dialect == dialect::NONE {
            let starts_http = self.connection.exchange.is_between_requests() && self.recognise_request(segment, now);
            if self.dialogue.dialect == dialect::NONE {
                self.connection.sent_unframed(segment, starts_http, in_caller, now);
            }
        }
        if may_start_attempt {
            self.connection.locate(now);
        }
        match self.dialogue.dialect {
            dialect::NONE | dialect::OVER => return,
            dialect::TLS if S::MAY_BE_RECORDS && self.is_socket && in_caller => plaintext::bind(self, segment, now),
            dialect::TLS => {}
            _ => self.before_request(segment, in_caller, now),
        }
        let marks = self.walk_sent(segment, now);
        if self.dialogue.dialect == dialect::TLS && S::MAY_BE_RECORDS && self.is_socket {
            self.sent_records(marks, segment.len, in_caller, now);
        } else if marks & mark::WANTED != 0 {
            self.tap();
        }
        self.heed(marks);
    }

    #[inline(always)]
    pub fn received<S: Source>(&mut self, segment: &mut Segment<S>) {
        let now = now();
        // An `Option` would leave a register unset, which the verifier refuses to see copied.
        let (mut ending, mut marks) = (NO_ENDING, 0);
        if !self.is_listening() {
            return;
        }
        let mut head = Head([0; _]);
        if self.dialogue.dialect == dialect::NONE {
            let len = segment.len;
            head = segment.head();
            ending = self.received_handshake(segment, recognise::http_status(&head.0), now);
            if segment.len != len {
                head = segment.head();
            }
        }
        self.connection.sizes[1] = segment.len;
        if self.dialogue.dialect == dialect::NONE && segment.len > 0 && self.connection.exchange.is_open() {
            if self.connection.exchange.is_unused() {
                recognise::from_peer(&mut self.dialogue, &head.0, segment.len);
            }
            if self.dialogue.dialect == dialect::NONE {
                ending = self.connection.received_unframed(segment, &head, now).unwrap_or(NO_ENDING);
                // A success that has a status is one whose body has yet to bear it out.
                ending.code |= OK * u16::from(ending.outcome == outcome::SUCCESS && self.handshake.is_in_failure());
            }
        }
        if !matches!(self.dialogue.dialect, dialect::NONE | dialect::OVER) && segment.len > 0 {
            marks = self.walk_received(segment, now);
            if self.dialogue.dialect != dialect::TLS {
                self.after_answers(marks, now);
            } else if S::MAY_BE_RECORDS && self.is_socket {
                ending = self.received_records(marks, now).unwrap_or(NO_ENDING);
            }
        }
        if ending.outcome != NO_ENDING.outcome {
            self.connection.conclude(ending, segment);
        }
        self.after_reply(segment, ending.outcome != NO_ENDING.outcome, now);
        self.heed(marks);
    }

    /// Whether the peer's next bytes may matter.
    #[inline(always)]
    pub fn is_listening(&self) -> bool {
        match self.dialogue.dialect {
            dialect::NONE => self.connection.exchange.is_open() || self.handshake.is_in_failure(),
            dialect => dialect != dialect::OVER,
        }
    }

    #[inline(always)]
    fn may_start_attempt(&self) -> bool {
        match self.dialogue.dialect {
            dialect::OVER => false,
            dialect::NONE | dialect::TLS => self.plaintext == 0 && self.connection.exchange.is_between_requests(),
            _ => self.dialogue.is_always_tapped() || self.dialogue.is_between_requests(),
        }
    }

    /// Says whether the bytes start an HTTP/1 request, and otherwise looks for a framed protocol.
    #[inline(always)]
    fn recognise_request<S: Source>(&mut self, segment: &Segment<S>, now: u64) -> bool {
        let (head, exchange) = (segment.head(), &mut self.connection.exchange);
        if exchange.may_start_http() && recognise::is_http_request(&head.0) {
            self.handshake.heads = Heads::NONE;
            return true;
        }
        recognise::from_client(&mut self.dialogue, &head.0, segment.len, exchange.is_unused(), exchange.may_join());
        if self.dialogue.dialect == dialect::TLS {
            if !self.dialogue.is_joined {
                exchange.shake_hands(now);
            }
            self.connection.brief.end();
            self.dialogue.records.ticket_len = *TICKET_LENS.slot(self.connection.peer_hash());
        }
        false
    }

    #[inline(always)]
    fn sent_records(&mut self, marks: u32, len: u32, in_caller: bool, now: u64) {
        if marks & records::ESTABLISHED != 0 {
            plaintext::establish(self, now);
        }
        if let Some(ending) = self.dialogue.records.sent(marks, &mut self.connection.exchange, now)
            && plaintext::of(self).is_none()
        {
            self.connection.conclude_unread(ending.at, ending.code, ending.outcome);
        }
        let Some(is_earnest) = Records::request(marks) else { return };
        let is_new = self.connection.exchange.sent(now, false) == Sent::NewAttempt;
        (self.connection.unread, self.connection.sizes) = (cause::TLS, [len, 0]);
        if (is_new || self.connection.flow.pid == 0) && in_caller {
            self.connection.assign(Via::Helper, now);
        }
        self.connection.exchange.is_earnest |= is_earnest;
    }

    #[inline(always)]
    fn received_records(&mut self, marks: u32, now: u64) -> Option<Ending> {
        if marks & records::TICKET != 0 {
            *TICKET_LENS.slot(self.connection.peer_hash()) = self.dialogue.records.ticket_len;
        }
        let ending = self.dialogue.records.received(marks, &mut self.connection.exchange, now)?;
        if ending.outcome != outcome::ALERT {
            return plaintext::of(self).is_none().then_some(ending);
        }
        // Only the records show an alert.
        if let Some(plaintext) = plaintext::bound_to(self) {
            plaintext.dialogue.dialect = dialect::OVER;
        }
        Some(ending)
    }

    /// Acts on a walk that has ended the dialogue.
    #[inline(always)]
    fn heed(&mut self, marks: u32) {
        if marks & (mark::LOST | mark::SECURED | mark::OVER) != 0 {
            self.leave_dialogue(marks);
        }
    }

    #[inline(always)]
    pub fn lose_track(&mut self) {
        self.leave_dialogue(mark::LOST);
    }

    /// The socket has changed its state.
    #[inline(always)]
    pub fn changed(&mut self, change: &Transition) -> Option<Ending> {
        match self.dialogue.dialect {
            dialect::NONE => self.connection.changed_unframed(change).and_then(|it| self.ended_handshake(it)),
            dialect::TLS => self.dialogue.records.changed(change, &mut self.connection.exchange),
            dialect::OVER => None,
            _ => {
                if let Some(cause) = self.connection.exchange.cause(change) {
                    self.end_dialogue(cause, change);
                }
                None
            }
        }
    }
}

global! {
    impl Stream {
        fn leave_dialogue(&mut self, marks: u32) {
            if self.dialogue.is_known {
                self.send_ending(now(), 0, outcome::UNKNOWN, piece::LAST);
            }
            if marks & mark::SECURED != 0 {
                self.cleartext_dialect = self.dialogue.dialect;
            } else {
                self.connection.exchange.adopt();
            }
            self.connection.brief.end();
            // SAFETY: zeros are `Dialogue::NONE`.
            unsafe { kernel::clear(&mut self.dialogue) };
            if marks & mark::OVER != 0 {
                self.dialogue.dialect = dialect::OVER;
            }
        }
    }
}
