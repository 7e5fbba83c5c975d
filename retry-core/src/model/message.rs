//! Messages that a queue hands to its consumers. Recordings store these types: add to them only at the end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CallId, Pid, Target, Tid, Time};

/// News of a queue. A first delivery is told only if its consumer holds no other message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum QueueEvent {
    /// A consumer has been handed a message.
    Delivered(Delivery),
    /// What a consumer does from now on is no longer known to be for this message.
    Released {
        /// When.
        at: Time,
        /// The consumer.
        pid: Pid,
        /// The message.
        message: CallId,
        /// The consumer has acknowledged it.
        is_done: bool,
    },
    /// A queue is declared to set a message aside after some redeliveries.
    Limited {
        /// When.
        at: Time,
        /// The broker.
        target: Target,
        /// As in [`Delivery`].
        queue: Arc<str>,
        /// How many.
        limit: u32,
    },
}

/// One delivery of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delivery {
    /// When it came.
    pub at: Time,
    /// The consumer.
    pub pid: Pid,
    /// The thread that uses the connection.
    pub tid: Tid,
    /// The broker.
    pub target: Target,
    /// Safe to show.
    pub queue: Arc<str>,
    /// A keyed hash that is the same for each delivery of the message.
    pub message: CallId,
    /// The consumer holds no other message, so what it does next is for this one.
    pub is_only: bool,
    /// What the message says of its past.
    pub past: Past,
}

/// What a message says of its earlier deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Past {
    /// It has been delivered before.
    pub is_redelivered: bool,
    /// How often, where the broker or the library counts that.
    pub count: u32,
    /// Where it counts down instead.
    pub retries_left: Option<u32>,
    /// How many redeliveries it may have, as far as it shows.
    pub limit: Option<u32>,
}

impl Delivery {
    /// A first delivery, to a consumer that may hold other messages.
    pub fn new(at: Time, pid: Pid, target: Target, queue: Arc<str>, message: CallId) -> Self {
        Self { at, pid, tid: Tid(pid.0), target, queue, message, is_only: false, past: Past::default() }
    }
}

impl Past {
    pub(crate) fn is_again(&self) -> bool {
        self.is_redelivered || self.count > 0
    }
}

impl QueueEvent {
    pub(super) fn at(&self) -> Time {
        let (Self::Delivered(Delivery { at, .. }) | Self::Released { at, .. } | Self::Limited { at, .. }) = self;
        *at
    }
}
