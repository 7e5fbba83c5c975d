//! The list of findings.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::table::Width::{Left, Right, Share};
use super::table::{self, Column};
use super::theme::{self, DIM, GOOD, inert};
use crate::analysis::live::FindingRow;
use crate::tui::state::State;

const COLUMNS: &[Column<FindingRow>] = &[
    Column {
        title: "severity",
        width: Left(9),
        from: 0,
        cell: |row, _| match row.finding.cleared {
            true => Span::styled("cleared", GOOD),
            false => Span::styled(row.finding.severity.name(), theme::of(row.finding.severity)),
        },
    },
    Column { title: "kind", width: Left(19), from: 0, cell: |row, _| row.finding.kind.name().into() },
    Column {
        title: "service",
        width: Share(2),
        from: 50,
        cell: |row, _| inert(row.finding.service.as_deref().unwrap_or("")).into(),
    },
    Column {
        title: "target",
        width: Share(2),
        from: 0,
        cell: |row, _| theme::place(&row.finding.target, &row.finding.hostname, &row.finding.scope).into(),
    },
    Column { title: "age", width: Right(7), from: 60, cell: |row, _| theme::age(row.age_ms).into() },
    Column {
        title: "evidence",
        width: Share(7),
        from: 150,
        cell: |row, _| Span::styled(inert(&row.finding.evidence), DIM),
    },
];

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    table::draw(frame, area, state.list(), &state.snapshot.findings, COLUMNS, &state.snapshot);
}
