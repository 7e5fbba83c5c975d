//! Finished episodes, cut to those that matter most.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::Episode;
use super::spread::Spreads;
use super::summary::fill_site;
use crate::judge::{Finding, Scene, Settings, Severity};
use crate::model::report::{Beat, MOST_STACKS};
use crate::model::{Time, shares};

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
    pub fn drop_ignored(&mut self, settings: &Settings) {
        let is_ignored = |finding: &mut Finding| settings.ignores_finding(finding, Some(&self.episode), None);
        self.ignored += self.findings.extract_if(.., is_ignored).count() as u64;
    }

    fn rank(&self) -> (Reverse<Option<Severity>>, Reverse<u64>, u64) {
        let worst = self.findings.iter().map(|finding| finding.severity).max();
        (Reverse(worst), Reverse(self.episode.attempts), self.episode.id)
    }
}

/// Tests start their servers on any port, so there the code alone says which fault it is.
fn is_anywhere(finding: &Finding) -> bool {
    finding.is_in_test() && finding.call_site.as_ref().is_some_and(|site| site.line.is_some())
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

    pub fn locate(&mut self, scene: &Scene) {
        for judged in &mut self.kept {
            let told = judged.episode.sites_told;
            fill_site(scene.sites, &mut judged.episode, &mut judged.findings);
            if judged.episode.sites_told != told {
                judged.drop_ignored(scene.settings);
            }
        }
    }

    /// The worst first, their findings with repeats folded, and how many episodes were left out.
    pub fn into_ranked(mut self) -> (Vec<Episode>, Vec<Finding>, u64) {
        self.cut();
        let (mut episodes, mut folded, mut places) = (Vec::new(), Vec::<Finding>::new(), HashMap::default());
        let mut spreads = Spreads::default();
        let all = self.kept.iter().flat_map(|judged| &judged.findings);
        all.filter(|finding| !is_anywhere(finding)).for_each(|finding| spreads.note(finding, Time(0)));
        for Judged { mut episode, findings, .. } in self.kept {
            for mut finding in findings {
                spreads.fold(&mut finding);
                let fault = (finding.kind, finding.severity, episode.process.service.clone());
                let target = (!is_anywhere(&finding) && finding.targets.is_none())
                    .then(|| (episode.target.clone(), episode.scope.clone()));
                let alike: &mut Vec<usize> = places.entry((fault, target)).or_default();
                match alike.iter().copied().find(|&place| folded[place].has_code_of(&finding)) {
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
        if self.kept.len() > self.limit {
            self.omitted += (self.kept.len() - self.limit) as u64;
            let surplus = shares::surplus((0..self.kept.len()).collect(), self.limit, |&at| {
                &self.kept[at].episode.process.service
            });
            let (surplus, mut places) = (HashSet::from_iter(surplus), 0..);
            self.kept.retain(|_| places.next().is_some_and(|at| !surplus.contains(&at)));
        }
    }
}
