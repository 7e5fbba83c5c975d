//! Which failures cause which. A failed attempt is joined to the request that it became by its TCP sequence number, and
//! that request to the attempts that failed on its behalf.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Attempt, CallId, Failure, Incoming, Scope, Span, Target, Time, shares};

const MOST_REQUESTS: usize = 32_768;
const MOST_HOPS: usize = 1024;
/// Services may call each other in a circle.
pub(crate) const MOST_LAYERS: usize = 8;
const MOST_SERVERS: usize = 8192;
/// Of errors and of causes, for each hop.
const MOST_WEIGHED: usize = 8;
const REQUESTS_KEPT_FOR: Span = Span::seconds(30);
/// What a failure still weighs after each sweep.
const DECAY: f64 = 0.9;
/// A server is followed only once it has met a failure, and an event loop's attempts may be counted against another
/// request, so far from all failures are joined.
const LEAST_SHARE: f64 = 0.2;
/// After this long without a failure, the next begins another outage.
pub(crate) const CALM: Span = Span::seconds(15);
/// A dependency that is rarely asked, or has to be dialled anew, may be seen to fail after its callers have.
const ONSET_SLACK: Span = Span::seconds(2);

/// One service's failures on one peer. Faults are kept apart from answers to bad requests, which healthy traffic has too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HopKey {
    pub target: Target,
    pub service: Arc<str>,
    pub is_fault: bool,
}

#[derive(Default)]
pub(crate) struct Hop {
    pub last: Time,
    /// When the first attempt of its latest outage began.
    pub since: Time,
    /// How many attempts have failed since then.
    pub failures: u64,
    /// Its latest failure was of a request that cannot be followed into its server, as in HTTP/2 and TLS.
    is_opaque: bool,
    /// Each with its weight, and the latest request that met it.
    errors: BTreeMap<Failure, (f64, Option<Arc<str>>)>,
    causes: BTreeMap<HopKey, f64>,
}

struct Request {
    at: Time,
    server: Arc<str>,
    /// The failed attempt that it was, and its own last one.
    sent_by: Option<(HopKey, Failure)>,
    failed_at: Option<(HopKey, Failure)>,
}

#[derive(Default)]
pub(crate) struct CallGraph {
    pub hops: BTreeMap<HopKey, Hop>,
    requests: HashMap<CallId, Request>,
    /// By sequence number: requests that were read, and attempts that were given up before that.
    read: HashMap<u32, CallId>,
    unread: HashMap<u32, (HopKey, Time)>,
    /// The service that answers at each peer, and when that was last seen.
    servers: HashMap<Target, (Arc<str>, Time)>,
}

impl Hop {
    pub fn weight(&self) -> f64 {
        self.errors.values().map(|(weight, _)| weight).sum()
    }

    /// Its most frequent error lately, with the request.
    pub fn error(&self) -> Option<(Failure, Option<&str>)> {
        let (failure, (_, operation)) = self.errors.iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
        Some((*failure, operation.as_deref()))
    }

    pub fn cause(&self) -> Option<&HopKey> {
        let (key, weight) = self.causes.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        (*weight >= self.weight() * LEAST_SHARE).then_some(key)
    }
}

impl CallGraph {
    pub fn listening(&mut self, target: Target, service: &Arc<str>, at: Time) {
        if self.servers.len() < MOST_SERVERS || self.servers.contains_key(&target) {
            self.servers.insert(target, (service.clone(), at));
        }
    }

    pub fn server_at(&self, target: &Target) -> Option<&Arc<str>> {
        // A socket's file is often shared with clients that have mount namespaces of their own.
        let is_file = matches!(target.scope, Some(Scope::Mount(_)));
        let shared = || self.servers.get(&Target { scope: None, ..target.clone() }).filter(|_| is_file);
        self.servers.get(target).or_else(shared).map(|(service, _)| service)
    }

    /// Where requests cannot be followed, a server that began to fail just as one of its own peers did is taken to pass
    /// that on. `went_down` says whether a peer is failing, and had been serving until about that time.
    pub fn assumed_cause(&self, key: &HopKey, went_down: impl Fn(&Target, Time) -> bool) -> Option<&HopKey> {
        let hop = self.hops.get(key).filter(|hop| key.is_fault && hop.is_opaque)?;
        let server = self.server_at(&key.target)?;
        let below = self.hops.iter().filter(|(other, below)| {
            other.is_fault
                && other.service == *server
                && (hop.since - CALM..=hop.since + ONSET_SLACK).contains(&below.since)
                && below.last + CALM >= hop.last
                && self.server_at(&other.target) != Some(server)
                && went_down(&other.target, below.since)
        });
        below.min_by_key(|(_, below)| below.since).map(|(other, _)| other)
    }

    /// The deepest peer whose failures a target has been seen to pass on, with the error there.
    pub fn root_below(&self, target: &Target) -> Option<(Target, Failure)> {
        let on_target = self.hops.iter().filter(|(key, _)| key.is_fault && key.target == *target);
        let (_, heaviest) = on_target.max_by(|a, b| a.1.weight().total_cmp(&b.1.weight()))?;
        let causes = std::iter::successors(heaviest.cause(), |&key| self.hops.get(key)?.cause());
        let root = causes.take(MOST_LAYERS).last().filter(|root| root.target != *target)?;
        Some((root.target.clone(), self.hops.get(root)?.error()?.0))
    }

