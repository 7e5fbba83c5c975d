//! An engine that runs on and on, with its board of findings. The daemon has one, and so has `top` when it is on its own.

use std::collections::VecDeque;

use retry_core::engine::Engine;
use retry_core::incidents::{Incident, Incidents};
use retry_core::judge::Finding;
use retry_core::judge::Settings;
use retry_core::meter::Readings;
use retry_core::model::Event;
use retry_core::overview::Overview;
use retry_core::reporting::UnreadRow;
use retry_core::reporting::{Board, Change, Entry};
use retry_core::{Observation, Span, Time};
use retry_probes::ProbeStatus;
use serde::{Deserialize, Serialize};

use crate::silence::Silence;

const MOST_OPEN_FINDINGS: usize = 1000;
const MOST_CLEARED: usize = 100;
const REVIEW_EVERY: Span = Span::millis(500);
/// How long episodes, targets and findings stay in memory once they have ended.
const REMEMBERED: Span = Span::seconds(300);
const RATE_WINDOW: Span = Span::seconds(3);

/// What is being observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub host: String,
    pub watching: String,
    pub probes: Vec<ProbeStatus>,
    /// Why not all of it can be seen at present.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub subject: Subject,
    pub attempts_per_s: f64,
    pub retries_per_s: f64,
    pub lost_events: u64,
    pub shed_attempts: u64,
    pub findings: Vec<FindingRow>,
    pub overview: Overview,
    #[serde(default)]
    pub unread: Vec<UnreadRow>,
    #[serde(default)]
    pub incidents: Vec<Incident>,
    /// The present, on the incidents' clock.
    #[serde(default)]
    pub clock_ms: i64,
    #[serde(default)]
    pub silences: Vec<Silence>,
    /// The `syscalls` probe is attached for only part of the time.
    #[serde(default)]
    pub samples_syscalls: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingRow {
    pub id: u64,
    pub finding: Finding,
    /// Since it began, and since its cause was last seen.
    pub age_ms: f64,
    pub quiet_ms: f64,
}

pub struct LiveEngine {
    pub engine: Engine,
    pub board: Board,
    pub incidents: Incidents,
    /// Those that the last review has merged or withdrawn.
    pub incidents_gone: Vec<String>,
    /// When it began, on the incidents' clock.
    pub began_ms: i64,
    cleared: VecDeque<Entry>,
    /// Each review's attempts and retries, with the time of the review before it.
    recent: VecDeque<(Time, f64, f64)>,
    reviewed_at: Time,
}

impl Subject {
    pub fn on_this_host(watching: String, probes: &[ProbeStatus]) -> Self {
        let host =
            nix::sys::utsname::uname().map(|name| name.nodename().to_string_lossy().into_owned()).unwrap_or_default();
        Self { host, watching, probes: probes.to_vec(), problem: None }
    }
}

impl LiveEngine {
    pub fn new(settings: Settings, began: Time) -> Self {
        let mut engine = Engine::new(settings, began);
        engine.read_meter();
        Self {
            engine,
            board: Board::new(MOST_OPEN_FINDINGS),
            incidents: Incidents::default(),
            incidents_gone: Vec::new(),
            began_ms: 0,
            cleared: VecDeque::new(),
            recent: VecDeque::new(),
            reviewed_at: began,
        }
    }

    fn elapsed_ms(&self) -> i64 {
        (self.engine.now() - self.engine.began()).as_millis() as i64
    }

    pub fn is_review_due(&self) -> bool {
        self.engine.now() - self.reviewed_at >= REVIEW_EVERY
    }

    /// For an owner that has no use for what a review gives.
    pub fn handle(&mut self, event: &Event) {
        self.engine.handle(event);
        if matches!(event, Event::Observed(Observation::Tick(_))) && self.is_review_due() {
            self.review();
        }
    }

    /// What has been counted, and what has opened or cleared, since the last review.
    pub fn review(&mut self) -> (Readings, Vec<(Change, Entry)>) {
        let now = self.engine.now();
        self.engine.locate(&mut self.board);
        let (readings, changes) = (self.engine.read_meter(), self.board.update(self.engine.poll_sightings(), now));
        let withdrawn = changes.iter().map(|(_, entry)| entry).filter(|it| it.sighting.finding.withdrawn.is_some());
        self.incidents_gone = withdrawn.filter_map(|entry| self.incidents.withdraw(entry)).collect();
        self.incidents_gone.extend(self.incidents.update(&self.engine, &self.board, self.began_ms + self.elapsed_ms()));
        let (attempts, retries) =
            readings.traffic.values().fold((0.0, 0.0), |sum, it| (sum.0 + it.attempts as f64, sum.1 + it.retries));
        self.recent.retain(|(since, ..)| now - *since <= RATE_WINDOW);
        self.recent.push_back((self.reviewed_at, attempts, retries));
        self.cleared
            .extend(changes.iter().filter(|(change, _)| *change == Change::Cleared).map(|(_, entry)| entry.clone()));
        self.cleared.drain(..self.cleared.len().saturating_sub(MOST_CLEARED));
        if now.0 / Span::seconds(10).0 != self.reviewed_at.0 / Span::seconds(10).0 {
            self.cleared.retain(|entry| now - entry.sighting.seen < REMEMBERED);
            self.engine.forget_before(now - REMEMBERED);
        }
        self.reviewed_at = now;
        (readings, changes)
    }

    pub fn snapshot(&self, subject: &Subject) -> Snapshot {
        let now = self.engine.now();
        let seconds = self
            .recent
            .front()
            .map_or(Span::ZERO, |(since, ..)| self.reviewed_at - *since)
            .max(REVIEW_EVERY)
            .as_seconds();
        let row = |Entry { id, sighting, .. }: &Entry| {
            let mut finding = sighting.finding.clone();
            finding.series = None;
            FindingRow {
                id: *id,
                finding,
                age_ms: (now - sighting.since).as_millis(),
                quiet_ms: (now - sighting.seen).as_millis(),
            }
        };
        Snapshot {
            subject: subject.clone(),
            attempts_per_s: self.recent.iter().fold(0.0, |sum, it| sum + it.1) / seconds,
            retries_per_s: self.recent.iter().fold(0.0, |sum, it| sum + it.2) / seconds,
            lost_events: self.engine.lost_events(),
            shed_attempts: self.engine.shed_attempts(),
            findings: self.board.open().chain(&self.cleared).map(row).collect(),
            overview: self.engine.overview(),
            unread: self.engine.unread_rows(),
            incidents: self.incidents.all().to_vec(),
            clock_ms: self.began_ms + self.elapsed_ms(),
            silences: Vec::new(),
            samples_syscalls: self.engine.syscalls_unwatched() > Span::ZERO,
        }
    }
}
