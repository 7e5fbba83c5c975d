//! The time of day, as the history keeps it.

use std::time::{Duration, SystemTime};

use retry_core::Time;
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

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)))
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
