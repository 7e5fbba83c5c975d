//! The last line: the filter, a notice, or the keys that matter now.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::theme::{BOLD, DIM, WARM, inert};
use crate::tui::state::{Mode, State};

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    if let Some(notice) = &state.notice {
        return frame.render_widget(Span::styled(format!(" {}", inert(notice)), WARM.bold()), area);
    }
    let keys: &[_] = match state.mode {
        Mode::Filtering => &[("Enter", "keep"), ("Esc", "clear")],
        Mode::Silencing => &[("Enter", "silence"), ("Esc", "cancel")],
        Mode::Help => &[("Esc", "back"), ("q", "quit")],
        Mode::Zoomed => {
            &[("?", "help"), ("q", "quit"), ("Esc", "back"), ("↑↓", "next row"), ("Space", "pause"), ("w", "save")]
        }
        Mode::List if state.position.is_some() => &[
            ("?", "help"),
            ("q", "quit"),
            ("Tab", "view"),
            ("Enter", "open"),
            ("Space", "pause"),
            ("[ ]", "seek"),
            ("+ -", "speed"),
        ],
        Mode::List => &[
            ("?", "help"),
            ("q", "quit"),
            ("Tab", "view"),
            ("Enter", "open"),
            ("/", "filter"),
            ("s", "sort"),
            ("Space", "pause"),
            ("w", "save"),
        ],
    };
    let mut line = Line::from(" ");
    if state.mode == Mode::Silencing {
        line.push_span(Span::styled(format!("How long, and why? {}▏  ", inert(&state.silencing.1)), WARM.bold()));
    } else if state.mode == Mode::Filtering || !state.filter.is_empty() {
        let cursor = if state.mode == Mode::Filtering { "▏" } else { "" };
        line.push_span(Span::styled(format!("/{}{cursor}  ", inert(&state.filter)), WARM.bold()));
    }
    line.extend(keys.iter().flat_map(|&(key, job)| [Span::styled(key, BOLD), Span::styled(format!(" {job}  "), DIM)]));
    frame.render_widget(line, area);
}
