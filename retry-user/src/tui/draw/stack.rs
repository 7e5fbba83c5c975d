//! A call site, and the stack around it.

use ratatui::style::Style;
use ratatui::text::Line;
use retry_core::Frame;

use super::theme::{self, BOLD, DIM, inert};
use crate::output::code;

pub fn call_site(site: &Frame, width: u16) -> Vec<Line<'static>> {
    let mut lines = theme::wrapped(&format!("at {}", code::call_site(site)), Style::new(), width);
    let source = site.line.zip(site.source.as_ref());
    lines.extend(source.map(|(line, source)| Line::from(format!("  {line} | {}", inert(source)))));
    lines
}

/// Where it does not fit, runs of frames that are not the program's own are folded.
pub fn lines(stack: &[Frame], height: u16) -> Vec<Line<'static>> {
    let line =
        |frame: &Frame| Line::styled(format!("  {}", code::call_site(frame)), if frame.own { BOLD } else { DIM });
    let is_cramped = stack.len() >= height.into();
    let runs = stack.chunk_by(|a, b| is_cramped && !a.own && !b.own).flat_map(|run| match run {
        [_, .., last] if run.len() > 2 => vec![Line::styled(format!("  … {} more", run.len() - 1), DIM), line(last)],
        _ => run.iter().map(line).collect(),
    });
    (!stack.is_empty()).then(|| Line::styled("the stack, innermost first", DIM)).into_iter().chain(runs).collect()
}
