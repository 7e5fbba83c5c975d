//! How many attempts on each peer a route makes while nothing fails. A refused attempt shows no request, so only this
//! tells a route that asks twice from one that retries.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::time::evict_oldest_quarter;
use crate::model::{Target, Time};

const MOST_ENTRIES: usize = 16_384;
const MOST_PEERS: usize = 32;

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

/// By service, route and peer.
#[derive(Default)]
pub(crate) struct FanOuts(HashMap<(Arc<str>, Arc<str>, Target), FanOut>);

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
        for (target, attempts) in sample.attempts {
            if self.0.len() >= MOST_ENTRIES {
                evict_oldest_quarter(&mut self.0, |known| known.at);
            }
            let known = self.0.entry((service.clone(), route.clone(), target)).or_default();
            known.at = at;
            if sample.is_shared {
                known.mean += (attempts - known.mean) / 4.0;
            } else {
                known.most = known.most.max(attempts);
            }
        }
    }

    /// One for a route that was never seen healthy.
    pub fn of(&self, service: &Arc<str>, route: &Arc<str>, target: &Target) -> usize {
        let known = self.0.get(&(service.clone(), route.clone(), target.clone()));
        known.map_or(1.0, |known| known.most.max(known.mean).max(1.0)).round() as usize
    }
}
