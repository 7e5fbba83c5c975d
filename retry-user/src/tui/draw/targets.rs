//! The list of targets.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;
use retry_core::model::Replies;
use retry_core::overview::TargetRow;
use retry_core::reporting::UnreadRow;
use retry_core::wording::{number, rate, times};

use super::table::Width::{Left, Right, Share};
use super::table::{self, Column};
use super::theme::{self, BAD, DIM, inert};
use crate::analysis::live::Snapshot;
use crate::tui::state::State;

fn alarming(text: String, is_bad: bool) -> Span<'static> {
    Span::styled(text, if is_bad { BAD } else { Style::new() })
}

fn unread<'a>(row: &TargetRow, all: &'a Snapshot) -> Option<&'a UnreadRow> {
    all.unread.iter().find(|unread| (&unread.target, &unread.scope) == (&row.target, &row.scope))
}

const COLUMNS: &[Column<TargetRow>] = &[
    Column { title: "", width: Left(2), from: 0, cell: |row, _| theme::mark(row.severity) },
    Column {
        title: "target",
        width: Share(1),
        from: 0,
        cell: |row, _| theme::place(&row.target, &row.hostname, &row.scope).into(),
    },
    Column { title: "calls", width: Right(8), from: 0, cell: |row, _| rate(row.load.first_attempts_per_s).into() },
    Column {
        title: "retries",
        width: Right(9),
        from: 0,
        cell: |row, _| format!("{}{}", if row.load.inferred { "~" } else { "" }, rate(row.load.retries_per_s)).into(),
    },
    Column {
        title: "goodput",
        width: Right(8),
        from: 50,
        cell: |row, all| match (row.load.goodput_per_s, unread(row, all)) {
            (goodput, Some(unread)) if goodput < unread.per_second => Span::styled("unread", DIM),
            (goodput, Some(_)) => format!("≥{}", rate(goodput)).into(),
            (goodput, None) => alarming(rate(goodput), goodput * 2.0 < row.load.first_attempts_per_s),
        },
    },
    Column {
        title: "failing",
        width: Right(8),
        from: 80,
        cell: |row, all| match unread(row, all) {
            Some(_) if row.load.faults_per_s == 0.0 => Span::styled("?", DIM),
            _ => alarming(rate(row.load.faults_per_s), row.down_ms.is_some()),
        },
    },
    Column {
        title: "with",
        width: Left(12),
        from: 100,
        cell: |row, all| match (&row.load.fault, unread(row, all)) {
            (None, Some(unread)) => {
                Span::styled(if unread.replies == Replies::OpaqueTls { "inside TLS" } else { "not known" }, DIM)
            }
            (fault, _) => inert(fault.as_deref().unwrap_or("")).into(),
        },
    },
    Column {
        title: "amplified",
        width: Right(10),
        from: 70,
        cell: |row, _| alarming(times(row.load.amplification), row.load.amplification >= 2.0),
    },
    Column {
        title: "budget",
        width: Right(8),
        from: 60,
        cell: |row, _| {
            alarming(format!("{}%", number((row.load.budget_used * 100.0) as u64)), row.load.budget_used > 1.0)
        },
    },
    Column {
        title: "most retries from",
        width: Share(1),
        from: 120,
        cell: |row, _| inert(row.load.top_retrier.as_deref().unwrap_or("")).into(),
    },
];

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    table::draw(frame, area, state.list(), &state.snapshot.overview.targets, COLUMNS, &state.snapshot);
}
