//! The loads of all peers, within a bound.

use std::collections::{BTreeMap, BTreeSet};

use super::Load;
use super::timeline::{SECOND, SECONDS_KEPT};
use crate::model::{Target, Time, shares};

#[derive(Clone)]
pub(crate) struct Loads {
    /// In order, so that a replay tells of findings in the order of the live run.
    loads: BTreeMap<Target, Load>,
    limit: usize,
    /// Those that were dropped to make room, until they are taken.
    pub evicted: Vec<Target>,
    /// Addresses that are known to have served before observation began.
    pub served_earlier: BTreeSet<String>,
}

impl Loads {
    pub fn new(limit: usize) -> Self {
        Self { loads: BTreeMap::new(), limit: limit.max(1), evicted: Vec::new(), served_earlier: BTreeSet::new() }
    }

    pub(super) fn only(&self, target: &Target) -> Self {
        Self {
            loads: self.get(target).map(|load| (target.clone(), load.clone())).into_iter().collect(),
            ..Self::new(1)
        }
    }

    pub fn get(&self, target: &Target) -> Option<&Load> {
        self.loads.get(target)
    }

    pub fn get_mut(&mut self, target: &Target) -> Option<&mut Load> {
        self.loads.get_mut(target)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Target, &Load)> {
        self.loads.iter()
    }

    /// The load of a target that has had traffic from `since` until `now`.
    pub(super) fn of(&mut self, target: &Target, since: Time, now: Time) -> &mut Load {
        if self.loads.len() >= self.limit && !self.loads.contains_key(target) {
            self.evict();
        }
        let load = self.loads.entry(target.clone()).or_insert_with(|| {
            let mut load = Load::new(since.max(now - SECOND * 2));
            load.timeline.has_served_earlier =
                !self.served_earlier.is_empty() && self.served_earlier.contains(&target.address.to_string());
            load
        });
        if is_dormant(load) {
            load.advance(now, false, |_| 0);
        }
        load
    }

    /// `each_second` gives the load's priority.
    pub(super) fn advance(&mut self, now: Time, is_final: bool, mut each_second: impl FnMut(&Target, &mut Load) -> u8) {
        for (target, load) in self.loads.iter_mut().filter(|(_, load)| !is_dormant(load)) {
            load.advance(now, is_final, |load| each_second(target, load));
        }
    }

    pub fn forget_before(&mut self, time: Time) {
        self.loads.retain(|_, load| load.active_at >= time || load.priority > 0);
    }

    /// Makes room for many more at once. Services take turns, and of each the quiet targets go first, so that a sweep of
    /// ports cannot push out a storm.
    fn evict(&mut self) {
        let rank = |load: &Load| (load.priority, load.timeline.healthy_rate().is_some(), load.active_at);
        let mut ranked: Vec<_> =
            self.loads.iter().map(|(target, load)| (rank(load), target, load.callers.busiest())).collect();
        ranked.sort_unstable_by(|a, b| b.cmp(a));
        let kept = ranked.len().saturating_sub(self.limit.div_ceil(8));
        let last = shares::surplus(ranked, kept, |&(.., service)| service);
        for target in last.map(|(_, target, _)| target.clone()).collect::<Vec<_>>() {
            self.loads.remove(&target);
            self.evicted.push(target);
        }
    }
}

/// One whose every second is empty is left until it is next used.
fn is_dormant(load: &Load) -> bool {
    load.priority == 0 && load.timeline.closed_until - load.active_at > SECOND * SECONDS_KEPT as u64
}
