//! Works out how each service retries each peer, from its latest calls that met a failure.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::{Backoff, CallGraph, Policy};
use crate::classify::{self, Classification, rounds};
use crate::context::retrier;
use crate::judge::Scene;
use crate::link::Loop;
use crate::model::report::Outcome;
use crate::model::{Evidence, Failure, Frame, Shape, SiteId, Span, Target, Time, shares};

const MOST_POLICIES: usize = 1024;
const MOST_ERRORS: usize = 8;
/// For each error, so that users' 404s do not push out what an outage has shown.
const CALLS_KEPT: usize = 32;
/// Fewer do not show what is usual, or whether waits vary.
const FEWEST_CALLS: usize = 3;
/// Waits that differ by less than this, or than a fifth of their length, may only have been scheduled late.
const LEAST_JITTER: Span = Span::millis(10);

#[derive(Clone)]
struct Call {
    attempts: u64,
    has_given_up: bool,
    is_shared: bool,
    shape: Shape,
    first_waits: [Option<Span>; 4],
    timeout: Option<Span>,
    site: Option<SiteId>,
    process_start: Time,
    end: Time,
}

#[derive(Clone, Default)]
struct Record {
    by_error: BTreeMap<Failure, VecDeque<Call>>,
    last_call: Time,
    /// For each number of attempts, the sites of the latest call that made so many, and where it slept.
    sites: BTreeMap<u64, (Vec<SiteId>, SiteId)>,
}

#[derive(Clone, Default)]
pub(crate) struct Policies {
    all: BTreeMap<(Arc<str>, Target), Record>,
    pub evicted: u64,
}

impl Call {
    /// None unless it is known to be one call, and known whether it was retried.
    fn of(open: &Loop, class: Classification, outcome: Outcome, scene: &Scene) -> Option<Self> {
        let (episode, has_given_up) = (&open.episode, outcome == Outcome::GaveUp);
        // A count of requests may not say whose a retry is, but it does say that there is one.
        let is_retried =
            class.is_retries() && (class.evidence() > Evidence::Assumed || episode.is_mostly(episode.grounds.in_call));
        let is_lone = scene.is_not_retried(open, outcome);
        let is_whole = !episode.is_broken() && !episode.is_start_unseen && !episode.error().is_handed_back();
        ((is_retried || is_lone) && is_whole && open.target.is_peer()).then(|| Self {
            attempts: rounds::attempts_per_call(episode).unwrap_or(episode.attempts),
            has_given_up,
            is_shared: classify::is_shared_reconnect(open, outcome),
            shape: episode.delays.shape(),
            first_waits: std::array::from_fn(|at| episode.delays.first_waits().get(at).copied()),
            timeout: episode.timeout,
            site: episode.sites.first().copied(),
            process_start: open.actor.started,
            end: episode.last.end,
        })
    }

    fn is_from_other_code(&self, other: &Self, scene: &Scene) -> bool {
        let line = |call: &Self| scene.sites.trace(&[call.site?])?.call_site.as_ref();
        line(self).zip(line(other)).is_some_and(|(own, other)| own != other)
    }
}

/// The most frequent, and of several the greatest, with its count.
fn mode<T: Ord>(values: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut counts = BTreeMap::<_, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count)
}

fn sorted(spans: impl Iterator<Item = Option<Span>>) -> Vec<Span> {
    let mut spans: Vec<_> = spans.flatten().collect();
    spans.sort_unstable();
    spans
}

fn median_ms(spans: &[Span]) -> Option<f64> {
    spans.get(spans.len() / 2).map(|it| it.as_millis())
}

fn is_resolved(ids: &[SiteId], scene: &Scene) -> bool {
    scene.sites.known(ids).next().is_some()
}

impl Policies {
    pub fn add(&mut self, open: &Loop, class: Classification, outcome: Outcome, target: &Target, scene: &Scene) {
        let Some(call) = Call::of(open, class, outcome, scene) else { return };
        let (episode, key) = (&open.episode, (open.actor.service.clone(), target.clone()));
        if self.all.len() == MOST_POLICIES && !self.all.contains_key(&key) {
            self.evict();
        }
        let record = self.all.entry(key).or_default();
        // After a restart, calls that differ from the earlier ones are of another policy.
        let earlier = record.by_error.get(&episode.error()).into_iter().flatten().filter(|it| it.has_given_up);
        let differs = || mode(earlier.map(|it| it.attempts)).is_some_and(|(usual, _)| usual != call.attempts);
        if call.has_given_up && call.process_start > record.last_call && differs() {
            *record = Record::default();
        }
        record.last_call = record.last_call.max(episode.last.end);
        record.keep_sites(call.attempts, &episode.sites, episode.wait_site, scene);
        if record.by_error.len() < MOST_ERRORS || record.by_error.contains_key(&episode.error()) {
            let calls = record.by_error.entry(episode.error()).or_default();
            // Calls that were not retried are given up on last, and must not displace later ones that were.
            calls.insert(calls.partition_point(|it| it.end > call.end), call);
            calls.truncate(CALLS_KEPT);
        }
    }

    /// Makes room for many more at once. Services take turns, each with the policies that it has used last.
    fn evict(&mut self) {
        let mut ranked: Vec<_> = self.all.iter().collect();
        ranked.sort_by_key(|(_, record)| std::cmp::Reverse(record.last_call));
        let surplus = shares::surplus(ranked, MOST_POLICIES - MOST_POLICIES / 8, |&((service, _), _)| service);
        let surplus: Vec<_> = surplus.map(|(key, _)| key.clone()).collect();
        self.evicted += surplus.iter().filter_map(|key| self.all.remove(key)).count() as u64;
    }

