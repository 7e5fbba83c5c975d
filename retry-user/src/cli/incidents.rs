//! `retryscope incidents`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::daemon_flags::DaemonFlags;
use super::values::{self, PeriodFlags};
use crate::output::file::ensure_apart;
use crate::output::incident::{html, markdown, text};
use crate::output::{self, file, json};
use crate::store::history::Period;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    daemon: DaemonFlags,
    #[command(flatten)]
    period: PeriodFlags,
    /// List at most this many: the open ones, and then the latest
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = values::limit())]
    limit: u16,
    /// Also write them as JSON; `-` is stdout, and the text then goes to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the incident as one page, with its charts
    #[arg(long, value_name = "FILE", requires = "id")]
    html: Option<PathBuf>,
    /// Give this one's timeline, as Markdown
    id: Option<String>,
}

pub fn run(options: Options) -> Result<u8> {
    let (mut json_file, mut page) =
        (options.daemon.output("--json", &options.json)?, options.daemon.output("--html", &options.html)?);
    ensure_apart("--html", &page, "--json", options.json.as_deref())?;
    let (since, until) = options.period.bounds()?;
    let period = Period { since, until, id: options.id.clone(), limit: options.limit.into() };
    let mut found = options.daemon.incidents(&period)?;
    let is_cut = found.records.len() > period.limit;
    found.records.truncate(period.limit);
    found.records.sort_by_key(|incident| incident.start_ms);
    let report = match &options.id {
        Some(id) => {
            ensure!(!found.records.is_empty(), "there is no incident {id}; `retryscope incidents` lists their ids");
            markdown::render(&found.records[0])
        }
        None => text::render(&found, is_cut),
    };
    output::beside(page.as_ref().filter(|it| it.is_stdout()).or(json_file.as_ref()), &report)?;
    if let Some(page) = &mut page {
        page.write_all(html::render(&found.records[0]).as_bytes())
            .map_err(|error| file::failure(page.path(), &error))?;
    }
    json_file.as_mut().map(|file| json::write_value(&text::document(&found, is_cut), file)).transpose()?;
    Ok(0)
}
