//! A message that is delivered again and again, whichever worker gets it and however that hands it back.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Fact, Finder, Reading, Scene, Severity, Verdict};
use crate::model::wording::counted;
use crate::model::{Context, ContextKind, Evidence, Span, Target};
use crate::thresholds::check;

const MOST_TARGETS: usize = 4096;
const CALM_AT_LEAST: Span = Span::seconds(30);

/// When it is raised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    /// One message has been delivered again this many times.
    #[serde(deserialize_with = "check::count")]
    pub redeliveries: u64,
    /// A limit on redeliveries that is higher than this counts as none.
    #[serde(deserialize_with = "check::count")]
    pub largest_limit: u64,
}

impl Default for Rule {
    fn default() -> Self {
        Self { redeliveries: 20, largest_limit: 1000 }
    }
}

/// The worst message of each broker since it was last asked.
#[derive(Clone, Default)]
pub(crate) struct Check(HashMap<Target, Reading>);

impl Finder for Check {
    type Tracker = ();

    fn observe(&mut self, fact: &Fact, scene: &Scene) {
        let &Fact::Redelivered { message, service, target } = fact else { return };
        let (rule, count) = (&scene.settings.of(service, target).findings.poison_message, message.redeliveries.into());
        let is_limited = message.limit.is_some_and(|limit| (count..=rule.largest_limit).contains(&limit.into()));
        let is_worst = self.0.get(target).map_or(self.0.len() < MOST_TARGETS, |worst| worst.weight < count as f64);
        if count < rule.redeliveries || is_limited || !is_worst {
            return;
        }
        let [before, now] = message.latest_at;
        let reading = Reading {
            verdict: Verdict {
                severity: Severity::Warning,
                sentence: format!(
                    "One message of the queue {} has been delivered again {}, and no limit that would end that was seen.",
                    message.queue,
                    counted(count, "time")
                ),
                advice: "Limit a message's deliveries, and move it to a dead-letter queue after the last.",
            },
            weight: count as f64,
            lasted: now - message.first_at,
            calm: CALM_AT_LEAST.max((now - before) * 4),
            evidence: Evidence::Shown,
            context: Some(Context { kind: ContextKind::Message, name: message.queue.clone() }),
            service: Some(service.clone()),
            call_site: None,
        };
        self.0.insert(target.clone(), reading);
    }

    fn readings(&mut self, _: &Scene) -> Vec<(Target, Reading)> {
        let mut found: Vec<_> = self.0.drain().collect();
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        found
    }
}
