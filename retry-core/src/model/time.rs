//! Moments and lengths of time, in nanoseconds. Arithmetic saturates: clocks of different CPUs and damaged recordings
//! may give any value.

use std::fmt;
use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A moment on the monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub u64);

/// A length of time, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub u64);

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self(0);

    /// So many microseconds, or the longest span if they do not fit.
    pub const fn micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1_000))
    }

    /// So many milliseconds, or the longest span if they do not fit.
    pub const fn millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    /// So many seconds, or the longest span if they do not fit.
    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1_000_000_000))
    }

    /// In seconds, with the fraction.
    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }

    /// To the microsecond, which is as much as a report can honestly claim.
    pub fn as_millis(self) -> f64 {
        (self.0 / 1_000) as f64 / 1e3
    }

    /// From milliseconds with a fraction. A negative number or NaN gives zero.
    pub fn from_millis(millis: f64) -> Self {
        Self((millis * 1e6) as u64)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0)
    }
}

/// `500ms` in a config file, and nanoseconds in a recording.
impl Serialize for Span {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match out.is_human_readable() {
            true => out.collect_str(&humantime::format_duration((*self).into())),
            false => out.serialize_u64(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        if !input.is_human_readable() {
            return u64::deserialize(input).map(Self);
        }
        let duration = String::deserialize(input).ok().and_then(|text| humantime::parse_duration(&text).ok());
        duration
            .map(Self::from)
            .ok_or_else(|| de::Error::custom(r#"expected a time in quotes with its unit, such as "500ms" or "15m""#))
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Span {
    type Output = Self;
    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<u64> for Span {
    type Output = Self;
    fn div(self, parts: u64) -> Self {
        Self(self.0 / parts.max(1))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.as_seconds();
        let (value, unit) = match seconds {
            0.0 => (0.0, "s"),
            ..0.000_999_5 => (seconds * 1e6, "µs"),
            ..0.999_5 => (seconds * 1e3, "ms"),
            ..120.0 => (seconds, "s"),
            ..7200.0 => (seconds / 60.0, "min"),
            _ => (seconds / 3600.0, "h"),
        };
        let number = if value < 9.95 { format!("{value:.1}") } else { format!("{value:.0}") };
        write!(out, "{} {unit}", number.trim_end_matches(".0"))
    }
}

/// Makes room in a full table, which must not be empty.
pub(crate) fn evict_oldest_quarter<K, V>(table: &mut HashMap<K, V>, time_of: impl Fn(&V) -> Time) {
    let mut times: Vec<_> = table.values().map(&time_of).collect();
    let cutoff = *times.select_nth_unstable(table.len() / 4).1;
    table.retain(|_, entry| time_of(entry) > cutoff);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_naturally() {
        let spans = [Span(400), Span::micros(1500), Span::micros(999_900), Span::millis(7004), Span::seconds(900)];
        assert_eq!(spans.map(|span| span.to_string()), ["0.4 µs", "1.5 ms", "1 s", "7 s", "15 min"]);
        assert_eq!([Span::seconds(9000), Span::millis(9950)].map(|span| span.to_string()), ["2.5 h", "10 s"]);
    }

    #[test]
    fn the_oldest_quarter_ends_at_its_place() {
        let mut table: HashMap<_, _> = (10..18).map(|at| (at, Time(at))).collect();
        evict_oldest_quarter(&mut table, |&at| at);
        assert_eq!((table.len(), table.keys().min()), (5, Some(&13)));
    }
}
