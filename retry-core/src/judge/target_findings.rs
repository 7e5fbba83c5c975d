//! The findings about whole targets that stand, and those that have cleared.

use std::collections::{BTreeMap, VecDeque};

use super::target_finding::TargetFinding;
use super::{Finding, Kind, Settings, Severity, Sign};
use crate::model::{Target, Time};
use crate::tally::Load;
use crate::tally::timeline::Second;

/// Findings that have cleared, and news that nobody has collected.
const MOST_KEPT: usize = 1024;

#[derive(Clone)]
pub(crate) struct TargetFindings {
    open: BTreeMap<Target, Vec<TargetFinding>>,
    log: Log,
    /// Those that were cleared since their target's load was dropped.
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
    fn tell(&mut self, target: &Target, standing: &TargetFinding, settings: &Settings) {
        if standing.is_ignored(target, settings) {
            return self.ignored += u64::from(standing.is_cleared);
        }
        let finding = standing.finding(target, self.began);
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

impl TargetFindings {
    pub fn new(began: Time) -> Self {
        Self {
            open: BTreeMap::new(),
            log: Log { began, cleared: VecDeque::new(), news: Vec::new(), ignored: 0 },
            evicted: 0,
        }
    }

    pub fn of(&self, target: &Target) -> impl Iterator<Item = &TargetFinding> {
        self.open.get(target).into_iter().flatten()
    }

    pub fn has_storm(&self, target: &Target) -> bool {
        self.of(target).any(|standing| standing.kind == Kind::Storm && standing.severity() > Severity::Info)
    }

    pub(super) fn pass_second(&mut self, target: &Target, second: &Second, at: Time, settings: &Settings) {
        let Some(open) = self.open.get_mut(target) else { return };
        open.extract_if(.., |standing| standing.pass_second(second, at))
            .for_each(|it| self.log.tell(target, &it, settings));
        if open.is_empty() {
            self.open.remove(target);
        }
    }

    pub(super) fn read(&mut self, target: &Target, load: &Load, kind: Kind, sign: Sign, at: Time, settings: &Settings) {
        match (self.open.get_mut(target).into_iter().flatten().find(|standing| standing.kind == kind), sign) {
            (Some(standing), Sign::Present(reading)) => {
                let is_worse = standing.confirm(reading, at);
                if is_worse {
                    self.log.tell(target, standing, settings);
                }
            }
            (Some(standing), Sign::Lingering) => standing.prolong(at),
            (None, Sign::Present(reading)) => {
                let service = reading.service.clone().or_else(|| load.callers.loudest().map(|(name, _)| name.clone()));
                let standing = TargetFinding::open(kind, service, reading, &load.timeline, at);
                self.log.tell(target, &standing, settings);
                self.open.entry(target.clone()).or_default().push(standing);
            }
            _ => {}
        }
    }

    pub fn evict(&mut self, target: &Target, settings: &Settings) {
        for mut standing in self.open.remove(target).into_iter().flatten() {
            (standing.is_cleared, self.evicted) = (true, self.evicted + 1);
            self.log.tell(target, &standing, settings);
        }
    }

    /// The findings that have opened, grown worse or cleared since the last call.
    pub fn take_news(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.log.news)
    }

    pub fn standing<'a>(&'a self, settings: &'a Settings) -> impl Iterator<Item = (&'a Target, &'a TargetFinding)> {
        let all = self.open.iter().flat_map(|(target, open)| open.iter().map(move |it| (target, it)));
        all.filter(|(target, standing)| !standing.is_ignored(target, settings))
    }

    pub fn findings(&self, settings: &Settings) -> Vec<Finding> {
        let standing = self.standing(settings).map(|(target, standing)| standing.finding(target, self.log.began));
        standing.chain(self.log.cleared.iter().rev().cloned()).collect()
    }

    pub fn ignored(&self, settings: &Settings) -> u64 {
        self.log.ignored + (self.open.values().flatten().count() - self.standing(settings).count()) as u64
    }

    pub fn forget_before(&mut self, time: Time) {
        let start_ms = (time - self.log.began).as_millis();
        self.log.cleared.retain(|finding| finding.start_ms + finding.duration_ms >= start_ms);
    }
}
