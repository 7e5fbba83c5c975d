//! Prometheus counts only what a series gains between two scrapes, so one that is born at 2,999 has an increase of zero.
//! Each Prometheus therefore sees a new counter at zero once, and gets its value from the next scrape on.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::HashSet;
use foldhash::fast::FixedState;
use prometheus::proto::{MetricFamily, MetricType};

const MOST_SCRAPERS: usize = 8;

/// The counters that each scraper got last, as hashes.
#[derive(Default)]
pub struct NewSeries(VecDeque<(IpAddr, HashSet<u64>)>);

impl NewSeries {
    /// A scraper's first scrape is left as it is, since what was counted before it has not just happened.
    pub fn start_at_zero(&mut self, scraper: IpAddr, families: &mut [MetricFamily]) {
        let earlier = self.0.iter().position(|(address, _)| *address == scraper).and_then(|at| self.0.remove(at));
        let mut present = HashSet::default();
        for family in families.iter_mut().filter(|it| it.get_field_type() == MetricType::COUNTER) {
            let name = family.name().to_owned();
            for metric in family.mut_metric() {
                let labels: Vec<_> = metric.get_label().iter().map(|label| label.value()).collect();
                let series = FixedState::default().hash_one((&name, labels));
                present.insert(series);
                if earlier.as_ref().is_some_and(|(_, known)| !known.contains(&series)) {
                    metric.set_counter(Default::default());
                }
            }
        }
        self.0.truncate(MOST_SCRAPERS - 1);
        self.0.push_front((scraper, present));
    }
}
