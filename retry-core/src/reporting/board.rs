//! The findings that are open. A fault that one episode after another shows is one entry, which opens and clears once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashSet;

use super::Episode;
use super::summary::fill_site;
use crate::context::sites::Sites;
use crate::judge::{Finding, Kind};
use crate::model::{Time, shares};

/// Word that a finding holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sighting {
    /// Its `episodes` are those that have not been sighted with it before.
    pub finding: Finding,
    /// The episode that the finding is from. None for one about a whole target.
    pub episode: Option<Episode>,
    /// Some episode has it, or has it this badly, for the first time.
    pub is_news: bool,
    /// When it began to hold.
    pub since: Time,
    /// When it was last seen to hold.
    pub seen: Time,
    /// When it will have cleared, if there is no more word.
    pub until: Time,
}

/// A kind, a target with its scope, and the service unless the finding is about the whole target.
pub(crate) type FoldKey = (Kind, String, Option<String>, Option<String>);

impl Sighting {
    pub(crate) fn fold_key(&self) -> FoldKey {
        let Finding { kind, target, scope, service, episode, .. } = &self.finding;
        (*kind, target.clone(), scope.clone(), service.clone().filter(|_| episode.is_some()))
    }

    /// Keeps the evidence of the worse of the two.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        let weight = |it: &Self| (it.finding.severity, it.episode.as_ref().map(|episode| episode.attempts));
        if weight(&other) >= weight(self) {
            std::mem::swap(self, &mut other);
        }
        self.finding.call_site = self.finding.call_site.take().or(other.finding.call_site);
        self.is_news |= other.is_news;
        self.finding.targets = self.finding.targets.max(other.finding.targets);
        self.finding.episodes = self.finding.episodes.saturating_add(other.finding.episodes);
        (self.since, self.seen, self.until) =
            (self.since.min(other.since), self.seen.max(other.seen), self.until.max(other.until));
    }
}

/// What has happened to an entry of a board.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It is new to the board.
    Opened,
    /// Its severity has risen.
    Escalated,
    /// It has left the board: its time ran out, it was withdrawn, or it had to make room.
    Cleared,
}

/// An open finding.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// It counts up from one, and stays the same until the entry clears.
    pub id: u64,
    /// The worst word of it, with the episodes and times of all.
    pub sighting: Sighting,
}

/// The findings that stand now, one for each kind, target and, for those about episodes, service.
pub struct Board {
    open: BTreeMap<FoldKey, Entry>,
    issued: u64,
    limit: usize,
    /// Sightings that found no room.
    pub turned_away: u64,
}

impl Board {
    /// An empty one that holds up to `limit` findings.
    pub fn new(limit: usize) -> Self {
        Self { open: BTreeMap::new(), issued: 0, limit, turned_away: 0 }
    }

    /// The findings that stand, by kind and then by target.
    pub fn open(&self) -> impl Iterator<Item = &Entry> {
        self.open.values()
    }

    pub(crate) fn locate(&mut self, sites: &Sites) {
        for Sighting { finding, episode, .. } in self.open.values_mut().map(|entry| &mut entry.sighting) {
            if let Some(episode) = episode.as_mut().filter(|it| it.call_site.is_some() || finding.call_site.is_none()) {
                fill_site(sites, episode, std::slice::from_mut(finding));
            }
        }
    }

    /// Takes word of findings, and says which have opened, grown worse or cleared by `now`.
    pub fn update(&mut self, mut sightings: Vec<Sighting>, now: Time) -> Vec<(Change, Entry)> {
        let mut changes = self.make_room(&mut sightings);
        for sighting in sightings {
            let (fault, severity) = (sighting.fold_key(), sighting.finding.severity);
            if sighting.finding.withdrawn.is_some() {
                changes.extend(self.withdraw(&fault, sighting));
            } else if let Some(entry) = self.open.get_mut(&fault) {
                let before = entry.sighting.finding.severity;
                entry.sighting.absorb(sighting);
                entry.sighting.finding.cleared = false;
                changes.extend((severity > before).then(|| (Change::Escalated, entry.clone())));
            } else {
                self.issued += 1;
                let mut entry = Entry { id: self.issued, sighting };
                entry.sighting.finding.cleared = false;
                changes.push((Change::Opened, entry.clone()));
                self.open.insert(fault, entry);
            }
        }
        changes
            .extend(self.open.extract_if(.., |_, entry| entry.sighting.until <= now).map(|(_, entry)| cleared(entry)));
        changes
    }

    /// An entry that other episodes have too goes on without this one.
    fn withdraw(&mut self, fault: &FoldKey, word: Sighting) -> Option<(Change, Entry)> {
        let finding = &mut self.open.get_mut(fault)?.sighting.finding;
        if finding.episodes > 1 {
            finding.episodes -= 1;
            return None;
        }
        finding.withdrawn = word.finding.withdrawn;
        self.open.remove(fault).map(cleared)
    }

    /// Drops the entries and the new sightings that there is no room for. Services take turns, each with its worst and then
    /// its oldest.
    fn make_room(&mut self, sightings: &mut Vec<Sighting>) -> Vec<(Change, Entry)> {
        let standing =
            sightings.iter().filter(|it| it.finding.withdrawn.is_none()).map(|it| (it.fold_key(), &it.finding));
        let mut seen = HashSet::default();
        let new: Vec<_> =
            standing.filter(|(key, _)| !self.open.contains_key(key) && seen.insert(key.clone())).collect();
        if self.open.len() + new.len() <= self.limit {
            return Vec::new();
        }
        let old = self.open.iter().map(|(key, entry)| (key, &entry.sighting.finding, entry.id));
        let mut ranked: Vec<_> = old.chain(new.iter().map(|(key, finding)| (key, *finding, u64::MAX))).collect();
        ranked.sort_by_key(|&(_, finding, id)| (Reverse(finding.severity), id));
        let surplus = shares::surplus(ranked, self.limit, |&(_, finding, _)| &finding.service);
        let surplus: HashSet<_> = surplus.map(|(key, ..)| key.clone()).collect();
        self.turned_away += surplus.len() as u64;
        sightings.retain(|sighting| !surplus.contains(&sighting.fold_key()));
        self.open.extract_if(.., |key, _| surplus.contains(key)).map(|(_, entry)| cleared(entry)).collect()
    }
}

fn cleared(mut entry: Entry) -> (Change, Entry) {
    entry.sighting.finding.cleared = true;
    (Change::Cleared, entry)
}
