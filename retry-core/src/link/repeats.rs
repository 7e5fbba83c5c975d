//! How often each process repeats a request that has failed. One that asks thousands of things will ask some twice by
//! chance, but a retry policy applies to all of its like failures.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::Loop;
use crate::context::processes::Serial;
use crate::model::time::evict_oldest_quarter;
use crate::model::{Failure, Span, Target, Time};

const MOST_ENTRIES: usize = 1024;
const MOST_PERIODS: usize = 128;
const PERIOD: Span = Span::seconds(1);
/// Fewer do not show what is usual.
const FEWEST_FAILURES: u64 = 10;

type Key = (Serial, Target, Arc<str>, Failure);

/// How often a process repeats a failure of some kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Frequency {
    #[default]
    Usual,
    Rare,
    Unknown,
}

/// The loops that began within one period, and those of them that have gone on since.
struct Period {
    start: Time,
    failures: u64,
    repeated: u64,
}

#[derive(Default)]
pub(super) struct Repeats(HashMap<Key, VecDeque<Period>>);

fn key(open: &Loop) -> Option<Key> {
    Some((open.process, open.target.clone(), open.episode.operation.clone()?, open.episode.error()))
}

impl Repeats {
    /// A loop has begun.
    pub fn failed(&mut self, open: &Loop) {
        let Some(key) = key(open).filter(|_| open.parent.is_none()) else { return };
        if self.0.len() >= MOST_ENTRIES {
            evict_oldest_quarter(&mut self.0, |periods| periods.back().map_or(Time(0), |it| it.start));
        }
        let (periods, at) = (self.0.entry(key).or_default(), open.episode.last.end);
        match periods.back_mut().filter(|period| at - period.start < PERIOD) {
            Some(period) => period.failures += 1,
            None => periods.push_back(Period { start: at, failures: 1, repeated: 0 }),
        }
        periods.drain(..periods.len().saturating_sub(MOST_PERIODS));
    }

    /// A loop is about to go on. Says whether most like failures that have had longer to go on have done so.
    pub fn repeated(&mut self, open: &Loop) -> Frequency {
        let periods = key(open).and_then(|key| self.0.get_mut(&key));
        let Some(periods) = periods else { return Frequency::Unknown };
        let own = periods.iter().rposition(|period| period.start <= open.episode.last.end);
        let Some(own) = own else { return Frequency::Unknown };
        periods[own].repeated += u64::from(open.episode.attempts == 1);
        let sum = |count: fn(&Period) -> u64| periods.range(..own).map(count).sum::<u64>();
        match sum(|it| it.failures) {
            ..FEWEST_FAILURES => Frequency::Unknown,
            failures if failures > 2 * sum(|it| it.repeated) => Frequency::Rare,
            _ => Frequency::Usual,
        }
    }
}
