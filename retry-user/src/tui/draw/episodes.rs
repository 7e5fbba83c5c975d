//! The list of episodes.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Span;
use retry_core::Shape;
use retry_core::overview::EpisodeRow;
use retry_core::report::Outcome;
use retry_core::wording::{number, rate};

use super::table::Width::{Left, Right, Share};
use super::table::{self, Column};
use super::theme::{self, DIM, GOOD, WARM, inert};
use crate::tui::lists::state_word;
use crate::tui::state::State;

fn outcome(outcome: Outcome) -> Span<'static> {
    let style = match outcome {
        Outcome::Ongoing => WARM,
        Outcome::Recovered => GOOD,
        Outcome::GaveUp => DIM,
    };
    Span::styled(state_word(outcome), style)
}

fn shape(shape: Option<Shape>) -> &'static str {
    match shape {
        None => "?",
        Some(Shape::None) => "none",
        Some(Shape::Fixed) => "fixed",
        Some(Shape::Linear) => "lin.",
        Some(Shape::Exponential) => "exp.",
        Some(Shape::Irregular) => "mixed",
    }
}

/// In five characters.
fn brief(count: f64) -> String {
    match count {
        ..9_999.5 => number(count.round() as u64),
        ..999_500.0 => format!("{:.0}k", count / 1e3),
        ..999_500_000.0 => format!("{:.0}M", count / 1e6),
        _ => format!("{:.0}G", count / 1e9),
    }
}

const COLUMNS: &[Column<EpisodeRow>] = &[
    Column { title: "", width: Left(2), from: 0, cell: |row, _| theme::mark(row.severity) },
    Column { title: "state", width: Left(7), from: 0, cell: |row, _| outcome(row.outcome) },
    Column { title: "service", width: Share(2), from: 0, cell: |row, _| inert(&row.process.service).into() },
    Column {
        title: "process",
        width: Share(3),
        from: 110,
        cell: |row, _| format!("{}[{}]", inert(&row.process.name), row.process.pid).into(),
    },
    Column {
        title: "target",
        width: Share(3),
        from: 0,
        cell: |row, _| theme::place(&row.target, &row.hostname, &row.scope).into(),
    },
    Column { title: "operation", width: Share(3), from: 140, cell: |row, _| inert(&row.operation).into() },
    Column { title: "error", width: Left(12), from: 60, cell: |row, _| inert(&row.error).into() },
    Column { title: "tries", width: Right(6), from: 0, cell: |row, _| brief(row.attempts as f64).into() },
    Column {
        title: "rate",
        width: Right(7),
        from: 70,
        cell: |row, _| {
            if row.per_second < 10.0 { rate(row.per_second) } else { format!("{}/s", brief(row.per_second)) }.into()
        },
    },
    Column { title: "waits", width: Left(5), from: 76, cell: |row, _| shape(row.shape).into() },
    Column {
        title: "age",
        width: Right(6),
        from: 76,
        cell: |row, all| theme::age(all.overview.now_ms - row.start_ms).into(),
    },
];

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let overview = &state.snapshot.overview;
    table::draw(frame, area, state.list(), &overview.episodes, COLUMNS, &state.snapshot);
}
