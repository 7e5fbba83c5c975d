//! The first release's pieces, which can name only its protocols.

use super::{Content, Definition, Origin, Tapped, dns, http2, mysql, postgres, redis};

/// What a tapped connection speaks. [`Definition::ALL`] has the later protocols too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// RESP, the protocol of Redis.
    Redis,
    /// PostgreSQL's frontend and backend protocol.
    Postgres,
    /// MySQL's client and server protocol.
    Mysql,
    /// HTTP/2, and gRPC over it.
    Http2,
    /// DNS over TCP, where each message follows its length.
    Dns,
    /// DNS over UDP, with one message in each datagram.
    DnsDatagrams,
}

/// Something that happened on a tapped connection.
#[derive(Clone, Debug)]
pub struct Piece<'a> {
    /// An id that all pieces of one connection share.
    pub connection: u64,
    /// What the probes have recognised it to speak.
    pub protocol: Protocol,
    /// Whose connection it is, and when this happened.
    pub origin: Origin,
    /// How many pieces of bytes the client and the peer have had, with this one.
    pub sequences: [u16; 2],
    /// The connection's start was not seen.
    pub is_joined: bool,
    /// Bytes, or an ending.
    pub content: Content<'a>,
}

impl From<Protocol> for &'static Definition {
    fn from(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Redis => &redis::DEFINITION,
            Protocol::Postgres => &postgres::DEFINITION,
            Protocol::Mysql => &mysql::DEFINITION,
            Protocol::Http2 => &http2::DEFINITION,
            Protocol::Dns => &dns::DEFINITION,
            Protocol::DnsDatagrams => &dns::DATAGRAMS,
        }
    }
}

impl<'a> From<&Piece<'a>> for Tapped<'a> {
    fn from(piece: &Piece<'a>) -> Self {
        let Piece { connection, protocol, origin, sequences, is_joined, content } = piece.clone();
        Self { connection, protocol: protocol.into(), origin, sequences, is_joined, content }
    }
}
