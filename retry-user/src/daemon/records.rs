//! Findings on their way to the disk. One is always among the open ones, the unsaved ones or the stored ones, and moves
//! only in that direction, so a reader that looks in that order misses none.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use retry_core::incidents::Incident;
use retry_core::model::shares;

use crate::store::history::{PolicyRecord, Record};

const MOST_UNSAVED: usize = 4096;
const MOST_UNSAVED_INCIDENTS: usize = 256;

#[derive(Default)]
pub struct Records {
    open: Vec<Record>,
    /// By id. A later state takes the place of an earlier one.
    unsaved: BTreeMap<String, Record>,
    /// The incidents that are open or have lately ended, and by id those that wait for the disk. None is one that is gone.
    pub incidents: Vec<Incident>,
    unsaved_incidents: BTreeMap<String, Option<Incident>>,
    pub unsaved_policies: Vec<PolicyRecord>,
    /// Those that found no room.
    pub dropped: u64,
}

impl Records {
    pub fn update(&mut self, open: Vec<Record>, changed: impl IntoIterator<Item = Record>) {
        self.open = open;
        self.queue(changed);
    }

    pub fn queue(&mut self, changed: impl IntoIterator<Item = Record>) {
        self.unsaved.extend(changed.into_iter().map(|record| (record.id.clone(), record)));
        if self.unsaved.len() > MOST_UNSAVED {
            // Services take turns, each with its worst and then its first.
            let mut ranked: Vec<_> = self.unsaved.values().collect();
            ranked.sort_by_key(|record| (Reverse(record.finding.severity), record.opened));
            let surplus = shares::surplus(ranked, MOST_UNSAVED, |&record| &record.finding.service);
            let surplus: Vec<_> = surplus.map(|record| record.id.clone()).collect();
            self.dropped += surplus.iter().filter_map(|id| self.unsaved.remove(id)).count() as u64;
        }
    }

    pub fn unsaved(&self) -> Vec<Record> {
        self.unsaved.values().cloned().collect()
    }

    /// One that has changed again meanwhile stays.
    pub fn saved(&mut self, records: &[Record]) {
        for record in records {
            if self.unsaved.get(&record.id) == Some(record) {
                self.unsaved.remove(&record.id);
            }
        }
    }

    pub fn queue_incidents(&mut self, changed: impl IntoIterator<Item = (String, Option<Incident>)>) {
        for (id, incident) in changed {
            if self.unsaved_incidents.len() < MOST_UNSAVED_INCIDENTS || self.unsaved_incidents.contains_key(&id) {
                self.unsaved_incidents.insert(id, incident);
            } else {
                self.dropped += 1;
            }
        }
    }

    pub fn unsaved_incidents(&self) -> BTreeMap<String, Option<Incident>> {
        self.unsaved_incidents.clone()
    }

    pub fn saved_incidents(&mut self, saved: &BTreeMap<String, Option<Incident>>) {
        self.unsaved_incidents.retain(|id, incident| saved.get(id) != Some(incident));
    }

    /// The most current state of each that is in memory.
    pub fn all_incidents(&self) -> BTreeMap<String, Option<Incident>> {
        let current = self.incidents.iter().map(|incident| (incident.id.clone(), Some(incident.clone())));
        self.unsaved_incidents().into_iter().chain(current).collect()
    }

    /// The most current state of each comes first.
    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.open.iter().chain(self.unsaved.values())
    }
}
