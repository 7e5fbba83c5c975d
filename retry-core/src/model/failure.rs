//! The ways in which an attempt can fail, and what each says about trying again.

use serde::{Deserialize, Serialize};

/// A result that denies what was asked. Recordings store these by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Failure {
    Errno(u16),
    /// The peer closed without answering.
    Closed,
    /// The client stopped waiting.
    Timeout,
    EndOfFile,
    Http(u16),
    /// A place in the list of Redis's errors.
    Redis(u8),
    Postgres([u8; 5]),
    Mysql(u16),
    Dns(u8),
    Grpc(u8),
    Http2(u8),
    Tls(u8),
    /// The peer closed after the same short exchange as before. The protocol is not known, so that it failed is inferred.
    Dropped,
    Returned(i32),
    /// A command's status, or the signal that it brought on itself.
    Exited(u8),
    Killed(u8),
    /// A Go function's `error` was not nil.
    ReturnedError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// The request is at fault, and waiting will not heal it.
    Permanent,
    /// The request is at fault, for now.
    Rejected,
    /// The target is in trouble.
    Fault,
    /// It is overloaded, and turns work away or is too slow.
    Shed,
    Late,
}
