//! The daemon's findings, as text and as a JSON report.

use std::fmt::Write;

use retry_core::Span;
use retry_core::judge::Finding;
use retry_core::reporting::Episode;
use retry_core::wording::counted;
use serde::Serialize;

use super::finding;
use super::style::{self, BOLD, DIM, paragraph};
use super::table::{self, Align};
use crate::control::Listing;
use crate::printable::Escaped;
use crate::silence;
use crate::store::history::{Record, State};

/// A finding as in any report, with its place in time.
#[derive(Serialize)]
pub struct Listed<'a> {
    id: &'a str,
    state: State,
    opened_at: String,
    last_seen_at: String,
    /// The id of the silence that covers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    silence: Option<u64>,
    #[serde(flatten)]
    finding: Finding,
}

impl<'a> Listed<'a> {
    pub fn of(record: &'a Record) -> Self {
        let (opened_at, last_seen_at) = (record.opened.text(), record.last_seen.text());
        let mut finding = record.finding.clone();
        finding.duration_ms = record.last_seen.0.saturating_sub(record.opened.0).max(0) as f64;
        Self { id: &record.id, state: record.state, opened_at, last_seen_at, silence: None, finding }
    }
}

#[derive(Serialize)]
pub struct Document<'a> {
    schema: u32,
    command: (),
    watching: Option<&'a str>,
    complete: bool,
    problems: &'a [String],
    lost_events: Option<u64>,
    episodes: Vec<Episode>,
    targets: [(); 0],
    findings: Vec<Listed<'a>>,
}

pub fn document(found: &Listing<Record>, is_cut: bool) -> Document<'_> {
    let (mut episodes, mut findings) = (Vec::<Episode>::new(), Vec::new());
    let covering = silence::covering(&found.silences);
    for record in &found.records {
        // Each run of the daemon counts its episodes from one.
        let id = episodes.len() as u64 + 1;
        if let Some(episode) = &record.episode {
            episodes.push_mut(episode.clone()).summary.id = id;
        }
        let mut listed = Listed::of(record);
        listed.finding.episode = record.episode.as_ref().map(|_| id);
        let silence = covering(record.finding.kind, record.finding.service.as_deref(), &record.finding.target);
        listed.silence = silence.filter(|_| record.state == State::Open).map(|it| it.id);
        findings.push(listed);
    }
    let (watching, problems, complete) =
        (found.watching.as_deref(), &found.problems, !is_cut && found.problems.is_empty());
    Document {
        schema: super::json::SCHEMA,
        command: (),
        watching,
        complete,
        problems,
        lost_events: found.lost_events,
        episodes,
        targets: [],
        findings,
    }
}

pub fn render(found: &Listing<Record>, is_cut: bool, is_brief: bool) -> String {
    let (mut out, covering) = (String::new(), silence::covering(&found.silences));
    let silence = |it: &Record| {
        covering(it.finding.kind, it.finding.service.as_deref(), &it.finding.target).filter(|_| it.state == State::Open)
    };
    if is_brief && !found.records.is_empty() {
        let rows: Vec<_> = found.records.iter().map(|record| row(record, silence(record).is_some())).collect();
        let titles = ["began", "lasted", "state", "severity", "kind", "service", "target", "error"];
        table::draw(&mut out, titles.map(|title| (title, Align::Left)), &rows);
    }
    for record in found.records.iter().filter(|_| !is_brief) {
        let (opened, lasted) = (record.opened.text(), Span::from_millis(Listed::of(record).finding.duration_ms));
        let when = match record.state {
            State::Open => format!("open since {opened}"),
            State::Cleared if record.finding.withdrawn.is_some() => format!("began {opened}, and was withdrawn"),
            State::Cleared => format!("began {opened}, and lasted {lasted}"),
            State::Interrupted => format!("began {opened}, and was still open {lasted} later, when the daemon stopped"),
        };
        let service = record.finding.service.as_deref().map(|name| format!("{}: ", Escaped(name))).unwrap_or_default();
        let _ = writeln!(out, "\n{}\n  {DIM}{service}{when}{DIM:#}", finding::headline(&record.finding));
        finding::body(&mut out, &record.finding, record.episode.as_ref(), false);
        if let Some(it) = silence(record) {
            paragraph(
                &mut out,
                "  ",
                &format!("Silence {} covers it until {}: {}", it.id, it.until.text(), Escaped(&it.reason)),
            );
        }
    }
    let open = found.records.iter().filter(|record| record.state == State::Open).count() as u64;
    let verdict = match found.records.len() as u64 {
        0 => "no findings".to_owned(),
        all => format!("{}, {open} of them open", counted(all, "finding")),
    };
    let _ = writeln!(out, "\n{BOLD}retryscope: {verdict}.{BOLD:#}");
    remarks(&mut out, found, is_cut);
    out
}

fn row(record: &Record, is_silenced: bool) -> [String; 8] {
    let Listed { opened_at, finding, .. } = Listed::of(record);
    let state = match record.state {
        State::Open if is_silenced => "silenced",
        State::Open => "open",
        State::Cleared if finding.withdrawn.is_some() => "withdrawn",
        State::Cleared => "cleared",
        State::Interrupted => "interrupted",
    };
    let (lasted, place) =
        (Span::from_millis(finding.duration_ms), style::place(&finding.target, &finding.hostname, &finding.scope));
    let error = record.episode.as_ref().map(|episode| episode.error.clone()).unwrap_or_default();
    let [severity, kind] = [finding.severity.to_string(), finding.kind.to_string()];
    [opened_at, lasted.to_string(), state.into(), severity, kind, finding.service.unwrap_or_default(), place, error]
        .map(|it| Escaped(&it).to_string())
}

/// What the daemon is watching, and why a listing may not be all.
pub fn remarks<T>(out: &mut String, found: &Listing<T>, is_cut: bool) {
    let remarks = [
        found.watching.as_ref().map(|scope| format!("The daemon is watching {}.", Escaped(scope))),
        found
            .lost_events
            .filter(|&lost| lost > 0)
            .map(|lost| format!("It has lost {} since it started.", counted(lost, "event"))),
        is_cut.then(|| "There are more; narrow them with --since, or raise --limit.".to_owned()),
    ];
    let problems = found.problems.iter().map(|problem| format!("Note: {}.", Escaped(problem)));
    remarks.into_iter().flatten().chain(problems).for_each(|remark| paragraph(out, "  ", &remark));
}
