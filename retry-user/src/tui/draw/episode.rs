//! The selected episode: its facts, its time line, and its waits.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use retry_core::overview::Beat;
use retry_core::report::{EpisodeReport, Outcome};
use retry_core::reporting::Episode;
use retry_core::wording::{counted, number};

use super::theme::{self, BOLD, COOL, DIM, WARM, inert};
use super::{put, stack, timeline};
use crate::output::{code, text};

pub fn draw(frame: &mut Frame, area: Rect, episode: &Episode, beats: &[Beat]) {
    let mut lines = facts(episode, area.width);
    lines.push(Line::default());
    lines.extend(timeline::lines(beats, episode.attempts, area.width));
    lines.push(Line::default());
    let rest = put(frame, area, lines);
    // The waits get what the stack leaves, and at least a third.
    let stack = stack::lines(&episode.stack, rest.height * 2 / 3);
    let room = Rect { height: rest.height - (stack.len() as u16).min(rest.height * 2 / 3), ..rest };
    let rest = put(frame, rest, waits(beats, episode.attempts, room));
    put(frame, rest, stack);
}

fn facts(episode: &Episode, width: u16) -> Vec<Line<'static>> {
    let EpisodeReport { process, delay, .. } = &episode.summary;
    let ending = match episode.outcome {
        Outcome::Ongoing => "still retrying",
        Outcome::Recovered => "recovered",
        Outcome::GaveUp => "gave up",
    };
    let errors: Vec<_> = episode.errors.iter().map(|it| format!("{} {}", number(it.count), it.error)).collect();
    let makers = if episode.processes > 1 {
        counted(episode.processes, "process")
    } else {
        counted(episode.threads.len() as u64, "thread")
    };
    let share = 100.0 * delay.sleep_ms / delay.total_ms.max(1e-9);
    let asleep = if share > 0.0 { format!(", {share:.0}% in sleep calls") } else { String::new() };
    let story = format!(
        "{} in {} by {makers}, {ending}: {}. Waits: {}{asleep}.",
        counted(episode.attempts, "attempt"),
        theme::time(episode.duration_ms),
        errors.join(", "),
        text::waits(episode),
    );
    let target = theme::place(episode.address.as_ref().unwrap_or(&episode.target), &episode.hostname, &episode.scope);
    let mut lines = vec![Line::styled(
        format!("{}[{}] → {target}  {}", inert(&process.name), process.pid, inert(&episode.operation)),
        BOLD,
    )];
    lines[0].extend(
        code::grounds(episode.context.as_ref(), episode.evidence).map(|it| Span::styled(format!("  {it}"), DIM)),
    );
    lines.extend(theme::wrapped(&story, Default::default(), width));
    lines.extend(
        episode.doubt.iter().flat_map(|why| theme::wrapped(&format!("These may not be retries: {why}."), WARM, width)),
    );
    lines.extend(episode.call_site.iter().flat_map(|site| stack::call_site(site, width)));
    lines
        .extend(episode.retried_by.iter().flat_map(|it| theme::wrapped(&code::retrier(it), Default::default(), width)));
    lines
}

/// A bar for each of the latest waits, so that growth and jitter show at any scale.
fn waits(beats: &[Beat], attempts: u64, area: Rect) -> Vec<Line<'static>> {
    let shown =
        &beats[beats.len().saturating_sub(usize::from(area.height.saturating_sub(1))).max(1).min(beats.len())..];
    let each = |beat: &Beat| f64::from(beat.gap_ms) / f64::from(beat.count.max(1));
    // The floor keeps no wait at all from looking like a long one.
    let (longest, room) =
        (shown.iter().map(each).fold(20.0, f64::max), f64::from(area.width.saturating_sub(28).min(100)));
    let mut done = attempts.saturating_sub(shown.iter().map(|beat| u64::from(beat.count)).sum());
    let bar = |beat: &Beat| {
        done += u64::from(beat.count);
        let length = (each(beat) / longest * room).round() as usize;
        let run = if beat.count > 1 { format!(" each, {} times", number(beat.count.into())) } else { String::new() };
        Line::from(vec![
            Span::styled(format!("{:>11}  ", number(done)), DIM),
            Span::styled(if length == 0 { "▏".to_owned() } else { "■".repeat(length) }, COOL),
            Span::raw(format!(" {}{run}", theme::time(each(beat)))),
        ])
    };
    let title = (!shown.is_empty()).then(|| Line::styled("    attempt  the wait before it", DIM));
    title.into_iter().chain(shown.iter().map(bar)).collect()
}
