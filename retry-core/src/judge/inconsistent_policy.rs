//! One program treats one error in two ways. Where most of its places agree, the odd one out is likely an oversight.
//!
//! Places are compared twice: as targets, and as paths through the program's own code.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{Fact, Finder, Finding, Kind, Scene, Settings, Severity, Verdict};
use crate::context::sites::Sites;
use crate::model::{Address, Evidence, Failure, Frame, SiteId, Target, Time};
use crate::thresholds::check;

const MOST_POLICIES: usize = 1024;
const MOST_PLACES: usize = 32;
/// Of a path through the code, only so many of the innermost frames count.
const PATH_DEPTH: usize = 4;

/// The settings of `inconsistent_policy`.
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

/// What a program did when a target gave it an error.
#[derive(Clone)]
struct Choice {
    target: Target,
    retries: bool,
    at: Time,
}

/// Its latest choice, or the latest to retry.
#[derive(Clone)]
struct Place {
    choice: Choice,
    is_announced: bool,
}

#[derive(Clone, Default)]
struct Policy {
    targets: BTreeMap<Target, Place>,
    paths: BTreeMap<Vec<Frame>, Place>,
    /// Choices whose site has not been told yet.
    unplaced: Vec<(Vec<SiteId>, Choice)>,
}

type Key = (Arc<str>, Failure);

/// What each service has done about each error.
#[derive(Clone, Default)]
pub(crate) struct Check {
    all: HashMap<Key, Policy>,
    changed: HashSet<Key>,
}

fn note<K: Ord>(places: &mut BTreeMap<K, Place>, key: K, choice: &Choice) {
    if places.len() < MOST_PLACES || places.contains_key(&key) {
        let known = &mut places.entry(key).or_insert(Place { choice: choice.clone(), is_announced: false }).choice;
        known.at = known.at.max(choice.at);
        if choice.retries {
            (known.retries, known.target) = (true, choice.target.clone());
        }
    }
}

impl Policy {
    /// Says whether any more are placed.
    fn place(&mut self, sites: &Sites) -> bool {
        let before = self.unplaced.len();
        self.unplaced.retain(|(ids, choice)| {
            let Some(trace) = sites.trace(ids) else { return true };
            // A compiler may copy a call, so addresses do not tell places apart.
            let own = trace.stack.iter().filter(|frame| frame.own && frame.line.is_some()).take(PATH_DEPTH);
            let path: Vec<_> = own.map(|frame| Frame { offset: None, ..frame.clone() }).collect();
            if !path.is_empty() {
                note(&mut self.paths, path, choice);
            }
            false
        });
        self.unplaced.len() < before
    }
}

impl Finder for Check {
    type Tracker = ();

    fn observe(&mut self, fact: &Fact, scene: &Scene) {
        match *fact {
            Fact::Ended { open, class, outcome, target } => {
                let (episode, retries) = (&open.episode, class.is_retries());
                let gives_up = scene.is_not_retried(open, outcome);
                let is_compared = matches!(open.target.address, Address::Peer(_) | Address::Function(_));
                if (retries || gives_up) && is_compared && !episode.is_inferred() {
                    let choice = Choice { target: target.clone(), retries, at: episode.last.end };
                    self.met(&open.service, episode.error(), choice, &episode.sites, scene.sites);
                }
            }
            Fact::Located => self.place(scene.sites),
            Fact::Forget(time) => self.forget_before(time),
            _ => {}
        }
    }

    fn notes(&mut self, only_new: bool, scene: &Scene) -> Vec<Finding> {
        if only_new { self.take_news(scene.settings, scene.began) } else { self.findings(scene.settings, scene.began) }
    }
}

impl Check {
    fn met(&mut self, service: &Arc<str>, error: Failure, choice: Choice, ids: &[SiteId], sites: &Sites) {
        let key = (service.clone(), error);
        if self.all.len() == MOST_POLICIES && !self.all.contains_key(&key) {
            return;
        }
        let policy = self.all.entry(key.clone()).or_default();
        note(&mut policy.targets, choice.target.clone(), &choice);
        if !ids.is_empty() {
            policy.unplaced.drain(..(policy.unplaced.len() + 1).saturating_sub(MOST_PLACES));
            policy.unplaced.push((ids.to_vec(), choice));
            policy.place(sites);
        }
        self.changed.insert(key);
    }

