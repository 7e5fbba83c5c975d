//! Every threshold and bound of the engine.

use crate::findings::Rules;
use crate::{Lookalikes, Span};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub stitching: Stitching,
    pub lookalikes: Lookalikes,
    pub findings: Rules,
    pub limits: Limits,
}

#[derive(Clone, Debug)]
pub struct Stitching {
    /// A shorter gap is no wait, unless a sleep or a timer filled it.
    pub shortest_wait: Span,
    /// How long a lone failure is remembered.
    pub first_retry_within: Span,
    /// A loop has ended once it is quiet for four times its longest wait, but no sooner and no later than these.
    pub quiet_at_least: Span,
    pub quiet_at_most: Span,
    /// A process that lived longer than this was no mere attempt of its parent's.
    pub short_process: Span,
}

impl Default for Stitching {
    fn default() -> Self {
        Self {
            shortest_wait: Span::millis(20),
            first_retry_within: Span::seconds(90),
            quiet_at_least: Span::seconds(15),
            quiet_at_most: Span::seconds(600),
            short_process: Span::seconds(180),
        }
    }
}

/// What is dropped to stay within these is counted in the report.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Open loops, lone failures included.
    pub loops: usize,
    pub processes: usize,
    pub targets: usize,
    /// Peers whose load is followed second by second.
    pub loads: usize,
    /// Pairs of an actor and a target whose healthy pace is known.
    pub paces: usize,
    /// Finished episodes kept for the report.
    pub episodes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { loops: 20_000, processes: 65_536, targets: 65_536, loads: 2048, paces: 16_384, episodes: 10_000 }
    }
}
