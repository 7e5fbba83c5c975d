//! Finished episodes, cut to those that matter most.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Episode;
use super::summary::fill_site;
use crate::context::sites::Sites;
use crate::judge::{Finding, Severity};
use crate::model::report::{Beat, MOST_STACKS};

/// An episode with its findings.
#[derive(Clone)]
pub(crate) struct Judged {
    pub episode: Episode,
    pub findings: Vec<Finding>,
    /// How many more the settings have dropped.
    pub ignored: u64,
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

    pub fn locate(&mut self, sites: &Sites) {
        for judged in self.kept.iter_mut().filter(|judged| judged.episode.call_site.is_none()) {
            fill_site(sites, &mut judged.episode, &mut judged.findings);
        }
    }

    /// The worst first, their findings with repeats folded, and how many episodes were left out.
    pub fn into_ranked(mut self) -> (Vec<Episode>, Vec<Finding>, u64) {
        self.cut();
        let (mut episodes, mut folded, mut places) = (Vec::new(), Vec::<Finding>::new(), HashMap::default());
        for Judged { mut episode, findings, .. } in self.kept {
            for finding in findings {
                let fault = (finding.kind, finding.severity, episode.process.service.clone());
                let alike: &mut Vec<usize> =
                    places.entry((fault, episode.target.clone(), episode.scope.clone())).or_default();
                // Two lines of code are two faults. An episode with no site may be either.
                let is_at = |other: &Finding| {
                    let both = other.call_site.as_ref().zip(finding.call_site.as_ref());
                    both.is_none_or(|(a, b)| (&a.function, &a.file, a.line) == (&b.function, &b.file, b.line))
                };
                match alike.iter().copied().find(|&place| is_at(&folded[place])) {
                    Some(place) => {
                        let worst = &mut folded[place];
                        (worst.episodes, worst.cleared) = (worst.episodes + 1, worst.cleared && finding.cleared);
                        worst.call_site = worst.call_site.take().or(finding.call_site);
                    }
                    None => {
                        alike.push(folded.len());
                        folded.push(finding);
                    }
                }
            }
            if episodes.len() >= MOST_STACKS {
                episode.summary.stack = Default::default();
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
