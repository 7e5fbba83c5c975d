//! Where in their programs attempts are made. An attempt names its site by an id, and what that stands for is told
//! apart, often later, so reports are filled in as it becomes known.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use hashlink::LinkedHashMap;

use crate::model::{Frame, Origin, REMEMBERED_SITES, SiteId, Trace};

const MOST_TRACES: usize = 512;

#[derive(Default)]
pub(crate) struct Sites {
    by_id: LinkedHashMap<SiteId, (Trace, Origin)>,
    /// Each process of a program has ids of its own for the same traces, which are kept once.
    distinct: HashSet<Trace>,
}

impl Sites {
    pub fn located(&mut self, id: SiteId, trace: &Trace, origin: &Origin) {
        if self.distinct.len() == MOST_TRACES && !self.distinct.contains(trace) {
            // Those that no episode holds make way.
            let mut holders: HashMap<*const [Frame], usize> = HashMap::default();
            self.by_id.values().for_each(|(known, _)| *holders.entry(Arc::as_ptr(&known.stack)).or_default() += 1);
            self.distinct.retain(|known| {
                Arc::strong_count(&known.stack) > 1 + holders.get(&Arc::as_ptr(&known.stack)).unwrap_or(&0)
            });
            self.by_id.retain(|_, (known, _)| self.distinct.contains(known));
        }
        if self.distinct.len() < MOST_TRACES {
            self.distinct.insert(trace.clone());
        }
        let Some(trace) = self.distinct.get(trace) else { return };
        self.by_id.replace(id, (trace.clone(), origin.clone()));
        if self.by_id.len() > REMEMBERED_SITES {
            self.by_id.pop_front();
        }
    }

    /// Those of them that are known.
    pub fn known<'a>(&'a self, ids: &[SiteId]) -> impl Iterator<Item = &'a (Trace, Origin)> + Clone {
        ids.iter().filter_map(|id| self.by_id.get(id))
    }

    /// The first whose call site is the program's own, or else that has one, or else that is known at all.
    pub fn best(&self, ids: &[SiteId]) -> Option<&(Trace, Origin)> {
        let rank = |site: &Frame| (site.own && !site.is_script(), !site.is_script());
        self.known(ids).min_by_key(|(trace, _)| Reverse(trace.call_site.as_deref().map(rank)))
    }

    pub fn trace(&self, ids: &[SiteId]) -> Option<&Trace> {
        self.best(ids).map(|(trace, _)| trace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(line: u32) -> Trace {
        let frame = Frame { line: Some(line), ..Frame::script("a.c") };
        Trace { call_site: Some(frame.clone().into()), stack: [frame].into() }
    }

    #[test]
    fn the_oldest_id_is_forgotten() {
        let mut sites = Sites::default();
        (0..=REMEMBERED_SITES as u64)
            .for_each(|id| sites.located(SiteId(id), &trace(id as u32 % 2), &Origin::default()));
        assert_eq!([0, 1].map(|id| sites.trace(&[SiteId(id)]).is_some()), [false, true]);
    }

    #[test]
    fn a_full_table_keeps_what_episodes_hold_and_takes_new_sites() {
        let mut sites = Sites::default();
        sites.located(SiteId(1), &trace(1), &Origin::default());
        let _held = sites.trace(&[SiteId(1)]).cloned();
        (2..3000).for_each(|line| sites.located(SiteId(line.into()), &trace(line), &Origin::default()));
        assert_eq!([1, 2, 2999].map(|id| sites.trace(&[SiteId(id)]).is_some()), [true, false, true]);
        assert!(sites.distinct.len() <= MOST_TRACES);
    }
}
