//! The thread that reads the probes and runs the engine.

use anyhow::Result;
use retry_core::incidents::{Incident, Incidents};
use retry_core::judge::Kind;
use retry_core::model::Event;
use retry_core::{Span, Time};
use tokio::sync::oneshot;

use super::journal::Journal;
use super::shared::{Answer, EngineQuery, Shared};
use super::summaries::{self, QueuedPolicies};
use super::sync::Arc;
use super::sync::thread::{self, JoinHandle};
use crate::analysis::live::{LiveEngine, Snapshot, Subject};
use crate::config::Config;
use crate::output::json::LiveReport;
use crate::store::history::{Record, State};
use crate::wall_time::WallTime;

const TIDY_EVERY: Span = Span::seconds(10);
const FRESH_FOR: Span = Span::millis(900);

/// Where observations come from.
pub trait Source: Send + 'static {
    fn now(&self) -> Time;
    /// Waits a moment for more.
    fn poll(&mut self) -> Result<Vec<Event>>;
    fn poll_everything(&mut self) -> Vec<Event>;
    /// Why nothing can be seen at present, if so.
    fn blindness(&self) -> Result<Option<String>>;
    fn skipped_hook_runs(&self) -> u64;
}

pub struct EngineThread<S> {
    source: S,
    live: LiveEngine,
    subject: Subject,
    shared: Arc<Shared>,
    journal: Journal,
    started: WallTime,
    /// Each costs a pass over all episodes, so however many clients ask, they are made only so often.
    snapshot: Option<(Time, Answer)>,
    report: Option<(Time, Answer)>,
    tidied_at: Time,
    queued_policies: QueuedPolicies,
}

impl<S: Source> EngineThread<S> {
    /// The receiver tells when the thread has ended, however it did.
    pub fn start(
        source: S,
        config: &Config,
        shared: Arc<Shared>,
        journal: Journal,
    ) -> Result<(JoinHandle<Result<()>>, oneshot::Receiver<()>)> {
        let (alive, has_ended) = oneshot::channel();
        let (settings, now) = (config.settings.clone(), source.now());
        let work = move || {
            let _alive = alive;
            let (mut live, subject) =
                (LiveEngine::new(settings, now), Subject::on_this_host(shared.watching.clone(), &shared.probes));
            let (started, earlier) = (WallTime::now(), shared.records().incidents.clone());
            let had_outage = |it: &&Incident| it.findings.iter().any(|it| it.kind == Kind::Outage);
            earlier.iter().filter(had_outage).for_each(|it| live.engine.assume_served(&it.root.target));
            live.incidents = Incidents::resume(earlier);
            shared.recent().begin(now);
            Self {
                source,
                live,
                subject,
                shared,
                journal,
                started,
                snapshot: None,
                report: None,
                tidied_at: now,
                queued_policies: QueuedPolicies::default(),
            }
            .run()
        };
        Ok((thread::Builder::new().name("engine".into()).spawn(work)?, has_ended))
    }

    fn run(mut self) -> Result<()> {
        let result = self.poll_until_stopped();
        let events = self.source.poll_everything();
        self.handle(&events);
        self.review();
        self.store_summaries();
        let interrupted = |entry| Record { state: State::Interrupted, ..Record::of(entry, self.started) };
        self.journal.store(self.live.board.open().map(interrupted).collect());
        result
    }

    fn poll_until_stopped(&mut self) -> Result<()> {
        while !self.shared.is_stopping() {
            let events = self.source.poll()?;
            if let Some(config) = self.shared.take_config() {
                self.live.engine.configure(config.settings);
                self.shared.registry().configure(config.metrics);
                self.journal.inform("reloaded the settings".into());
            }
            self.handle(&events);
            if self.live.is_review_due() {
                self.review();
                self.check_sight()?;
            }
            if self.live.engine.now() - self.tidied_at >= TIDY_EVERY {
                self.tidy();
            }
            self.answer_enquiries();
        }
        Ok(())
    }

