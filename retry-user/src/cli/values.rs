//! Values that several commands' flags take.

use std::fmt::Display;
use std::sync::Once;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::ensure;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use retry_core::TargetPattern;

use crate::output::to_stderr;
use crate::store::history::Filter;
use crate::wall_time::WallTime;

#[derive(clap::Args)]
pub struct PeriodFlags {
    /// Leave out what had ended by then: a time ago, such as 30m or 2d, or one such as 2026-12-25T09:30:00Z
    #[arg(long, value_name = "T", value_parser = moment, allow_hyphen_values = true)]
    since: Option<WallTime>,
    /// Leave out what began after then
    #[arg(long, value_name = "T", value_parser = moment, allow_hyphen_values = true)]
    until: Option<WallTime>,
}

impl PeriodFlags {
    /// Times are printed in whole seconds, so the last second counts in full.
    pub fn bounds(&self) -> anyhow::Result<(WallTime, Option<WallTime>)> {
        let (since, until) = (self.since.unwrap_or_default(), self.until.map(|it| WallTime(it.0 / 1000 * 1000 + 999)));
        ensure!(until.is_none_or(|until| until >= since), "--until is before --since; swap them");
        Ok((since, until))
    }
}

/// A time ago, or one in UTC as reports print it.
pub fn moment(text: &str) -> Result<WallTime, &'static str> {
    let at = humantime::parse_rfc3339_weak(text).ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    let found = at.map(|it| WallTime(0).plus(it)).or_else(|| Some(WallTime::now().minus(duration(text).ok()?)));
    found.ok_or(
        "give a time above zero with its unit, such as 30m or 2d, or a time in UTC, such as 2026-12-25T09:30:00Z",
    )
}

pub fn target_pattern(text: &str) -> Result<String, <TargetPattern as TryFrom<String>>::Error> {
    TargetPattern::try_from(text.to_owned()).map(|_| text.to_owned())
}

pub fn limit() -> impl TypedValueParser<Value = u16> {
    clap::value_parser!(u16).range(1..=Filter::LARGEST_LIMIT as i64)
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    if text.trim_end().strip_suffix('M').is_some_and(|count| count.ends_with(|it: char| !it.is_alphabetic())) {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| to_stderr("retryscope: M stands for months; for minutes, write m\n"));
    }
    let duration = humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero());
    duration.ok_or("give a time above zero with its unit, such as 500ms, 30s or 5m")
}

/// One of `all`, by its name.
pub fn one_of<T: Copy + Display + Send + Sync>(all: &'static [T]) -> impl TypedValueParser<Value = T> {
    let named = |name: String| all.iter().copied().find(|it| it.to_string() == name).ok_or("no such value");
    PossibleValuesParser::new(all.iter().map(T::to_string)).try_map(named)
}
