//! Incidents: the findings of one outage, gathered under the deepest dependency that fails.
//!
//! An `outage` or a warning opens one, and notes only join. Those who see one root fail see one incident, however many
//! layers pass its failures on.

mod chart;
mod incident;
mod paths;

use std::cmp::Reverse;
use std::collections::BTreeSet;

pub use self::incident::{Incident, Layer, Member, Outage, Root};
use self::paths::{Paths, root_at};
use crate::engine::Engine;
use crate::judge::{Finding, Kind, Severity};
use crate::model::{Span, Time, shares};
use crate::reporting::{Board, CALM, Entry, Hop, Sighting};

const MOST_INCIDENTS: usize = 128;
const MOST_FINDINGS: usize = 64;
const MOST_AFFECTED: usize = 64;
const MOST_EARLIER: usize = 16;
/// A root that fails again within this time goes on with its last incident, even after a restart.
pub const RESUMED_WITHIN: Span = Span::seconds(300);
/// The root fails before the layers above it do.
const LEAD: Span = Span::seconds(5);

/// The incidents that are open, or have lately ended.
#[derive(Default)]
pub struct Incidents {
    all: Vec<Incident>,
    issued: i64,
    /// Findings that found no room for an incident.
    pub turned_away: u64,
}

/// The engine's time and its owner's clock, at one moment.
#[derive(Clone, Copy)]
struct Clock(Time, i64);

impl Clock {
    fn ms(self, time: Time) -> i64 {
        self.1 - (self.0 - time).as_millis() as i64
    }

    fn time(self, ms: i64) -> Time {
        self.0 - Span::from_millis(self.1.saturating_sub(ms).max(0) as f64)
    }
}

impl Incidents {
    /// Starts with those that an earlier run had last, which may go on.
    pub fn resume(earlier: Vec<Incident>) -> Self {
        let all: Vec<_> = earlier.into_iter().take(MOST_INCIDENTS).map(|it| Incident { open: false, ..it }).collect();
        let issued = all.iter().filter_map(|it| i64::from_str_radix(&it.id, 16).ok()).max().unwrap_or(0);
        Self { all, issued, turned_away: 0 }
    }

    /// Oldest first.
    pub fn all(&self) -> &[Incident] {
        &self.all
    }

    /// Call it after each update of the board. `now_ms` is the engine's present time, on the clock that the incidents are to
    /// have. Gives the ids of those that have turned out to be part of another, and are gone.
    pub fn update(&mut self, engine: &Engine, board: &Board, now_ms: i64) -> Vec<String> {
        let clock = Clock(engine.now(), now_ms);
        self.all
            .retain(|it| it.open || it.has_open_findings() || clock.0 - clock.time(it.last_seen_ms) < RESUMED_WITHIN);
        if self.all.is_empty() && !board.open().any(opens_one) {
            return Vec::new();
        }
        let hops = engine.hops();
        self.all.iter_mut().for_each(|incident| incident.follow_root(&hops, clock));
        let gone = self.merge();
        for is_opening in [true, false] {
            board
                .open()
                .filter(|entry| opens_one(entry) == is_opening)
                .for_each(|entry| self.add(entry, engine, &hops, clock));
        }
        let standing: BTreeSet<_> = board.open().map(|entry| entry.id).collect();
        for incident in &mut self.all {
            incident.findings.iter_mut().for_each(|it| _ = it.entry.take_if(|id| !standing.contains(id)));
            incident.open = clock.0 - clock.time(incident.last_seen_ms) < CALM
                || incident.findings.iter().any(|it| it.entry.is_some() && it.kind == Kind::Outage);
            if incident.open
                && let Some(mut latest) = engine.load_on(&incident.root.target, &incident.root.scope)
            {
                latest.start_ms += clock.ms(engine.began()) as f64;
                chart::extend(&mut incident.load, latest, incident.start_ms as f64);
            }
        }
        gone
    }

    /// Takes a finding that later attempts have disproved out of its incident. Gives that one's id if nothing is left of it.
    pub fn withdraw(&mut self, entry: &Entry) -> Option<String> {
        let at = self.all.iter().position(|it| it.findings.iter().any(|member| member.entry == Some(entry.id)))?;
        self.all[at].findings.retain(|member| member.entry != Some(entry.id));
        let is_founded = self.all[at].findings.iter().any(|it| it.kind == Kind::Outage || it.severity > Severity::Info);
        (!is_founded).then(|| self.all.remove(at).id)
    }

