//! The loads of all peers, within a bound.

use std::collections::{BTreeMap, VecDeque};

use super::Load;
use super::incident::Incident;
use super::timeline::{SECOND, SECONDS_KEPT};
use crate::board::Sighting;
use crate::findings::{Finding, Reading};
use crate::meter::Meter;
use crate::overview::TargetRow;
use crate::report::TargetReport;
use crate::{Settings, Span, Target, Time};

/// Findings that have cleared, and news that nobody has collected.
const MOST_KEPT: usize = 1024;

#[derive(Clone)]
pub(crate) struct Loads {
    /// In order, so that a replay tells of findings in the order of the live run.
    loads: BTreeMap<Target, Load>,
    limit: usize,
    log: Log,
    pub evicted: u64,
}

#[derive(Clone)]
struct Log {
    began: Time,
    cleared: VecDeque<Finding>,
    news: Vec<Finding>,
    /// Those that have cleared.
    ignored: u64,
}

impl Log {
    fn tell(&mut self, target: &Target, incident: &Incident, settings: &Settings) {
        if incident.is_ignored(target, settings) {
            return self.ignored += u64::from(incident.is_cleared);
        }
        let finding = incident.finding(target, self.began);
        if finding.cleared {
            if self.cleared.len() == MOST_KEPT {
                self.cleared.pop_front();
            }
            self.cleared.push_back(finding.clone());
        }
        if self.news.len() < MOST_KEPT {
            self.news.push(finding);
        }
    }
}

impl Loads {
    pub fn new(limit: usize, began: Time) -> Self {
        let log = Log { began, cleared: VecDeque::new(), news: Vec::new(), ignored: 0 };
        Self { loads: BTreeMap::new(), limit: limit.max(1), log, evicted: 0 }
    }

    pub fn get_mut(&mut self, target: &Target) -> Option<&mut Load> {
        self.loads.get_mut(target)
    }

    /// The load of a target that has had traffic from `since` until `now`.
    pub fn of(&mut self, target: &Target, since: Time, now: Time, settings: &Settings) -> &mut Load {
        if self.loads.len() >= self.limit && !self.loads.contains_key(target) {
            self.evict(settings);
        }
        let load = self.loads.entry(target.clone()).or_insert_with(|| Load::new(since.max(now - SECOND * 2)));
        if now - load.timeline.closed_until > SECOND * 3 {
            load.advance(now, false, load.rules(target, settings), &mut |incident| {
                self.log.tell(target, incident, settings)
            });
        }
        load
    }

    pub fn nested(&mut self, target: &Target, attempts: u64, reading: Reading, at: Time, settings: &Settings) {
        if let Some(load) = self.loads.get_mut(target) {
            load.nested(attempts, reading, at, &mut |incident| self.log.tell(target, incident, settings));
        }
    }

    pub fn advance(&mut self, now: Time, is_final: bool, settings: &Settings) {
        for (target, load) in &mut self.loads {
            // One whose every second is empty is left until it is next used.
            if !load.incidents.is_empty() || load.timeline.closed_until - load.active_at <= SECOND * SECONDS_KEPT as u64
            {
                load.advance(now, is_final, load.rules(target, settings), &mut |incident| {
                    self.log.tell(target, incident, settings)
                });
            }
        }
    }

    /// The findings that have opened, grown worse or cleared since the last call.
    pub fn take_news(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.log.news)
    }

    fn standing<'a>(&'a self, settings: &'a Settings) -> impl Iterator<Item = (&'a Target, &'a Incident)> {
        let all = self.loads.iter().flat_map(|(target, load)| load.incidents.iter().map(move |it| (target, it)));
        all.filter(|(target, incident)| !incident.is_ignored(target, settings))
    }

    pub fn findings(&self, settings: &Settings) -> Vec<Finding> {
        let standing = self.standing(settings).map(|(target, incident)| incident.finding(target, self.log.began));
        standing.chain(self.log.cleared.iter().rev().cloned()).collect()
    }

    pub fn ignored(&self, settings: &Settings) -> u64 {
        let all: usize = self.loads.values().map(|load| load.incidents.len()).sum();
        self.log.ignored + (all - self.standing(settings).count()) as u64
    }

    pub fn sightings(&self, now: Time, settings: &Settings) -> Vec<Sighting> {
        self.standing(settings).map(|(target, incident)| incident.sighting(target, self.log.began, now)).collect()
    }

    pub fn rows(&self, settings: &Settings) -> Vec<TargetRow> {
        let row = |(target, load): (&Target, &Load)| TargetRow {
            target: target.address.to_string(),
            hostname: None,
            scope: target.scope.map(|scope| scope.to_string()),
            load: load.rates(load.rules(target, settings)),
            down_ms: load.down_for(load.rules(target, settings)).map(Span::as_millis),
            severity: load.incidents.iter().filter(|it| !it.is_ignored(target, settings)).map(Incident::severity).max(),
        };
        self.loads.iter().map(row).collect()
    }

    /// A table of just the target that is shown so.
    pub fn only(&self, text: &str, scope: Option<&str>) -> Option<(Target, Self)> {
        let is_it =
            |it: &Target| it.address.to_string() == text && it.scope.map(|it| it.to_string()).as_deref() == scope;
        let (target, load) = self.loads.iter().find(|(target, _)| is_it(target))?;
        Some((target.clone(), Self { loads: [(target.clone(), load.clone())].into(), ..Self::new(1, self.log.began) }))
    }

    pub fn meter(&mut self, meter: &mut Meter) {
        self.loads.iter_mut().for_each(|(target, load)| load.meter(target, meter));
    }

    pub fn forget_before(&mut self, time: Time) {
        self.loads.retain(|_, load| load.active_at >= time || !load.incidents.is_empty());
        let start_ms = (time - self.log.began).as_millis();
        self.log.cleared.retain(|finding| finding.start_ms + finding.duration_ms >= start_ms);
    }

    pub fn describe(&self, target: &Target, report: &mut TargetReport, settings: &Settings) {
        if let Some(load) = self.loads.get(target) {
            load.describe(report, load.rules(target, settings));
        }
    }

    /// Makes room for many more at once. The quiet go first, so that a sweep of ports cannot push out a storm.
    fn evict(&mut self, settings: &Settings) {
        let worst = |load: &Load| load.incidents.iter().map(Incident::severity).max();
        let rank = |load: &Load| (worst(load), load.timeline.healthy_rate().is_some(), load.active_at);
        let mut ranked: Vec<_> = self.loads.iter().map(|(target, load)| (rank(load), target.clone())).collect();
        ranked.sort_unstable();
        for (_, target) in ranked.into_iter().take(self.limit.div_ceil(8)) {
            for mut incident in self.loads.remove(&target).into_iter().flat_map(|load| load.incidents) {
                (incident.is_cleared, self.evicted) = (true, self.evicted + 1);
                self.log.tell(&target, &incident, settings);
            }
        }
    }
}
