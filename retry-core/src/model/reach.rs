//! What `inject` is told of every connect and request, healthy or not.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{SiteId, Target, Time};

/// A process's name, as text and as the kernel has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Program {
    /// The name to show.
    pub name: Arc<str>,
    /// The kernel's `comm`, padded with zeros, by which the hooks match it.
    pub exact: [u8; 16],
}

/// A connect, or a turn that a client takes on its connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    /// When the client connected or spoke.
    pub at: Time,
    /// The client's name.
    pub program: Program,
    /// The peer that it reached.
    pub target: Target,
    /// An id that a connect shares with the turns on its connection.
    pub connection: u64,
    /// Zero for the connect.
    pub turn: u32,
    /// Only for plain HTTP.
    pub operation: Option<Arc<str>>,
    /// The code that connected or spoke.
    pub site: SiteId,
}
