//! What stands in for an empty list.

use ratatui::Frame;
use ratatui::layout::{Margin, Rect};
use ratatui::text::Line;
use retry_core::wording::counted;

use super::theme::{self, BOLD, DIM};
use crate::tui::state::{State, Tab};

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let (subject, overview) = (&state.snapshot.subject, &state.snapshot.overview);
    let title = match state.tab {
        _ if !state.has_heard => "Waiting for the first reading…",
        _ if state.gone.is_some() || subject.problem.is_some() => "Nothing is known for sure: see above.",
        _ if !state.filter.is_empty() => "Nothing matches the filter. Esc clears it.",
        Tab::Incidents if !state.snapshot.findings.is_empty() => "No incident: there are only notes, which Tab shows.",
        Tab::Incidents | Tab::Findings if overview.episodes.is_empty() => "All quiet: no retries, and no findings.",
        Tab::Incidents | Tab::Findings => "No findings: nothing is wrong with the retries seen.",
        Tab::Episodes => "No retries in the last 5 minutes.",
        Tab::Targets => "No TCP traffic from a client in the last 5 minutes.",
    };
    let seen = format!(
        "Watching {} for {}: {} and {} lately.",
        subject.watching,
        theme::time(overview.now_ms.max(1000.0)),
        counted(overview.targets.len() as u64, "target"),
        counted(overview.episodes.len() as u64 + overview.omitted_episodes, "retry episode"),
    );
    let area = area.inner(Margin::new(2, area.height / 3));
    let mut lines = vec![Line::styled(title, BOLD), Line::default()];
    lines.extend(theme::wrapped(&seen, DIM, area.width).into_iter().filter(|_| state.has_heard));
    super::put(frame, area, lines.into_iter().map(Line::centered).collect());
}
