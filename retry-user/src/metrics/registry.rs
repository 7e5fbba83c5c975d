//! The counters, within a cap on their number. What finds no room is added up under `other`, so totals stay whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use retry_core::incidents::Incident;
use retry_core::judge::{Finding, Kind, Severity};
use retry_core::meter::{Readings, Traffic, UnreadTraffic};
use retry_core::model::shares::Holdings;
use retry_core::model::{Evidence, Replies, shares};
use retry_core::reporting::{Change, Entry};
use retry_core::{Address, Span, Target, Time};

use super::labels::{self, OTHER};
use crate::config;
use crate::silence::{self, Silence};

pub const ATTEMPT_BOUNDS: [f64; 10] = [2.0, 3.0, 5.0, 10.0, 20.0, 50.0, 100.0, 1e3, 1e4, 1e6];
pub const WAIT_BOUNDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0];
/// Series that are always there, or that hold the overflow: 3 for each kind twice over, the histograms, and the rest.
const RESERVED: usize = Kind::ALL.len() * 6 + 2 * 13 + 32;

const MOST_INCIDENTS: usize = 256;
/// Notes raise no alert, so each service's first few warnings get their labels before any note does.
const TURNS_BEFORE_NOTES: usize = 8;

pub type Pair = (Arc<str>, Arc<str>);

#[derive(Clone, Default)]
pub struct PairCounters {
    pub attempts: u64,
    pub retries: f64,
    pub failures: BTreeMap<String, u64>,
    /// By the reason.
    pub unread: BTreeMap<&'static str, u64>,
    active_at: Time,
}

#[derive(Clone, Default)]
pub struct Histogram {
    /// By the first bound that is not below the value.
    pub buckets: [u64; 10],
    pub count: u64,
    pub sum: f64,
}

impl Histogram {
    fn observe(&mut self, bounds: &[f64; 10], value: f64, count: u64) {
        if let Some(place) = bounds.iter().position(|&bound| value <= bound) {
            self.buckets[place] = self.buckets[place].saturating_add(count);
        }
        (self.count, self.sum) = (self.count.saturating_add(count), self.sum + value * count as f64);
    }
}

#[derive(Clone)]
pub struct Registry {
    pub settings: config::Metrics,
    pub pairs: BTreeMap<Pair, PairCounters>,
    /// How many series `pairs` makes.
    pair_series: Holdings<Arc<str>>,
    /// Targets that have failed, and when they last did.
    failed: HashMap<Arc<str>, Time>,
    /// By service and outcome, with when the last ended.
    pub episodes: BTreeMap<(Arc<str>, &'static str), (u64, Time)>,
    pub attempts_per_episode: Histogram,
    pub waits: Histogram,
    pub findings: BTreeMap<(Kind, Severity), u64>,
    /// By their id on the board.
    active: BTreeMap<u64, Active>,
    /// By their ids, which count up, with when each last stood.
    pub incidents: BTreeMap<String, (Arc<Incident>, Time)>,
}

#[derive(Clone)]
struct Active {
    kind: Kind,
    severity: Severity,
    service: Option<String>,
    target: String,
    is_assumed: bool,
    cleared: Option<Time>,
}

/// Of findings with the same labels.
#[derive(Default)]
pub struct Count {
    pub all: u64,
    pub assumed: u64,
}

fn overflow() -> Pair {
    (OTHER.into(), OTHER.into())
}

impl Registry {
    pub fn new(settings: config::Metrics) -> Self {
        let every = Kind::ALL.iter().flat_map(|&kind| Severity::ALL.map(|severity| ((kind, severity), 0)));
        let unread = [Replies::OpaqueTls, Replies::UnknownProtocol].map(|replies| (replies.name(), 0)).into();
        let others = PairCounters { failures: [(OTHER.to_owned(), 0)].into(), unread, ..PairCounters::default() };
        Self {
            settings,
            pairs: [(overflow(), others)].into(),
            pair_series: Holdings::default(),
            failed: HashMap::default(),
            episodes: ["recovered", "gave_up", "ongoing"].map(|outcome| ((OTHER.into(), outcome), (0, Time(0)))).into(),
            attempts_per_episode: Histogram::default(),
            waits: Histogram::default(),
            findings: every.collect(),
            active: BTreeMap::new(),
            incidents: BTreeMap::new(),
        }
    }

    /// This many tenths of the series that are not reserved. Findings have one, episodes one, and pairs eight.
    fn room(&self, tenths: usize) -> usize {
        self.settings.max_series.saturating_sub(RESERVED) * tenths / 10
    }

