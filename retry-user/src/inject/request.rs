//! What the responder knows of a request, and of the peer that it is for. It holds hashes and lengths, and no content.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use retry_core::{Address, Target};

use super::fault::Fault;

/// A peer, in terms that hold from one run to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Peer {
    /// A server that has the same address, or Unix socket, in every run.
    Fixed(Address),
    /// A server that the command starts on a port of the kernel's choice: the `nth` such one that a window reaches.
    Passing { address: IpAddr, nth: usize },
}

/// Where a connection was meant to go, in this run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub address: Address,
    pub is_passing: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// The client only connects.
    #[default]
    None,
    Unknown,
    Http,
    Grpc,
    Postgres,
    Mysql,
    Redis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub protocol: Protocol,
    /// Safe to show, such as `GET /orders/*` or `UPDATE`.
    pub operation: Option<Arc<str>>,
    /// A hash of what it asks, with its body. Zero where that is not known.
    pub identity: u64,
    /// Bytes in its body.
    pub content: u64,
    /// A hash of its idempotency key, or zero.
    pub key: u64,
    pub is_write: bool,
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(address) => address.fmt(out),
            Self::Passing { address: IpAddr::V4(address), .. } => write!(out, "{address}:*"),
            Self::Passing { address, .. } => write!(out, "[{address}]:*"),
        }
    }
}

impl Peer {
    pub fn is_tcp(&self) -> bool {
        !matches!(self, Self::Fixed(Address::Unix(_)))
    }

    /// What settings know it by.
    pub fn target(&self) -> Target {
        let address = match self {
            Self::Fixed(address) => address.clone(),
            Self::Passing { address, .. } => Address::Peer(SocketAddr::new(*address, 0)),
        };
        Target { address, scope: None }
    }
}

impl Destination {
    pub fn socket(&self) -> Option<SocketAddr> {
        if let Address::Peer(socket) = self.address { Some(socket) } else { None }
    }
}

impl Request {
    pub fn of(protocol: Protocol) -> Self {
        Self { protocol, ..Self::default() }
    }

    /// Whether the responder can do this to it.
    pub fn can_meet(&self, fault: Fault) -> bool {
        match fault {
            Fault::Refused => true,
            Fault::Reset | Fault::Silence => self.protocol != Protocol::None,
            Fault::Unavailable | Fault::Throttled | Fault::Forbidden | Fault::LostReply => {
                matches!(self.protocol, Protocol::Http | Protocol::Grpc)
            }
            Fault::SerializationFailure => self.protocol == Protocol::Postgres,
            Fault::Deadlock => self.protocol == Protocol::Mysql,
            Fault::Loading => self.protocol == Protocol::Redis,
            Fault::ServerFailure => false,
        }
    }
}
