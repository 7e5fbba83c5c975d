//! What the engine is told. These types are also the recording format: add variants and fields only at the end.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Span, Target, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tid(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Observation {
    /// Time has passed.
    Tick(Time),
    Forked(Process),
    Executed(Process),
    Exited {
        at: Time,
        pid: Pid,
        exit: Exit,
    },
    Attempt(Attempt),
    Served(Served),
    /// Events were dropped at some point between these two moments.
    Lost {
        since: Time,
        until: Time,
        events: u64,
    },
    /// The service that a process belongs to, until it runs another program.
    Named {
        at: Time,
        pid: Pid,
        service: Arc<str>,
    },
}

impl Observation {
    /// Its place in the order that the engine expects.
    pub fn at(&self) -> Time {
        match self {
            Self::Tick(at) | Self::Exited { at, .. } | Self::Lost { since: at, .. } | Self::Named { at, .. } => *at,
            Self::Forked(process) | Self::Executed(process) => process.at,
            Self::Attempt(attempt) => attempt.end,
            Self::Served(served) => served.last,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub at: Time,
    pub pid: Pid,
    pub parent: Pid,
    /// The id that the user knows it by, which differs from `pid` inside a PID namespace.
    pub shown_pid: u32,
    pub name: Arc<str>,
    /// The last part of its cgroup's path. It is for naming the service, and is not recorded.
    #[serde(skip)]
    pub cgroup: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    /// Whether it was stopped from outside: by SIGHUP, SIGINT, SIGKILL or SIGTERM.
    pub(crate) fn is_interruption(self) -> bool {
        matches!(self, Self::Signal(1 | 2 | 9 | 15))
    }
}

/// One attempt, or a run of like failures that the kernel counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub pid: Pid,
    pub tid: Tid,
    pub target: Target,
    /// None where there was no request, or it cannot be read.
    pub request: Option<Request>,
    pub start: Time,
    pub end: Time,
    /// None for a success.
    pub failure: Option<Failure>,
    pub retry_after: Option<Span>,
    pub pauses: Pauses,
    /// How many attempts this stands for.
    pub count: u64,
    /// Set for a counted run: how much of `start..end` was spent in the attempts, not between them.
    pub busy: Option<Span>,
    /// It began before its process had looked at the last failure on this target, and so does not repeat that one.
    pub overlaps: bool,
}

/// A thread's waiting so far, as an attempt starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pauses {
    /// Its total time in sleep calls.
    pub slept: Span,
    /// That, and its time in other waits of its own that ran to their time-out.
    pub rested: Span,
    /// When a timer last ran out in its process, or a `sleep` beside it ended.
    pub timer_at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Safe to show: `GET /orders/*`, `flock`.
    pub operation: Arc<str>,
    /// A keyed hash of all that identifies the request, but for its body.
    pub head: u64,
    pub body: Body,
}

/// `length` is the declared length, or zero. Hashes are keyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// All of it was read, which may be nothing.
    Read { length: u64, hash: u64 },
    /// Too long to read, and hashed in the kernel.
    Hashed { length: u64, hash: u64 },
    /// Too long to read, or not yet sent when the answer came.
    Unseen { length: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Failure {
    Errno(u16),
    /// The peer closed without answering.
    Closed,
    /// The client stopped waiting.
    Timeout,
    EndOfFile,
    Http(u16),
}

impl Failure {
    /// Whether the target is in trouble, as opposed to answering a bad request.
    pub(crate) fn is_fault(self) -> bool {
        !matches!(self, Self::Http(status @ 400..500) if status != 408 && status != 429)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Errno(number) => match syscalls::Errno::new(number.into()).name() {
                Some(name) => out.write_str(name),
                None => write!(out, "errno {number}"),
            },
            Self::Closed => out.write_str("closed"),
            Self::Timeout => out.write_str("timeout"),
            Self::EndOfFile => out.write_str("EOF"),
            Self::Http(status) => write!(out, "HTTP {status}"),
        }
    }
}

/// Attempts that did not fail, and that the kernel only counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Served {
    pub pid: Pid,
    pub target: Target,
    pub count: u64,
    pub first: Time,
    pub last: Time,
    /// A bit for each request line that this process has been served, by its hash. Zero if none could be read.
    pub lines: u64,
}
