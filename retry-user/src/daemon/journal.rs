//! The thread that stores findings and then logs them, so that a finding in the log is one on the disk.

use std::time::{Duration, Instant};

use anyhow::Result;
use retry_core::incidents::RESUMED_WITHIN;
use retry_core::reporting::Change;

use super::locks::StateLock;
use super::log::{Level, Log};
use super::shared::Shared;
use super::sync::Arc;
use super::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use super::sync::thread;
use crate::config::{self, Config};
use crate::store::history::{self, History, Period, Record};
use crate::wall_time::WallTime;

/// Lines that wait for the thread. What is to be stored waits apart, so a disk that is stuck costs only lines at first.
const MOST_WAITING: usize = 4096;
const MOST_RESUMED: usize = 100;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
const PRUNE_EVERY: Duration = Duration::from_secs(600);
/// A disk that is stuck must not keep the daemon from stopping.
const LONGEST_FINISH: Duration = Duration::from_secs(5);

enum Message {
    Tell(Change, Box<Record>),
    Say(Level, String),
    /// There is more to store.
    Wake,
}

#[derive(Clone)]
pub struct Journal {
    queue: SyncSender<Message>,
    shared: Arc<Shared>,
}

/// Closes when the thread has ended.
pub struct Finish(Receiver<()>);

struct HistoryThread {
    lock: StateLock,
    limits: config::History,
    history: Option<History>,
    /// When it last failed, if it has not worked since.
    failed_at: Option<Instant>,
    pruned_at: Option<Instant>,
    log: Log,
    shared: Arc<Shared>,
}

impl Journal {
    pub fn start(config: &Config, lock: StateLock, shared: Arc<Shared>, log: Log) -> Result<(Self, Finish)> {
        let ((queue, messages), (alive, finish)) = (sync_channel(MOST_WAITING), sync_channel(1));
        let mut keeper = HistoryThread {
            lock,
            limits: config.history,
            history: None,
            failed_at: None,
            pruned_at: None,
            log,
            shared: shared.clone(),
        };
        keeper.save();
        if let Some(history) = &keeper.history {
            let since = WallTime::now().minus(RESUMED_WITHIN.into());
            let latest = Period { since, limit: MOST_RESUMED, ..Period::default() };
            shared.records().incidents = history.incidents(&latest, false).unwrap_or_default();
            *shared.silences() = history.silences().unwrap_or_default();
        }
        thread::Builder::new().name("journal".into()).spawn(move || {
            keeper.run(&messages);
            drop(alive);
        })?;
        Ok((Self { queue, shared }, Finish(finish)))
    }

    /// Stores and logs what has changed, and replaces the list of open findings.
    pub fn review(&self, open: Vec<Record>, changes: Vec<(Change, Record)>) {
        self.shared.records().update(open, changes.iter().map(|(_, record)| record.clone()));
        changes.into_iter().for_each(|(change, record)| self.send(Message::Tell(change, Box::new(record))));
    }

    pub fn store(&self, records: Vec<Record>) {
        if !records.is_empty() {
            self.shared.records().queue(records);
            self.wake();
        }
    }

    /// There is more to store.
    pub fn wake(&self) {
        // With a full queue it is awake.
        let _ = self.queue.try_send(Message::Wake);
    }

    pub fn inform(&self, text: String) {
        self.send(Message::Say(Level::Info, text));
    }

    pub fn warn(&self, text: String) {
        self.send(Message::Say(Level::Warning, text));
    }

    /// Call this on the last copy.
    pub fn finish(self, finish: Finish) {
        drop(self);
        let _ = finish.0.recv_timeout(LONGEST_FINISH);
    }

    fn send(&self, message: Message) {
        if self.queue.try_send(message).is_err() {
            self.shared.records().dropped += 1;
        }
    }
}

impl HistoryThread {
    fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let first = match messages.recv_timeout(TRY_AGAIN_AFTER) {
                Err(RecvTimeoutError::Disconnected) => break,
                first => first.ok(),
            };
            let batch: Vec<_> = first.into_iter().chain(messages.try_iter().take(MOST_WAITING)).collect();
            let (limits, format) = self.shared.journal_settings();
            self.pruned_at.take_if(|_| limits != self.limits);
            (self.limits, self.log.format) = (limits, format);
            if self.failed_at.is_none_or(|at| at.elapsed() >= TRY_AGAIN_AFTER) {
                self.save();
            }
            for message in batch {
                match message {
                    Message::Tell(change, record) => self.log.finding(change, &record),
                    Message::Say(level, text) => _ = self.log.say(level, &text),
                    Message::Wake => {}
                }
            }
            self.log.tell_of_suppressed(false);
        }
        self.save();
        self.log.tell_of_suppressed(true);
    }

    fn save(&mut self) {
        let path = history::path(&self.lock.folder);
        let mut result = self.try_save();
        if let Err(error) = &result
            && history::is_damage(error)
        {
            // Renamed first, since closing it would fold its journal into it.
            let moved = history::set_aside(&self.lock.folder);
            self.history = None;
            if let Ok(aside) = moved {
                let (path, aside) = (path.display(), aside.display());
                self.log.say(
                    Level::Warning,
                    &format!("{path} is damaged ({error}); it is kept as {aside}, and history starts anew"),
                );
                result = self.try_save();
            }
        }
        match (&result, self.failed_at) {
            (Err(error), None) => {
                let text = format!(
                    "cannot write {}: {error}; observing goes on, and findings wait in memory until that is mended",
                    path.display()
                );
                self.log.say(Level::Warning, &text);
            }
            (Ok(()), Some(_)) => _ = self.log.say(Level::Info, "history is being written again"),
            _ => {}
        }
        self.failed_at = result.is_err().then(Instant::now);
        self.shared.note_save(result.is_ok());
    }

    fn try_save(&mut self) -> Result<()> {
        self.lock.renew()?;
        // SQLite would go on writing to a file that has been deleted.
        self.history.take_if(|_| !history::path(&self.lock.folder).exists());
        let history = match &mut self.history {
            Some(history) => history,
            none => {
                let (history, silences) = (History::open(&self.lock.folder)?, self.shared.silences().clone());
                history.restore_silences(&silences)?;
                none.insert(history)
            }
        };
        let unsaved = self.shared.records().unsaved();
        let has_news = !unsaved.is_empty();
        if has_news {
            history.save(unsaved.iter())?;
            self.shared.records().saved(&unsaved);
        }
        let incidents = self.shared.records().unsaved_incidents();
        if !incidents.is_empty() {
            history.save_incidents(incidents.iter())?;
            self.shared.records().saved_incidents(&incidents);
        }
        // If this fails, the next ones tell the same.
        let policies = std::mem::take(&mut self.shared.records().unsaved_policies);
        if !policies.is_empty() {
            history.save_policies(&policies)?;
        }
        let has_news = has_news || !incidents.is_empty() || !policies.is_empty();
        if has_news || self.pruned_at.is_none_or(|at| at.elapsed() >= PRUNE_EVERY) {
            history.prune(&self.limits, WallTime::now())?;
            self.pruned_at = Some(Instant::now());
        }
        Ok(())
    }
}
