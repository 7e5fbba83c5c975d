//! All the findings' state, and what is asked of them together.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::case::RootBelow;
use super::target_findings::TargetFindings;
use super::{
    Case, Fact, Finders, Finding, Kind, Progress, Rules, Scene, Severity, Sign, TargetCase, Trackers, Verdict,
};
use crate::classify::{self, Classification};
use crate::link::episode::{Episode, Step};
use crate::link::{Loop, LoopId};
use crate::model::report::Outcome;
use crate::model::{Evidence, Exception, Shape, Target, Time};
use crate::tally::{Load, Tally};

/// What the findings keep of one loop. Where events were lost in it, each stretch between losses is judged alone.
#[derive(Clone, Default)]
pub(crate) struct Tracked {
    latest: Trackers,
    /// The longest of its earlier stretches.
    earlier: Option<Box<(Episode, Trackers)>>,
}

#[derive(Clone)]
pub(crate) struct Judge {
    pub finders: Finders,
    pub target_findings: TargetFindings,
    /// Of the open loops that have retried.
    pub tracked: HashMap<LoopId, Box<Tracked>>,
}

impl Tracked {
    pub fn track(&mut self, progress: &Progress, rules: &Rules) {
        let Progress::Retried { step: Step { ended_stretch: Some(ended), .. }, .. } = progress else {
            return self.latest.track(progress, rules);
        };
        let trackers = std::mem::take(&mut self.latest);
        if self.earlier.as_ref().is_none_or(|longest| ended.attempts >= longest.0.attempts) {
            self.earlier = Some(Box::new(((**ended).clone(), trackers)));
        }
    }

    /// The exception that ended it.
    pub fn exception(&self) -> Option<&Exception> {
        self.latest.crash_after_retry.exception.as_ref().map(|(_, exception)| exception)
    }

    /// No verdict is stronger than the episode's evidence.
    pub fn verdicts(
        &self,
        open: &Loop,
        class: Classification,
        outcome: Outcome,
        rules: &Rules,
    ) -> Vec<(Kind, Verdict)> {
        // How often and how soon a message comes again is up to its queue, which `poison_message` judges.
        if (!class.is_retries() && class != Classification::Unconfirmed) || open.episode.error().is_handed_back() {
            return Vec::new();
        }
        let (whole, calls) = (&open.episode, classify::calls(&open.episode));
        let is_guessed = class.evidence() == Evidence::Assumed && whole.is_mostly(whole.grounds.in_call);
        let stretches =
            [(whole.latest_stretch(), &self.latest)].into_iter().chain(self.earlier.iter().map(|it| (&it.0, &it.1)));
        let judge = |(episode, trackers): (&Episode, &Trackers)| {
            // Where it is a guess which failure each attempt repeats, so are the waits.
            let shape = if is_guessed { Shape::Irregular } else { episode.delays.shape() };
            trackers.verdicts(&Case { episode, trackers, rules, shape, outcome, calls })
        };
        let mut all: Vec<_> = stretches.filter(|(stretch, _)| stretch.attempts > 1).flat_map(judge).collect();
        all.sort_by_key(|(kind, verdict)| (*kind, Reverse(verdict.severity)));
        all.dedup_by_key(|(kind, _)| *kind);
        for (kind, verdict) in all.iter_mut().filter(|_| class.evidence() == Evidence::Assumed) {
            // A healthy poller of a server that answers once has the shape of a dropped loop, but is not as fast.
            if whole.grounds.serves || (whole.is_inferred() && *kind != Kind::TightLoop) {
                verdict.severity = Severity::Info;
            }
            if !whole.is_inferred() {
                verdict.sentence += " It is assumed from their timing that these attempts are one call's.";
            }
        }
        all
    }
}

impl Judge {
    pub fn new(began: Time) -> Self {
        Self { finders: Finders::default(), target_findings: TargetFindings::new(began), tracked: HashMap::default() }
    }

    /// For a report, which ends the open loops on a copy.
    pub fn without_loops(&self) -> Self {
        Self {
            finders: self.finders.clone(),
            target_findings: self.target_findings.clone(),
            tracked: HashMap::default(),
        }
    }

    pub fn observe(&mut self, fact: &Fact, scene: &Scene) {
        self.finders.observe(fact, scene);
    }

    pub fn track(&mut self, open: &Loop, progress: &Progress, scene: &Scene) {
        self.tracked.entry(open.id).or_default().track(progress, scene.rules_of(open));
    }

    /// Closes the seconds that have ended and judges each, and then takes what the findings have seen by themselves.
    pub fn advance(&mut self, tally: &mut Tally, is_final: bool, root_below: RootBelow, scene: &Scene) {
        tally.advance(scene.now, is_final, |target, load| {
            self.second(target, load, root_below, scene);
            self.target_findings.of(target).map(|it| it.severity() as u8 + 1).max().unwrap_or(0)
        });
        for (kind, target, reading) in self.finders.readings(scene) {
            if let Some(load) = tally.loads.get(&target) {
                self.target_findings.read(&target, load, kind, Sign::Present(reading), scene.now, scene.settings);
            }
        }
    }

    fn second(&mut self, target: &Target, load: &Load, root_below: RootBelow, scene: &Scene) {
        let (timeline, rules) = (&load.timeline, scene.rules_at(target, load));
        let (at, Some(second)) = (timeline.closed_until, timeline.closed.back()) else { return };
        self.target_findings.pass_second(target, second, at, scene.settings);
        let open: Vec<_> =
            self.target_findings.of(target).map(|standing| (standing.kind, at - standing.opened)).collect();
        if load.latest_unserved.is_none() && second.retries == 0.0 && open.is_empty() {
            return;
        }
        let (callers, latest_unserved) = (&load.callers, load.latest_unserved);
        let case = TargetCase { target, root_below, timeline, second, callers, latest_unserved, open, rules };
        for (kind, sign) in Finders::signs(&case) {
            self.target_findings.read(target, load, kind, sign, at, scene.settings);
        }
    }

    pub fn notes(&mut self, only_new: bool, scene: &Scene) -> Vec<Finding> {
        self.finders.notes(only_new, scene)
    }
}