    /// The older of two with one root takes in the other.
    fn merge(&mut self) -> Vec<String> {
        let mut gone = Vec::new();
        for other in std::mem::take(&mut self.all) {
            let Some(older) = self.all.iter_mut().find(|it| it.goes_on_with(&other.root)) else {
                self.all.push(other);
                continue;
            };
            (older.start_ms, older.last_seen_ms) =
                (older.start_ms.min(other.start_ms), older.last_seen_ms.max(other.last_seen_ms));
            older.omitted_findings += other.omitted_findings;
            other.findings.into_iter().for_each(|member| older.add(member));
            gone.push(other.id);
        }
        gone
    }

    fn add(&mut self, entry: &Entry, engine: &Engine, hops: &[Hop], clock: Clock) {
        let member = Member::of(entry, clock);
        let known = self.all.iter().position(|it| it.findings.iter().any(|own| own.entry == member.entry));
        let Some(at) = known.or_else(|| self.place_for(entry, engine, hops, clock)) else { return };
        let incident = &mut self.all[at];
        if opens_one(entry) {
            incident.seen([member.start_ms, member.last_seen_ms]);
        }
        incident.add(member);
    }

    /// That of the incident with a new finding's root, which is opened if need be.
    fn place_for(&mut self, entry: &Entry, engine: &Engine, hops: &[Hop], clock: Clock) -> Option<usize> {
        let Sighting { finding, episode, since, .. } = &entry.sighting;
        let (paths, error) = (Paths { hops, since: *since - LEAD }, episode.as_ref().map(|it| &*it.error));
        let hop = paths.to(&finding.target, &finding.scope, finding.service.as_deref(), error);
        let root = hop.map(|hop| root_at(paths.deepest(hop))).unwrap_or_else(|| Root {
            target: finding.target.clone(),
            scope: finding.scope.clone(),
            hostname: finding.hostname.clone(),
            service: engine.server_at(&finding.target, &finding.scope),
            error: error.map(str::to_owned),
            operation: episode.as_ref().map(|it| it.operation.clone()),
        });
        let found = self.all.iter().position(|it| it.goes_on_with(&root) && (it.open || opens_one(entry)));
        // A server may fail again at another of its addresses.
        if let Some(ended) = found.map(|at| &mut self.all[at]).filter(|it| !it.open && it.root.target != root.target) {
            ended.seen([*since, entry.sighting.seen].map(|at| clock.ms(at)));
            (ended.root, ended.load) = (root.clone(), None);
        }
        if found.is_some() || !opens_one(entry) {
            return found;
        }
        if self.all.len() == MOST_INCIDENTS {
            let least = self.all.iter().position(|it| !it.open).or_else(|| self.displaced_by(finding));
            self.turned_away += u64::from(least.is_none_or(|at| self.all[at].open));
            self.all.remove(least?);
        }
        self.issued = (self.issued + 1).max(clock.1 / 1000);
        let (id, start_ms) = (format!("{:x}", self.issued), clock.ms(*since));
        let mut incident = Incident { id, open: true, start_ms, last_seen_ms: start_ms, root, ..Incident::default() };
        incident.follow_root(hops, clock);
        self.all.push(incident);
        Some(self.all.len() - 1)
    }

    /// Services take turns, each with its worst and then its oldest. None if the new one would come last.
    fn displaced_by(&self, finding: &Finding) -> Option<usize> {
        let known = self.all.iter().enumerate().map(|(at, it)| (Some(at), it.severity(), it.first_service()));
        let mut ranked: Vec<_> = known.chain([(None, finding.severity, finding.service.as_deref())]).collect();
        ranked.sort_by_key(|&(_, severity, _)| Reverse(severity));
        shares::in_turns(ranked, |&(.., service)| service).pop()?.0
    }
}

fn opens_one(entry: &Entry) -> bool {
    entry.sighting.finding.severity > Severity::Info || entry.sighting.finding.kind == Kind::Outage
}

impl Member {
    fn of(Entry { id, sighting: Sighting { finding, since, seen, .. } }: &Entry, clock: Clock) -> Self {
        Self {
            kind: finding.kind,
            severity: finding.severity,
            service: finding.service.clone(),
            target: finding.target.clone(),
            evidence: finding.evidence.clone(),
            advice: finding.advice.clone(),
            evidence_level: finding.evidence_level,
            call_site: finding.code().next().cloned(),
            start_ms: clock.ms(*since),
            last_seen_ms: clock.ms(*seen),
            entry: Some(*id),
        }
    }
}

impl Incident {
    /// The service whose finding opened it.
    pub fn first_service(&self) -> Option<&str> {
        self.findings.first()?.service.as_deref()
    }

