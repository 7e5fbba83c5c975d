//! The load on a root through a whole incident, from the last two minutes that the engine keeps.

use crate::model::report::Series;
use crate::tally::timeline::rounded;

const MOST_POINTS: usize = 240;
/// How much of what came before is drawn.
const BEFORE_MS: f64 = 30_000.0;

fn lines(series: &mut Series) -> [&mut Vec<f64>; 3] {
    [&mut series.first_attempts, &mut series.retries, &mut series.goodput]
}

/// Adds the whole steps that `latest` has and `chart` lacks. Time for which nothing is known is drawn as no load.
pub fn extend(chart: &mut Option<Series>, mut latest: Series, start_ms: f64) {
    let (origin, second) = (latest.start_ms, latest.step_ms);
    let chart = chart.get_or_insert_with(|| {
        let start_ms = origin + ((start_ms - BEFORE_MS - origin) / second).floor().max(0.0) * second;
        Series { start_ms, step_ms: second, first_attempts: Vec::new(), retries: Vec::new(), goodput: Vec::new() }
    });
    loop {
        let from = ((chart.start_ms + chart.step_ms * chart.goodput.len() as f64 - origin) / second).round() as i64;
        let seconds = from..from + (chart.step_ms / second).round().max(1.0) as i64;
        if seconds.end > latest.goodput.len() as i64 {
            return;
        }
        for (line, new) in lines(chart).into_iter().zip(lines(&mut latest)) {
            let known = &new[seconds.start.max(0) as usize..seconds.end.max(0) as usize];
            line.push(rounded(known.iter().sum::<f64>() / known.len().max(1) as f64));
        }
        if chart.goodput.len() >= MOST_POINTS {
            chart.step_ms *= 2.0;
            for line in lines(chart) {
                *line = line.chunks_exact(2).map(|pair| rounded((pair[0] + pair[1]) / 2.0)).collect();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_incident_keeps_its_start_at_a_longer_step() {
        let mut chart = None;
        for end in (120..1200).step_by(7) {
            let line: Vec<_> = (end - 120..end).map(f64::from).collect();
            let (start_ms, first_attempts, retries) = (f64::from(end - 120) * 1e3, line.clone(), line.clone());
            extend(&mut chart, Series { start_ms, step_ms: 1e3, first_attempts, retries, goodput: line }, 100e3);
        }
        let chart = chart.unwrap();
        assert_eq!((chart.start_ms, chart.step_ms, chart.goodput.len()), (70e3, 8e3, 141));
        assert_eq!([chart.goodput[0], chart.goodput[140]], [73.5, 1193.5]);
    }
}
