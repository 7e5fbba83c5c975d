//! The engine's settings as the first release had them.

use std::sync::Arc;

use super::findings::{Kind, Rules};
use crate::judge;
use crate::thresholds::{Limits, Lookalikes, Peers, Selector, Stitching};

/// As [`judge::Settings`], without the findings that the first release did not have.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// How attempts are linked.
    pub stitching: Stitching,
    /// How retries are told from what looks like them.
    pub lookalikes: Lookalikes,
    /// When each finding is raised.
    pub findings: Rules,
    /// The bounds of the tables.
    pub limits: Limits,
    /// The first that matches takes the place of these settings' `findings`.
    pub overrides: Vec<(Selector, Settings)>,
    /// Findings that are dropped: of these kinds, or of any if none is listed.
    pub ignored: Vec<(Selector, Vec<Kind>)>,
    /// Peers that count as one target.
    pub names: Vec<(Peers, Arc<str>)>,
}

impl Settings {
    /// As many attempts as are unbounded, whoever makes them.
    pub fn unbounded_everywhere(&self) -> u64 {
        judge::Settings::from(self.clone()).unbounded_everywhere()
    }
}

impl From<Settings> for judge::Settings {
    fn from(Settings { stitching, lookalikes, findings, limits, overrides, ignored, names }: Settings) -> Self {
        let overrides = overrides.into_iter().map(|(selector, own)| (selector, own.into())).collect();
        let rule = |(selector, kinds): (_, Vec<Kind>)| {
            judge::IgnoreRule::new(selector, kinds.into_iter().map(Into::into).collect())
        };
        let ignore_rules = ignored.into_iter().map(rule).collect();
        let names = names.into_iter().collect();
        Self { stitching, lookalikes, findings: findings.into(), limits, overrides, ignore_rules, names }
    }
}

impl From<judge::Settings> for Settings {
    fn from(
        judge::Settings { stitching, lookalikes, findings, limits, overrides, ignore_rules, names }: judge::Settings,
    ) -> Self {
        let overrides = overrides.into_iter().map(|(selector, own)| (selector, own.into())).collect();
        // A rule that is left with no kind would stand for all.
        let ignored = ignore_rules.into_iter().filter(|rule| !rule.has_details()).filter_map(|rule| {
            let judge::IgnoreRule { selector, kinds, .. } = rule;
            let known: Vec<_> = kinds.iter().copied().filter_map(Kind::of).collect();
            (kinds.is_empty() || !known.is_empty()).then_some((selector, known))
        });
        let (ignored, names) = (ignored.collect(), names.to_vec());
        Self { stitching, lookalikes, findings: findings.into(), limits, overrides, ignored, names }
    }
}
