//! `retryscope findings`

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use retry_core::judge::{Finding, Kind, Severity};
use retry_core::wording::counted;

use super::daemon_flags::DaemonFlags;
use super::values::{self, PeriodFlags};
use crate::control::{Listing, Question};
use crate::output::style::paragraph;
use crate::output::{self, json, records};
use crate::printable::Escaped;
use crate::store::history::{Filter, History, Record, State};

const MOST_SUGGESTED: usize = 8;

type Field = fn(&Finding) -> String;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    daemon: DaemonFlags,
    #[command(flatten)]
    period: PeriodFlags,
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
    #[arg(long, value_name = "PATTERN", value_parser = values::target_pattern)]
    target: Option<String>,
    /// List at most this many: the open ones, and then the latest
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = values::limit())]
    limit: u16,
    /// Give each in one line
    #[arg(long)]
    oneline: bool,
    /// Also write them as JSON; `-` is stdout, and the text then goes to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<u8> {
    let mut json_file = options.daemon.output("--json", &options.json)?;
    let (since, until) = options.period.bounds()?;
    let Options { daemon, open: open_only, kind: kinds, severity, service, target, limit, .. } = options;
    let filter = Filter { since, until, open_only, kinds, severity, service, target, limit: limit.into() };
    let mut found = find(&daemon, &filter)?;
    let is_cut = found.records.len() > filter.limit;
    found.records.truncate(filter.limit);
    // Programs that read the JSON may count on its order, in which the worst open finding is first.
    found.records.sort_by_key(|it| Reverse((it.state == State::Open, it.finding.severity, it.last_seen)));
    json_file.as_mut().map(|file| json::write_value(&records::document(&found, is_cut), file)).transpose()?;
    found.records.sort_by_key(|record| record.opened);
    let mut report = records::render(&found, is_cut, options.oneline);
    if found.records.is_empty() {
        suggestions(&daemon, &filter).iter().for_each(|line| paragraph(&mut report, "  ", line));
    }
    output::beside(json_file.as_ref(), &report)?;
    Ok(0)
}

fn find(daemon: &DaemonFlags, filter: &Filter) -> Result<Listing<Record>> {
    daemon.ask_or_read(&Question::Findings(filter.clone()), |folder, is_running| {
        History::read(folder, filter, is_running)
    })
}

/// What there is, for each flag that by itself matches none of the latest findings.
fn suggestions(daemon: &DaemonFlags, filter: &Filter) -> Vec<String> {
    let any = Filter { limit: 1000, ..Filter::default() };
    let latest = find(daemon, &any).map(|found| found.records).unwrap_or_default();
    let Some(last) = latest.iter().map(|record| record.last_seen).max() else { return Vec::new() };
    let flags: [(&str, Filter, Field); 4] = [
        ("--service", Filter { service: filter.service.clone(), ..any.clone() }, |it| {
            it.service.clone().unwrap_or_default()
        }),
        ("--target", Filter { target: filter.target.clone(), ..any.clone() }, |it| it.target.clone()),
        ("--kind", Filter { kinds: filter.kinds.clone(), ..any.clone() }, |it| it.kind.to_string()),
        ("--severity", Filter { severity: filter.severity, ..any.clone() }, |it| it.severity.to_string()),
    ];
    let wanted = filter.service.iter().chain(&filter.target).map(|it| it.replace('*', "")).collect::<Vec<_>>();
    let suggestion = |(flag, _, value): (_, _, Field)| {
        let values: BTreeSet<_> =
            latest.iter().map(|record| value(&record.finding)).filter(|it| !it.is_empty()).collect();
        let mut values = Vec::from_iter(values);
        let likeness = |it: &str| wanted.iter().map(|wanted| strsim::jaro_winkler(wanted, it)).fold(0.0, f64::max);
        values.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
        format!("Nothing matches {flag}. Try {}.", Escaped(&values[..values.len().min(MOST_SUGGESTED)].join(", ")))
    };
    let unmatched = flags.into_iter().filter(|(_, alone, _)| !latest.iter().any(alone.test()));
    let found: Vec<_> = unmatched.map(suggestion).collect();
    let others = format!(
        "Without the flags there are {}. The last was seen at {}.",
        counted(latest.len() as u64, "finding"),
        last.text()
    );
    if found.is_empty() { vec![others.replace("are 1 ", "is 1 ")] } else { found }
}
