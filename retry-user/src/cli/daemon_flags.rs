//! Where the commands that ask the daemon find it, or else its history.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use retry_core::incidents::Incident;
use serde::de::DeserializeOwned;

use crate::config::Config;
use crate::control::{self, Listing, Question};
use crate::daemon::locks;
use crate::invoker::Invoker;
use crate::output::file::{OutputFile, ensure_apart};
use crate::printable::reason;
use crate::store::history::{self, History, Period, Stored};

#[derive(clap::Args)]
pub struct DaemonFlags {
    /// The daemon's socket [default: /run/retryscope/retryscope.sock]
    #[arg(long, value_name = "PATH", global = true)]
    socket: Option<PathBuf>,
    /// Read the history in this folder, with or without a daemon [default: /var/lib/retryscope]
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,
}

impl DaemonFlags {
    pub fn state(&self) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(|| Config::of_usual_daemon().state_dir)
    }

    /// A daemon at a socket that was not named may keep some other folder than the one that was, and the reverse.
    pub fn socket(&self) -> Option<PathBuf> {
        self.socket.clone().or_else(|| self.state_dir.is_none().then(|| Config::of_usual_daemon().socket))
    }

    /// Whether the history may stand in for a daemon that does not answer.
    pub fn has_history(&self) -> bool {
        (self.socket.is_none() || self.state_dir.is_some()) && history::path(&self.state()).exists()
    }

    pub fn is_given(&self) -> bool {
        self.socket.is_some() || self.state_dir.is_some()
    }

    /// `flag` is what has named it.
    pub fn output(&self, flag: &str, path: &Option<PathBuf>) -> Result<Option<OutputFile>> {
        let file = OutputFile::open_any(path, Invoker::find().as_ref())?;
        ensure_apart(flag, &file, "the history", Some(&history::path(&self.state())))?;
        Ok(file)
    }

    /// `stored` is given the folder, and whether a daemon is running there.
    pub fn ask_or_read<T: DeserializeOwned>(
        &self,
        question: &Question,
        stored: impl FnOnce(&Path, bool) -> Result<Stored<T>>,
    ) -> Result<Listing<T>> {
        let Some(socket) = self.socket() else { return self.read(stored, None) };
        match control::ask(&socket, question) {
            Ok(found) => Ok(found),
            Err(error) if error.kind() != ErrorKind::PermissionDenied && self.has_history() => {
                self.read(stored, Some(&error))
            }
            Err(error) => Err(unanswered(&socket, &error, ", or name its history with --state-dir")),
        }
    }

    pub fn incidents(&self, period: &Period) -> Result<Listing<Incident>> {
        self.ask_or_read(&Question::Incidents(period.clone()), |folder, is_running| {
            History::query(folder, |history| history.incidents(period, is_running))
        })
    }

    fn read<T>(
        &self,
        stored: impl FnOnce(&Path, bool) -> Result<Stored<T>>,
        silence: Option<&io::Error>,
    ) -> Result<Listing<T>> {
        let folder = self.state();
        let (path, is_running) = (history::path(&folder), locks::is_state_locked(&folder));
        if let Err(error) = std::fs::File::open(&path) {
            let remedy = if error.kind() == ErrorKind::PermissionDenied {
                "run with sudo"
            } else {
                "give the daemon's --state-dir"
            };
            bail!("cannot read {}: {}; {remedy}", path.display(), reason(&error));
        }
        let stored = stored(&folder, is_running).map_err(|error| {
            let remedy = if history::is_damage(&error) { "; the daemon will set it aside, and start anew" } else { "" };
            anyhow!("cannot read {}: {error}{remedy}", path.display())
        })?;
        let problem = match is_running {
            true => silence.map(|error| format!("this is history only, as the daemon is silent: {}", reason(error))),
            false => Some("no daemon is running, so this is history only".to_owned()),
        };
        let silences = History::query(&folder, History::silences).map(|it| it.records).unwrap_or_default();
        let problems = problem.into_iter().chain(stored.problem()).collect();
        Ok(Listing { records: stored.records, problems, silences, ..Listing::default() })
    }
}

pub fn unanswered(socket: &Path, error: &io::Error, other_remedy: &str) -> anyhow::Error {
    match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("cannot open {}; run with sudo, or join the daemon's socket_group", socket.display())
        }
        _ => anyhow!(
            "no daemon answers at {}: {}; start `retryscope daemon`{other_remedy}",
            socket.display(),
            reason(error)
        ),
    }
}
