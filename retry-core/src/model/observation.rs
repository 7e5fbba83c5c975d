//! Processes, attempts and counts. These types are released and recorded as they are, so anything new is an `Event`.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Failure, Reach, SiteId, Span, Target, Time, Trace};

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
        /// Whose they all were, if that is known.
        pid: Option<Pid>,
    },
    /// The service that a process belongs to, until it runs another program.
    Named {
        at: Time,
        pid: Pid,
        service: Arc<str>,
    },
    /// DNS has answered a process.
    Resolved {
        at: Time,
        pid: Pid,
        name: Arc<str>,
        addresses: Vec<IpAddr>,
    },
    /// An attempt that was counted as served has been told again, as a failure.
    Recounted {
        at: Time,
        target: Target,
    },
    Launched(Launch),
    /// What a site's id stands for.
    Located {
        at: Time,
        site: SiteId,
        trace: Trace,
    },
    /// The script that an interpreter runs.
    Scripted {
        at: Time,
        pid: Pid,
        script: Arc<str>,
    },
    /// Only under `inject`.
    Reached(Reach),
    Shed(Shed),
}

impl Observation {
    /// Its place in the order that the engine expects.
    pub fn at(&self) -> Time {
        match self {
            Self::Tick(at) | Self::Exited { at, .. } | Self::Lost { since: at, .. } | Self::Named { at, .. } => *at,
            Self::Resolved { at, .. } | Self::Recounted { at, .. } => *at,
            Self::Located { at, .. } | Self::Scripted { at, .. } => *at,
            Self::Forked(process) | Self::Executed(process) => process.at,
            Self::Reached(reach) => reach.at,
            Self::Shed(shed) => shed.since,
            Self::Launched(launch) => launch.at,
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

/// A process starts a program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub at: Time,
    pub pid: Pid,
    pub program: Target,
    /// Its arguments, environment, folder and input. The body is unseen where the input is a pipe.
    pub request: Request,
    /// Its parent's.
    pub pauses: Pauses,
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

    /// The signal, if it is one that a process brings on itself.
    pub(crate) fn fault(self) -> Option<&'static str> {
        let faults = [(4, "SIGILL"), (5, "SIGTRAP"), (6, "SIGABRT"), (7, "SIGBUS"), (8, "SIGFPE"), (11, "SIGSEGV")];
        faults.into_iter().find(|&(number, _)| self == Self::Signal(number)).map(|(_, name)| name)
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
    pub descriptors: Descriptors,
    pub site: SiteId,
}

impl Attempt {
    /// One that takes no time, and of which nothing more is known.
    pub fn bare(pid: Pid, target: Target, at: Time, failure: Option<Failure>) -> Self {
        Self {
            pid,
            tid: Tid(pid.0),
            target,
            request: None,
            start: at,
            end: at,
            failure,
            retry_after: None,
            pauses: Pauses::default(),
            count: 1,
            busy: None,
            overlaps: false,
            descriptors: Descriptors::default(),
            site: SiteId::default(),
        }
    }
}

/// How many descriptors a process has open as it attempts, and may have. Zeros where they were not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Descriptors {
    pub open: u32,
    pub limit: u32,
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

impl Request {
    /// Equal for any two requests that are the same.
    pub(crate) fn key(&self) -> u64 {
        self.head.rotate_left(1)
            ^ match self.body {
                Body::Read { hash, .. } | Body::Hashed { hash, .. } => hash,
                Body::Unseen { length } => length,
            }
    }
}

/// `length` is the declared length, or zero. Hashes are keyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// All of it was read, which may be nothing.
    Read { length: u64, hash: u64 },
    /// It was hashed whole, and the like of it may go unseen another time.
    Hashed { length: u64, hash: u64 },
    /// Too long to read, or not yet sent when the answer came.
    Unseen { length: u64 },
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

/// Like attempts on a peer that were only counted, since there was no room to tell of each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shed {
    pub pid: Pid,
    pub target: Target,
    /// None for successes.
    pub failure: Option<Failure>,
    pub count: u64,
    pub since: Time,
    pub until: Time,
}
