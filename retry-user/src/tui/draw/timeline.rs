//! An episode's latest attempts to scale, with a lane for each thread.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use retry_core::overview::Beat;
use retry_core::wording::counted;

use super::theme::{self, BAD, COOL, DIM, GOOD};

const LABEL: usize = 13;
const MOST_LANES: usize = 4;

/// A later one is drawn over an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Nothing,
    Waiting,
    Sleeping,
    Trying,
    Failure,
    Success,
}

impl Mark {
    fn span(self) -> Span<'static> {
        let (text, style) = match self {
            Self::Nothing => (" ", Style::new()),
            Self::Waiting => ("·", DIM),
            Self::Sleeping => ("z", COOL),
            Self::Trying => ("━", BAD),
            Self::Failure => ("✗", BAD.bold()),
            Self::Success => ("✓", GOOD.bold()),
        };
        Span::styled(text, style)
    }
}

pub fn lines(beats: &[Beat], attempts: u64, width: u16) -> Vec<Line<'static>> {
    let (columns, Some(first)) = (usize::from(width).saturating_sub(LABEL).max(1), beats.first()) else {
        return Vec::new();
    };
    let lead = if first.count == 1 { first.gap_ms } else { 0.0 };
    let length = (beats.iter().map(|beat| beat.gap_ms + beat.took_ms).sum::<f32>() - lead).max(1e-3);
    let column = |at: f32| ((at / length * (columns - 1) as f32).round() as usize).min(columns - 1);
    let mut threads: Vec<_> = beats.iter().map(|beat| beat.thread).collect();
    threads.sort_unstable();
    threads.dedup();

    // A shell loop has a new thread for every attempt.
    let is_pooled = threads.len() > MOST_LANES;
    let (mut lanes, mut now) = (vec![vec![Mark::Nothing; columns]; if is_pooled { 1 } else { threads.len() }], -lead);
    for beat in beats {
        let lane = &mut lanes[threads.binary_search(&beat.thread).ok().filter(|_| !is_pooled).unwrap_or(0)];
        let mut paint =
            |from: f32, to: f32, mark: Mark| (column(from)..=column(to)).for_each(|at| lane[at] = lane[at].max(mark));
        let (start, end) = (now + beat.gap_ms, now + beat.gap_ms + beat.took_ms);
        paint(now, start, Mark::Waiting);
        if beat.slept_ms > 0.0 {
            paint(start - beat.slept_ms, start, Mark::Sleeping);
        }
        paint(start, end, Mark::Trying);
        paint(if beat.count > 1 { now } else { end }, end, if beat.failed { Mark::Failure } else { Mark::Success });
        now = end;
    }

    let mut lines: Vec<Line> = Vec::new();
    for (lane, thread) in lanes.iter().zip(&threads) {
        let label = if is_pooled { counted(threads.len() as u64, "thread") } else { format!("tid {thread}") };
        lines.push(
            [Span::styled(format!("{label:>11}  "), DIM)]
                .into_iter()
                .chain(lane.iter().map(|mark| mark.span()))
                .collect(),
        );
    }
    let drawn: u64 = beats.iter().map(|beat| u64::from(beat.count)).sum();
    let scale = format!("{}{}", if drawn < attempts { "the last " } else { "" }, theme::time(length.into()));
    let [left, right] = [0, 1].map(|odd| "─".repeat((columns.saturating_sub(scale.chars().count() + 4) + odd) / 2));
    lines.push(Line::styled(format!("{:LABEL$}└{left} {scale} {right}┘", ""), DIM));
    let legend = [
        (Mark::Failure, "failed"),
        (Mark::Success, "served"),
        (Mark::Trying, "trying"),
        (Mark::Sleeping, "asleep"),
        (Mark::Waiting, "other wait"),
    ];
    let legend =
        legend.into_iter().flat_map(|(mark, meaning)| [mark.span(), Span::styled(format!(" {meaning}  "), DIM)]);
    lines.push([Span::raw(" ".repeat(LABEL))].into_iter().chain(legend).collect());
    lines
}