    pub fn add(&mut self, readings: &Readings, now: Time) {
        // Failures first, so that the healthy traffic of the same moment is counted with them.
        for has_failures in [true, false] {
            for (key, traffic) in readings.traffic.iter().filter(|(_, it)| it.failures.is_empty() != has_failures) {
                let pair = key
                    .as_ref()
                    .map_or_else(overflow, |(service, target)| self.pair_for(service, target, traffic, now));
                self.count(pair, traffic, now);
            }
        }
        for (service, outcome, attempts) in &readings.episodes {
            let mut key = (labels::service(service), outcome.name());
            if !self.episodes.contains_key(&key) && self.episodes.len() >= self.room(1) {
                key.0 = OTHER.into();
            }
            let (count, at) = self.episodes.entry(key).or_default();
            (*count, *at) = (*count + 1, now);
            self.attempts_per_episode.observe(&ATTEMPT_BOUNDS, *attempts as f64, 1);
        }
        readings.waits.iter().for_each(|&(wait, count)| self.waits.observe(&WAIT_BOUNDS, wait.as_seconds(), count));
    }

    /// Targets that are only unread take at most a quarter of the pairs' room.
    pub fn add_unread(&mut self, unread: &UnreadTraffic, now: Time) {
        for ((key, replies), count) in unread {
            let own =
                key.as_ref().map(|(service, it)| (labels::service(service), labels::target(&it.address.to_string())));
            let needs =
                |pair: &Pair| self.pairs.get(pair).map_or(3, |it| usize::from(!it.unread.contains_key(replies.name())));
            let pair =
                own.filter(|own| self.pair_series.fit(&own.0, needs(own), self.room(2))).unwrap_or_else(overflow);
            self.pair_series.take(&pair.0, needs(&pair));
            let counters = self.pairs.entry(pair).or_default();
            let total = counters.unread.entry(replies.name()).or_default();
            (*total, counters.active_at) = (total.saturating_add(*count), now);
        }
    }

    fn pair_for(&mut self, service: &str, target: &Target, traffic: &Traffic, now: Time) -> Pair {
        let own = (labels::service(service), labels::target(&target.address.to_string()));
        let is_configured =
            matches!(target.address, Address::Named { .. }) || self.settings.always.iter().any(|it| it.matches(target));
        let is_failing = !traffic.failures.is_empty();
        // Half of the room is kept for retries, which a sweep of ports must not crowd out.
        let room = self.room(if traffic.retries > 0.0 || is_configured { 8 } else { 4 });
        let (has_room, has_share) = (self.pair_series.total + 3 <= room, self.pair_series.fit(&own.0, 3, room));
        if self.pairs.contains_key(&own)
            || (has_share && (is_failing || is_configured || self.failed.contains_key(&own.1)))
        {
            if is_failing {
                self.failed.insert(own.1.clone(), now);
            }
            return own;
        }
        Some((own.0, OTHER.into())).filter(|pair| has_room || self.pairs.contains_key(pair)).unwrap_or_else(overflow)
    }

    fn count(&mut self, pair: Pair, traffic: &Traffic, now: Time) {
        let room = self.room(if traffic.retries > 0.0 { 8 } else { 5 });
        let service = pair.0.clone();
        self.pair_series.take(&service, if self.pairs.contains_key(&pair) { 0 } else { 2 });
        let counters = self.pairs.entry(pair).or_default();
        (counters.attempts, counters.retries) =
            (counters.attempts.saturating_add(traffic.attempts), counters.retries + traffic.retries);
        counters.active_at = now;
        let mut homeless = 0;
        for (failure, count) in &traffic.failures {
            // A new pair has its first error in any case.
            let has_share = counters.failures.is_empty() || self.pair_series.fit(&service, 1, room);
            match counters.failures.get_mut(&failure.to_string()) {
                Some(total) => *total = count.saturating_add(*total),
                None if has_share && self.pair_series.total < room => {
                    self.pair_series.take(&service, 1);
                    counters.failures.insert(failure.to_string(), *count);
                }
                None => homeless = count.saturating_add(homeless),
            }
        }
        if homeless > 0 {
            let total = self.pairs.entry(overflow()).or_default().failures.entry(OTHER.to_owned()).or_default();
            *total = total.saturating_add(homeless);
        }
    }

    pub fn note(&mut self, change: Change, entry: &Entry, now: Time) {
        let Finding { kind, severity, service, target, evidence_level, .. } = entry.sighting.finding.clone();
        if change != Change::Cleared {
            *self.findings.entry((kind, severity)).or_default() += 1;
        }
        if entry.sighting.finding.withdrawn.is_some() {
            return drop(self.active.remove(&entry.id));
        }
        let (is_assumed, cleared) =
            (evidence_level == Some(Evidence::Assumed), (change == Change::Cleared).then_some(now));
        self.active.insert(entry.id, Active { kind, severity, service, target, is_assumed, cleared });
        // The board bounds the open ones. Of those that are only held, the oldest go first.
        if self.active.len() > 10 * self.settings.max_series {
            self.active.extract_if(.., |_, it| it.cleared.is_some()).next();
        }
    }

