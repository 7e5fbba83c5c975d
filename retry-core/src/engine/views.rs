//! What can be asked of the engine.

use std::cmp::Reverse;

use super::Engine;
use crate::board::Sighting;
use crate::findings::Finding;
use crate::habits::{note_choice, note_policy};
use crate::load::Loads;
use crate::meter::Readings;
use crate::overview::{Detail, Focus, Overview};
use crate::publisher::Scene;
use crate::report::{Report, TargetReport};
use crate::{Target, Time};

impl Engine {
    /// The findings that have arisen or grown worse since the last call, and those on targets that have cleared.
    pub fn poll_findings(&mut self) -> Vec<Finding> {
        let mut news = self.loads.take_news();
        news.iter_mut().for_each(|finding| self.hostnames.add_to(finding));
        let sightings = self.publisher.take_sightings(&self.stitcher, scene!(self));
        news.extend(sightings.filter(|sighting| sighting.is_news).map(|sighting| sighting.finding));
        news
    }

    /// What a [`Board`](crate::board::Board) needs. Call this or `poll_findings`, since each takes the other's news.
    pub fn poll_sightings(&mut self) -> Vec<Sighting> {
        self.loads.take_news();
        let mut sightings = self.loads.sightings(self.now, &self.settings);
        let (seen, until) = (self.now, self.now + self.settings.stitching.quiet_at_least);
        let odd_ones = self.policies.take_news(&self.settings, self.began).into_iter();
        sightings.extend(odd_ones.map(|finding| Sighting {
            finding,
            episode: None,
            is_news: true,
            since: seen,
            seen,
            until,
        }));
        sightings.iter_mut().for_each(|sighting| self.hostnames.add_to(&mut sighting.finding));
        sightings.extend(self.publisher.take_sightings(&self.stitcher, scene!(self)));
        sightings
    }

    /// What has happened since the last call. The first call starts the counting.
    pub fn read_meter(&mut self) -> Readings {
        self.meter.take()
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn lost_events(&self) -> u64 {
        self.lost_events
    }

    pub fn shed_attempts(&self) -> u64 {
        self.shed_attempts
    }

    /// Loops, processes and findings that were forgotten early, to stay within a bound.
    pub fn evictions(&self) -> u64 {
        self.stitcher.evicted + self.processes.evicted + self.loads.evicted
    }

    pub fn overview(&self) -> Overview {
        let (episodes, omitted_episodes) = self.publisher.rows(&self.stitcher, scene!(self));
        let mut targets = self.loads.rows(&self.settings);
        targets.iter_mut().for_each(|row| row.hostname = self.hostnames.of_text(&row.target));
        Overview { now_ms: (self.now - self.began).as_millis(), episodes, omitted_episodes, targets }
    }

    /// None if it has been forgotten.
    pub fn detail(&self, focus: &Focus) -> Option<Detail> {
        match focus {
            &Focus::Episode(id) => {
                self.publisher.find(id, &self.stitcher, scene!(self)).map(|it| Detail::Episode(it.episode, it.beats))
            }
            Focus::Target(text, scope) => {
                let (target, mut loads) = self.loads.only(text, scope.as_deref())?;
                self.stitcher.open().for_each(|open| note_policy(&mut loads, open, true, scene!(self)));
                let mut report = self.targets.totals_of(&target);
                self.describe(&target, &mut report, &loads);
                Some(Detail::Target(report, loads.get_mut(&target)?.series(self.began)))
            }
        }
    }

    fn describe(&self, target: &Target, report: &mut TargetReport, loads: &Loads) {
        loads.describe(target, report, &self.settings);
        report.hostname = self.hostnames.of(target, None).map(|name| name.to_string());
    }

    /// Everything so far, with loops that are still open as they stand.
    pub fn report(&self) -> Report {
        let mut loads = self.loads.clone();
        loads.advance(self.now, true, &self.settings);
        self.stitcher.open().for_each(|open| note_policy(&mut loads, open, true, scene!(self)));
        let archive = self.publisher.archive(&self.stitcher, scene!(self));
        let ignored_findings = archive.iter().map(|judged| judged.ignored).sum::<u64>() + loads.ignored(&self.settings);
        let (episodes, on_episodes, omitted_episodes) = archive.into_ranked();
        let mut findings = loads.findings(&self.settings);
        let mut policies = self.policies.clone();
        policies.place(&self.sites);
        let mut open: Vec<_> = self.stitcher.open().collect();
        open.sort_unstable_by_key(|open| open.id);
        open.into_iter().for_each(|open| note_choice(&mut policies, open, true, scene!(self)));
        findings.extend(policies.findings(&self.settings, self.began));
        findings.sort_by_key(|finding| finding.kind);
        findings.iter_mut().for_each(|finding| self.hostnames.add_to(finding));
        findings.extend(on_episodes);
        findings.sort_by_key(|finding| Reverse(finding.severity));
        Report {
            lost_events: self.lost_events,
            shed_attempts: self.shed_attempts,
            evictions: self.evictions(),
            processes: self.process_count,
            omitted_episodes,
            ignored_findings,
            episodes,
            targets: self.targets.report(|target, report| self.describe(target, report, &loads)),
            findings,
        }
    }
}
