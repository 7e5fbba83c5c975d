//! The places in a program from which an episode's first attempts were made. Different callers are different calls.
//!
//! The id of a sampled stack also depends on what earlier calls have left in it: one loop in Python or Node may have a new
//! id for every attempt. So ids only say when to look, and the places are compared once their frames are known.

use std::collections::BTreeSet;

use crate::context::sites::Sites;
use crate::model::SiteId;

const MOST_KEPT: usize = 16;
const FEWEST: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Stacks {
    sampled: Vec<SiteId>,
    /// How many of them had been told of when they were last compared.
    told: usize,
    /// Nearly every attempt came from a place of its own.
    pub differ: bool,
}

fn are_nearly_all_different<T: Ord>(all: impl Iterator<Item = T> + Clone) -> bool {
    all.clone().collect::<BTreeSet<_>>().len() * 4 > all.count() * 3
}

impl Stacks {
    pub(super) fn add(&mut self, site: SiteId) {
        if site.is_known() && self.sampled.len() < MOST_KEPT {
            self.sampled.push(site);
        }
    }

    pub(super) fn has(&self, site: SiteId) -> bool {
        self.sampled.contains(&site)
    }

    /// Whether frames that are still to come may show that they differ.
    pub fn may_differ(&self) -> bool {
        self.sampled.len() > self.told.max(1) && are_nearly_all_different(self.sampled.iter())
    }

    pub(super) fn compare(&mut self, sites: &Sites) {
        let traces: Vec<_> = self.sampled.iter().filter_map(|&id| sites.trace(&[id])).collect();
        // As a set, the frames of a recursion are the same at any depth.
        let places = traces.iter().map(|trace| {
            let own = trace.stack.iter().filter(|frame| frame.own && frame.function.is_some());
            own.map(|frame| (&frame.function, &frame.file, frame.line)).collect::<BTreeSet<_>>()
        });
        let places = places.filter(|frames| !frames.is_empty());
        (self.told, self.differ) = (traces.len(), places.clone().count() >= FEWEST && are_nearly_all_different(places));
    }
}
