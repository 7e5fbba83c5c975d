//! The thread that reads the probes and runs the engine.

use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Result;
use retry_core::board::Board;
use retry_core::{Engine, Span, Time};
use tokio::sync::oneshot;

use super::journal::Journal;
use super::scope::Scope;
use super::shared::Shared;
use crate::config::Config;
use crate::history::{Record, State, WallTime};
use crate::host;
use crate::observer::{Observer, POLL_EVERY};

const MOST_OPEN_FINDINGS: usize = 1000;
const REVIEW_EVERY: Span = Span::millis(500);
const TIDY_EVERY: Span = Span::seconds(10);
/// How long episodes and targets stay in memory once they have ended. Findings stay in history.
const REMEMBERED: Span = Span::seconds(300);

pub struct Watcher {
    observer: Observer,
    scope: Scope,
    engine: Engine,
    board: Board,
    shared: Arc<Shared>,
    journal: Journal,
    started: WallTime,
    blindness: Option<String>,
    reviewed_at: Time,
    tidied_at: Time,
}

impl Watcher {
    /// The receiver tells when the thread has ended, however it did.
    pub fn start(
        observer: Observer,
        scope: Scope,
        config: &Config,
        shared: Arc<Shared>,
        journal: Journal,
    ) -> Result<(JoinHandle<Result<()>>, oneshot::Receiver<()>)> {
        let (alive, has_ended) = oneshot::channel();
        let (settings, now) = (config.settings.clone(), host::now());
        let work = move || {
            let _alive = alive;
            let (engine, board) = (Engine::new(settings, now), Board::new(MOST_OPEN_FINDINGS));
            let started = WallTime::now();
            Self {
                observer,
                scope,
                engine,
                board,
                shared,
                journal,
                started,
                blindness: None,
                reviewed_at: now,
                tidied_at: now,
            }
            .run()
        };
        Ok((std::thread::Builder::new().name("watcher".into()).spawn(work)?, has_ended))
    }

    fn run(mut self) -> Result<()> {
        self.engine.read_meter();
        let result = self.watch();
        self.observer.poll_everything().iter().for_each(|observation| self.engine.handle(observation));
        self.review();
        for entry in self.board.open() {
            self.journal.store(None, Record { state: State::Interrupted, ..Record::of(entry, self.started) });
        }
        result
    }

    fn watch(&mut self) -> Result<()> {
        while !self.shared.is_stopping() {
            self.observer.wait(POLL_EVERY)?;
            if let Some(config) = self.shared.take_config() {
                self.engine.configure(config.settings);
                self.shared.ledger().configure(config.metrics);
                self.journal.inform("reloaded the settings".into());
            }
            self.observer.poll().iter().for_each(|observation| self.engine.handle(observation));
            if self.engine.now() - self.reviewed_at >= REVIEW_EVERY {
                self.review();
                self.check_sight()?;
            }
            if self.engine.now() - self.tidied_at >= TIDY_EVERY {
                self.tidy();
            }
        }
        Ok(())
    }

    fn review(&mut self) {
        let now = self.engine.now();
        self.reviewed_at = now;
        let (readings, changes) = (self.engine.read_meter(), self.board.update(self.engine.poll_sightings(), now));
        let open = self.board.open().map(|entry| Record::of(entry, self.started)).collect();
        *self.shared.open_findings() = open;
        {
            let mut ledger = self.shared.ledger();
            ledger.add(&readings, now);
            changes.iter().for_each(|(change, entry)| ledger.note(*change, entry, now));
            ledger.expire(now);
        }
        changes.iter().for_each(|(change, entry)| self.journal.store(Some(*change), Record::of(entry, self.started)));
        self.shared.update_status(|status| {
            status.lost_events = self.engine.lost_events();
            status.evictions = self.engine.evictions() + self.board.turned_away + self.journal.dropped();
        });
    }

    fn check_sight(&mut self) -> Result<()> {
        let blindness = self.scope.check()?;
        if let Some(news) = blindness.as_ref().filter(|_| self.blindness.is_none()) {
            self.journal.warn(news.clone());
        }
        self.shared.beat(blindness.clone());
        self.blindness = blindness;
        Ok(())
    }

    fn tidy(&mut self) {
        for entry in self.board.open().filter(|entry| entry.sighting.seen > self.tidied_at) {
            self.journal.store(None, Record::of(entry, self.started));
        }
        self.tidied_at = self.engine.now();
        self.engine.forget_before(self.tidied_at - REMEMBERED);
        let skipped = self.observer.skipped_hook_runs();
        self.shared.update_status(|status| status.skipped_hook_runs = skipped);
    }
}
