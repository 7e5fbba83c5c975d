//! Tells jitter from a fixed schedule, by comparing the same wait across runs of one loop.

use crate::model::Shape;
use crate::v1::report::EpisodeReport;

/// How late a timer may be, and the shares of a wait by which it may differ beyond that.
const LATENESS_MS: f64 = 2.0;
const SURELY_NONE: f64 = 0.01;
const SURELY_JITTER: f64 = 0.1;

/// Whether the same wait differs between these episodes of one loop. None where they do not make that plain.
pub fn has_jitter<'a>(episodes: impl Iterator<Item = &'a EpisodeReport>) -> Option<bool> {
    let episodes: Vec<_> = episodes.filter(|episode| episode.delay.shape != Shape::None).collect();
    // The time to start a process varies too.
    let noise = if episodes.iter().any(|episode| episode.processes > 1) { 3.0 } else { 1.0 };
    let spread = |place: usize| {
        let mut waits: Vec<_> = episodes.iter().filter_map(|it| it.delay.first_ms.get(place).copied()).collect();
        waits.sort_by(f64::total_cmp);
        // A busy machine only lengthens a wait, so the longest is left out.
        let [least, _, .., most, _] = waits[..] else { return None };
        Some((most - least - noise * LATENESS_MS).max(0.0) / most)
    };
    let mut spreads: Vec<_> = (0..).map_while(spread).collect();
    spreads.sort_by(f64::total_cmp);
    let (usual, widest) = (*spreads.get(spreads.len() / 2)?, *spreads.last()?);
    if widest < SURELY_NONE { Some(false) } else { (usual > noise * SURELY_JITTER).then_some(true) }
}
