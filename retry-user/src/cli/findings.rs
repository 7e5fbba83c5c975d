//! `retryscope findings`

use std::cmp::Reverse;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use retry_core::TargetPattern;
use retry_core::judge::{Kind, Severity};

use super::values;
use crate::config::Config;
use crate::control::{self, Findings, Question};
use crate::daemon::locks;
use crate::invoker::Invoker;
use crate::output::file::OutputFile;
use crate::output::{self, json, records};
use crate::printable::reason;
use crate::store::history::{self, Filter, History, State, WallTime};

#[derive(clap::Args)]
pub struct Options {
    /// The daemon's socket [default: /run/retryscope/retryscope.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Read the history in this folder, with or without a daemon [default: /var/lib/retryscope]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Leave out findings that had cleared this long ago, such as 30m or 2d
    #[arg(long, value_name = "T", value_parser = values::duration, allow_hyphen_values = true)]
    since: Option<Duration>,
    /// Only findings that are open now
    #[arg(long)]
    open: bool,
    /// Only these kinds
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::one_of(Kind::ALL))]
    kind: Vec<Kind>,
    /// Only this severity or worse
    #[arg(long, value_parser = values::one_of(&Severity::ALL))]
    severity: Option<Severity>,
    /// Only this service; `*` matches any text
    #[arg(long, value_name = "PATTERN")]
    service: Option<String>,
    /// Only this target; `*` matches any text
    #[arg(long, value_name = "PATTERN", value_parser = |text: &str| TargetPattern::try_from(text.to_owned()).map(|_| text.to_owned()))]
    target: Option<String>,
    /// List at most this many: the open ones, and then the latest
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..=Filter::LARGEST_LIMIT as i64))]
    limit: u16,
    /// Also write them as JSON; `-` is stdout, and the text then goes to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<u8> {
    let mut json_file = options.json.map(|path| OutputFile::open(&path, Invoker::find().as_ref())).transpose()?;
    let usual = Config::of_usual_daemon();
    let state = options.state_dir.as_ref().unwrap_or(&usual.state_dir);
    let overwrites = json_file.as_ref().is_some_and(|file| file.is_at(&history::path(state)));
    ensure!(!overwrites, "--json would overwrite the history; give it another file");
    let filter = Filter {
        since: options.since.map_or(WallTime(0), |since| WallTime::now().minus(since)),
        open_only: options.open,
        kinds: options.kind,
        severity: options.severity,
        service: options.service,
        target: options.target,
        limit: options.limit.into(),
    };
    // A daemon at a socket that was not named may keep some other folder than the one that was, and the reverse.
    let mut found = match (&options.socket, &options.state_dir) {
        (None, Some(_)) => from_history(state, &filter)?,
        (socket, folder) => {
            let path = socket.as_ref().unwrap_or(&usual.socket);
            match control::ask(path, &Question::Findings(filter.clone())) {
                Ok(found) => found,
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    bail!("cannot open {}; run with sudo, or join the daemon's socket_group", path.display())
                }
                Err(error) if (socket.is_none() || folder.is_some()) && history::path(state).exists() => {
                    let mut found = from_history(state, &filter)?;
                    if locks::is_state_locked(state) {
                        found
                            .problems
                            .push(format!("this is history only, as the daemon is silent: {}", reason(&error)));
                    }
                    found
                }
                Err(error) => bail!(
                    "no daemon answers at {}: {}; start `retryscope daemon`, or name its history with --state-dir",
                    path.display(),
                    reason(&error)
                ),
            }
        }
    };
    let is_cut = found.records.len() > filter.limit;
    found.records.truncate(filter.limit);
    found.records.sort_by_key(|it| Reverse((it.state == State::Open, it.finding.severity, it.last_seen)));
    output::beside(json_file.as_ref(), &records::render(&found, is_cut))?;
    json_file.as_mut().map(|file| json::write_value(&records::document(&found, is_cut), file)).transpose()?;
    Ok(0)
}

fn from_history(folder: &Path, filter: &Filter) -> Result<Findings> {
    let (path, is_running) = (history::path(folder), locks::is_state_locked(folder));
    if let Err(error) = std::fs::File::open(&path) {
        let remedy =
            if error.kind() == ErrorKind::PermissionDenied { "run with sudo" } else { "give the daemon's --state-dir" };
        bail!("cannot read {}: {}; {remedy}", path.display(), reason(&error));
    }
    let records = History::read(folder, filter, is_running).map_err(|error| {
        let remedy = if history::is_damage(&error) { "; the daemon will set it aside, and start anew" } else { "" };
        anyhow!("cannot read {}: {error}{remedy}", path.display())
    })?;
    let problems = Vec::from_iter((!is_running).then(|| "no daemon is running, so this is history only".to_owned()));
    Ok(Findings { records, problems, ..Findings::default() })
}
