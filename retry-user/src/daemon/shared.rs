//! What the daemon's threads share. Each lock is held only to copy or to add, never across I/O.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use procfs_core::FromRead;
use retry_core::overview::Focus;
use retry_core::reporting::Detail;
use retry_probes::ProbeStatus;
use serde::Serialize;
use tokio::sync::oneshot;

use super::records::Records;
use super::sync::atomic::{AtomicBool, Ordering};
use super::sync::{Arc, Mutex, MutexGuard, locked};
use crate::analysis::live::Snapshot;
use crate::config::{self, Config, LogFormat};
use crate::metrics::{self, NewSeries, Registry, Status};
use crate::output::json::LiveReport;
use crate::output::stderr;
use crate::silence::Silence;
use crate::store::history::PolicyRecord;
use crate::store::recent::Recent;

/// The ring is read ten times a second.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
/// The journal comes by every 5 s, so after this long it is stuck on the disk.
const LONGEST_SAVE: Duration = Duration::from_secs(30);

/// More are turned away, so that clients cannot keep the engine thread from the ring.
const MOST_ENQUIRIES: usize = 8;

/// What only the engine thread knows.
pub enum EngineQuery {
    Snapshot,
    Detail(Focus),
    Report,
    Policies,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Answer {
    Snapshot(Arc<Snapshot>),
    Detail(Option<Arc<Detail>>),
    Report(Arc<LiveReport>),
    Policies(Vec<PolicyRecord>),
}

type Waiting = (EngineQuery, oneshot::Sender<Answer>);

pub struct Shared {
    /// What is being watched.
    pub watching: String,
    pub probes: Vec<ProbeStatus>,
    registry: Mutex<Registry>,
    status: Mutex<Status>,
    records: Mutex<Records>,
    /// When the history was last up to date. None if it has failed since.
    saved_at: Mutex<Option<Instant>>,
    silences: Mutex<Vec<Silence>>,
    /// This one is held across I/O, but only by those who change silences.
    silence_turn: Mutex<()>,
    recent: Mutex<Recent>,
    new_series: Mutex<NewSeries>,
    /// When the ring was last read, and what was then keeping the probes from seeing.
    heartbeat: Mutex<(Instant, Option<String>)>,
    new_config: Mutex<Option<Config>>,
    journal_settings: Mutex<(config::History, LogFormat)>,
    /// None once the daemon is stopping.
    queries: Mutex<Option<Vec<Waiting>>>,
    is_stopping: AtomicBool,
}

impl Shared {
    pub fn new(config: &Config, watching: String, probes: &[ProbeStatus]) -> Self {
        Self {
            watching,
            probes: probes.to_vec(),
            registry: Mutex::new(Registry::new(config.metrics.clone())),
            status: Mutex::new(Status { config_is_current: true, ..Status::default() }),
            records: Mutex::default(),
            saved_at: Mutex::default(),
            silences: Mutex::default(),
            silence_turn: Mutex::default(),
            recent: Mutex::default(),
            new_series: Mutex::default(),
            heartbeat: Mutex::new((Instant::now(), None)),
            new_config: Mutex::default(),
            journal_settings: Mutex::new((config.history, config.daemon.log_format)),
            queries: Mutex::new(Some(Vec::new())),
            is_stopping: AtomicBool::new(false),
        }
    }

    pub fn registry(&self) -> MutexGuard<'_, Registry> {
        locked(&self.registry)
    }

    pub fn update_status(&self, change: impl FnOnce(&mut Status)) {
        change(&mut locked(&self.status));
    }

    pub fn status(&self) -> Status {
        let history_is_up = locked(&self.saved_at).is_some_and(|at| at.elapsed() <= LONGEST_SAVE);
        Status { history_is_up, dropped_log_lines: stderr::dropped_lines(), ..locked(&self.status).clone() }
    }

    pub fn note_save(&self, has_worked: bool) {
        *locked(&self.saved_at) = has_worked.then(Instant::now);
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        locked(&self.records)
    }

    pub fn silences(&self) -> MutexGuard<'_, Vec<Silence>> {
        locked(&self.silences)
    }

    pub fn silence_turn(&self) -> MutexGuard<'_, ()> {
        locked(&self.silence_turn)
    }

    pub fn recent(&self) -> MutexGuard<'_, Recent> {
        locked(&self.recent)
    }

    pub fn note_heartbeat(&self, blindness: Option<String>) {
        *locked(&self.heartbeat) = (Instant::now(), blindness);
    }

    pub fn is_reading(&self) -> bool {
        locked(&self.heartbeat).0.elapsed() <= LONGEST_SILENCE
    }

    fn blindness(&self) -> Option<String> {
        let blindness = locked(&self.heartbeat).1.clone();
        blindness.or_else(|| (!self.is_reading()).then(|| "the probes' events are not being read".into()))
    }

    /// Why it is not healthy, if it is not.
    pub fn health_problem(&self) -> Option<String> {
        let down = |probe: &ProbeStatus| Some(format!("the {} probe is down: {}", probe.name, probe.problem.as_ref()?));
        self.blindness().or_else(|| self.probes.iter().find_map(down))
    }

    /// `prometheus` is the scraper's address, if it is one that takes rates.
    pub fn metrics(&self, prometheus: Option<IpAddr>) -> String {
        let (mut status, can_see) = (self.status(), self.blindness().is_none());
        status.probes = self.probes.iter().map(|probe| (probe.name, can_see && probe.problem.is_none())).collect();
        status.cpu_seconds =
            clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map_or(0.0, |it| Duration::from(it).as_secs_f64());
        status.resident_bytes = resident_bytes();
        status.silences = self.silences().clone();
        let registry = self.registry().clone();
        let mut families = metrics::families(registry, status);
        prometheus.inspect(|&scraper| locked(&self.new_series).start_at_zero(scraper, &mut families));
        metrics::encode(&families)
    }

    /// None if the engine thread is too busy, or is stopping.
    pub async fn query_engine(&self, enquiry: EngineQuery) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        locked(&self.queries).as_mut().filter(|waiting| waiting.len() < MOST_ENQUIRIES)?.push((enquiry, reply));
        answer.await.ok()
    }

    pub fn take_enquiries(&self) -> Vec<Waiting> {
        locked(&self.queries).as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn offer(&self, config: Config) {
        *locked(&self.journal_settings) = (config.history, config.daemon.log_format);
        *locked(&self.new_config) = Some(config);
    }

    pub fn journal_settings(&self) -> (config::History, LogFormat) {
        *locked(&self.journal_settings)
    }

    pub fn take_config(&self) -> Option<Config> {
        locked(&self.new_config).take()
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        locked(&self.queries).take();
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }
}

fn resident_bytes() -> u64 {
    procfs_core::process::Status::from_file("/proc/self/status").ok().and_then(|status| status.vmrss).unwrap_or(0)
        * 1024
}
