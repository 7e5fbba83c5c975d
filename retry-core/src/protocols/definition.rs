//! What a protocol's file says of itself.

use std::fmt;

use super::{Fingerprinter, Grammar};
use crate::model::{Class, Failure};

/// A protocol whose connections are tapped.
pub struct Definition {
    /// As its errors and the probes name it.
    pub name: &'static str,
    /// As the probes' pieces carry it. Recordings store it with each of its errors.
    pub number: u8,
    pub(super) order: Order,
    pub(super) grammar: fn(Fingerprinter) -> Box<dyn Grammar>,
    pub(super) errors: Errors,
}

/// How answers find their requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    InTurn,
    /// Answers name their requests.
    ById,
    /// So they do here, and one may never come.
    Lossy,
    /// As `Lossy`, and each piece is one message.
    Datagrams,
}

/// Each error's code, name and class. One that is not listed is `Rejected`.
pub(super) type Errors = &'static [(i32, &'static str, Class)];

impl Definition {
    /// The protocol that the probes know by this number.
    pub fn numbered(number: u8) -> Option<&'static Self> {
        Self::ALL.iter().copied().find(|it| it.number == number)
    }

    pub(super) fn is_multiplexed(&self) -> bool {
        self.order != Order::InTurn
    }

    pub(super) const fn failure(&self, code: i32) -> Failure {
        Failure::coded(self.number, code)
    }
}

impl fmt::Debug for Definition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}