    /// A finding's evidence may grow stronger while its severity stays.
    pub fn confirm(&mut self, entry: &Entry) {
        let is_assumed = entry.sighting.finding.evidence_level == Some(Evidence::Assumed);
        self.active.entry(entry.id).and_modify(|it| it.is_assumed &= is_assumed);
    }

    /// An incident is held for as long as any of its findings, so that its alert covers theirs to the end.
    pub fn note_incidents(&mut self, current: &[Incident], gone: &[String], now: Time) {
        let standing = current.iter().filter(|it| it.open || it.has_open_findings());
        self.incidents.extend(standing.map(|it| (it.id.clone(), (Arc::new(it.clone()), now))));
        self.incidents.retain(|id, (_, at)| !gone.contains(id) && now - *at <= self.settings.hold + Span::seconds(1));
        while self.incidents.len() > MOST_INCIDENTS
            && self.incidents.extract_if(.., |_, (_, at)| *at < now).next().is_some()
        {}
    }

    /// Each has two series, which come out of the findings' share.
    pub fn room_for_incidents(&self) -> usize {
        self.room(1) / 6
    }

    /// Open and held findings that no silence covers. Services take turns at labels of their own.
    /// The worst go first, and of those the oldest, so that alerts do not flap. `taken` is how much of their room has gone to incidents.
    pub fn active(&self, silences: &[Silence], mut taken: usize) -> BTreeMap<(Kind, Severity, Pair), Count> {
        let covering = silence::covering(silences);
        let mut ranked: Vec<_> =
            self.active.values().filter(|it| covering(it.kind, it.service.as_deref(), &it.target).is_none()).collect();
        ranked.sort_by_key(|it| std::cmp::Reverse(it.severity));
        let delay = |it: &&Active| if it.severity == Severity::Info { TURNS_BEFORE_NOTES } else { 0 };
        let ranked = shares::in_delayed_turns(ranked, |&it| &it.service, delay);
        let mut series = BTreeMap::<_, Count>::new();
        for &Active { kind, severity, ref service, ref target, is_assumed, .. } in ranked {
            let own = (kind, severity, (labels::service(service.as_deref().unwrap_or(OTHER)), labels::target(target)));
            let known = series.get(&own);
            let needs =
                usize::from(known.is_none()) + usize::from(is_assumed && known.is_none_or(|it| it.assumed == 0));
            let has_room = needs == 0 || taken + needs <= self.room(1);
            taken += if has_room { needs } else { 0 };
            let count = series.entry(if has_room { own } else { (kind, severity, overflow()) }).or_default();
            (count.all, count.assumed) = (count.all + 1, count.assumed + u64::from(is_assumed && has_room));
        }
        series
    }

    pub fn expire(&mut self, now: Time) {
        let (hold, idle) = (self.settings.hold, self.settings.idle.max(Span::seconds(1)));
        self.active.retain(|_, it| it.cleared.is_none_or(|at| now - at < hold));
        self.episodes.retain(|(service, _), (_, at)| &**service == OTHER || now - *at < idle);
        self.failed.retain(|_, at| now - *at < idle);
        self.pairs.retain(|pair, counters| now - counters.active_at < idle || (&*pair.0, &*pair.1) == (OTHER, OTHER));
        self.pair_series = Holdings::default();
        for ((service, _), counters) in &self.pairs {
            self.pair_series.take(service, 2 + counters.failures.len() + counters.unread.len());
        }
        // The overflow's own five are reserved.
        self.pair_series.total -= 5;
    }

    /// Starts the counters over if they no longer fit, which to Prometheus is an ordinary reset.
    pub fn configure(&mut self, settings: config::Metrics) {
        self.settings = settings;
        if self.pair_series.total > self.room(8) || self.episodes.len() > self.room(1).max(3) {
            let fresh = Self::new(self.settings.clone());
            (self.pairs, self.pair_series, self.episodes) = (fresh.pairs, fresh.pair_series, fresh.episodes);
        }
    }
}

#[cfg(test)]
mod tests {
    use retry_core::Failure;

    use super::*;
    use crate::metrics::{NewSeries, Status, encode, families};

