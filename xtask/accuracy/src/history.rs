//! All that happened in a simulation. The truth is read from it, and so is the part that the probes would see.

use retry_core::model::{CallEnd, CallId, Caller, Incoming};
use retry_core::{Address, Attempt, Pid, Span, Target, Time};

pub const DEPENDENCY_PORT: u16 = 9000;

pub fn peer(port: u16) -> Target {
    Target { address: Address::Peer(([127, 0, 0, 1], port).into()), scope: None }
}

#[derive(Default)]
pub struct History {
    pub processes: Vec<Pid>,
    /// In the order in which they started.
    pub attempts: Vec<TrueAttempt>,
    /// In the order of time.
    pub steps: Vec<(Time, Step)>,
    pub end: Time,
}

pub enum Step {
    Read(Incoming),
    CallEnded(Pid, CallId, CallEnd),
    /// These two give a place in `attempts`.
    Started(usize),
    Ended(usize),
}

pub struct TrueAttempt {
    pub attempt: Attempt,
    /// What a probe would know that had always followed the process.
    pub caller: Caller,
    /// When the task read `caller.call`.
    pub read_at: Time,
    pub is_by_server: bool,
    /// False if the simulation ended first.
    pub has_ended: bool,
    pub purpose: Purpose,
}

/// Why an attempt was made, which no probe can see.
#[derive(Clone, Copy, Debug, Default)]
pub struct Purpose {
    /// Shared by a first attempt and its retries.
    pub episode: u64,
    pub is_retry: bool,
    /// The call at the head of the chain, and the user or task that made it.
    pub root: u64,
    pub user: u64,
    /// How many layers are retrying, in this program and in those that have called it.
    pub layers: u32,
    /// What the policy asked for before this attempt.
    pub wait: Span,
    pub is_jittered: bool,
    /// Since when nobody has waited for the call.
    pub abandoned_at: Option<Time>,
}
