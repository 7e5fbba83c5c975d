//! The engine as the first release had it.

use super::Settings;
use super::board::Sighting;
use super::findings::Finding;
use super::overview::{Detail, Focus, Overview};
use super::report::Report;
use crate::model::{Observation, Time};
use crate::tally::meter::Readings;
use crate::{engine, reporting};

/// As [`engine::Engine`], which has each method's description. It is told nothing of calls, so it goes by timing alone.
pub struct Engine(pub(super) engine::Engine);

#[expect(missing_docs, reason = "each is described on the engine that it calls")]
impl Engine {
    pub fn new(settings: Settings, began: Time) -> Self {
        Self(engine::Engine::new(settings.into(), began))
    }

    pub fn configure(&mut self, settings: Settings) {
        self.0.configure(settings.into());
    }

    pub fn forget_before(&mut self, time: Time) {
        self.0.forget_before(time);
    }

    pub fn handle(&mut self, observation: &Observation) {
        self.0.handle_observation(observation);
    }

    pub fn poll_findings(&mut self) -> Vec<Finding> {
        self.0.poll_findings().into_iter().filter(|it| it.withdrawn.is_none()).filter_map(Finding::of).collect()
    }

    pub fn poll_sightings(&mut self) -> Vec<Sighting> {
        self.0
            .poll_sightings()
            .into_iter()
            .filter(|it| it.finding.withdrawn.is_none())
            .filter_map(Sighting::of)
            .collect()
    }

    pub fn read_meter(&mut self) -> Readings {
        self.0.read_meter()
    }

    pub fn now(&self) -> Time {
        self.0.now()
    }

    pub fn lost_events(&self) -> u64 {
        self.0.lost_events()
    }

    pub fn shed_attempts(&self) -> u64 {
        self.0.shed_attempts()
    }

    pub fn evictions(&self) -> u64 {
        self.0.evictions()
    }

    pub fn overview(&self) -> Overview {
        self.0.overview()
    }

    pub fn detail(&self, focus: &Focus) -> Option<Detail> {
        Some(match self.0.detail(focus)? {
            reporting::Detail::Episode(episode, beats) => Detail::Episode(episode.summary, beats),
            reporting::Detail::Target(report, series) => Detail::Target(report.totals, series),
        })
    }

    pub fn report(&self) -> Report {
        self.0.report().into()
    }
}
