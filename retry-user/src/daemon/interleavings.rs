//! The daemon's real threads, with scripted observations, in many of the orders in which they can run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use retry_core::model::Event;
use retry_core::{Address, Attempt, Failure, Observation, Pid, Span, Target, Time};
use shuttle::scheduler::{PctScheduler, RandomScheduler, Scheduler};

use super::answers;
use super::engine_thread::Source;
use super::locks::StateLock;
use super::log::Log;
use super::shared::{EngineQuery, Shared};
use super::sync::{Arc, thread};
use super::workers::Workers;
use crate::config::{Config, LogFormat};
use crate::silence::{Silence, SilenceOrder};
use crate::store::history::{Filter, History, Period, State};
use crate::wall_time::WallTime;

const LOOPS: u16 = 3;

/// Each poll takes 8 s. Each of the first few has a loop on a port of its own, whose finding clears two polls later.
struct Script {
    polls: u16,
}

impl Script {
    fn play(&mut self) -> Vec<Event> {
        self.polls += 1;
        let target = Target { address: Address::Peer(([10, 0, 0, 1], self.polls).into()), scope: None };
        let attempt = |n| {
            let at = self.now() - Span::seconds(3) + Span::millis(100) * n;
            Observation::Attempt(Attempt::bare(Pid(1), target.clone(), at, Some(Failure::Http(403)))).into()
        };
        (0..5).filter(|_| self.polls <= LOOPS).map(attempt).chain([Observation::Tick(self.now()).into()]).collect()
    }
}

impl Source for Script {
    fn now(&self) -> Time {
        Time(0) + Span::seconds(8) * self.polls.into()
    }

    fn poll(&mut self) -> Result<Vec<Event>> {
        thread::yield_now();
        Ok(if self.polls < LOOPS + 2 { self.play() } else { Vec::new() })
    }

    fn poll_everything(&mut self) -> Vec<Event> {
        (self.polls..LOOPS).flat_map(|_| self.play()).collect()
    }

    fn blindness(&self) -> Result<Option<String>> {
        Ok(None)
    }

    fn skipped_hook_runs(&self) -> u64 {
        0
    }
}

fn stored(folder: &Path) -> Vec<(String, State)> {
    let records = History::read(folder, &Filter::EVERYTHING, true).unwrap().records;
    let mut all: Vec<_> = records.into_iter().map(|record| (record.finding.target, record.state)).collect();
    all.sort_by(|a, b| a.0.cmp(&b.0));
    all
}

/// Checks that what is logged has been stored.
fn log(folder: PathBuf) -> Log {
    Log::new(LogFormat::Json, move |line| {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        let is_it = |(target, state): &(String, State)| {
            line["target"] == **target && (line["event"] == "opened" || *state == State::Cleared)
        };
        assert!(line["event"] == "message" || stored(&folder).iter().any(is_it), "not stored: {line}");
        true
    })
}

fn scrape(shared: &Shared) {
    let mut highest = BTreeMap::<String, f64>::new();
    for _ in 0..3 {
        let metrics = shared.metrics(None);
        let counters = metrics.lines().filter(|line| line.starts_with("retryscope_") && line.contains("_total"));
        let counters: BTreeMap<_, f64> = counters
            .filter_map(|line| line.rsplit_once(' '))
            .map(|(name, value)| (name.into(), value.parse().unwrap()))
            .collect();
        for (name, before) in &highest {
            assert!(counters.get(name) >= Some(before), "{name} went back");
        }
        highest = counters;
        thread::yield_now();
    }
}

fn list_findings(shared: &Shared, folder: &Path) {
    let mut known = BTreeMap::new();
    for _ in 0..4 {
        let records = answers::findings(Filter::EVERYTHING, folder, shared).records;
        let listed: BTreeMap<_, _> = records.iter().map(|record| (record.id.clone(), record.state)).collect();
        assert_eq!(listed.len(), records.len(), "a finding is listed twice");
        for (id, before) in &known {
            let state = listed.get(id).unwrap_or_else(|| panic!("{id} has vanished"));
            assert!(*before != State::Cleared || *state == State::Cleared, "{id} has opened again");
        }
        known = listed;
        thread::yield_now();
    }
}

fn list_incidents(shared: &Shared, folder: &Path) -> Vec<String> {
    let mut known = Vec::new();
    for _ in 0..3 {
        let records = answers::incidents(Period { limit: 100, ..Period::default() }, folder, shared).records;
        let listed: Vec<_> = records.into_iter().map(|incident| incident.id).collect();
        assert_eq!(known.iter().find(|id| !listed.contains(id)), None, "an incident has vanished");
        known = listed;
        thread::yield_now();
    }
    known
}

fn add_silence(shared: &Shared, folder: &Path) {
    let silence = Silence {
        service: Some("a".into()),
        reason: "a test".into(),
        until: WallTime(i64::MAX / 2),
        ..Silence::default()
    };
    answers::silence(SilenceOrder::Add(silence), folder, shared).unwrap();
}

fn a_daemons_life() {
    // In memory, since every commit is flushed.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut config = Config::default();
    (config.daemon.state_dir, config.daemon.log_format) = (folder.path().into(), LogFormat::Json);
    let shared = Arc::new(Shared::new(&config, "a script".into(), &[]));
    let lock = StateLock::take(folder.path()).unwrap();
    let workers =
        Workers::start(Script { polls: 0 }, config.clone(), lock, shared.clone(), log(folder.path().into())).unwrap();
    let path = folder.path();
    let listed = thread::scope(|scope| {
        scope.spawn(|| scrape(&shared));
        scope.spawn(|| list_findings(&shared, path));
        let incidents = scope.spawn(|| list_incidents(&shared, path));
        (0..2).for_each(|_| _ = scope.spawn(|| add_silence(&shared, path)));
        let live_view = scope.spawn(|| shuttle::future::block_on(shared.query_engine(EngineQuery::Snapshot)));
        workers.reload(Err(anyhow!("a mistake")));
        workers.reload(Ok(config));
        // The stop comes at any moment, and must not leave this client waiting.
        workers.stop().unwrap();
        live_view.join().unwrap();
        incidents.join().unwrap()
    });
    let stored = stored(path);
    assert!(stored.len() == usize::from(LOOPS) && stored.iter().all(|(_, state)| *state != State::Open), "{stored:?}");
    assert!(shared.status().config_is_current);
    let period = Period { limit: 100, ..Period::default() };
    let incidents = History::query(path, |history| history.incidents(&period, false)).unwrap().records;
    assert!(!incidents.is_empty() && listed.iter().all(|id| incidents.iter().any(|it| it.id == *id)));
    assert_eq!(shared.silences().len(), 2);
}

fn explore(scheduler: impl Scheduler + 'static) {
    let mut config = shuttle::Config::new();
    (config.stack_size, config.failure_persistence) = (1 << 20, shuttle::FailurePersistence::None);
    shuttle::Runner::new(scheduler, config).run(a_daemons_life);
}

#[test]
fn in_random_orders_nothing_hangs_is_lost_or_goes_back() {
    explore(RandomScheduler::new_from_seed(1, 600));
}

/// These orders hold one thread back for long, which random ones seldom do.
#[test]
fn with_threads_held_back_nothing_hangs_is_lost_or_goes_back() {
    explore(PctScheduler::new_from_seed(1, 3, 600));
}
