//! The ways down from a failure to its root, and up again.

use super::{Layer, Root};
use crate::model::Time;
use crate::reporting::{Hop, MOST_LAYERS};

/// The hops that have failed since some time.
#[derive(Clone, Copy)]
pub struct Paths<'a> {
    pub hops: &'a [Hop],
    pub since: Time,
}

impl<'a> Paths<'a> {
    fn recent(self) -> impl Iterator<Item = (usize, &'a Hop)> {
        self.hops.iter().enumerate().filter(move |(_, hop)| hop.last >= self.since)
    }

    /// The one that best stands for the failures on a target: this service's, with this error, or else the most faults.
    pub fn to(
        self,
        target: &str,
        scope: &Option<String>,
        service: Option<&str>,
        error: Option<&str>,
    ) -> Option<&'a Hop> {
        let rank =
            |hop: &Hop| (Some(&*hop.error) == error, Some(&*hop.service) == service && error.is_some(), hop.is_fault);
        let found = self.recent().map(|(_, hop)| hop).filter(|hop| hop.target == target && hop.scope == *scope);
        found.max_by(|a, b| rank(a).cmp(&rank(b)).then(a.weight.total_cmp(&b.weight)))
    }

    pub fn deepest(self, hop: &'a Hop) -> &'a Hop {
        let cause = |hop: &&Hop| hop.cause.map(|at| &self.hops[at]).filter(|it| it.last >= self.since);
        std::iter::successors(Some(hop), cause).take(MOST_LAYERS).last().unwrap_or(hop)
    }

    /// Every way up from the hops that fail as this one does, each from its outermost hop.
    pub fn through(self, deepest: &Hop) -> Vec<Vec<&'a Hop>> {
        let is_alike = |hop: &Hop| root_at(hop).is(&root_at(deepest)) && hop.is_fault == deepest.is_fault;
        let down = |(_, hop): (usize, &'a Hop)| {
            let cause = |hop: &&Hop| hop.cause.map(|at| &self.hops[at]).filter(|_| !is_alike(hop));
            let path: Vec<_> = std::iter::successors(Some(hop), cause).take(MOST_LAYERS).collect();
            path.last().is_some_and(|last| is_alike(last)).then_some(path)
        };
        self.recent().filter_map(down).collect()
    }
}

pub fn root_at(hop: &Hop) -> Root {
    Root {
        target: hop.target.clone(),
        scope: hop.scope.clone(),
        hostname: hop.hostname.clone(),
        service: hop.server.clone(),
        error: Some(hop.error.clone()),
        operation: Some(hop.operation.clone()),
    }
}

/// The attempts on the root for one call into a way. A layer's policy may stem from an earlier outage, so it counts only
/// once this one has had enough failures to take a call to its last attempt.
pub fn multiplies(way: &[&Hop]) -> u64 {
    let attempts =
        way.iter().filter_map(|hop| layer(hop).attempts.filter(|&attempts| attempts <= hop.failures.saturating_add(1)));
    attempts.fold(1, u64::saturating_mul)
}

pub fn layer(hop: &Hop) -> Layer {
    let policy = hop.policy.as_ref();
    let attempts = policy.filter(|it| !it.shared).and_then(|it| it.attempts_on(&hop.error));
    Layer {
        service: hop.service.clone(),
        target: hop.target.clone(),
        attempts: attempts.map(|it| it.0),
        at_least: attempts.is_some_and(|it| it.1),
        assumed: hop.is_cause_assumed,
        call_site: policy.and_then(|it| it.call_site.clone()),
    }
}
