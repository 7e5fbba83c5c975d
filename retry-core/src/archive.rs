//! Finished episodes, cut to those that matter most.

use std::cmp::Reverse;

use crate::findings::{Finding, Severity};
use crate::report::EpisodeReport;

/// An episode with its findings.
#[derive(Clone)]
pub(crate) struct Judged {
    pub episode: EpisodeReport,
    pub findings: Vec<Finding>,
}

impl Judged {
    fn rank(&self) -> (Reverse<Option<Severity>>, Reverse<u64>, u64) {
        let worst = self.findings.iter().map(|finding| finding.severity).max();
        (Reverse(worst), Reverse(self.episode.attempts), self.episode.id)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Archive {
    kept: Vec<Judged>,
    limit: usize,
    omitted: u64,
}

impl Archive {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn add(&mut self, judged: Judged) {
        self.kept.push(judged);
        if self.kept.len() > self.limit + self.limit / 4 {
            self.cut();
        }
    }

    /// The worst first, and how many were left out.
    pub fn into_ranked(mut self) -> (Vec<Judged>, u64) {
        self.cut();
        (self.kept, self.omitted)
    }

    fn cut(&mut self) {
        self.kept.sort_by_cached_key(Judged::rank);
        self.omitted += self.kept.len().saturating_sub(self.limit) as u64;
        self.kept.truncate(self.limit);
    }
}
