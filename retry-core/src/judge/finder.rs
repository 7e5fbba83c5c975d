//! The one way in which a finding is wired in.

use std::sync::Arc;

use super::{Case, Finding, Rules, Scene, TargetCase, Verdict};
use crate::classify::Classification;
use crate::context::messages::Message;
use crate::link::Loop;
use crate::link::episode::Step;
use crate::model::report::Outcome;
use crate::model::{Attempt, Caller, Context, Evidence, Exception, Exit, Frame, Incoming, Span, Target, Time, Unread};
use crate::tally::Role;

/// A finding's `Check` implements the methods that it needs. Its value is its state across episodes.
pub(crate) trait Finder: Clone + Default {
    /// Its state for one episode.
    type Tracker: Clone + Default;

    /// An episode has gone on.
    fn track(_: &mut Self::Tracker, _: &Progress, _: &Rules) {}

    /// Judges an episode as it stands.
    fn episode(_: &Self::Tracker, _: &Case) -> Option<Verdict> {
        None
    }

    /// Judges a peer's load as a second ends.
    fn second(_: &TargetCase) -> Sign {
        Sign::Absent
    }

    fn observe(&mut self, _: &Fact, _: &Scene) {}

    /// What it has found about whole targets. It is asked twice a second.
    fn readings(&mut self, _: &Scene) -> Vec<(Target, Reading)> {
        Vec::new()
    }

    /// Findings that neither open nor clear: all of them, or those that have not been given before.
    fn notes(&mut self, _only_new: bool, _: &Scene) -> Vec<Finding> {
        Vec::new()
    }
}

/// What happens to one episode.
pub(crate) enum Progress<'a> {
    Retried {
        step: &'a Step,
        is_in_storm: bool,
    },
    /// Its process has ended this long after it, and had retried nothing else since.
    Exited(Span, Exit),
    /// An exception has ended its task or its test this long after its last failure.
    Thrown(Span, &'a Exception),
}

/// What happens anywhere. Targets are as they are shown.
pub(crate) enum Fact<'a> {
    Read(&'a Incoming),
    /// An attempt on a peer has begun or extended a loop.
    Attempted {
        attempt: &'a Attempt,
        caller: &'a Caller,
        open: &'a Loop,
        class: Classification,
        role: Role,
        target: &'a Target,
    },
    Ended {
        open: &'a Loop,
        class: Classification,
        outcome: Outcome,
        target: &'a Target,
    },
    Unread {
        unread: &'a Unread,
        service: &'a str,
        target: &'a Target,
    },
    Redelivered {
        message: &'a Message,
        service: &'a Arc<str>,
        target: &'a Target,
    },
    /// More call sites are known.
    Located,
    /// All that had ended by then is to be forgotten.
    Forget(Time),
}

/// A verdict on a target at one moment.
#[derive(Clone)]
pub(crate) struct Reading {
    pub verdict: Verdict,
    /// Of a finding's readings of one severity, the heaviest is told.
    pub weight: f64,
    /// How long its cause has been there, and how long it must be gone for the finding to clear.
    pub lasted: Span,
    pub calm: Span,
    /// `Assumed` if its retries were inferred from the load.
    pub evidence: Evidence,
    pub context: Option<Context>,
    /// None for the service that retries most there.
    pub service: Option<Arc<str>>,
    pub call_site: Option<Arc<Frame>>,
}

impl Reading {
    pub fn new(verdict: Verdict, lasted: Span, calm: Span, evidence: Evidence) -> Self {
        Self { verdict, weight: 0.0, lasted, calm, evidence, context: None, service: None, call_site: None }
    }
}

pub(crate) enum Sign {
    Absent,
    /// Enough to keep a finding open, and not to open one.
    Lingering,
    Present(Reading),
}