    fn add(registry: &mut Registry, service: &str, port: u16, failure: Option<Failure>, retries: f64, second: u64) {
        let target = Target { address: Address::Peer(([10, 0, 0, 1], port).into()), scope: None };
        let traffic = Traffic { attempts: 2, retries, failures: failure.map(|it| (it, 1)).into_iter().collect() };
        let readings = Readings {
            traffic: [(Some((service.into(), target)), traffic)].into_iter().collect(),
            ..Readings::default()
        };
        registry.add(&readings, Time(0) + Span::seconds(second));
    }

    fn series(registry: &Registry, prefix: &str) -> Vec<String> {
        let text = encode(&families(registry.clone(), Status::default()));
        text.lines().filter(|line| line.starts_with(prefix)).map(str::to_owned).collect()
    }

    fn total(registry: &Registry, name: &str) -> f64 {
        series(registry, name).iter().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    #[test]
    fn a_flood_stays_under_the_cap_with_its_totals_and_leaves_room_for_retries() {
        let mut registry = Registry::new(config::Metrics { max_series: 300, ..config::Metrics::default() });
        for port in 0..5000 {
            add(&mut registry, &format!("s{}", port % 700), port, Some(Failure::Http(400 + port % 200)), 0.0, 0);
        }
        add(&mut registry, "billing", 9999, Some(Failure::Closed), 1.0, 0);
        assert!(series(&registry, "retryscope_").len() <= 300);
        assert_eq!(
            [total(&registry, "retryscope_attempts_total"), total(&registry, "retryscope_failures_total")],
            [10_002.0, 5001.0]
        );
        assert_eq!(series(&registry, r#"retryscope_retries_total{service="billing""#).len(), 1);
    }

    #[test]
    fn one_service_that_retries_everywhere_leaves_series_for_the_next() {
        let mut registry = Registry::new(config::Metrics::default());
        (0..5000).for_each(|port| add(&mut registry, "scanner", port, Some(Failure::Http(400 + port % 200)), 1.0, 0));
        add(&mut registry, "billing", 9999, Some(Failure::Closed), 1.0, 0);
        assert_eq!(series(&registry, r#"retryscope_failures_total{service="billing",target="10.0.0.1:9999""#).len(), 1);

        let active = |service: &str, id: u64, severity| {
            let (service, target) = (Some(service.into()), format!("10.0.0.1:{id}"));
            (id, Active { kind: Kind::Storm, severity, service, target, is_assumed: false, cleared: None })
        };
        registry.active.extend((0..1000).map(|id| active("scanner", id, Severity::Critical)));
        registry.active.extend([active("billing", 9998, Severity::Warning), active("mail", 9999, Severity::Info)]);
        let labelled = series(&registry, "retryscope_findings_active").concat();
        assert!(labelled.contains(r#"service="billing""#) && labelled.contains(r#"service="mail""#));
    }

    #[test]
    fn each_prometheus_sees_a_new_counter_at_zero_once() {
        let (mut registry, mut new_series) = (Registry::new(config::Metrics::default()), NewSeries::default());
        let mut scrape = |registry: &Registry, scraper: u8| {
            let mut all = families(registry.clone(), Status::default());
            new_series.start_at_zero([10, 0, 0, scraper].into(), &mut all);
            let text = encode(&all);
            text.lines()
                .find(|it| it.starts_with(r#"retryscope_retries_total{service="a""#))?
                .rsplit(' ')
                .next()?
                .parse::<u32>()
                .ok()
        };
        assert_eq!([1, 2].map(|scraper| scrape(&registry, scraper)), [None, None]);
        add(&mut registry, "a", 1, Some(Failure::Closed), 2999.0, 0);
        assert_eq!([1, 1, 2, 2, 3].map(|scraper| scrape(&registry, scraper).unwrap()), [0, 2999, 0, 2999, 2999]);
    }

    #[test]
    fn only_a_target_that_has_failed_or_is_configured_has_series_and_idle_ones_expire() {
        let always = vec!["*:3".to_owned().try_into().unwrap()];
        let mut registry = Registry::new(config::Metrics { always, ..config::Metrics::default() });
        for (port, failure, second) in [(1, None, 0), (2, Some(Failure::Closed), 0), (3, None, 1000)] {
            add(&mut registry, "a", port, failure, 0.0, second);
        }
        let targets = |registry: &Registry| {
            registry.pairs.keys().map(|pair| format!("{} {}", pair.0, pair.1)).collect::<Vec<_>>()
        };
        assert_eq!(targets(&registry), ["a 10.0.0.1:2", "a 10.0.0.1:3", "a other", "other other"]);
        registry.expire(Time(0) + Span::seconds(2000));
        assert_eq!(targets(&registry), ["a 10.0.0.1:3", "other other"]);
    }
}
