//! The engine thread and the journal together: their start, a reload, and their stop.

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;

use super::engine_thread::{EngineThread, Source};
use super::journal::{Finish, Journal};
use super::locks::StateLock;
use super::log::Log;
use super::shared::Shared;
use super::sync::Arc;
use super::sync::thread::JoinHandle;
use crate::config::{self, Config};

pub struct Workers {
    pub journal: Journal,
    /// Tells when the engine thread has ended, however it did.
    pub has_ended: oneshot::Receiver<()>,
    at_start: Config,
    shared: Arc<Shared>,
    engine_thread: JoinHandle<Result<()>>,
    finish: Finish,
}

impl Workers {
    pub fn start(source: impl Source, config: Config, lock: StateLock, shared: Arc<Shared>, log: Log) -> Result<Self> {
        let (journal, finish) = Journal::start(&config, lock, shared.clone(), log)?;
        let (engine_thread, has_ended) = EngineThread::start(source, &config, shared.clone(), journal.clone())?;
        Ok(Self { journal, has_ended, at_start: config, shared, engine_thread, finish })
    }

    pub fn reload(&self, loaded: Result<Config>) {
        self.shared.update_status(|status| status.config_is_current = loaded.is_ok());
        let config = match loaded {
            Ok(config) => config,
            Err(error) => return self.journal.warn(format!("keeping the old settings: {error:#}")),
        };
        let fixed = config::Daemon { log_format: self.at_start.daemon.log_format, ..config.daemon.clone() };
        if fixed != self.at_start.daemon || config.settings.limits != self.at_start.settings.limits {
            self.journal.warn("changes under [daemon] and [limits] take effect at the next start".into());
        }
        self.shared.offer(config);
    }

    pub fn stop(self) -> Result<()> {
        self.shared.stop();
        let failed = |_| Err(anyhow!("the engine thread failed; please report the lines above as a bug"));
        let result = self.engine_thread.join().unwrap_or_else(failed);
        self.journal.inform("stopped".into());
        self.journal.finish(self.finish);
        result
    }
}
