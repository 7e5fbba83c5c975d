//! The ways in which an attempt can be made to fail.

use std::fmt;

use serde::{Serialize, Serializer};

/// In the order in which they are tried. Silence comes last, since it takes longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Refused,
    Reset,
    Unavailable,
    Throttled,
    Forbidden,
    LostReply,
    SerializationFailure,
    Deadlock,
    Loading,
    ServerFailure,
    Silence,
}

impl Fault {
    pub const ALL: [Self; 11] = [
        Self::Refused,
        Self::Reset,
        Self::Unavailable,
        Self::Throttled,
        Self::Forbidden,
        Self::LostReply,
        Self::SerializationFailure,
        Self::Deadlock,
        Self::Loading,
        Self::ServerFailure,
        Self::Silence,
    ];

    /// Whether an episode with this error may have met it.
    pub fn shows_as(self, error: &str) -> bool {
        self.errors().contains(&error)
    }

    /// The usual one first.
    pub fn errors(self) -> &'static [&'static str] {
        match self {
            Self::Refused => &["ECONNREFUSED"],
            Self::Reset | Self::LostReply => &["ECONNRESET", "EPIPE", "closed"],
            Self::Unavailable => &["HTTP 503", "grpc UNAVAILABLE"],
            Self::Throttled => &["HTTP 429", "grpc RESOURCE_EXHAUSTED"],
            Self::Forbidden => &["HTTP 403", "grpc PERMISSION_DENIED"],
            Self::SerializationFailure => &["postgres 40001"],
            Self::Deadlock => &["mysql 1213"],
            Self::Loading => &["redis LOADING"],
            Self::ServerFailure => &["dns SERVFAIL"],
            Self::Silence => &["timeout", "grpc DEADLINE_EXCEEDED"],
        }
    }

    /// Whether a client would be right to try again.
    pub fn invites_retry(self) -> bool {
        !matches!(self, Self::Forbidden | Self::LostReply)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Refused => "refused",
            Self::Reset => "reset",
            Self::Unavailable => "503",
            Self::Throttled => "429",
            Self::Forbidden => "403",
            Self::LostReply => "lost-reply",
            Self::SerializationFailure => "postgres-40001",
            Self::Deadlock => "mysql-1213",
            Self::Loading => "redis-loading",
            Self::ServerFailure => "dns-servfail",
            Self::Silence => "silence",
        })
    }
}

impl Serialize for Fault {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
