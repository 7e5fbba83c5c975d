//! A target's load in the text report: the picture of a storm, and the forecast for an outage.

use std::fmt::Write;

use retry_core::Span;
use retry_core::judge::Finding;
use retry_core::model::TargetSummary;
use retry_core::report::{Series, TargetReport};
use retry_core::wording::{rate, rate_of, times};

use super::style::{BOLD, DIM, paragraph, place};
use crate::printable::Escaped;

/// The first is for nothing at all, which must not look like a little.
const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MOST_FORECASTS: usize = 5;
/// A smaller rise than this is not worth a line.
const LEAST_AMPLIFICATION: f64 = 1.5;

fn sparkline(values: &[f64], top: f64) -> String {
    values.iter().map(|value| BARS[((value / top * 8.0).ceil() as usize).min(8)]).collect()
}

/// All three lines have one scale.
pub fn storm(out: &mut String, finding: &Finding, series: &Series, with_times: bool) {
    let peak = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    let lines =
        [("first attempts", &series.first_attempts), ("retries", &series.retries), ("goodput", &series.goodput)];
    let top = lines.iter().map(|(_, values)| peak(values)).fold(1.0, f64::max);
    for (name, values) in lines {
        let _ = writeln!(out, "    {name:14}  {}  {DIM}peak {}{DIM:#}", sparkline(values, top), rate(peak(values)));
    }
    let [step, start, lasted] = [series.step_ms, finding.start_ms, finding.duration_ms].map(Span::from_millis);
    let drawn_until = series.start_ms + series.step_ms * series.retries.len() as f64;
    let is_raging = !finding.cleared && drawn_until - (finding.start_ms + finding.duration_ms) < 2.0 * series.step_ms;
    let ending = if is_raging { format!("was still going {lasted} later") } else { format!("lasted {lasted}") };
    let times = if with_times { format!(" The storm began {start} in, and {ending}.") } else { String::new() };
    let _ = writeln!(out, "    {DIM}Each bar is {step}.{times}{DIM:#}");
}

pub fn forecasts(out: &mut String, targets: &[TargetSummary]) {
    let sentence = |it: &TargetSummary| {
        Some(format!("{}: {}", Escaped(&place(&it.target, &it.hostname, &it.scope)), forecast(it)?))
    };
    let sentences: Vec<_> = targets.iter().filter_map(sentence).take(MOST_FORECASTS).collect();
    if !sentences.is_empty() {
        let _ = writeln!(out, "\n{BOLD}In an outage{BOLD:#}");
        sentences.iter().for_each(|sentence| paragraph(out, "  ", sentence));
    }
}

pub fn forecast(target: &TargetReport) -> Option<String> {
    let (load, forecast) = (target.load.as_ref()?, target.forecast.as_ref()?);
    let calls = load.healthy_per_s.filter(|&calls| calls >= 1.0 && forecast.amplification >= LEAST_AMPLIFICATION)?;
    let margin = match forecast.capacity_per_s.zip(forecast.hidden_capacity_per_s) {
        Some((capacity, hidden)) => format!(
            "It served {} when pushed, so it recovers only from under {}{}",
            rate(capacity),
            rate_of(hidden, "calls"),
            if calls > hidden { ": at this load it is one blip from collapse." } else { ": this load is safe." },
        ),
        None if load.peak_goodput_per_s >= calls * forecast.amplification => "It has served that much.".to_owned(),
        None => {
            format!(
                "It can recover only if it can serve all of those; the most seen is {}.",
                rate(load.peak_goodput_per_s)
            )
        }
    };
    Some(format!(
        "{} would become {}{} ({}{}). {margin}",
        rate_of(calls, "calls"),
        if forecast.at_least { "at least " } else { "" },
        rate_of(forecast.attempts_per_s?, "attempts"),
        times(forecast.amplification),
        if forecast.inferred { ", inferred" } else { "" },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_little_is_not_drawn_as_nothing() {
        assert_eq!(sparkline(&[0.0, 0.1, 50.0, 100.0], 100.0), "·▁▄█");
    }
}
