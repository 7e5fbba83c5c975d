//! Findings on their way to the disk. One is always among the open ones, the unsaved ones or the stored ones, and moves
//! only in that direction, so a reader that looks in that order misses none.

use std::collections::BTreeMap;

use crate::store::history::Record;

const MOST_UNSAVED: usize = 4096;

#[derive(Default)]
pub struct Records {
    open: Vec<Record>,
    /// By id. A later state takes the place of an earlier one.
    unsaved: BTreeMap<String, Record>,
    /// Those that found no room.
    pub dropped: u64,
}

impl Records {
    pub fn update(&mut self, open: Vec<Record>, changed: impl IntoIterator<Item = Record>) {
        self.open = open;
        self.queue(changed);
    }

    pub fn queue(&mut self, changed: impl IntoIterator<Item = Record>) {
        for record in changed {
            if self.unsaved.len() < MOST_UNSAVED || self.unsaved.contains_key(&record.id) {
                self.unsaved.insert(record.id.clone(), record);
            } else {
                self.dropped += 1;
            }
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

    /// The most current state of each comes first.
    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.open.iter().chain(self.unsaved.values())
    }
}