    /// Takes the start and the latest time of a sign of it. Call this while the root still has its earlier error.
    fn seen(&mut self, [start_ms, latest_ms]: [i64; 2]) {
        if !self.open && (latest_ms - self.last_seen_ms) as f64 >= CALM.as_millis() {
            let error = self.root.error.clone();
            self.earlier.drain(..(self.earlier.len() + 1).saturating_sub(MOST_EARLIER));
            self.earlier.push(Outage { start_ms: self.latest_start_ms(), last_seen_ms: self.last_seen_ms, error });
            // A trickle of faults may have gone on in between.
            self.resumed_ms = Some(if start_ms > self.last_seen_ms { start_ms } else { latest_ms });
        }
        self.last_seen_ms = self.last_seen_ms.max(latest_ms);
    }

    /// Its findings, without those of outages that are long past. The ones of an outage just before still count, so that
    /// an alert does not come and go with a root that flaps.
    pub fn recent_findings(&self) -> impl Iterator<Item = &Member> {
        let since_ms = self.last_seen_ms.saturating_sub(RESUMED_WITHIN.as_millis() as i64);
        self.findings.iter().filter(move |it| self.is_of_latest_outage(it) || it.last_seen_ms > since_ms)
    }

    /// A finding that clears and comes back within one outage is listed once.
    fn add(&mut self, new: Member) {
        let is_same = |it: &Member| match it.entry {
            Some(_) => it.entry == new.entry,
            None => {
                (it.kind, &it.service, &it.target) == (new.kind, &new.service, &new.target)
                    && self.is_of_latest_outage(it)
            }
        };
        if let Some(at) = self.findings.iter().position(is_same) {
            let known = &mut self.findings[at];
            (known.entry, known.last_seen_ms) = (new.entry, known.last_seen_ms.max(new.last_seen_ms));
            if new.severity >= known.severity {
                *known = Member { start_ms: known.start_ms.min(new.start_ms), last_seen_ms: known.last_seen_ms, ..new };
            }
        } else if self.findings.len() < MOST_FINDINGS {
            self.findings.push(new);
        } else if let Some(at) = self.gives_way_to(&new) {
            (self.findings[at], self.omitted_findings) = (new, self.omitted_findings + 1);
        } else {
            // It comes again with each update, so it cannot be counted.
            self.omitted_findings = self.omitted_findings.max(1);
        }
    }

    /// The place of the mildest and oldest finding of an earlier outage, or else of one that is milder than the new one.
    fn gives_way_to(&self, new: &Member) -> Option<usize> {
        let past =
            self.findings.iter().enumerate().filter(|(_, it)| it.entry.is_none() && !self.is_of_latest_outage(it));
        let least = past.min_by_key(|(_, it)| (it.severity, it.last_seen_ms)).map(|(at, _)| at);
        least.or_else(|| self.findings.iter().position(|it| it.severity < new.severity))
    }

    /// One that has ended is resumed by its root's failures, and not by a finding with none, as a poison message is.
    fn goes_on_with(&self, root: &Root) -> bool {
        self.root.is(root) && (self.open || self.root.error.is_some() == root.error.is_some())
    }

    /// Goes deeper if the root turns out to pass on another's failures, and draws the path to it again.
    fn follow_root(&mut self, hops: &[Hop], clock: Clock) {
        let paths = Paths { hops, since: clock.time(self.latest_start_ms()) - LEAD };
        let Some(hop) = paths.to(&self.root.target, &self.root.scope, None, self.root.error.as_deref()) else { return };
        // Once it has ended, its users' ordinary 401s must not take the place of its error.
        if !hop.is_failing && (!self.open || (Some(&hop.error) != self.root.error.as_ref() && !hop.is_fault)) {
            return;
        }
        let deepest = paths.deepest(hop);
        if deepest.target != self.root.target {
            // Its root now passes on another's failures, and that is another incident.
            if !self.open {
                return;
            }
            self.load = None;
        } else if deepest.is_failing {
            self.seen([deepest.since, deepest.last].map(|at| clock.ms(at)));
        }
        let ways = paths.through(deepest);
        let rank = |way: &&Vec<&Hop>| (paths::multiplies(way), way.len());
        let worst = ways.iter().max_by(|a, b| rank(a).cmp(&rank(b)).then(a[0].weight.total_cmp(&b[0].weight)));
        // A daemon that has started since the root went down has not seen it listen.
        let service = self.root.service.take().filter(|_| deepest.target == self.root.target);
        self.root = root_at(worst.and_then(|way| way.last()).unwrap_or(&deepest));
        self.root.service = self.root.service.take().or(service);
        self.path = worst.into_iter().flatten().map(|hop| paths::layer(hop)).collect();
        for service in ways.iter().map(|way| &way[0].service) {
            if self.affected.len() < MOST_AFFECTED && !self.affected.contains(service) {
                self.affected.push(service.clone());
            }
        }
    }
}
