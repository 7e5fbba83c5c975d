//! One program treats one error in two ways. Where most of its places agree, the odd one out is likely an oversight.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{Finding, Kind, Severity};
use crate::settings::check;
use crate::{Failure, Settings, Target, Time};

const MOST_POLICIES: usize = 1024;
const MOST_PLACES: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// How many times as many places must agree as differ. Two is two thirds of them.
    #[serde(deserialize_with = "check::factor")]
    pub majority: f64,
}

impl Default for Rule {
    fn default() -> Self {
        Self { majority: 2.0 }
    }
}

#[derive(Clone, Copy)]
struct Place {
    /// It has done so at least once.
    retries: bool,
    met_at: Time,
    is_announced: bool,
}

/// What each service has done about each error, at each target that gave it.
#[derive(Clone, Default)]
pub(crate) struct Policies {
    places: HashMap<(Arc<str>, Failure), BTreeMap<Target, Place>>,
    changed: HashSet<(Arc<str>, Failure)>,
}

impl Policies {
    pub fn met(&mut self, service: &Arc<str>, error: Failure, target: &Target, retries: bool, at: Time) {
        let key = (service.clone(), error);
        if self.places.len() == MOST_POLICIES && !self.places.contains_key(&key) {
            return;
        }
        let places = self.places.entry(key.clone()).or_default();
        if places.len() < MOST_PLACES || places.contains_key(target) {
            let place = places.entry(target.clone()).or_insert(Place { retries, met_at: at, is_announced: false });
            (place.retries, place.met_at) = (place.retries || retries, place.met_at.max(at));
            self.changed.insert(key);
        }
    }

    pub fn forget_before(&mut self, time: Time) {
        self.places.retain(|_, places| {
            places.retain(|_, place| place.met_at >= time);
            !places.is_empty()
        });
        self.changed.retain(|key| self.places.contains_key(key));
    }

    pub fn findings(&self, settings: &Settings, began: Time) -> Vec<Finding> {
        let mut keys: Vec<_> = self.places.keys().collect();
        keys.sort_unstable();
        keys.into_iter()
            .flat_map(|key| odd_ones(key, &self.places[key], settings, began))
            .map(|(_, finding)| finding)
            .collect()
    }

    /// The findings that have not been given before.
    pub fn take_news(&mut self, settings: &Settings, began: Time) -> Vec<Finding> {
        let mut news = Vec::new();
        for key in self.changed.drain() {
            let Some(places) = self.places.get_mut(&key) else { continue };
            for (target, finding) in odd_ones(&key, places, settings, began) {
                let is_news =
                    places.get_mut(&target).is_some_and(|place| !std::mem::replace(&mut place.is_announced, true));
                news.extend(is_news.then_some(finding));
            }
        }
        news
    }
}

fn odd_ones(
    (service, error): &(Arc<str>, Failure),
    places: &BTreeMap<Target, Place>,
    settings: &Settings,
    began: Time,
) -> Vec<(Target, Finding)> {
    let (all, retrying) = (places.len(), places.values().filter(|place| place.retries).count());
    let is_odd = |(target, place): &(&Target, &Place)| {
        let alike = if place.retries { retrying } else { all - retrying };
        let majority = settings.of(service, target).findings.inconsistent_policy.majority;
        alike as f64 * majority <= (all - alike) as f64 && !settings.ignores(Kind::InconsistentPolicy, service, target)
    };
    let finding = |target: &Target, place: &Place| Finding {
        kind: Kind::InconsistentPolicy,
        severity: Severity::Info,
        target: target.address.to_string(),
        scope: target.scope.map(|scope| scope.to_string()),
        hostname: None,
        episode: None,
        process: None,
        service: Some(service.to_string()),
        episodes: 0,
        evidence: if place.retries {
            format!("{service} retries {error} here, but at only {retrying} of the {all} targets where it meets it.")
        } else {
            format!("{service} retries {error} at {retrying} of the {all} targets where it meets it, but not here.")
        },
        advice: "Decide once which errors are retried, and share that code.".to_owned(),
        inferred: false,
        start_ms: (place.met_at - began).as_millis(),
        duration_ms: 0.0,
        cleared: false,
        series: None,
    };
    places.iter().filter(is_odd).map(|(target, place)| (target.clone(), finding(target, place))).collect()
}
