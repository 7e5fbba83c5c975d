//! A finding as the daemon keeps it, and the filters that choose among them.

use std::time::{Duration, SystemTime};

use retry_core::judge::{Finding, Kind, Severity};
use retry_core::reporting::Entry;
use retry_core::reporting::Episode;
use retry_core::{Glob, TargetPattern, Time};
use serde::{Deserialize, Serialize};

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WallTime(pub i64);

impl WallTime {
    pub fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
    }

    pub fn of(time: Time) -> Self {
        Self(Self::now().0 - (retry_probes::host::now() - time).as_millis() as i64)
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    /// `2026-12-25T09:30:00Z`
    pub fn text(self) -> String {
        const YEAR_9999: i64 = 253_402_300_799_000;
        humantime::format_rfc3339_seconds(
            SystemTime::UNIX_EPOCH + Duration::from_millis(self.0.clamp(0, YEAR_9999) as u64),
        )
        .to_string()
    }
}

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
        open_only: false,
        kinds: Vec::new(),
        severity: None,
        service: None,
        target: None,
        limit: Self::LARGEST_LIMIT,
    };

    pub fn test(&self) -> impl Fn(&Record) -> bool {
        let service = self.service.clone().map(Glob::from);
        let target = self
            .target
            .clone()
            .map(|text| TargetPattern::try_from(text.clone()).unwrap_or(TargetPattern::Text(text.into())));
        move |record| {
            let (finding, is_open) = (&record.finding, record.state == State::Open);
            (is_open || (!self.open_only && record.updated >= self.since))
                && (self.kinds.is_empty() || self.kinds.contains(&finding.kind))
                && Some(finding.severity) >= self.severity
                && service
                    .as_ref()
                    .is_none_or(|glob| glob.matches_service(finding.service.as_deref().unwrap_or_default()))
                && target.as_ref().is_none_or(|pattern| pattern.matches_text(&finding.target))
        }
    }
}