    fn place(&mut self, sites: &Sites) {
        self.changed.extend(self.all.iter_mut().filter_map(|(key, policy)| policy.place(sites).then(|| key.clone())));
    }

    fn forget_before(&mut self, time: Time) {
        self.all.retain(|_, policy| {
            policy.targets.retain(|_, place| place.choice.at >= time);
            policy.paths.retain(|_, place| place.choice.at >= time);
            policy.unplaced.retain(|(_, choice)| choice.at >= time);
            !policy.targets.is_empty()
        });
        self.changed.retain(|key| self.all.contains_key(key));
    }

    fn findings(&mut self, settings: &Settings, began: Time) -> Vec<Finding> {
        let mut all: Vec<_> = self.all.iter_mut().collect();
        all.sort_unstable_by_key(|(key, _)| *key);
        all.into_iter().flat_map(|(key, policy)| odd_ones(key, policy, settings, began)).map(|(it, _)| it).collect()
    }

    /// The findings that have not been given before.
    fn take_news(&mut self, settings: &Settings, began: Time) -> Vec<Finding> {
        let mut news = Vec::new();
        for key in self.changed.drain() {
            let odd_ones = self.all.get_mut(&key).into_iter().flat_map(|it| odd_ones(&key, it, settings, began));
            news.extend(odd_ones.filter_map(|(finding, was_announced)| (!was_announced).then_some(finding)));
        }
        news
    }
}

/// Each with whether it has been given before. A target that a site already accounts for is left out.
fn odd_ones(key: &Key, policy: &mut Policy, settings: &Settings, began: Time) -> Vec<(Finding, bool)> {
    let paths: Vec<_> = policy.paths.keys().cloned().collect();
    let telling_frame = |path: &Vec<Frame>| {
        let is_shared = |frame: &&Frame| paths.iter().any(|other| other != path && other.contains(frame));
        path.iter().find(|frame| !is_shared(frame)).or(path.first()).cloned().map(Arc::new)
    };
    let mut found = judge(key, &mut policy.paths, "call sites", telling_frame, settings, began);
    let mut by_target = judge(key, &mut policy.targets, "targets", |_| None, settings, began);
    by_target.retain(|(it, _)| found.iter().all(|(site, _)| (&site.target, &site.scope) != (&it.target, &it.scope)));
    found.append(&mut by_target);
    found
}

fn judge<K>(
    (service, error): &Key,
    places: &mut BTreeMap<K, Place>,
    noun: &str,
    call_site: impl Fn(&K) -> Option<Arc<Frame>>,
    settings: &Settings,
    began: Time,
) -> Vec<(Finding, bool)> {
    let (all, retrying) = (places.len(), places.values().filter(|place| place.choice.retries).count());
    let is_odd = |Choice { target, retries, .. }: &Choice| {
        let alike = if *retries { retrying } else { all - retrying };
        let majority = settings.of(service, target).findings.inconsistent_policy.majority;
        alike as f64 * majority <= (all - alike) as f64 && !settings.ignores(Kind::InconsistentPolicy, service, target)
    };
    let finding = |key: &K, Choice { target, retries, at }: &Choice| {
        let sentence = if *retries {
            format!("{service} retries {error} here, but at only {retrying} of the {all} {noun} where it meets it.")
        } else {
            format!("{service} retries {error} at {retrying} of the {all} {noun} where it meets it, but not here.")
        };
        let advice = "Decide once which errors are retried, and share that code.";
        let verdict = Verdict { severity: Severity::Info, sentence, advice };
        Finding {
            service: Some(service.to_string()),
            start_ms: (*at - began).as_millis(),
            call_site: call_site(key),
            ..Finding::new(Kind::InconsistentPolicy, verdict, target, Evidence::Likely)
        }
    };
    let odd = places.iter_mut().filter(|(_, place)| is_odd(&place.choice));
    odd.map(|(key, place)| (finding(key, &place.choice), std::mem::replace(&mut place.is_announced, true))).collect()
}
