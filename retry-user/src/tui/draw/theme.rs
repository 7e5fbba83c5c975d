//! Styles and small pieces of text. The colours are mid-tones that read on light and dark, and none is the only sign of
//! anything.

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use retry_core::judge::Severity;
use textwrap::core::display_width;

use crate::output::style;
use crate::printable::Escaped;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().fg(Color::Indexed(244));
pub const GOOD: Style = Style::new().fg(Color::Indexed(35));
pub const BAD: Style = Style::new().fg(Color::Indexed(197));
pub const WARM: Style = Style::new().fg(Color::Indexed(172));
pub const COOL: Style = Style::new().fg(Color::Indexed(32));
/// Longer lines are hard to read.
const WIDEST_TEXT: u16 = 130;

pub fn of(severity: Severity) -> Style {
    match severity {
        Severity::Critical => BAD.bold(),
        Severity::Warning => WARM.bold(),
        Severity::Info => COOL,
    }
}

pub fn mark(severity: Option<Severity>) -> Span<'static> {
    match severity {
        Some(Severity::Critical) => Span::styled("!!", BAD.bold()),
        Some(Severity::Warning) => Span::styled("! ", WARM.bold()),
        Some(Severity::Info) => Span::styled("i ", COOL),
        None => Span::raw("  "),
    }
}

/// All text from observed programs comes through here.
pub fn inert(text: &str) -> String {
    Escaped(text).to_string()
}

/// Text that has no room ends in `…`, so that `postgres 28000` cannot pass for another code.
pub fn cut(mut text: String, width: u16) -> String {
    if display_width(&text) > width.into() {
        text.truncate(text.char_indices().nth(usize::from(width)).map_or(text.len(), |(at, _)| at));
        while display_width(&text) >= width.into() && text.pop().is_some() {}
        text.push('…');
    }
    text
}

pub fn place(target: &str, hostname: &Option<String>, scope: &Option<String>) -> String {
    inert(&style::place(target, hostname, scope))
}

pub fn time(millis: f64) -> String {
    retry_core::Span::from_millis(millis).to_string()
}

/// In whole units, so that a column of ages is calm.
pub fn age(millis: f64) -> String {
    match (millis / 1000.0) as u64 {
        0 => "now".to_owned(),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..6000 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} d", seconds / 86_400),
    }
}

pub fn wrapped(text: &str, style: Style, width: u16) -> Vec<Line<'static>> {
    let width = usize::from(width.clamp(1, WIDEST_TEXT));
    textwrap::wrap(&inert(text), width).into_iter().map(|line| Line::styled(line.into_owned(), style)).collect()
}
