//! A target's load as stacked bars. In a collapse a solid block gives way to a hatched one three times as tall.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use retry_core::report::Series;
use retry_core::wording::rate;

use super::theme::{self, BAD, DIM, GOOD, WARM};

const AXIS: usize = 10;
/// A young series is not stretched to more than this many columns a second.
const WIDEST_BAR: usize = 4;
/// From the bottom up.
const LAYERS: [(&str, Style, &str); 3] =
    [("█", GOOD, "goodput"), ("░", WARM, "failed first attempts"), ("▓", BAD, "retries")];

pub fn lines(series: &Series, healthy: Option<f64>, width: usize, height: usize) -> Vec<Line<'static>> {
    let (columns, rows) = (width.saturating_sub(AXIS), height.saturating_sub(2));
    let points = series.first_attempts.iter().zip(&series.retries).zip(&series.goodput);
    let tops: Vec<_> = points.map(|((first, retries), &goodput)| [goodput, *first, first + retries]).collect();
    if columns == 0 || rows == 0 {
        return Vec::new();
    }
    let bar = (columns / tops.len().max(1)).clamp(1, WIDEST_BAR);
    let tops = &tops[tops.len().saturating_sub(columns / bar)..];
    let top = tops.iter().map(|tops| tops[2]).fold(1.0, f64::max);
    let healthy_row =
        healthy.map(|rate| ((rate / top * rows as f64).round() as usize).max(1) - 1).filter(|&row| row + 1 < rows);

    let line = |row: usize| {
        let label = match healthy.filter(|_| Some(row) == healthy_row) {
            Some(healthy) => format!("{} ┤", rate(healthy)),
            None if row + 1 == rows => format!("{} ┤", rate(top)),
            None => "│".to_owned(),
        };
        let empty = |count| Span::styled(if Some(row) == healthy_row { "╌" } else { " " }.repeat(count), DIM);
        let middle = top * (row as f64 + 0.5) / rows as f64;
        let cell = |tops: &[f64; 3]| {
            // Anything at all shows in the bottom row.
            let level = if row == 0 && tops[2] > 0.0 { middle.min(tops[2] / 2.0) } else { middle };
            let layer = tops.iter().position(|&top| level < top).map(|at| LAYERS[at]);
            layer.map_or_else(|| empty(bar), |(glyph, style, _)| Span::styled(glyph.repeat(bar), style))
        };
        [Span::styled(format!("{label:>AXIS$}"), DIM), empty(columns - tops.len() * bar)]
            .into_iter()
            .chain(tops.iter().map(cell))
            .collect()
    };
    let mut lines: Vec<Line> = (0..rows).rev().map(line).collect();

    let ago = format!(" {} ago ", theme::time(series.step_ms * (columns / bar) as f64));
    let rule = "─".repeat(columns.saturating_sub(ago.chars().count() + 4));
    lines.push(Line::styled(format!("{:>AXIS$}{ago}{rule} now", "└"), DIM));
    let layers = LAYERS.into_iter().chain(healthy_row.map(|_| ("╌", DIM, "healthy rate")));
    let legend = layers.flat_map(|(glyph, style, name)| [Span::styled(glyph, style), Span::raw(format!(" {name}  "))]);
    lines.push([Span::raw(" ".repeat(AXIS))].into_iter().chain(legend).collect());
    lines
}
