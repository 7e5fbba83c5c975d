//! Announces the findings of episodes, and withdraws those that later attempts disprove.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::archive::Judged;
use super::board::{FoldKey, Sighting};
use super::spread::Spreads;
use crate::judge::{Finding, Scene, Severity};
use crate::link::Loop;
use crate::model::shares::Holdings;

/// Findings that nobody has collected, and withdrawn ones. Later ones of the first are still in the report.
const MOST_KEPT: usize = 2048;

/// What has been told to others of a loop.
#[derive(Default)]
pub(super) struct Published {
    pub id: u64,
    pub is_listed: bool,
    /// The latest word of each of its findings.
    pub announced: Vec<Sighting>,
}

/// Word of findings that is yet to be collected.
#[derive(Default)]
pub(super) struct Outbox {
    sightings: BTreeMap<FoldKey, Sighting>,
    /// How many of those each service has.
    held: Holdings<Option<String>>,
    pub spreads: Spreads,
    withdrawals: Vec<Sighting>,
    /// All that have been withdrawn, for the report.
    pub withdrawn: Vec<Finding>,
}

impl Outbox {
    pub fn tell(&mut self, judged: &Judged, open: &Loop, published: &mut Published, scene: &Scene) {
        let holds =
            |told: &Finding| judged.findings.iter().any(|it| it.kind == told.kind && it.severity >= told.severity);
        for told in published.announced.extract_if(.., |told| !holds(&told.finding)) {
            self.withdraw(told, judged, scene);
        }
        for finding in &judged.findings {
            let place = published.announced.iter().position(|told| told.finding.kind == finding.kind);
            let before = place.map(|place| published.announced.swap_remove(place).finding.severity);
            let mut sighting = Sighting {
                finding: Finding { episodes: before.is_none().into(), ..finding.clone() },
                episode: Some(judged.episode.clone()),
                is_news: before < Some(finding.severity),
                since: open.episode.start,
                seen: open.episode.last.end,
                until: open.episode.last.end + open.quiet_for(&scene.settings.stitching),
            };
            self.spreads.note(&sighting.finding, sighting.until);
            self.spreads.fold(&mut sighting.finding);
            published.announced.push(sighting.clone());
            // A loop that is closed for its silence was told of while it ran.
            if !sighting.is_news && sighting.until <= scene.now {
                continue;
            }
            self.add(sighting);
        }
    }

    fn add(&mut self, sighting: Sighting) {
        let service = &sighting.finding.service;
        match self.sightings.entry(sighting.fold_key()) {
            Entry::Occupied(mut known) => known.get_mut().absorb(sighting),
            Entry::Vacant(place) if self.held.fit(service, 1, MOST_KEPT) => {
                self.held.take(service, 1);
                place.insert(sighting);
            }
            // Its loop is told of again if it goes on.
            Entry::Vacant(_) => {}
        }
    }

    /// The first few of a loop's many targets were told of before that could be known.
    pub fn take(&mut self) -> Vec<Sighting> {
        let mut folded = BTreeMap::<FoldKey, Sighting>::new();
        for mut sighting in std::mem::take(&mut self.sightings).into_values() {
            self.spreads.fold(&mut sighting.finding);
            match folded.entry(sighting.fold_key()) {
                Entry::Occupied(mut known) => known.get_mut().absorb(sighting),
                Entry::Vacant(place) => _ = place.insert(sighting),
            }
        }
        self.held = Holdings::default();
        self.withdrawals.drain(..).chain(folded.into_values()).collect()
    }

    /// A note that no longer holds, such as `no_delay` on what has become a tight loop, is left to clear.
    fn withdraw(&mut self, mut told: Sighting, judged: &Judged, scene: &Scene) {
        let (kind, mut now) = (told.finding.kind, told.finding.clone());
        (now.call_site, now.context) = (judged.episode.call_site.clone(), judged.episode.context.clone());
        now.retried_by.clone_from(&judged.episode.retried_by);
        if now.severity == Severity::Info || scene.settings.ignores_finding(&now, Some(&judged.episode), None) {
            return;
        }
        let why = match (&judged.episode.doubt, judged.findings.iter().find(|it| it.kind == kind)) {
            (Some(doubt), _) => format!("These were not shown to be retries: {doubt}."),
            (None, Some(milder)) => {
                format!("Later attempts have lowered it to {}. {}", milder.severity, milder.evidence)
            }
            _ if told.episode.as_ref().is_some_and(|before| before.attempts > judged.episode.attempts) => {
                "The attempts have turned out to be those of several loops.".to_owned()
            }
            _ => "Later attempts no longer meet its rule.".to_owned(),
        };
        (told.finding.withdrawn, told.finding.cleared, told.is_news) = (Some(why), true, true);
        if self.withdrawn.len() < MOST_KEPT {
            self.withdrawn.push(told.finding.clone());
        }
        if self.withdrawals.len() < MOST_KEPT {
            self.withdrawals.push(told);
        }
    }
}