    pub fn only(&self, is_wanted: impl Fn(&Target) -> bool) -> Self {
        let wanted = self.all.iter().filter(|((_, target), _)| is_wanted(target));
        Self { all: wanted.map(|(key, record)| (key.clone(), record.clone())).collect(), evicted: 0 }
    }

    /// By service, and then by target.
    pub fn list(&self, graph: &CallGraph, scene: &Scene) -> Vec<Policy> {
        let policy = |((service, target), record): (&(Arc<str>, Target), &Record)| {
            let measured = record.policy(scene);
            Policy {
                service: service.to_string(),
                target: target.address.to_string(),
                scope: target.scope.map(|scope| scope.to_string()),
                server: graph.server_at(target).map(|name| name.to_string()),
                call_site: record.call_site(measured.attempts, scene),
                ..measured
            }
        };
        self.all.iter().map(policy).collect()
    }
}

impl Record {
    fn policy(&self, scene: &Scene) -> Policy {
        // A few of an event loop's attempts are counted against the wrong call.
        let is_retried = |calls: &VecDeque<Call>| calls.iter().filter(|it| it.attempts > 1).count() * 4 >= calls.len();
        let (retried, not_retried): (Vec<_>, Vec<_>) = self.by_error.iter().partition(|(_, calls)| is_retried(calls));
        let all = || self.by_error.values().flatten();
        let retrying = || retried.iter().flat_map(|(_, calls)| *calls).filter(|it| it.attempts > 1);
        let given_up = || all().filter(|it| it.has_given_up && (it.attempts > 1) != retried.is_empty());
        let usual = mode(given_up().map(|it| it.attempts));
        // With no cap, the attempts are those of one call, and another loop's waits must not be put beside them.
        let longest = retrying().max_by_key(|it| it.attempts).filter(|_| usual.is_none());
        let alike: Vec<_> =
            retrying().filter(|it| longest.is_none_or(|longest| !it.is_from_other_code(longest, scene))).collect();
        let waits: Vec<_> = (0..4).map(|at| sorted(alike.iter().map(|it| it.first_waits[at]))).collect();
        let varies = |waits: &[Span]| {
            waits[waits.len() * 3 / 4] - waits[waits.len() / 4] >= LEAST_JITTER.max(waits[waits.len() / 2] / 5)
        };
        let attempts = usual.map(|it| it.0).or(longest.map(|it| it.attempts)).unwrap_or(1);
        let first_ms: Vec<_> = waits.iter().take(attempts as usize - 1).map_while(|it| median_ms(it)).collect();
        let backoff = mode(alike.iter().map(|it| it.shape as u8)).and_then(|(usual, _)| {
            let shape = alike.iter().map(|it| it.shape).find(|&it| it as u8 == usual)?;
            Some(Backoff::new(shape, first_ms))
        });
        let has_waits = backoff.as_ref().is_some_and(|it| it.shape != Shape::None);
        Policy {
            attempts,
            at_least: usual.is_none(),
            shared: usual.is_none() && retrying().any(|it| it.is_shared && it.attempts == attempts),
            steady: usual.is_some_and(|(_, count)| count >= FEWEST_CALLS && count * 2 > given_up().count()),
            delay: backoff,
            jitter: (has_waits && waits[0].len() >= FEWEST_CALLS).then(|| varies(&waits[0])),
            timeout_ms: median_ms(&sorted(all().map(|it| it.timeout))),
            retried: retried.iter().map(|(error, _)| error.to_string()).collect(),
            not_retried: not_retried.iter().map(|(error, _)| error.to_string()).collect(),
            calls: all().count() as u64,
            process_start_ms: all().map(|it| it.process_start - scene.began).min().unwrap_or_default().as_millis(),
            last_call_ms: (self.last_call - scene.began).as_millis(),
            ..Policy::default()
        }
    }

    fn keep_sites(&mut self, attempts: u64, ids: &[SiteId], wait: SiteId, scene: &Scene) {
        // Under load most stacks are not resolved, and those must not replace one that was.
        let had_resolved = self.sites.get(&attempts).is_some_and(|(old, _)| is_resolved(old, scene));
        if ids.is_empty() || (had_resolved && !is_resolved(ids, scene)) {
            return;
        }
        if self.sites.len() >= CALLS_KEPT {
            self.sites.retain(|&count, _| self.by_error.values().flatten().any(|call| call.attempts == count));
        }
        self.sites.insert(attempts, (ids.to_vec(), wait));
    }

    /// Several pieces of code may call one target, so this is the one whose calls made the policy's attempts.
    fn call_site(&self, attempts: u64, scene: &Scene) -> Option<Frame> {
        let rank =
            |count: u64, ids: &[SiteId]| ((count > 1) == (attempts > 1), is_resolved(ids, scene), count == attempts);
        let (_, (ids, wait)) = self.sites.iter().max_by_key(|&(&count, (ids, _))| rank(count, ids))?;
        let retrier = retrier::find(scene.sites.known(ids), scene.sites.trace(&[*wait]));
        let own = retrier.and_then(|it| if it.library.is_none() { Some(it.frame) } else { it.called_from });
        own.or_else(|| scene.sites.trace(ids)?.call_site.as_deref().cloned())
    }
}
