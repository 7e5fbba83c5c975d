//! The failures between services, as they stand.

use super::Policy;
use super::call_graph::{CallGraph, MOST_LAYERS};
use crate::judge::Scene;
use crate::model::{Span, Target, Time};
use crate::tally::Tally;

/// A peer that had been down for longer is one that its caller does without.
const SERVED_WITHIN: Span = Span::seconds(60);

/// One service's recent failures on one peer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hop {
    /// Who makes the attempts.
    pub service: String,
    /// The peer, as reports show it.
    pub target: String,
    /// Its namespace, where that is not the observer's own.
    pub scope: Option<String>,
    /// The name that DNS gave its address for.
    pub hostname: Option<String>,
    /// The service that listens there, if that is known.
    pub server: Option<String>,
    /// The most frequent error lately.
    pub error: String,
    /// The last request that met it.
    pub operation: String,
    /// The peer is in trouble, as opposed to answering bad requests.
    pub is_fault: bool,
    /// Most of the latest attempts on the peer, by anyone, have met a fault or a refused login.
    pub is_failing: bool,
    /// When the last one ended.
    pub last: Time,
    /// When the first one of its latest outage began.
    pub since: Time,
    /// How many that outage has had.
    pub failures: u64,
    /// How many there have been lately, to compare hops by.
    pub weight: f64,
    /// The place in the list of the hop whose failures the peer passes on.
    pub cause: Option<usize>,
    /// Only their timing says that it does.
    pub is_cause_assumed: bool,
    /// How the service retries there.
    pub policy: Option<Policy>,
}

pub(crate) fn list(graph: &CallGraph, mut policies: Vec<Policy>, tally: &Tally, scene: &Scene) -> Vec<Hop> {
    let order = |it: &Policy| (it.service.clone(), it.target.clone(), it.scope.clone());
    policies.sort_by_cached_key(order);
    let keys: Vec<_> = graph.hops.keys().collect();
    let is_failing = |target: &Target| tally.loads.get(target).is_some_and(|load| load.timeline.is_mostly_failing());
    let went_down = |target: &Target, at: Time| {
        let served_at = tally.loads.get(target).and_then(|load| load.served_at);
        is_failing(target) && served_at.is_some_and(|served_at| at - served_at <= SERVED_WITHIN)
    };
    let hops = graph.hops.iter().map(|(key, hop)| {
        let (error, operation) = hop.error().unzip();
        let own = (key.service.to_string(), key.target.address.to_string(), key.target.scope.map(|it| it.to_string()));
        let policy = policies.binary_search_by_key(&own, order).ok().map(|at| policies[at].clone());
        let (service, target, scope) = own;
        let cause = hop.cause().or_else(|| graph.assumed_cause(key, went_down));
        Hop {
            service,
            target,
            scope,
            hostname: scene.hostnames.of(&key.target, Some(&key.service)).map(|name| name.to_string()),
            server: graph.server_at(&key.target).map(|name| name.to_string()),
            error: error.map(|it| it.to_string()).unwrap_or_default(),
            operation: operation.flatten().unwrap_or("connect").to_owned(),
            is_fault: key.is_fault,
            is_failing: is_failing(&key.target),
            last: hop.last,
            since: hop.since,
            failures: hop.failures,
            weight: hop.weight(),
            cause: cause.and_then(|cause| keys.binary_search(&cause).ok()),
            is_cause_assumed: cause.is_some() && hop.cause().is_none(),
            policy,
        }
    });
    let mut hops: Vec<_> = hops.collect();
    // Of servers that call each other, timing cannot say which failed first.
    let leads_back = |at: &usize| {
        let mut causes = std::iter::successors(hops[*at].cause, |&next| hops[next].cause).take(MOST_LAYERS);
        hops[*at].is_cause_assumed && causes.any(|cause| cause == *at)
    };
    for at in (0..hops.len()).filter(leads_back).collect::<Vec<_>>() {
        (hops[at].cause, hops[at].is_cause_assumed) = (None, false);
    }
    hops
}
