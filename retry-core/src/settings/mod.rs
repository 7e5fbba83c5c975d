//! Every threshold and bound of the engine.

pub(crate) mod check;
mod pattern;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::pattern::{Glob, Peers, Selector, TargetPattern};
use crate::findings::{Kind, Rules};
use crate::{Address, Lookalikes, Span, Target};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub stitching: Stitching,
    pub lookalikes: Lookalikes,
    pub findings: Rules,
    pub limits: Limits,
    /// The first that matches takes the place of these settings' `findings`.
    pub overrides: Vec<(Selector, Settings)>,
    /// Findings that are dropped: of these kinds, or of any if none is listed.
    pub ignored: Vec<(Selector, Vec<Kind>)>,
    /// Peers that count as one target.
    pub names: Vec<(Peers, Arc<str>)>,
}

impl Settings {
    /// As many attempts as are unbounded, whoever makes them.
    pub fn unbounded_everywhere(&self) -> u64 {
        let attempts = |settings: &Self| settings.findings.unbounded.attempts;
        self.overrides.iter().map(|(_, settings)| attempts(settings)).fold(attempts(self), u64::max)
    }

    pub(crate) fn of(&self, service: &str, target: &Target) -> &Self {
        let found = self.overrides.iter().find(|(selector, _)| self.selects(selector, service, target));
        found.map_or(self, |(_, settings)| settings)
    }

    pub(crate) fn ignores(&self, kind: Kind, service: &str, target: &Target) -> bool {
        self.ignored.iter().any(|(selector, kinds)| {
            (kinds.is_empty() || kinds.contains(&kind)) && self.selects(selector, service, target)
        })
    }

    /// A target as it is counted and shown: under its name, if it has one.
    pub(crate) fn shown(&self, target: &Target) -> Target {
        let Address::Peer(peer) = &target.address else { return target.clone() };
        let fitting = self.names.iter().filter(|(peers, _)| peers.contains(peer));
        let Some((_, name)) = fitting.max_by_key(|(peers, _)| peers.narrowness()) else { return target.clone() };
        Target {
            address: Address::Named { name: name.clone(), on_this_host: target.is_on_this_host() },
            scope: target.scope,
        }
    }

    fn selects(&self, selector: &Selector, service: &str, target: &Target) -> bool {
        selector.service.as_ref().is_none_or(|glob| glob.matches_service(service))
            && selector.target.as_ref().is_none_or(|it| it.matches(target) || it.matches(&self.shown(target)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Stitching {
    /// A shorter gap is no wait, unless a sleep or a timer filled it.
    pub shortest_wait: Span,
    /// How long a lone failure is remembered.
    #[serde(deserialize_with = "check::time")]
    pub first_retry_within: Span,
    /// A loop has ended once it is quiet for four times its longest wait, but no sooner and no later than these.
    #[serde(deserialize_with = "check::time")]
    pub quiet_at_least: Span,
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
    #[serde(deserialize_with = "check::table_size")]
    pub processes: usize,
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