    pub fn servers(&self) -> impl Iterator<Item = (&Target, &Arc<str>)> {
        self.servers.iter().map(|(target, (service, _))| (target, service))
    }

    pub fn read(&mut self, request: &Incoming, server: &Arc<str>) {
        if request.sequence == 0 || self.requests.len() >= MOST_REQUESTS {
            return;
        }
        let sent_by = self.unread.remove(&request.sequence).map(|(key, _)| (key, Failure::Timeout));
        if sent_by.is_none() {
            self.read.insert(request.sequence, request.call);
        }
        self.requests
            .insert(request.call, Request { at: request.at, server: server.clone(), sent_by, failed_at: None });
    }

    /// `sequence` is that of its request, and `call` the one that it was made for.
    pub fn failed(
        &mut self,
        attempt: &Attempt,
        service: &Arc<str>,
        target: &Target,
        sequence: u32,
        call: Option<CallId>,
    ) {
        let Some(failure) = attempt.failure else { return };
        let key = HopKey { target: target.clone(), service: service.clone(), is_fault: failure.is_fault() };
        if self.hops.len() >= MOST_HOPS && !self.hops.contains_key(&key) {
            self.evict();
        }
        let hop = self.hops.entry(key.clone()).or_default();
        if hop.errors.is_empty() || attempt.start - hop.last >= CALM {
            (hop.since, hop.failures) = (attempt.start, 0);
        }
        hop.failures = hop.failures.saturating_add(attempt.count);
        (hop.last, hop.is_opaque) = (hop.last.max(attempt.end), sequence == 0 && attempt.request.is_some());
        if hop.errors.len() < MOST_WEIGHED || hop.errors.contains_key(&failure) {
            let (weight, operation) = hop.errors.entry(failure).or_default();
            *weight += attempt.count as f64;
            *operation = attempt.request.as_ref().map(|request| request.operation.clone());
        }
        if let Some((call, request)) = call.and_then(|call| Some((call, self.requests.get_mut(&call)?))) {
            let was_joined = request.failed_at.replace((key.clone(), failure)).is_some();
            if !was_joined {
                self.join(call);
            }
        }
        match self.read.remove(&sequence).and_then(|call| Some((call, self.requests.get_mut(&call)?))) {
            Some((call, request)) => {
                request.sent_by = Some((key, failure));
                let server = request.server.clone();
                self.listening(target.clone(), &server, attempt.end);
                self.join(call);
            }
            None if sequence != 0 && failure == Failure::Timeout && self.unread.len() < MOST_REQUESTS => {
                self.unread.insert(sequence, (key, attempt.end));
            }
            None => {}
        }
    }

    /// Services take turns, each with its heaviest hops. A sweep of ports makes many that weigh little.
    fn evict(&mut self) {
        let mut ranked: Vec<_> = self.hops.iter().map(|(key, hop)| (hop.weight(), key)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let surplus = shares::surplus(ranked, MOST_HOPS - MOST_HOPS / 8, |&(_, key)| &key.service);
        let surplus: Vec<_> = surplus.map(|(_, key)| key.clone()).collect();
        surplus.iter().for_each(|key| _ = self.hops.remove(key));
    }

    /// A server's own 404 from a cache does not explain its 500, but a refused login does.
    fn join(&mut self, call: CallId) {
        if let Some(Request { sent_by: Some((effect, passed_on)), failed_at: Some((cause, met)), .. }) =
            self.requests.get(&call)
            && (met.is_fault() || met.is_denial() || met == passed_on)
            && let Some(hop) = self.hops.get_mut(effect)
            && (hop.causes.len() < MOST_WEIGHED || hop.causes.contains_key(cause))
        {
            *hop.causes.entry(cause.clone()).or_default() += 1.0;
        }
    }

    pub fn sweep(&mut self, now: Time) {
        // Busy servers keep theirs for less, so that there is always room for new ones.
        let kept_for = if self.requests.len() > MOST_REQUESTS / 2 { REQUESTS_KEPT_FOR / 10 } else { REQUESTS_KEPT_FOR };
        self.requests.retain(|_, request| now - request.at <= kept_for);
        self.read.retain(|_, call| self.requests.contains_key(call));
        self.unread.retain(|_, (_, at)| now - *at <= kept_for);
        for hop in self.hops.values_mut() {
            hop.errors.values_mut().for_each(|(weight, _)| *weight *= DECAY);
            hop.causes.values_mut().for_each(|weight| *weight *= DECAY);
            let least = hop.weight() / 1000.0;
            hop.errors.retain(|_, (weight, _)| *weight >= least);
            hop.causes.retain(|_, weight| *weight >= least);
        }
    }

    /// A server that is down is remembered for as long as it is tried.
    pub fn forget_before(&mut self, time: Time) {
        self.hops.retain(|_, hop| hop.last >= time);
        let tried: foldhash::HashSet<_> = self.hops.keys().map(|key| &key.target).collect();
        self.servers.retain(|target, (_, at)| *at >= time || tried.contains(target));
    }
}
