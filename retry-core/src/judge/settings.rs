//! Every threshold and bound of the engine.

use super::ignore::Details;
use super::{Finding, IgnoreRule, Kind, Rules};
use crate::model::report::EpisodeReport;
use crate::model::{Address, Target};
use crate::thresholds::{Limits, Lookalikes, Names, Selector, Stitching};

/// What an engine is made with. The default has no overrides, ignore rules or names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Which attempts make one loop, and when it has ended.
    pub stitching: Stitching,
    /// How retries are told from failovers and usual traffic.
    pub lookalikes: Lookalikes,
    /// Each finding's thresholds.
    pub findings: Rules,
    /// The sizes of the engine's tables.
    pub limits: Limits,
    /// The first that matches takes the place of these settings' `findings`.
    pub overrides: Vec<(Selector, Settings)>,
    /// Findings that are dropped.
    pub ignore_rules: Vec<IgnoreRule>,
    /// Peers that count as one target.
    pub names: Names,
}

impl Settings {
    /// As many attempts as are unbounded, whoever makes them.
    pub fn unbounded_everywhere(&self) -> u64 {
        let attempts = |settings: &Self| settings.findings.unbounded.attempts;
        self.overrides.iter().map(|(_, settings)| attempts(settings)).fold(attempts(self), u64::max)
    }

    /// The rules that hold for a service's attempts on a target.
    pub fn rules_for(&self, service: &str, target: &Target) -> &Rules {
        &self.of(service, target).findings
    }

    pub(crate) fn of(&self, service: &str, target: &Target) -> &Self {
        let found = self.overrides.iter().find(|(selector, _)| self.selects(selector, service, target));
        found.map_or(self, |(_, settings)| settings)
    }

    /// For a finding about a whole target.
    pub(crate) fn ignores(&self, kind: Kind, service: &str, target: &Target) -> bool {
        !self.ignore_rules.is_empty() && {
            let [own, shown] = [target, &self.shown(target)].map(|it| it.address.to_string());
            self.drops(kind, service, [&own, &shown], &Details::default())
        }
    }

    /// Whether a rule drops a finding. `operation` stands in for that of an episode, where it has none.
    pub fn ignores_finding(&self, finding: &Finding, episode: Option<&EpisodeReport>, operation: Option<&str>) -> bool {
        !self.ignore_rules.is_empty() && {
            let targets = [episode.and_then(|it| it.address.as_deref()).unwrap_or(&finding.target), &finding.target];
            let service = finding.service.as_deref().unwrap_or_default();
            self.drops(finding.kind, service, targets, &Details::of(finding, operation, episode))
        }
    }

    /// Every rule is asked, so that each knows whether it has matched.
    fn drops(&self, kind: Kind, service: &str, targets: [&str; 2], details: &Details) -> bool {
        self.ignore_rules.iter().filter(|rule| rule.drops(kind, service, targets, details)).count() > 0
    }

    /// A target as it is counted and shown: under its name, if it has one.
    pub(crate) fn shown(&self, target: &Target) -> Target {
        let Address::Peer(peer) = &target.address else { return target.clone() };
        let Some(name) = self.names.of(peer) else { return target.clone() };
        Target {
            address: Address::Named { name: name.clone(), on_this_host: target.is_on_this_host() },
            scope: target.scope,
        }
    }

    fn selects(&self, selector: &Selector, service: &str, target: &Target) -> bool {
        selector.service.as_ref().is_none_or(|glob| glob.matches_service(service))
            && selector.target.as_ref().is_none_or(|it| it.matches(target) || it.matches(&self.shown(target)))
    }
}
