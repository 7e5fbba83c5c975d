//! A sudden run of like exchanges, with no wait, on a target whose replies are not read. A tight loop would look so.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Fact, Finder, Reading, Scene, Severity, Verdict};
use crate::model::wording::counted;
use crate::model::{Evidence, Span, Target, Time, Unread};
use crate::thresholds::check;

const MOST_TARGETS: usize = 4096;
/// The probes' counters are read twice a second, so a longer gap ends a run.
const ENDED_AFTER: Span = Span::seconds(1);
/// A run that has lasted this long is the target's usual traffic.
const USUAL_AFTER: Span = Span::seconds(60);

/// The settings of `unread_burst`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// At least this many exchanges must have the sizes of the one before, and follow it with no wait.
    #[serde(deserialize_with = "check::count")]
    pub repeats: u64,
    /// They must come at least this many times as fast as the target's earlier exchanges did.
    #[serde(deserialize_with = "check::count")]
    pub rise: u64,
}

impl Default for Rule {
    fn default() -> Self {
        Self { repeats: 20, rise: 3 }
    }
}

#[derive(Clone)]
struct Traffic {
    /// The latest exchanges, for as long as most are repeats.
    run: Unread,
    /// Those before them.
    earlier: u64,
    since: Time,
}

#[derive(Clone, Default)]
pub(crate) struct Check {
    targets: HashMap<Target, Traffic>,
    found: HashMap<Target, Reading>,
}

fn is_repetitive(unread: &Unread) -> bool {
    unread.repeats >= unread.count / 2
}

impl Traffic {
    fn add(&mut self, more: &Unread) {
        let run = &mut self.run;
        let goes_on = more.first - run.last < ENDED_AFTER && more.last - run.first < USUAL_AFTER;
        if goes_on && run.repeats > 0 && is_repetitive(run) && is_repetitive(more) {
            (run.count, run.repeats) = (run.count.saturating_add(more.count), run.repeats.saturating_add(more.repeats));
            run.last = run.last.max(more.last);
        } else {
            (self.earlier, self.run) = (self.earlier.saturating_add(run.count), more.clone());
        }
    }

    fn reading(&self, rule: &Rule) -> Option<Reading> {
        let (run, lasted) = (&self.run, self.run.last - self.run.first);
        let usual = self.earlier as f64 / (run.first - self.since).max(ENDED_AFTER).as_seconds();
        let is_sudden =
            run.count as f64 >= usual * lasted.as_seconds() * rule.rise as f64 || self.earlier < rule.repeats;
        (run.repeats >= rule.repeats && is_repetitive(run) && is_sudden).then(|| Reading {
            verdict: Verdict {
                severity: Severity::Info,
                sentence: format!(
                    "{} of the same sizes followed each other with no wait, in {lasted}. The replies were not read, since {}. \
                     If they are errors, this is a tight loop.",
                    counted(run.repeats + 1, "exchange"),
                    run.replies.reason(),
                ),
                advice: run.replies.remedy(),
            },
            weight: run.repeats as f64,
            lasted,
            calm: ENDED_AFTER * 5,
            evidence: Evidence::Assumed,
            context: None,
            service: None,
            call_site: None,
        })
    }
}

impl Finder for Check {
    type Tracker = ();

    fn observe(&mut self, fact: &Fact, scene: &Scene) {
        match *fact {
            Fact::Unread { unread, service, target } => {
                if let Some(traffic) = self.targets.get_mut(target) {
                    traffic.add(unread);
                } else if self.targets.len() < MOST_TARGETS {
                    self.targets
                        .insert(target.clone(), Traffic { run: unread.clone(), earlier: 0, since: unread.first });
                }
                let rule = &scene.settings.of(service, target).findings.unread_burst;
                self.found.extend(self.targets.get(target).and_then(|it| Some((target.clone(), it.reading(rule)?))));
            }
            Fact::Forget(time) => self.targets.retain(|_, traffic| traffic.run.last >= time),
            _ => {}
        }
    }

    fn readings(&mut self, _: &Scene) -> Vec<(Target, Reading)> {
        let mut found: Vec<_> = self.found.drain().collect();
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        found
    }
}
