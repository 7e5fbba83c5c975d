//! What the probes know of each framed protocol: how to tell it, how long its units are, and what their first bytes mean
//! for the count of requests and answers. Each is one file, and one line in the list below.

use super::{Cursor, Dialogue, HEAD};

/// The unit ends the answer to the oldest open request.
pub(super) const ANSWER: u32 = 16;
/// How much of a request is forwarded, and of an error.
const REQUEST: u32 = 4096;
const ERROR: u32 = 256;
const LONGEST_UNIT: u32 = 1 << 30;

/// The start of a segment on a connection whose protocol is not yet known.
pub(super) struct Opening<'a> {
    pub head: &'a [u8; HEAD],
    pub len: u32,
    /// Otherwise the connection's start was not seen.
    pub is_first: bool,
}

trait Dialect {
    /// Its pieces carry this, and its grammar in `retry-core` has the same.
    const NUMBER: u8;
    /// A unit's head does not show a failure, so user space judges every answer.
    const IS_ALWAYS_TAPPED: bool = false;
    /// The client may ask before its last request is answered.
    const IS_PIPELINED: bool = true;
    /// Some clients give up on a request and keep the connection.
    const ABANDONS_REQUESTS: bool = false;
    /// Go's client writes from another goroutine than the one that waits.
    const HAS_WRITER: bool = false;

    /// Whether the client's bytes are in this protocol. If so, it may prepare the dialogue.
    fn is_spoken(opening: &Opening, dialogue: &mut Dialogue) -> bool;

    /// The same for a peer that speaks first.
    #[inline(always)]
    fn is_greeting(_: &Opening, _: &mut Dialogue) -> bool {
        false
    }

    /// Prepares the dialogue of the plaintext, where the protocol has itself turned to TLS.
    #[inline(always)]
    fn resume(_: &mut Dialogue) {}

    /// The unit's length. With too little of the head, that is more than there is of it.
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32;

    /// Takes note of a unit whose head is all there, and says whether it is a suspect answer.
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool;

    /// Whether the last answer may be part of a transaction.
    #[inline(always)]
    fn may_be_in_transaction(_: &Dialogue) -> bool {
        true
    }
}

macro_rules! dialects {
    ($($module:ident::$dialect:ident,)*) => {
        /// Each dialect's number and name.
        pub const ALL: &[(u8, &str)] = &[$(($module::$dialect::NUMBER, stringify!($module)),)*];

        const ALWAYS_TAPPED: u32 = 0 $(| ($module::$dialect::IS_ALWAYS_TAPPED as u32) << $module::$dialect::NUMBER)*;
        const UNPIPELINED: u32 = 0 $(| (!$module::$dialect::IS_PIPELINED as u32) << $module::$dialect::NUMBER)*;
        const ABANDONING: u32 = 0 $(| ($module::$dialect::ABANDONS_REQUESTS as u32) << $module::$dialect::NUMBER)*;
        const WITH_WRITER: u32 = 0 $(| ($module::$dialect::HAS_WRITER as u32) << $module::$dialect::NUMBER)*;

        impl Dialogue {
            /// Says whether some dialect is spoken.
            #[inline(always)]
            pub(super) fn hear_client(&mut self, opening: &Opening) -> bool {
                $(if $module::$dialect::is_spoken(opening, self) {
                    self.dialect = $module::$dialect::NUMBER;
                    return true;
                })*
                false
            }

            #[inline(always)]
            pub(super) fn hear_peer(&mut self, opening: &Opening) {
                $(if $module::$dialect::is_greeting(opening, self) {
                    return self.dialect = $module::$dialect::NUMBER;
                })*
            }

            /// Prepares the dialogue of a connection's plaintext, given what was spoken before TLS began.
            #[inline(always)]
            pub fn resume(&mut self, cleartext: u8) {
                $(if cleartext == $module::$dialect::NUMBER {
                    $module::$dialect::resume(self);
                })*
            }

            /// Whether the last answer was to a statement, or ended a transaction.
            #[inline(always)]
            pub fn may_be_in_transaction(&self) -> bool {
                true $(&& (self.dialect != $module::$dialect::NUMBER || $module::$dialect::may_be_in_transaction(self)))*
            }

            #[inline(never)]
            pub(super) fn measure<const PEER: bool>(&mut self) {
                self.cursors[usize::from(PEER)].left = match self.dialect {
                    $($module::$dialect::NUMBER => $module::$dialect::measure::<PEER>(self),)*
                    _ => 1,
                };
            }

            #[inline(never)]
            pub(super) fn note<const PEER: bool>(&mut self) -> bool {
                match self.dialect {
                    $($module::$dialect::NUMBER => $module::$dialect::note::<PEER>(self),)*
                    _ => false,
                }
            }
        }
    };
}

dialects! {
    redis::Redis,
    postgres::Postgres,
    http2::Http2,
    dns::Dns,
    mysql::Mysql,
    tls::Tls,
    amqp::Amqp,
    mqtt::Mqtt,
    mongodb::Mongodb,
    kafka::Kafka,
}

// rustfmt does not look into a macro for modules.
mod amqp;
mod dns;
mod http2;
mod kafka;
mod mongodb;
mod mqtt;
mod mysql;
mod postgres;
mod redis;
mod tls;

impl Opening<'_> {
    /// A big-endian number.
    #[inline(always)]
    fn word(&self, at: usize) -> u32 {
        u32::from_be_bytes([self.head[at], self.head[at + 1], self.head[at + 2], self.head[at + 3]])
    }
}

impl Cursor {
    /// A big-endian number in the head.
    #[inline(always)]
    pub(super) fn number(&self, at: usize, bytes: usize) -> u32 {
        self.head[at..at + bytes].iter().fold(0, |number, &byte| number << 8 | u32::from(byte))
    }
}

impl Dialogue {
    #[inline(always)]
    fn is_among(&self, dialects: u32) -> bool {
        dialects >> (self.dialect % 32) & 1 != 0
    }

    /// Whether the probes cannot judge its answers at all, as in HTTP/2 and DNS.
    #[inline(always)]
    pub fn is_always_tapped(&self) -> bool {
        self.is_among(ALWAYS_TAPPED)
    }

    #[inline(always)]
    pub(super) fn is_pipelined(&self) -> bool {
        !self.is_among(UNPIPELINED)
    }

    /// Whether a client may give up on a request and keep the connection.
    #[inline(always)]
    pub fn abandons_requests(&self) -> bool {
        self.is_among(ABANDONING)
    }

    /// Whether Go's client writes from another goroutine than the one that waits.
    #[inline(always)]
    pub fn has_writer(&self) -> bool {
        self.is_among(WITH_WRITER)
    }

    #[inline(always)]
    fn ask(&mut self) {
        self.asked = self.asked.wrapping_add(1);
    }
}
