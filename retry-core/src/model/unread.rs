//! Traffic whose replies could not be read. Recordings store these types: add to them only at the end.

use serde::{Deserialize, Serialize};

use super::{Pid, Target, Time};

/// Whether a target's replies were read, and if not, why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Replies {
    /// Every one that came was.
    #[default]
    Read,
    /// Only their TLS records were seen.
    OpaqueTls,
    /// They are in a protocol that is not known.
    UnknownProtocol,
}

impl Replies {
    /// As in the JSON report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::OpaqueTls => "opaque_tls",
            Self::UnknownProtocol => "unknown_protocol",
        }
    }

    /// Why they could not be read, as the end of a sentence.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Read => "they were read",
            Self::OpaqueTls => "they are inside TLS",
            Self::UnknownProtocol => "their protocol is not known",
        }
    }

    /// What would have them read.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Read => "",
            Self::OpaqueTls => {
                "Reading inside TLS needs the tls probe, CAP_SYS_ADMIN and a library that it knows, and in the JVM it \
                 needs --hooks. `retryscope doctor` tells what this host has."
            }
            Self::UnknownProtocol => {
                "Only resets, closes and silence show there. To see its errors, watch the client's function with --function."
            }
        }
    }
}

/// Attempts that were answered, and of which it is not known how. They are told as served too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unread {
    /// The process that made them.
    pub pid: Pid,
    /// What answered them.
    pub target: Target,
    /// Why they could not be read.
    pub replies: Replies,
    /// How many attempts this stands for.
    pub count: u64,
    /// How many of them had the sizes of the one before, and followed it with no wait.
    pub repeats: u64,
    /// When the first ended.
    pub first: Time,
    /// When the last ended.
    pub last: Time,
}

impl Unread {
    /// Some that ended between two times, and of which none is a repeat.
    pub fn new(pid: Pid, target: Target, replies: Replies, count: u64, [first, last]: [Time; 2]) -> Self {
        Self { pid, target, replies, count, repeats: 0, first, last }
    }
}
