//! The list of incidents, and the selected one: its root, its path, and what followed.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use retry_core::incidents::Incident;

use super::table::Width::{Left, Right, Share};
use super::table::{self, Column};
use super::theme::{self, BOLD, DIM, GOOD, WARM, inert};
use super::{chart, put};
use crate::analysis::live::Snapshot;
use crate::output::incident::{advice, amplification, path, role_of_layer, subject, timeline, title, worst_layer};
use crate::silence;
use crate::tui::state::State;

const COLUMNS: &[Column<Incident>] = &[
    Column {
        title: "severity",
        width: Left(9),
        from: 0,
        cell: |row, _| {
            if row.open {
                Span::styled(row.severity().name(), theme::of(row.severity()))
            } else {
                Span::styled("ended", GOOD)
            }
        },
    },
    Column { title: "root", width: Share(3), from: 0, cell: |row, _| inert(row.root.name()).into() },
    Column {
        title: "error",
        width: Share(2),
        from: 40,
        cell: |row, _| inert(row.root.error.as_deref().unwrap_or("")).into(),
    },
    Column { title: "amplified", width: Right(10), from: 60, cell: |row, _| amplification(row).into() },
    Column {
        title: "age",
        width: Right(7),
        from: 70,
        cell: |row, all| theme::age((all.clock_ms - row.start_ms) as f64).into(),
    },
    Column {
        title: "path",
        width: Share(9),
        from: 150,
        cell: |row, _| Span::styled(inert(&path(row).unwrap_or_default()), DIM),
    },
];

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    table::draw(frame, area, state.list(), &state.snapshot.incidents, COLUMNS, &state.snapshot);
}

pub fn draw_one(frame: &mut Frame, area: Rect, incident: &Incident, all: &Snapshot) {
    let latest = incident.findings.iter().filter(|it| incident.is_of_latest_outage(it));
    let of_finding = latest.max_by_key(|it| it.severity).map(|it| it.advice.clone());
    let paragraphs = [
        (Some(format!("Root: {}", title(incident))), BOLD),
        (path(incident), Style::new()),
        (worst_layer(incident).map(|it| format!("{}: {it}", role_of_layer(incident))), WARM.bold()),
        (advice(incident).or(of_finding).map(|it| format!("Fix: {it}")), GOOD),
        (silence::effect_on(incident, &all.silences), DIM),
    ];
    let wrapped = |(text, style): (Option<String>, _)| Some(theme::wrapped(&text?, style, area.width));
    let mut lines: Vec<_> = paragraphs.into_iter().filter_map(wrapped).flatten().chain([Line::default()]).collect();
    lines.extend(timeline(incident).into_iter().map(|member| {
        Line::from(vec![
            Span::styled(format!("+{:7} ", format!("{} s", (member.start_ms - incident.start_ms).max(0) / 1000)), DIM),
            Span::styled(format!("{:20}", member.kind), theme::of(member.severity)),
            theme::cut(inert(&subject(member)), area.width.saturating_sub(29)).into(),
        ])
    }));
    lines.push(Line::default());
    let rest = put(frame, area, lines);
    if let Some(load) = incident.load.as_ref().filter(|_| rest.height >= 6) {
        put(frame, rest, chart::lines(load, None, rest.width.into(), rest.height.min(16).into()));
    }
}
