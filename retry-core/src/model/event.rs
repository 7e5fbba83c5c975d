//! The engine's input. Recordings store it: add variants only at the end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Attempt, CallEnd, CallId, Caller, Incoming, Observation, Origin, Pid, QueueEvent, Served, SiteId, Span, Target,
    TestId, Thrown, Time, Trace, Unread,
};

/// Something that the engine is told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Event {
    /// News of processes, counts and losses. An attempt that is told so has an unknown caller.
    Observed(Observation),
    /// An attempt has ended.
    Attempt(Attempt, Caller),
    /// A request has been read.
    Incoming(Incoming),
    /// Its caller no longer waits. One that hangs up may be answered as well.
    CallEnded {
        /// When.
        at: Time,
        /// Which request.
        call: CallId,
        /// Who ended it.
        how: CallEnd,
    },
    /// A server starts an attempt, whatever becomes of it. Only samples are told, to learn what a healthy request needs.
    Sampled {
        /// When.
        at: Time,
        /// Which server.
        pid: Pid,
        /// The peer that is asked.
        target: Target,
        /// The request that the task read last. None if it has read none, or is an event loop.
        call: Option<CallId>,
    },
    /// What a site's id stands for.
    Located {
        /// When this is told, which may be after the attempts that name the site.
        at: Time,
        /// The id that attempts carry.
        site: SiteId,
        /// The frames behind that id.
        trace: Trace,
        /// What else they show.
        origin: Origin,
    },
    /// A hook names a test, before any of its attempts.
    Test {
        /// When.
        at: Time,
        /// What its attempts will name it by.
        id: TestId,
        /// Its runner's own name for it.
        name: Arc<str>,
    },
    /// A hook has seen an exception end something.
    Thrown(Thrown),
    /// Some of the attempts that were served had replies that could not be read.
    Unread(Unread),
    /// A process that is about to exit has written nothing at all.
    Silent {
        /// When.
        at: Time,
        /// Which process.
        pid: Pid,
    },
    /// News of a message or of its queue.
    Queue(QueueEvent),
    /// A service on this host has a socket that listens. This is told again every so often.
    Listening {
        /// When that was found.
        at: Time,
        /// What its clients dial.
        target: Target,
        /// Its name.
        service: Arc<str>,
    },
    /// Attempts have been served, and for this long at least one of them was open.
    Served(Served, Span),
    /// The system call hook has been attached or detached. It is attached until the first of these.
    SystemCallsWatched {
        /// When.
        at: Time,
        /// Whether it is attached from now on.
        are_watched: bool,
    },
}

impl Event {
    /// Its place in the order that the engine expects.
    pub fn at(&self) -> Time {
        match self {
            Self::Observed(observation) => observation.at(),
            Self::Attempt(attempt, _) => attempt.end,
            Self::Incoming(Incoming { at, .. }) | Self::CallEnded { at, .. } | Self::Sampled { at, .. } => *at,
            Self::Unread(Unread { last: at, .. }) | Self::Silent { at, .. } | Self::Listening { at, .. } => *at,
            Self::Served(served, _) => served.last,
            Self::SystemCallsWatched { at, .. } => *at,
            Self::Queue(event) => event.at(),
            Self::Located { at, .. } | Self::Test { at, .. } | Self::Thrown(Thrown { at, .. }) => *at,
        }
    }

    /// The attempt that it tells of, in either form.
    pub fn attempt(&self) -> Option<&Attempt> {
        match self {
            Self::Observed(Observation::Attempt(attempt)) | Self::Attempt(attempt, _) => Some(attempt),
            _ => None,
        }
    }

    /// The count of served attempts that it tells of, in either form.
    pub fn served(&self) -> Option<&Served> {
        match self {
            Self::Observed(Observation::Served(served)) | Self::Served(served, _) => Some(served),
            _ => None,
        }
    }

    /// What is left of it without calls and callers.
    pub fn into_observation(self) -> Option<Observation> {
        match self {
            Self::Observed(observation) => Some(observation),
            Self::Attempt(attempt, _) => Some(Observation::Attempt(attempt)),
            Self::Served(served, _) => Some(Observation::Served(served)),
            Self::Located { at, site, trace, .. } => Some(Observation::Located { at, site, trace }),
            _ => None,
        }
    }
}

impl From<Observation> for Event {
    fn from(observation: Observation) -> Self {
        Self::Observed(observation)
    }
}
