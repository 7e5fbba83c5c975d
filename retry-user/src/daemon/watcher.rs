//! The thread that reads the probes and runs the engine.

use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Result;
use retry_core::{Span, Time};
use tokio::sync::oneshot;

use super::journal::Journal;
use super::scope::Scope;
use super::shared::{Answer, Enquiry, Shared};
use crate::config::Config;
use crate::history::{Record, State, WallTime};
use crate::host;
use crate::monitor::{Monitor, Subject};
use crate::observer::{Observer, POLL_EVERY};

const TIDY_EVERY: Span = Span::seconds(10);
const FRESH_FOR: Span = Span::millis(900);

pub struct Watcher {
    observer: Observer,
    scope: Scope,
    monitor: Monitor,
    subject: Subject,
    shared: Arc<Shared>,
    journal: Journal,
    started: WallTime,
    /// Each costs a pass over all episodes, so however many clients ask, they are made only so often.
    snapshot: Option<(Time, Answer)>,
    report: Option<(Time, Answer)>,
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
            let (monitor, subject) =
                (Monitor::new(settings, now), Subject::on_this_host(scope.name.clone(), &observer.probes));
            let started = WallTime::now();
            Self {
                observer,
                scope,
                monitor,
                subject,
                shared,
                journal,
                started,
                snapshot: None,
                report: None,
                tidied_at: now,
            }
            .run()
        };
        Ok((std::thread::Builder::new().name("watcher".into()).spawn(work)?, has_ended))
    }

    fn run(mut self) -> Result<()> {
        let result = self.watch();
        self.observer.poll_everything().iter().for_each(|observation| self.monitor.engine.handle(observation));
        self.review();
        for entry in self.monitor.board.open() {
            self.journal.store(None, Record { state: State::Interrupted, ..Record::of(entry, self.started) });
        }
        result
    }

    fn watch(&mut self) -> Result<()> {
        while !self.shared.is_stopping() {
            self.observer.wait(POLL_EVERY)?;
            if let Some(config) = self.shared.take_config() {
                self.monitor.engine.configure(config.settings);
                self.shared.ledger().configure(config.metrics);
                self.journal.inform("reloaded the settings".into());
            }
            self.observer.poll().iter().for_each(|observation| self.monitor.engine.handle(observation));
            if self.monitor.is_review_due() {
                self.review();
                self.check_sight()?;
            }
            if self.monitor.engine.now() - self.tidied_at >= TIDY_EVERY {
                self.tidy();
            }
            self.answer_enquiries();
        }
        Ok(())
    }

    fn review(&mut self) {
        let now = self.monitor.engine.now();
        let (readings, changes) = self.monitor.review();
        let open = self.monitor.board.open().map(|entry| Record::of(entry, self.started)).collect();
        *self.shared.open_findings() = open;
        {
            let mut ledger = self.shared.ledger();
            ledger.add(&readings, now);
            changes.iter().for_each(|(change, entry)| ledger.note(*change, entry, now));
            ledger.expire(now);
        }
        changes.iter().for_each(|(change, entry)| self.journal.store(Some(*change), Record::of(entry, self.started)));
        self.shared.update_status(|status| {
            status.lost_events = self.monitor.engine.lost_events();
            status.shed_attempts = self.monitor.engine.shed_attempts();
            status.evictions =
                self.monitor.engine.evictions() + self.monitor.board.turned_away + self.journal.dropped();
        });
    }

    fn answer_enquiries(&mut self) {
        let (now, monitor, subject) = (self.monitor.engine.now(), &self.monitor, &self.subject);
        for cached in [&mut self.snapshot, &mut self.report] {
            cached.take_if(|(at, _)| now - *at > FRESH_FOR);
        }
        for (enquiry, reply) in self.shared.take_enquiries() {
            let answer = match enquiry {
                Enquiry::Snapshot => {
                    &self.snapshot.get_or_insert_with(|| (now, Answer::Snapshot(monitor.snapshot(subject).into()))).1
                }
                Enquiry::Report => {
                    &self.report.get_or_insert_with(|| (now, Answer::Report(monitor.document(subject).into()))).1
                }
                Enquiry::Detail(focus) => &Answer::Detail(monitor.engine.detail(&focus).map(Arc::new)),
            };
            // The client may have gone.
            let _ = reply.send(answer.clone());
        }
    }

    fn check_sight(&mut self) -> Result<()> {
        let blindness = self.scope.check()?;
        if let Some(news) = blindness.as_ref().filter(|_| self.subject.problem.is_none()) {
            self.journal.warn(news.clone());
        }
        self.shared.beat(blindness.clone());
        self.subject.problem = blindness;
        Ok(())
    }

    fn tidy(&mut self) {
        for entry in self.monitor.board.open().filter(|entry| entry.sighting.seen > self.tidied_at) {
            self.journal.store(None, Record::of(entry, self.started));
        }
        self.tidied_at = self.monitor.engine.now();
        let skipped = self.observer.skipped_hook_runs();
        self.shared.update_status(|status| status.skipped_hook_runs = skipped);
    }
}
