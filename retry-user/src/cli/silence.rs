//! `retryscope silence`

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use retry_core::judge::{Kind, Severity};
use serde_json::json;

use super::daemon_flags::{DaemonFlags, unanswered};
use super::values;
use crate::control::{self, Listing, Question};
use crate::daemon::locks;
use crate::output::table::{self, Align};
use crate::output::{self, json};
use crate::printable::Escaped;
use crate::silence::{self, Silence, SilenceOrder};
use crate::store::history::{self, History, Period};
use crate::wall_time::WallTime;

/// Open ones come first.
const INCIDENTS_CHECKED: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    daemon: DaemonFlags,
    /// Also write the active silences as JSON; `-` is stdout, and the text then goes to stderr
    #[arg(long, value_name = "FILE", global = true)]
    json: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Keep some findings from alerting for a while. They are still listed
    Add(Addition),
    /// List the silences that are active; this is the default
    List,
    /// End one now
    End { id: u64 },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
struct Addition {
    /// Only these kinds
    #[arg(long, value_name = "LIST", group = "which", value_delimiter = ',', value_parser = values::one_of(Kind::ALL))]
    kind: Vec<Kind>,
    /// Only this service; `*` matches any text
    #[arg(long, value_name = "PATTERN", group = "which")]
    service: Option<String>,
    /// Only this target; `*` matches any text
    #[arg(long, value_name = "PATTERN", group = "which", value_parser = values::target_pattern)]
    target: Option<String>,
    /// Each warning of the incident with this id
    #[arg(long, value_name = "ID", group = "which", conflicts_with_all = ["kind", "service", "target"])]
    incident: Option<String>,
    /// For how long, such as 2h
    #[arg(long = "for", value_name = "T", value_parser = values::duration, allow_hyphen_values = true)]
    length: Duration,
    /// Why, for whoever finds it
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

pub fn run(options: Options) -> Result<u8> {
    let mut json_file = options.daemon.output("--json", &options.json)?;
    let active = match options.action.unwrap_or(Action::List) {
        Action::List => {
            let stored = |folder: &_, _| History::query(folder, History::silences);
            options.daemon.ask_or_read(&Question::Silence(SilenceOrder::List), stored)?.records
        }
        Action::End { id } => change(&options.daemon, SilenceOrder::End(id))?,
        Action::Add(addition) => add(&options.daemon, addition)?,
    };
    output::beside(json_file.as_ref(), &render(&active))?;
    let described = |it: &Silence| {
        json!({ "id": it.id, "kinds": it.kinds, "service": it.service, "target": it.target, "reason": it.reason,
            "user": it.user, "added_at": it.added.text(), "until": it.until.text() })
    };
    let document = json!({ "schema": json::SCHEMA, "silences": active.iter().map(described).collect::<Vec<_>>() });
    json_file.as_mut().map(|file| json::write_value(&document, file)).transpose()?;
    Ok(0)
}

fn add(daemon: &DaemonFlags, addition: Addition) -> Result<Vec<Silence>> {
    let Addition { kind: kinds, service, target, incident, length, reason } = addition;
    let wanted = match &incident {
        Some(id) => {
            let found = daemon.incidents(&Period { id: incident.clone(), limit: 1, ..Period::default() })?.records;
            let found = found
                .first()
                .with_context(|| format!("there is no incident {id}; `retryscope incidents` lists their ids"))?;
            Silence::of_incident(found)
        }
        None => vec![Silence { kinds, service, target, ..Silence::default() }],
    };
    ensure!(!wanted.is_empty(), "that incident has only notes, which do not alert; it needs no silence");
    let (user, until, mut active) = (silence::user(), WallTime::now().plus(length), Vec::new());
    for silence in wanted {
        let silence = Silence { reason: reason.clone(), user: user.clone(), until, ..silence };
        active = change(daemon, SilenceOrder::Add(silence))?;
    }
    // A pattern that is a little off would otherwise pass for one that works. The silence stands even if this fails.
    let latest = daemon.incidents(&Period { limit: INCIDENTS_CHECKED, ..Period::default() }).unwrap_or_default();
    let covering = silence::covering(&active);
    for incident in latest.records.iter().filter(|it| it.open) {
        if let severity @ (Severity::Warning | Severity::Critical) = silence::alerting_severity(incident, &covering) {
            let id = Escaped(&incident.id);
            log::warn!("incident {id} still alerts as {severity}; `--incident {id}` silences all of it");
        }
    }
    drop(covering);
    Ok(active)
}

/// A daemon that is running would not learn of a change that is made behind its back.
fn change(daemon: &DaemonFlags, order: SilenceOrder) -> Result<Vec<Silence>> {
    let folder = daemon.state();
    if let Some(socket) = daemon.socket() {
        match control::ask::<Listing<Silence>>(&socket, &Question::Silence(order.clone())) {
            Ok(active) => return Ok(active.records),
            Err(error) if error.kind() == ErrorKind::Other => return Err(error.into()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied || !daemon.has_history() => {
                return Err(unanswered(&socket, &error, ", or name its history with --state-dir"));
            }
            Err(_) => {}
        }
    }
    ensure!(history::path(&folder).exists(), "{} has no history; give the daemon's --state-dir", folder.display());
    ensure!(!locks::is_state_locked(&folder), "a daemon is using {}; name its --socket", folder.display());
    let _lock = locks::StateLock::take(&folder)?;
    History::open(&folder).map_err(|error| anyhow!("cannot write {}: {error}", history::path(&folder).display()))?;
    History::order_silence(&folder, order)
}

fn render(active: &[Silence]) -> String {
    let row = |it: &Silence| {
        let kinds =
            Some(it.kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(",")).filter(|it| !it.is_empty());
        let [kinds, service, target] = [&kinds, &it.service, &it.target].map(|it| it.clone().unwrap_or("*".into()));
        [it.id.to_string(), kinds, service, target, it.until.text(), it.user.clone(), it.reason.clone()]
            .map(|it| Escaped(&it).to_string())
    };
    if active.is_empty() {
        return "No silence is active.\n".to_owned();
    }
    let (mut out, titles) = (String::new(), ["id", "kind", "service", "target", "until", "by", "reason"]);
    table::draw(&mut out, titles.map(|title| (title, Align::Left)), &active.iter().map(row).collect::<Vec<_>>());
    out
}
