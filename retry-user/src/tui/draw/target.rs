//! The selected target: its chart, its callers, and what an outage would do to it.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use retry_core::model::TargetSummary;
use retry_core::report::Series;
use retry_core::wording::counted;

use super::theme::{self, BOLD, DIM, inert};
use super::{chart, put};
use crate::output::{load, unread};

const MOST_CALLERS: usize = 3;
/// The chart has this many lines before any text below it gets one.
const LEAST_CHART: usize = 9;
const MOST_CHART: usize = 32;

pub fn draw(frame: &mut Frame, area: Rect, target: &TargetSummary, series: &Series, with_title: bool) {
    let totals_of = |attempts, failures, retries| {
        format!("  {}, {}, {}", counted(attempts, "attempt"), counted(failures, "failure"), counted(retries, "retry"))
    };
    let totals = totals_of(target.attempts, target.failures, target.retries);
    let title = Line::from(vec![
        Span::styled(theme::place(&target.target, &target.hostname, &target.scope), BOLD),
        Span::styled(totals, DIM),
    ]);
    let area = put(frame, area, with_title.then_some(title).into_iter().collect());

    let callers = target.callers.iter().take(MOST_CALLERS).map(|caller| {
        let counts = totals_of(caller.attempts, caller.failures, caller.retries);
        Line::from(vec![Span::styled("From ", DIM), Span::styled(inert(&caller.service), BOLD), counts.into()])
    });
    let blind =
        (target.unread_attempts > 0).then(|| format!("{} {}", unread::sentence(target), target.replies.remedy()));
    let blind = blind.into_iter().flat_map(|text| theme::wrapped(&text, Style::new(), area.width));
    let mut below: Vec<_> = blind.chain(callers).collect();
    let forecast =
        load::forecast(target).map(|text| theme::wrapped(&format!("In an outage, {text}"), Style::new(), area.width));
    let room = usize::from(area.height).saturating_sub(LEAST_CHART);
    below.extend(forecast.filter(|lines| below.len() + lines.len() <= room).into_iter().flatten());
    below.truncate(room);

    let height = (usize::from(area.height) - below.len()).min(MOST_CHART);
    let healthy = target.load.as_ref().and_then(|load| load.healthy_per_s);
    put(frame, area, chart::lines(series, healthy, area.width.into(), height).into_iter().chain(below).collect());
}
