//! The thread that stores findings and then logs them, so that a finding in the log is one on the disk.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use retry_core::board::Change;

use super::log::{Level, Log};
use super::shared::Shared;
use crate::config::{self, Config, LogFormat};
use crate::history::{self, History, Record, WallTime};

/// Messages that wait for the thread, and findings that wait for the disk.
const MOST_WAITING: usize = 4096;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
const PRUNE_EVERY: Duration = Duration::from_secs(600);
/// A log that nobody reads must not keep the daemon from stopping.
const LONGEST_FINISH: Duration = Duration::from_secs(5);

enum Message {
    Store(Option<Change>, Box<Record>),
    Say(Level, String),
    Configure(config::History, LogFormat),
}

#[derive(Clone)]
pub struct Journal {
    queue: SyncSender<Message>,
    dropped: Arc<AtomicU64>,
}

struct Keeper {
    folder: PathBuf,
    limits: config::History,
    history: Option<History>,
    /// When it last failed, if it has not worked since.
    failed_at: Option<Instant>,
    pruned_at: Option<Instant>,
    unsaved: BTreeMap<String, Record>,
    dropped: Arc<AtomicU64>,
    log: Log,
    shared: Arc<Shared>,
}

impl Journal {
    pub fn start(config: &Config, shared: Arc<Shared>) -> Result<(Self, JoinHandle<()>)> {
        let ((queue, messages), dropped) = (sync_channel(MOST_WAITING), Arc::<AtomicU64>::default());
        let mut keeper = Keeper {
            folder: config.daemon.state_dir.clone(),
            limits: config.history,
            history: None,
            failed_at: None,
            pruned_at: None,
            unsaved: BTreeMap::new(),
            dropped: dropped.clone(),
            log: Log::new(config.daemon.log_format),
            shared,
        };
        keeper.save();
        let thread = std::thread::Builder::new().name("journal".into()).spawn(move || keeper.run(&messages))?;
        Ok((Self { queue, dropped }, thread))
    }

    /// A change is also logged.
    pub fn store(&self, change: Option<Change>, record: Record) {
        self.send(Message::Store(change, Box::new(record)));
    }

    pub fn inform(&self, text: String) {
        self.send(Message::Say(Level::Info, text));
    }

    pub fn warn(&self, text: String) {
        self.send(Message::Say(Level::Warning, text));
    }

    pub fn configure(&self, config: &Config) {
        self.send(Message::Configure(config.history, config.daemon.log_format));
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    /// Call this on the last copy.
    pub fn finish(self, thread: JoinHandle<()>) {
        drop(self);
        let began = Instant::now();
        while !thread.is_finished() && began.elapsed() < LONGEST_FINISH {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn send(&self, message: Message) {
        self.dropped.fetch_add(self.queue.try_send(message).is_err().into(), Ordering::Relaxed);
    }
}

impl Keeper {
    fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let first = match messages.recv_timeout(TRY_AGAIN_AFTER) {
                Err(RecvTimeoutError::Disconnected) => break,
                first => first.ok(),
            };
            let batch: Vec<_> = first.into_iter().chain(messages.try_iter().take(MOST_WAITING)).collect();
            for message in &batch {
                match message {
                    Message::Store(_, record)
                        if self.unsaved.len() < MOST_WAITING || self.unsaved.contains_key(&record.id) =>
                    {
                        self.unsaved.insert(record.id.clone(), (**record).clone());
                    }
                    Message::Store(..) => drop(self.dropped.fetch_add(1, Ordering::Relaxed)),
                    &Message::Configure(limits, format) => {
                        (self.limits, self.log.format, self.pruned_at) = (limits, format, None)
                    }
                    Message::Say(..) => {}
                }
            }
            if self.failed_at.is_none_or(|at| at.elapsed() >= TRY_AGAIN_AFTER) {
                self.save();
            }
            for message in batch {
                match message {
                    Message::Store(Some(change), record) => self.log.finding(change, &record),
                    Message::Say(level, text) => self.log.say(level, &text),
                    _ => {}
                }
            }
            self.log.tell_of_suppressed(false);
        }
        self.log.tell_of_suppressed(true);
        self.save();
    }

    fn save(&mut self) {
        let path = history::path(&self.folder);
        let mut result = self.try_save();
        if let Err(error) = &result
            && history::is_damage(error)
        {
            // Renamed first, since closing it would fold its journal into it.
            let moved = history::set_aside(&self.folder);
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
            (Ok(()), Some(_)) => self.log.say(Level::Info, "history is being written again"),
            _ => {}
        }
        self.failed_at = result.is_err().then(Instant::now);
        self.shared.update_status(|status| status.history_is_up = result.is_ok());
    }

    fn try_save(&mut self) -> Result<()> {
        // SQLite would go on writing to a file that has been deleted.
        self.history.take_if(|_| !history::path(&self.folder).exists());
        let history = match &mut self.history {
            Some(history) => history,
            none => none.insert(History::open(&self.folder)?),
        };
        let has_news = !self.unsaved.is_empty();
        if has_news {
            history.save(self.unsaved.values())?;
            self.unsaved.clear();
        }
        if has_news || self.pruned_at.is_none_or(|at| at.elapsed() >= PRUNE_EVERY) {
            history.prune(&self.limits, WallTime::now())?;
            self.pruned_at = Some(Instant::now());
        }
        Ok(())
    }
}
