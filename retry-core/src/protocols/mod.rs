//! What the bytes of a request and its reply mean. Bytes go no further than here: what leaves is a keyed hash, a verb,
//! and a path with nothing private in it.

mod amqp;
mod conversation;
mod definition;
mod dns;
mod exchanges;
mod failures;
mod fingerprint;
mod grpc;
mod headers;
mod hpack;
pub mod http1;
mod http2;
mod in_body;
mod jobs;
mod json;
mod kafka;
mod listener;
mod mentions;
mod mongodb;
mod mqtt;
mod mysql;
mod operation;
mod postgres;
mod redis;
mod released;
mod replies;
mod search;
mod sql;
mod success_filter;
mod throttling;
mod tls;
mod volatile;

pub use self::conversation::SHORTEST_TIMEOUT;
pub use self::definition::Definition;
use self::exchanges::Exchanges;
pub use self::exchanges::Origin;
pub use self::fingerprint::Fingerprinter;
pub use self::listener::Listener;
pub use self::released::{Piece, Protocol};
pub use self::replies::HeldReplies;
use crate::model::Failure;

impl Definition {
    /// Every protocol whose connections are tapped. HTTP/1 is not: see [`http1`].
    pub const ALL: &[&Self] = &[
        &redis::DEFINITION,
        &postgres::DEFINITION,
        &mysql::DEFINITION,
        &http2::DEFINITION,
        &dns::DEFINITION,
        &dns::DATAGRAMS,
        &amqp::DEFINITION,
        &mqtt::DEFINITION,
        &mongodb::DEFINITION,
        &kafka::DEFINITION,
    ];
}

/// Which end of a connection sent some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The observed process, which connected.
    Client,
    /// The server that it connected to.
    Peer,
}

/// Something that happened on a tapped connection.
#[derive(Clone, Debug)]
pub struct Tapped<'a> {
    /// An id that all pieces of one connection share.
    pub connection: u64,
    /// What the probes have recognised it to speak.
    pub protocol: &'static Definition,
    /// Whose connection it is, and when this happened.
    pub origin: Origin,
    /// How many pieces of bytes the client and the peer have had, with this one.
    pub sequences: [u16; 2],
    /// The connection's start was not seen.
    pub is_joined: bool,
    /// Bytes, or an ending.
    pub content: Content<'a>,
}

/// What a piece of a tapped connection tells.
#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    /// Messages that do not matter may have been left out, whole.
    Bytes {
        /// Who sent them.
        side: Side,
        /// What was sent, in plaintext.
        bytes: &'a [u8],
        /// Its last message stops short, and the next piece starts another.
        is_cut: bool,
        /// It starts with a message.
        is_aligned: bool,
        /// Set where they start a turn.
        turn: Option<Turn>,
    },
    /// The connection has ended, or the probes have lost track of it.
    End(End),
}

/// Nothing that was asked before these bytes is still open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turn {
    /// How many of their requests have already been answered, and counted.
    pub answered: u32,
    /// More was asked than they show.
    pub is_incomplete: bool,
    /// The turn before it was seen too.
    pub is_unbroken: bool,
}

/// How a connection, or the probes' view of it, ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct End {
    /// What it means for requests that are still open. None if the probes have only lost track.
    pub cause: Option<Failure>,
    /// Nothing more will come, so the connection can be forgotten.
    pub is_last: bool,
    /// The probes have counted all that happened since the last piece.
    pub was_quiet: bool,
    /// Part of an answer had come.
    pub is_heard: bool,
    /// The peer dropped the connection right after its handshake.
    pub is_turned_away: bool,
}

/// Never empty.
#[derive(Clone, Copy)]
struct Message<'a> {
    side: Side,
    bytes: &'a [u8],
    is_whole: bool,
}

/// What a protocol's file provides.
trait Grammar: Send {
    /// The length of the first message, once it can be told.
    fn frame(&self, side: Side, bytes: &[u8]) -> Option<usize>;
    fn read(&mut self, message: Message, exchanges: &mut Exchanges);
    /// The connection is seen from its start.
    fn begin(&mut self, _: &mut Exchanges) {}
    fn begin_turn(&mut self) {}
    /// No more will be seen of a request that has begun.
    fn cut_off(&mut self, _: &mut Exchanges) {}
    /// Messages have passed unseen.
    fn lose_track(&mut self) {}
    /// Roughly, in bytes.
    fn weight(&self) -> usize {
        0
    }
}

impl Side {
    fn other(self) -> Self {
        if self == Self::Client { Self::Peer } else { Self::Client }
    }
}
