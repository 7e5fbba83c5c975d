//! Finished episodes, cut to those that matter most.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::findings::{Finding, Severity};
use crate::overview::Beat;
use crate::report::EpisodeReport;

/// An episode with its findings.
#[derive(Clone)]
pub(crate) struct Judged {
    pub episode: EpisodeReport,
    pub findings: Vec<Finding>,
    pub beats: Vec<Beat>,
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

    /// For an episode of which more has come to light.
    pub fn replace(&mut self, judged: Judged) {
        match self.kept.iter_mut().rfind(|known| known.episode.id == judged.episode.id) {
            Some(known) => *known = judged,
            None => {
                self.omitted = self.omitted.saturating_sub(1);
                self.add(judged);
            }
        }
    }

    /// The worst first, their findings with repeats folded, and how many episodes were left out.
    pub fn into_ranked(mut self) -> (Vec<EpisodeReport>, Vec<Finding>, u64) {
        self.cut();
        let (mut episodes, mut folded, mut places) = (Vec::new(), Vec::<Finding>::new(), HashMap::default());
        for Judged { episode, findings, .. } in self.kept {
            for finding in findings {
                let fault = (finding.kind, finding.severity, episode.process.service.clone());
                let place =
                    *places.entry((fault, episode.target.clone(), episode.scope.clone())).or_insert(folded.len());
                match folded.get_mut(place) {
                    Some(worst) => {
                        (worst.episodes, worst.cleared) = (worst.episodes + 1, worst.cleared && finding.cleared)
                    }
                    None => folded.push(finding),
                }
            }
            episodes.push(episode);
        }
        (episodes, folded, self.omitted)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Judged> {
        self.kept.iter()
    }

    /// `start_ms` is on the reports' clock.
    pub fn forget_before(&mut self, start_ms: f64) {
        self.kept.retain(|judged| judged.episode.start_ms + judged.episode.duration_ms >= start_ms);
    }

    fn cut(&mut self) {
        self.kept.sort_by_cached_key(Judged::rank);
        self.omitted += self.kept.len().saturating_sub(self.limit) as u64;
        self.kept.truncate(self.limit);
    }
}
