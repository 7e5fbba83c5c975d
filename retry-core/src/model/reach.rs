//! What `inject` is told of every connect and request, healthy or not.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{SiteId, Target, Time};

/// A process's name, as text and as the kernel has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Program {
    pub name: Arc<str>,
    pub exact: [u8; 16],
}

/// A connect, or a turn that a client takes on its connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    pub at: Time,
    pub program: Program,
    pub target: Target,
    pub connection: u64,
    /// Zero for the connect.
    pub turn: u32,
    /// Only for plain HTTP.
    pub operation: Option<Arc<str>>,
    pub site: SiteId,
}
