//! The thresholds and bounds of the stages before the findings, and what all settings are made of.

pub(crate) mod check;
mod names;
mod pattern;

use serde::{Deserialize, Serialize};

pub use self::names::Names;
pub use self::pattern::{Glob, Peers, Selector, TargetPattern};
use crate::model::Span;

/// The probes only count a success that starts later than this.
pub(crate) const LATEST_FAILOVER: Span = Span::millis(50);

/// Thresholds that tell retries from failovers and from usual traffic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lookalikes {
    /// A success on another target that starts this soon after a failure is a failover.
    #[serde(deserialize_with = "check::failover_time")]
    pub failover_within: Span,
    /// An actor has a healthy pace after this many successes.
    #[serde(deserialize_with = "check::count")]
    pub healthy_successes: u64,
    /// Failures that come up to this many times faster or slower only continue that pace.
    #[serde(deserialize_with = "check::factor")]
    pub pace_tolerance: f64,
}

impl Default for Lookalikes {
    fn default() -> Self {
        Self { failover_within: LATEST_FAILOVER, healthy_successes: 5, pace_tolerance: 1.5 }
    }
}

/// Thresholds that say which attempts make one loop, and when it has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Stitching {
    /// A shorter gap is no wait, unless a sleep or a timer filled it.
    pub shortest_wait: Span,
    /// How long a lone failure is remembered.
    #[serde(deserialize_with = "check::time")]
    pub first_retry_within: Span,
    /// A loop has ended once it is quiet for four times its longest wait, but no sooner than this.
    #[serde(deserialize_with = "check::time")]
    pub quiet_at_least: Span,
    /// It has ended after this much quiet, however long its waits were.
    #[serde(deserialize_with = "check::time")]
    pub quiet_at_most: Span,
    /// A process that lived longer than this was no mere attempt of its parent's.
    pub short_process: Span,
    /// A command that fails within this time has failed at once, and starting it again is a retry.
    pub fails_at_once: Span,
}

impl Default for Stitching {
    fn default() -> Self {
        Self {
            shortest_wait: Span::millis(20),
            first_retry_within: Span::seconds(90),
            quiet_at_least: Span::seconds(15),
            quiet_at_most: Span::seconds(600),
            short_process: Span::seconds(180),
            fails_at_once: Span::seconds(10),
        }
    }
}

/// What is dropped to stay within these is counted in the report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Open loops, lone failures included.
    #[serde(deserialize_with = "check::table_size")]
    pub loops: usize,
    /// Processes that are remembered at once.
    #[serde(deserialize_with = "check::table_size")]
    pub processes: usize,
    /// Targets with totals of their own. The rest are added up as `other`.
    #[serde(deserialize_with = "check::table_size")]
    pub targets: usize,
    /// Peers whose load is followed second by second.
    #[serde(deserialize_with = "check::table_size")]
    pub loads: usize,
    /// Pairs of an actor and a target whose healthy pace is known.
    #[serde(deserialize_with = "check::table_size")]
    pub paces: usize,
    /// Finished episodes kept for the report.
    #[serde(deserialize_with = "check::table_size")]
    pub episodes: usize,
    /// For whoever feeds the engine: the room for events that wait to be read.
    #[serde(deserialize_with = "check::table_size")]
    pub ring_kib: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            loops: 20_000,
            processes: 65_536,
            targets: 65_536,
            loads: 2048,
            paces: 16_384,
            episodes: 10_000,
            ring_kib: 4096,
        }
    }
}
