//! The ways in which an attempt can fail, and what each says about trying again.

use serde::{Deserialize, Serialize};

/// A result that denies what was asked. Recordings store these by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Failure {
    /// A system call or a connection failed with this error number.
    Errno(u16),
    /// The peer closed without answering.
    Closed,
    /// The client stopped waiting.
    Timeout,
    /// A pipe or stream socket was read again at its end.
    EndOfFile,
    /// An HTTP status of 400 or more.
    Http(u16),
    /// A place in the list of Redis's errors.
    Redis(u8),
    /// PostgreSQL's SQLSTATE, in ASCII. Since this type can get no more variants, bytes that start with one from 128 up
    /// are the error of a later protocol: see [`Failure::code`].
    Postgres([u8; 5]),
    /// MySQL's error number.
    Mysql(u16),
    /// A DNS response code, such as 3 for NXDOMAIN.
    Dns(u8),
    /// A `grpc-status` other than OK.
    Grpc(u8),
    /// The error code with which an HTTP/2 stream or connection was ended.
    Http2(u8),
    /// A TLS alert's description. 255 is an encrypted alert, and 254 an answer that is not TLS.
    Tls(u8),
    /// The peer closed after the same short exchange as before. The protocol is not known, so that it failed is inferred.
    Dropped,
    /// A watched function returned this value, which counts as its failure.
    Returned(i32),
    /// A command exited with this status, which is not zero.
    Exited(u8),
    /// A command died of this signal, which it brought on itself.
    Killed(u8),
    /// A Go function's `error` was not nil.
    ReturnedError,
}

const CODED: u8 = 0x80;

impl Failure {
    pub(crate) const fn coded(protocol: u8, code: i32) -> Self {
        let [a, b, c, d] = code.to_be_bytes();
        Self::Postgres([CODED | protocol, a, b, c, d])
    }

    /// The protocol's number and its own code, for an error that has no variant of its own.
    pub fn code(self) -> Option<(u8, i32)> {
        let Self::Postgres([protocol @ CODED..=u8::MAX, code @ ..]) = self else { return None };
        Some((protocol & !CODED, i32::from_be_bytes(code)))
    }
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