    fn handle(&mut self, events: &[Event]) {
        events.iter().for_each(|event| self.live.engine.handle(event));
        let mut recent = self.shared.recent();
        events.iter().for_each(|event| recent.add(event));
    }

    fn store_summaries(&mut self) {
        let policies = summaries::policies(&self.live);
        let mut records = self.shared.records();
        summaries::queue_open_incidents(&self.live, &mut records);
        self.queued_policies.queue(policies, &mut records);
    }

    fn review(&mut self) {
        let now = self.live.engine.now();
        self.live.began_ms = WallTime::of(self.live.engine.began()).0;
        let (readings, changes) = self.live.review();
        let unread = self.live.engine.read_unread();
        let open = self.live.board.open().map(|entry| Record::of(entry, self.started)).collect();
        {
            let mut registry = self.shared.registry();
            registry.add(&readings, now);
            registry.add_unread(&unread, now);
            changes.iter().for_each(|(change, entry)| registry.note(*change, entry, now));
            self.live.board.open().for_each(|entry| registry.confirm(entry));
            registry.note_incidents(self.live.incidents.all(), &self.live.incidents_gone, now);
            registry.expire(now);
        }
        self.journal
            .review(open, changes.iter().map(|(change, entry)| (*change, Record::of(entry, self.started))).collect());
        let has_news = summaries::publish_incidents(&self.live, &mut self.shared.records());
        if has_news {
            self.journal.wake();
        }
        let dropped = self.shared.records().dropped;
        self.shared.update_status(|status| {
            status.lost_events = self.live.engine.lost_events();
            status.shed_attempts = self.live.engine.shed_attempts();
            status.syscalls_unwatched_seconds = self.live.engine.syscalls_unwatched().as_seconds();
            status.evictions =
                self.live.engine.evictions() + self.live.board.turned_away + self.live.incidents.turned_away + dropped;
        });
    }

    fn answer_enquiries(&mut self) {
        let (now, live, subject) = (self.live.engine.now(), &self.live, &self.subject);
        for cached in [&mut self.snapshot, &mut self.report] {
            cached.take_if(|(at, _)| now - *at > FRESH_FOR);
        }
        let snapshot = || Snapshot { silences: self.shared.silences().clone(), ..live.snapshot(subject) };
        let report = || LiveReport::new(subject, live.engine.report());
        for (enquiry, reply) in self.shared.take_enquiries() {
            let answer = match enquiry {
                EngineQuery::Snapshot => {
                    &self.snapshot.get_or_insert_with(|| (now, Answer::Snapshot(snapshot().into()))).1
                }
                EngineQuery::Report => &self.report.get_or_insert_with(|| (now, Answer::Report(report().into()))).1,
                EngineQuery::Policies => &Answer::Policies(summaries::policies(live)),
                EngineQuery::Detail(focus) => &Answer::Detail(live.engine.detail(&focus).map(Arc::new)),
            };
            // The client may have gone.
            let _ = reply.send(answer.clone());
        }
    }

    fn check_sight(&mut self) -> Result<()> {
        let blindness = self.source.blindness()?;
        if let Some(news) = blindness.as_ref().filter(|_| self.subject.problem.is_none()) {
            self.journal.warn(news.clone());
        }
        self.shared.note_heartbeat(blindness.clone());
        self.subject.problem = blindness;
        Ok(())
    }

    fn tidy(&mut self) {
        let active = self.live.board.open().filter(|entry| entry.sighting.seen > self.tidied_at);
        self.journal.store(active.map(|entry| Record::of(entry, self.started)).collect());
        self.store_summaries();
        retry_probes::host::trim_heap();
        self.tidied_at = self.live.engine.now();
        let skipped = self.source.skipped_hook_runs();
        self.shared.update_status(|status| status.skipped_hook_runs = skipped);
    }
}
