//! What has happened since it was last asked, for counters that never go back.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::report::Outcome;
use crate::model::{Failure, Replies, Span, Target, Unread};

/// Past this many entries of a kind since the last reading, detail is dropped. Traffic is then added up under no name.
const MOST_ENTRIES: usize = 1 << 16;

/// One service's attempts on one target since the last reading.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traffic {
    /// All of them, whether they failed or not.
    pub attempts: u64,
    /// Inferred retries need not be whole.
    pub retries: f64,
    /// Each kind of failure, with how many attempts met it.
    pub failures: Vec<(Failure, u64)>,
}

/// All that has been counted since the last reading.
#[derive(Clone, Debug, Default)]
pub struct Readings {
    /// By service and target.
    pub traffic: HashMap<Option<(Arc<str>, Target)>, Traffic>,
    /// Episodes that have ended, with their service and attempts.
    pub episodes: Vec<(Arc<str>, Outcome, u64)>,
    /// Waits before retries, and how many there were of each.
    pub waits: Vec<(Span, u64)>,
}

/// Attempts whose replies were not read, by service and target, and by the reason.
pub type UnreadTraffic = HashMap<(Option<(Arc<str>, Target)>, Replies), u64>;

/// Counts nothing until it has been read once.
#[derive(Clone, Default)]
pub(crate) struct Meter(Option<Readings>, UnreadTraffic);

impl Meter {
    pub fn take_unread(&mut self) -> UnreadTraffic {
        std::mem::take(&mut self.1)
    }

    pub fn unread(&mut self, service: &Arc<str>, target: &Target, unread: &Unread) {
        if self.0.is_some() {
            let key = (self.1.len() < MOST_ENTRIES).then(|| (service.clone(), target.clone()));
            let count = self.1.entry((key, unread.replies)).or_default();
            *count = count.saturating_add(unread.count);
        }
    }

    pub fn take(&mut self) -> Readings {
        self.0.replace(Readings::default()).unwrap_or_default()
    }

    pub fn traffic(
        &mut self,
        service: &Arc<str>,
        target: &Target,
        attempts: u64,
        retries: f64,
        failures: Option<(Failure, u64)>,
    ) {
        let Some(Readings { traffic, .. }) = self.0.as_mut().filter(|_| attempts > 0 || retries > 0.0) else { return };
        let key = (traffic.len() < MOST_ENTRIES).then(|| (service.clone(), target.clone()));
        let traffic = traffic.entry(key).or_default();
        traffic.attempts = traffic.attempts.saturating_add(attempts);
        traffic.retries += retries;
        let Some((failure, count)) = failures.filter(|failures| failures.1 > 0) else { return };
        match traffic.failures.iter_mut().find(|(known, _)| *known == failure) {
            Some((_, total)) => *total = total.saturating_add(count),
            None => traffic.failures.push((failure, count)),
        }
    }

    pub fn episode(&mut self, service: &Arc<str>, outcome: Outcome, attempts: u64) {
        if let Some(readings) = self.0.as_mut().filter(|readings| readings.episodes.len() < MOST_ENTRIES) {
            readings.episodes.push((service.clone(), outcome, attempts));
        }
    }

    pub fn waits(&mut self, each: Span, count: u64) {
        if let Some(readings) = self.0.as_mut().filter(|readings| readings.waits.len() < MOST_ENTRIES) {
            readings.waits.push((each, count));
        }
    }
}
