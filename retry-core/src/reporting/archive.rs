//! Finished episodes, cut to those that matter most.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Episode;
use super::summary::fill_site;
use crate::judge::{Finding, Scene, Settings, Severity};
use crate::model::report::{Beat, MOST_STACKS};
use crate::model::{Frame, Retrier};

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

/// The call site, if the library that retries has called it.
fn decorated<'a>(finding: &'a Finding, retrier: &Retrier) -> Option<&'a Frame> {
    let is_caller = |site: &Frame| retrier.called_from.as_ref().is_some_and(|caller| is_same(caller, site));
    finding.call_site.as_deref().filter(|site| !is_caller(site))
}

fn is_same(a: &Frame, b: &Frame) -> bool {
    (&a.function, &a.file, a.line) == (&b.function, &b.file, b.line)
}

/// Two lines of code are two faults. An episode with no site may be either.
fn is_same_code(one: &Finding, other: &Finding) -> bool {
    let Some((a, b)) = one.retried_by.as_deref().zip(other.retried_by.as_deref()) else {
        return one.call_site.as_ref().zip(other.call_site.as_ref()).is_none_or(|(a, b)| is_same(a, b));
    };
    // A library's settings are with its caller, or on the function that it decorates.
    let is_same_policy = match a.library {
        Some(_) => decorated(one, a).zip(decorated(other, b)).is_none_or(|(a, b)| is_same(a, b)),
        None => is_same(&a.frame, &b.frame),
    };
    let callers = a.called_from.as_ref().zip(b.called_from.as_ref());
    a.library == b.library
        && is_same_policy
        && callers.is_none_or(|(a, b)| is_same(a, b) || (one.is_test_code(a) && one.is_test_code(b)))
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
        for Judged { mut episode, findings, .. } in self.kept {
            for finding in findings {
                let fault = (finding.kind, finding.severity, episode.process.service.clone());
                let target = (!is_anywhere(&finding)).then(|| (episode.target.clone(), episode.scope.clone()));
                let alike: &mut Vec<usize> = places.entry((fault, target)).or_default();
                match alike.iter().copied().find(|&place| is_same_code(&folded[place], &finding)) {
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
