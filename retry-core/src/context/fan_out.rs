//! How many attempts on each peer a route makes while nothing fails. A refused attempt shows no request, so only this
//! tells a route that asks twice from one that retries.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::time::evict_oldest_quarter;
use crate::model::{Target, Time};

const MOST_ENTRIES: usize = 16_384;
const MOST_PEERS: usize = 32;
/// One request may have been answered from a cache.
const FEWEST_SAMPLES: u32 = 2;

/// The attempts of one request, by peer.
#[derive(Default)]
pub(super) struct Sample {
    attempts: Vec<(Target, f32)>,
    /// Some were shared with other open requests, any of which may have made them.
    is_shared: bool,
}

#[derive(Default)]
struct FanOut {
    /// Of a request whose attempts were all its own.
    most: f32,
    /// Of the others, mostly the latest.
    mean: f32,
    at: Time,
}

#[derive(Default)]
pub(crate) struct FanOuts {
    /// By service, route and peer.
    all: HashMap<(Arc<str>, Arc<str>, Target), FanOut>,
    /// By service and route: how many requests' attempts were all their own, and when the last of those was.
    routes: HashMap<(Arc<str>, Arc<str>), (u32, Time)>,
}

impl Sample {
    pub fn add(&mut self, target: &Target, among: usize) {
        let share = 1.0 / among as f32;
        self.is_shared |= among > 1;
        if let Some((_, attempts)) = self.attempts.iter_mut().find(|(known, _)| known == target) {
            *attempts += share;
        } else if self.attempts.len() < MOST_PEERS {
            self.attempts.push((target.clone(), share));
        }
    }
}

impl FanOuts {
    pub(super) fn learn(&mut self, service: &Arc<str>, route: &Arc<str>, sample: Sample, at: Time) {
        if !sample.is_shared && !sample.attempts.is_empty() {
            if self.routes.len() >= MOST_ENTRIES {
                evict_oldest_quarter(&mut self.routes, |&(_, at)| at);
            }
            let known = self.routes.entry((service.clone(), route.clone())).or_default();
            *known = (known.0.saturating_add(1), at);
        }
        for (target, attempts) in sample.attempts {
            if self.all.len() >= MOST_ENTRIES {
                evict_oldest_quarter(&mut self.all, |known| known.at);
            }
            let known = self.all.entry((service.clone(), route.clone(), target)).or_default();
            known.at = at;
            if sample.is_shared {
                known.mean += (attempts - known.mean) / 4.0;
            } else {
                known.most = known.most.max(attempts);
            }
        }
    }

    /// Whether the route has been seen to ask only other peers.
    pub fn avoids(&self, service: &Arc<str>, route: &Arc<str>, target: &Target) -> bool {
        self.routes.get(&(service.clone(), route.clone())).is_some_and(|&(samples, _)| samples >= FEWEST_SAMPLES)
            && self.all.get(&(service.clone(), route.clone(), target.clone())).is_none_or(|known| known.most == 0.0)
    }

    /// One for a route that was never seen healthy.
    pub fn of(&self, service: &Arc<str>, route: &Arc<str>, target: &Target) -> usize {
        let known = self.all.get(&(service.clone(), route.clone(), target.clone()));
        known.map_or(1.0, |known| known.most.max(known.mean).max(1.0)).round() as usize
    }
}
