//! A finding as the daemon keeps it, and the filters that choose among them.

use retry_core::judge::{Finding, Kind, Severity};
use retry_core::reporting::Entry;
use retry_core::reporting::Episode;
use serde::{Deserialize, Serialize};

use crate::wall_time::WallTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Open,
    Cleared,
    /// It was open when the daemon stopped.
    Interrupted,
}

/// History stores this as JSON, so a field that is added to it, or to a type within it, needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The daemon's start, and a count within that run.
    pub id: String,
    pub state: State,
    pub opened: WallTime,
    pub last_seen: WallTime,
    /// When it cleared, or was last known to be open.
    pub updated: WallTime,
    pub finding: Finding,
    /// The worst episode that has it.
    pub episode: Option<Episode>,
}

impl Record {
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn sample(id: &str) -> Self {
        let finding = r#"{"kind":"storm","severity":"warning","target":"'); DROP TABLE findings; --","episodes":0,"evidence":"",
            "advice":"","inferred":false,"start_ms":0,"duration_ms":0,"cleared":false}"#;
        let (at, finding) = (WallTime(0), serde_json::from_str(finding).unwrap());
        Self { id: id.into(), state: State::Open, opened: at, last_seen: at, updated: at, finding, episode: None }
    }

    pub fn of(entry: &Entry, started: WallTime) -> Self {
        let sighting = &entry.sighting;
        Self {
            id: format!("{:x}-{}", started.0, entry.id),
            state: if sighting.finding.cleared { State::Cleared } else { State::Open },
            opened: WallTime::of(sighting.since),
            last_seen: WallTime::of(sighting.seen),
            updated: WallTime::now(),
            finding: sighting.finding.clone(),
            episode: sighting.episode.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub since: WallTime,
    pub until: Option<WallTime>,
    pub open_only: bool,
    pub kinds: Vec<Kind>,
    pub severity: Option<Severity>,
    pub service: Option<String>,
    pub target: Option<String>,
    pub limit: usize,
}

impl Filter {
    pub const LARGEST_LIMIT: usize = 10_000;

    #[cfg(test)]
    pub const EVERYTHING: Self = Self {
        since: WallTime(0),
        until: None,
        open_only: false,
        kinds: Vec::new(),
        severity: None,
        service: None,
        target: None,
        limit: Self::LARGEST_LIMIT,
    };

    pub fn test(&self) -> impl Fn(&Record) -> bool {
        let fits = crate::silence::selector(&self.service, &self.target);
        move |record| {
            let (finding, is_open) = (&record.finding, record.state == State::Open);
            (is_open || (!self.open_only && record.updated >= self.since))
                && (self.kinds.is_empty() || self.kinds.contains(&finding.kind))
                && Some(finding.severity) >= self.severity
                && self.until.is_none_or(|until| record.opened <= until)
                && fits(finding.service.as_deref(), &finding.target)
        }
    }
}
