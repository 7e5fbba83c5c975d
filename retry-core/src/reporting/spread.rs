//! One piece of code that has the same fault on many targets, as a scanner or a crawler does, has one finding.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::judge::{Finding, Kind};
use crate::model::{Span, Time};

/// Up to this many targets each keep a finding of their own, as a service's few replicas should.
const MOST_APART: usize = 8;
/// A slow sweep has only a few targets at a time.
const COUNTED_FOR: Span = Span::seconds(60);
const MOST_SPREADS: usize = 2048;
const MOST_OF_ONE_KIND_AND_SERVICE: usize = 32;
/// Past this many in all, a spread counts only enough to be folded.
const MOST_TARGETS: usize = 65_536;

struct Spread {
    example: Finding,
    /// By their hashes, with when their findings end.
    targets: HashMap<u64, Time>,
}

#[derive(Default)]
pub(super) struct Spreads {
    all: HashMap<(Kind, Option<String>), Vec<Spread>>,
    spreads: usize,
    targets: usize,
}

impl Spread {
    /// Where the code is not known, only one process is taken to run the same.
    fn holds(&self, finding: &Finding) -> bool {
        let pid = |it: &Finding| it.process.as_ref().map(|process| process.pid);
        let are_located = self.example.call_site.is_some() && finding.call_site.is_some();
        if are_located { self.example.has_code_of(finding) } else { pid(&self.example) == pid(finding) }
    }
}

impl Spreads {
    /// Counts the target of an episode's finding, which holds `until` then.
    pub fn note(&mut self, finding: &Finding, until: Time) {
        let key = (finding.kind, finding.service.clone());
        if self.spreads >= MOST_SPREADS && !self.all.contains_key(&key) {
            return;
        }
        let known = self.all.entry(key).or_default();
        let has_room = self.spreads < MOST_SPREADS && known.len() < MOST_OF_ONE_KIND_AND_SERVICE;
        if has_room && !known.iter().any(|it| it.holds(finding)) {
            self.spreads += 1;
            known.push(Spread { example: finding.clone(), targets: HashMap::default() });
        }
        let Some(Spread { example, targets }) = known.iter_mut().find(|it| it.holds(finding)) else { return };
        if example.call_site.is_none() && finding.call_site.is_some() {
            example.clone_from(finding);
        }
        let target = FixedState::default().hash_one((&finding.target, &finding.scope));
        if self.targets < MOST_TARGETS || targets.len() <= MOST_APART || targets.contains_key(&target) {
            self.targets += usize::from(targets.insert(target, until).is_none());
        }
    }

    /// Makes it a finding on [`Finding::MANY_TARGETS`], if its code has that fault on enough of them.
    pub fn fold(&self, finding: &mut Finding) {
        let mut known = self.all.get(&(finding.kind, finding.service.clone())).into_iter().flatten();
        let count = known.find(|it| it.holds(finding)).map_or(0, |it| it.targets.len());
        if count > MOST_APART && finding.targets.replace(count as u64).is_none() {
            let own = std::mem::replace(&mut finding.target, Finding::MANY_TARGETS.into());
            finding.evidence += &format!(" That was on {own}, which is one of many targets that are retried so.");
            (finding.scope, finding.hostname) = (None, None);
        }
    }

    pub fn forget(&mut self, now: Time) {
        for known in self.all.values_mut() {
            known.iter_mut().for_each(|it| it.targets.retain(|_, until| now - *until < COUNTED_FOR));
            known.retain(|it| !it.targets.is_empty());
        }
        self.all.retain(|_, known| !known.is_empty());
        self.spreads = self.all.values().map(Vec::len).sum();
        self.targets = self.all.values().flatten().map(|it| it.targets.len()).sum();
    }
}
