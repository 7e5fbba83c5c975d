//! Lays the screen out. Each widget is a file. All draw through lines and tables, which clip, so no size is too small.

mod chart;
mod episode;
mod episodes;
mod finding;
mod findings;
mod footer;
mod header;
mod help;
mod incidents;
mod quiet;
pub mod stack;
mod table;
mod target;
mod targets;
mod theme;
mod timeline;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Padding, Paragraph};
use retry_core::reporting::Detail;

use super::state::{Mode, State, Tab};

const HEADER: u16 = 3;
const FOOTER: u16 = 1;

/// How many rows the list has room for. What it does not need goes to the pane below it.
pub fn list_height(screen_height: u16, state: &State) -> usize {
    let body = usize::from(screen_height.saturating_sub(HEADER + FOOTER + 1));
    let most = match state.tab {
        Tab::Episodes if body < 28 => return body,
        Tab::Episodes => body / 2,
        _ => (body / 4).max(body.min(3)),
    };
    state.list().order.len().max(2).min(most)
}

pub fn screen(frame: &mut Frame, state: &State, has_colour: bool) {
    let [header, body, footer] =
        Layout::vertical([Constraint::Length(HEADER), Constraint::Fill(1), Constraint::Length(FOOTER)])
            .areas(frame.area());
    header::draw(frame, header, state);
    footer::draw(frame, footer, state);
    if state.mode == Mode::Help {
        help::draw(frame, body);
    } else if state.list().order.is_empty() {
        quiet::draw(frame, body, state);
    } else {
        let rows = if state.mode == Mode::Zoomed { 0 } else { state.page as u16 + 1 };
        let [list, pane] = Layout::vertical([Constraint::Length(rows), Constraint::Fill(1)]).areas(body);
        match state.tab {
            Tab::Incidents => incidents::draw(frame, list, state),
            Tab::Findings => findings::draw(frame, list, state),
            Tab::Episodes => episodes::draw(frame, list, state),
            Tab::Targets => targets::draw(frame, list, state),
        }
        selection(frame, pane, state);
    }
    if !has_colour {
        frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
    }
}

fn selection(frame: &mut Frame, area: Rect, state: &State) {
    let rule = Block::new().borders(if state.mode == Mode::Zoomed { Borders::NONE } else { Borders::TOP });
    let block = rule.border_style(theme::DIM).padding(Padding::horizontal(1));
    let mut area = (block.inner(area), frame.render_widget(block, area)).0;
    if let Some(incident) = state.list().current(&state.snapshot.incidents).filter(|_| state.tab == Tab::Incidents) {
        return incidents::draw_one(frame, area, incident, &state.snapshot);
    }
    let finding = state.list().current(&state.snapshot.findings).filter(|_| state.tab == Tab::Findings);
    if let Some(row) = finding {
        area = put(frame, area, finding::lines(row, &state.snapshot.silences, area.width));
    }
    match state.detail() {
        Some(Some(Detail::Episode(report, beats))) => episode::draw(frame, area, report, beats),
        Some(Some(Detail::Target(report, series))) => target::draw(frame, area, report, series, finding.is_none()),
        Some(None) => drop(put(frame, area, vec![Line::styled("Its attempts are no longer in memory.", theme::DIM)])),
        _ => {}
    }
}

/// Draws lines at the top of an area, and gives what is left of it.
fn put(frame: &mut Frame, area: Rect, lines: Vec<Line>) -> Rect {
    let [top, rest] = Layout::vertical([Constraint::Length(lines.len() as u16), Constraint::Fill(1)]).areas(area);
    frame.render_widget(Paragraph::new(lines), top);
    rest
}
