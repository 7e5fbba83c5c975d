//! A list as a table. Only the rows on the screen are made, and columns give way on a narrow one.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Table};

use super::theme::{self, BOLD, DIM};
use crate::analysis::live::Snapshot;
use crate::tui::lists::{List, Listed};

pub struct Column<R> {
    pub title: &'static str,
    pub width: Width,
    /// The narrowest screen that has room for it.
    pub from: u16,
    pub cell: fn(&R, &Snapshot) -> Span<'static>,
}

pub enum Width {
    Left(u16),
    Right(u16),
    /// This share of what is left.
    Share(u16),
}

pub fn draw<R: Listed>(frame: &mut Frame, area: Rect, list: &List, rows: &[R], columns: &[Column<R>], all: &Snapshot) {
    let columns: Vec<_> = columns.iter().filter(|column| area.width >= column.from).collect();
    let aligned = |column: &Column<R>, span: Span<'static>| match column.width {
        Width::Right(_) => Line::from(span).right_aligned(),
        _ => Line::from(span),
    };
    let titles = columns.iter().map(|column| match (column.title == list.sorted_by::<R>().0, list.is_reversed) {
        (true, is_reversed) => {
            aligned(column, Span::styled(format!("{}{}", column.title, if is_reversed { '▴' } else { '▾' }), BOLD))
        }
        _ => aligned(column, Span::styled(column.title, DIM)),
    });
    let widths = columns.iter().map(|column| match column.width {
        Width::Left(width) | Width::Right(width) => Constraint::Length(width),
        Width::Share(share) => Constraint::Fill(share),
    });
    let spacing = if area.width < 100 { 1 } else { 2 };
    let places = Layout::horizontal([Constraint::Length(1)].into_iter().chain(widths)).spacing(spacing).split(area);
    let widths = places.iter().map(|place| place.width);
    let body = list.order.iter().enumerate().skip(list.first).take(area.height.into()).map(|(place, &at)| {
        let is_selected = place == list.selected;
        let cells = columns.iter().zip(&places[1..]).map(|(column, place)| {
            let span = (column.cell)(&rows[at], all);
            let span = Span::styled(theme::cut(span.content.into_owned(), place.width), span.style);
            aligned(column, if is_selected { span.style(Style::new()) } else { span })
        });
        let row = Row::new([Line::from(if is_selected { "▸" } else { "" })].into_iter().chain(cells));
        if is_selected { row.style(BOLD.reversed()) } else { row }
    });
    let table = Table::new(body, widths).column_spacing(spacing);
    frame.render_widget(table.header(Row::new([Line::default()].into_iter().chain(titles))), area);
}
