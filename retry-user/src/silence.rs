//! A silence keeps some findings from alerting for a while.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use retry_core::incidents::Incident;
use retry_core::judge::{Kind, Severity};
use retry_core::model::Evidence;
use retry_core::{Glob, TargetPattern};
use serde::{Deserialize, Serialize};

use crate::wall_time::WallTime;

const MOST_SILENCES: usize = 256;
const LONGEST_TEXT: usize = 500;

/// History stores this as JSON, so a field that is added to it needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Silence {
    /// It is given one as it is added.
    pub id: u64,
    pub kinds: Vec<Kind>,
    pub service: Option<String>,
    pub target: Option<String>,
    pub reason: String,
    /// Who added it.
    pub user: String,
    pub added: WallTime,
    pub until: WallTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SilenceOrder {
    List,
    Add(Silence),
    End(u64),
}

/// Whether the service and the target fit patterns in which `*` is any text.
pub fn selector(service: &Option<String>, target: &Option<String>) -> impl Fn(Option<&str>, &str) -> bool + use<> {
    let pattern = |text: String| TargetPattern::try_from(text.clone()).unwrap_or(TargetPattern::Text(text.into()));
    let (services, targets) = (service.clone().map(Glob::from), target.clone().map(pattern));
    move |service, target| {
        services.as_ref().is_none_or(|glob| glob.matches_service(service.unwrap_or_default()))
            && targets.as_ref().is_none_or(|pattern| pattern.matches_text(target))
    }
}

/// Gives the silence that now covers a finding, by its kind, service and target.
pub fn covering<'a>(silences: &'a [Silence]) -> impl Fn(Kind, Option<&str>, &str) -> Option<&'a Silence> {
    let now = WallTime::now();
    let active: Vec<_> =
        silences.iter().filter(|it| it.until > now).map(|it| (it, selector(&it.service, &it.target))).collect();
    move |kind, service, target| {
        let found =
            active.iter().find(|(it, fits)| (it.kinds.is_empty() || it.kinds.contains(&kind)) && fits(service, target));
        found.map(|(silence, _)| *silence)
    }
}

/// That of the incident's worst finding that may wake someone.
pub fn alerting_severity<'a>(
    incident: &Incident,
    covering: &impl Fn(Kind, Option<&str>, &str) -> Option<&'a Silence>,
) -> Severity {
    let sure = incident.recent_findings().filter(|it| it.evidence_level != Some(Evidence::Assumed));
    let loud = sure.filter(|it| covering(it.kind, it.service.as_deref(), &it.target).is_none());
    loud.map(|it| it.severity).max().unwrap_or(Severity::Info)
}

/// What silences do to an incident. None if they cover none of its findings.
pub fn effect_on(incident: &Incident, silences: &[Silence]) -> Option<String> {
    let covering = covering(silences);
    let first = incident.recent_findings().find_map(|it| covering(it.kind, it.service.as_deref(), &it.target))?;
    Some(match alerting_severity(incident, &covering) {
        Severity::Info => format!("Silenced until {}: {}", first.until.text(), first.reason),
        severity => {
            format!("Silence {} covers only part of it, so it still alerts as {severity}: {}", first.id, first.reason)
        }
    })
}

impl Silence {
    /// One that covers just this finding, and has no reason or end yet.
    pub fn of(kind: Kind, service: &Option<String>, target: &str) -> Self {
        Self { kinds: vec![kind], service: service.clone(), target: Some(target.to_owned()), ..Self::default() }
    }

    /// One for each of its findings that may alert.
    pub fn of_incident(incident: &Incident) -> Vec<Self> {
        let warnings = incident.recent_findings().filter(|it| it.severity > Severity::Info);
        let distinct: BTreeSet<_> = warnings.map(|it| (it.kind, &it.service, &it.target)).collect();
        distinct.into_iter().map(|(kind, service, target)| Self::of(kind, service, target)).collect()
    }
}

/// Whoever runs this command, by their own account.
pub fn user() -> String {
    let own = || Some(nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.name);
    std::env::var("SUDO_USER").ok().or_else(own).unwrap_or_default()
}

impl SilenceOrder {
    /// Gives the silence that is to be stored, if any. `all` has those that have ended too, so that no id is used twice.
    pub fn apply(self, all: &[Silence], now: WallTime) -> Result<Option<Silence>> {
        let mut active = all.iter().filter(|it| it.until > now);
        match self {
            Self::List => Ok(None),
            Self::Add(new) => {
                ensure!(active.count() < MOST_SILENCES, "there are {MOST_SILENCES} silences already; end some first");
                ensure!(!new.reason.trim().is_empty(), "a silence needs a reason; say why with --reason");
                let longest =
                    new.service.iter().chain(&new.target).chain([&new.reason, &new.user]).map(String::len).max();
                ensure!(
                    longest <= Some(LONGEST_TEXT),
                    "a reason or a pattern is over {LONGEST_TEXT} bytes; shorten it"
                );
                Ok(Some(Silence { id: all.iter().map(|it| it.id).max().unwrap_or(0) + 1, added: now, ..new }))
            }
            Self::End(id) => {
                let found = active.find(|it| it.id == id);
                ensure!(found.is_some(), "no silence {id} is active; `retryscope silence list` shows those that are");
                Ok(found.map(|it| Silence { until: now, ..it.clone() }))
            }
        }
    }
}
