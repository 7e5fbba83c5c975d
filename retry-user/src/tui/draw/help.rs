//! The keys, and the words that the screens use.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::theme::BOLD;
use crate::tui::keys::HELP;

const WORDS: [(&str, &str); 6] = [
    ("!!  !  i", "Critical, a warning, a note"),
    ("episode", "A failed attempt and its retries"),
    ("calls", "First attempts; goodput is those served"),
    ("amplified", "Attempts for each call"),
    ("budget", "Retries, of 20% of calls plus 10/s by default"),
    ("~  ?", "Inferred from load; may not be retries"),
];

pub fn draw(frame: &mut Frame, area: Rect) {
    let line = |(term, meaning): (&str, &'static str)| {
        Line::from(vec![Span::styled(format!("  {term:22}"), BOLD), meaning.into()])
    };
    let blank = || [Line::default()];
    super::put(frame, area, blank().into_iter().chain(HELP.map(line)).chain(blank()).chain(WORDS.map(line)).collect());
}
