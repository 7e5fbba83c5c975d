//! Processes, attempts and counts. These types are released and recorded as they are, so anything new is an `Event`.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Failure, Reach, SiteId, Span, Target, Time, Trace};

/// A process's id in the host's initial PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

impl Pid {
    /// In a loss, it stands for all processes that had been running for less than [`Self::NEWCOMER_FOR`].
    pub const NEWCOMERS: Self = Self(u32::MAX);
    /// For this long, a process shares its part of a filling ring with other new ones.
    pub const NEWCOMER_FOR: Span = Span::seconds(2);
}

/// A thread's id in the host's initial PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tid(pub u32);

/// One thing that an observer tells the engine, and that a recording stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Observation {
    /// Time has passed.
    Tick(Time),
    /// A process has been created, and still runs its parent's program.
    Forked(Process),
    /// A process runs a new program, or was found already running.
    Executed(Process),
    /// A process has ended.
    Exited {
        /// When it ended.
        at: Time,
        /// The process that ended.
        pid: Pid,
        /// Its status, or the signal that killed it.
        exit: Exit,
    },
    /// An attempt has ended: a failure, or a success that may follow one.
    Attempt(Attempt),
    /// Healthy traffic, as a count.
    Served(Served),
    /// Events were dropped at some point between these two moments.
    Lost {
        /// The earliest that any was dropped.
        since: Time,
        /// The latest that any was dropped.
        until: Time,
        /// How many were dropped.
        events: u64,
        /// Whose they all were, if that is known.
        pid: Option<Pid>,
    },
    /// The service that a process belongs to, until it runs another program.
    Named {
        /// When the name takes effect.
        at: Time,
        /// The process that is named.
        pid: Pid,
        /// The name under which its attempts are counted.
        service: Arc<str>,
    },
    /// DNS has answered a process.
    Resolved {
        /// When the answer came.
        at: Time,
        /// The process that asked.
        pid: Pid,
        /// The name that it looked up.
        name: Arc<str>,
        /// The addresses in the answer.
        addresses: Vec<IpAddr>,
    },
    /// An attempt that was counted as served has been told again, as a failure.
    Recounted {
        /// When it turned out to have failed.
        at: Time,
        /// The target that has one success too many.
        target: Target,
    },
    /// A program is being started. Its process's exit tells whether that failed.
    Launched(Launch),
    /// What a site's id stands for.
    Located {
        /// When this is told, which may be after the attempts that name the site.
        at: Time,
        /// The id that attempts carry.
        site: SiteId,
        /// The frames behind that id.
        trace: Trace,
    },
    /// The script that an interpreter runs.
    Scripted {
        /// When this is told.
        at: Time,
        /// The interpreter's process.
        pid: Pid,
        /// The script's file, which stands in for a call site.
        script: Arc<str>,
    },
    /// Only under `inject`.
    Reached(Reach),
    /// Attempts that came too fast to be told singly.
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

/// A process, as it is when it forks, runs a program or is first found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// When that happened.
    pub at: Time,
    /// Its id on the host, by which other observations refer to it.
    pub pid: Pid,
    /// Its parent's id on the host.
    pub parent: Pid,
    /// The id that the user knows it by, which differs from `pid` inside a PID namespace.
    pub shown_pid: u32,
    /// The kernel's short name for it, as in `/proc/PID/comm`.
    pub name: Arc<str>,
    /// The last part of its cgroup's path. It is for naming the service, and is not recorded.
    #[serde(skip)]
    pub cgroup: Arc<str>,
}

/// A process starts a program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// When the program was started.
    pub at: Time,
    /// The process that runs it.
    pub pid: Pid,
    /// The executable, as an [`Address::Program`](crate::Address::Program).
    pub program: Target,
    /// Its arguments, environment, folder and input. The body is unseen where the input is a pipe.
    pub request: Request,
    /// Its parent's.
    pub pauses: Pauses,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this status.
    Code(u8),
    /// It was killed by the signal with this number.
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
    /// The process that made it.
    pub pid: Pid,
    /// The thread that made it.
    pub tid: Tid,
    /// What was tried.
    pub target: Target,
    /// None where there was no request, or it cannot be read.
    pub request: Option<Request>,
    /// When it began, or the run did.
    pub start: Time,
    /// When its result came, or the last of the run's did.
    pub end: Time,
    /// None for a success.
    pub failure: Option<Failure>,
    /// How long the peer asked the client to wait. None if it did not ask, and zero if it named no time.
    pub retry_after: Option<Span>,
    /// Its thread's waiting so far. The difference between two attempts is the waiting between them.
    pub pauses: Pauses,
    /// How many attempts this stands for.
    pub count: u64,
    /// Set for a counted run: how much of `start..end` was spent in the attempts, not between them.
    pub busy: Option<Span>,
    /// It began before its process had looked at the last failure on this target, and so does not repeat that one.
    pub overlaps: bool,
    /// Its process's open descriptors, from which a leak shows.
    pub descriptors: Descriptors,
    /// The code that made it.
    pub site: SiteId,
}

impl Attempt {
    /// As `retry_after`: the peer has said not to retry at all.
    pub const NEVER: Span = Span(u64::MAX);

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
    /// How many are open.
    pub open: u32,
    /// Its `RLIMIT_NOFILE`.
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

/// What an attempt asked for, in a form that can be compared and that gives nothing private away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Safe to show: `GET /orders/*`, `flock`.
    pub operation: Arc<str>,
    /// A keyed hash of all that identifies the request, but for its body.
    pub head: u64,
    /// What is known of its body.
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

/// What is known of a request's body. `length` is the declared length in bytes, or zero. Hashes are keyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants share their fields, which are described on the type")]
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
    /// The process that made them.
    pub pid: Pid,
    /// What served them.
    pub target: Target,
    /// How many attempts this stands for.
    pub count: u64,
    /// When the first ended.
    pub first: Time,
    /// When the last ended.
    pub last: Time,
    /// A bit for each request line that this process has been served, by its hash. Zero if none could be read.
    pub lines: u64,
}

/// Like attempts on a peer that were only counted, since there was no room to tell of each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shed {
    /// The process that made them.
    pub pid: Pid,
    /// The peer that they were made on.
    pub target: Target,
    /// None for successes.
    pub failure: Option<Failure>,
    /// How many attempts this stands for.
    pub count: u64,
    /// The time of the first.
    pub since: Time,
    /// The time of the last.
    pub until: Time,
}
