//! Values that several commands' flags take.

use std::fmt::Display;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero());
    duration.ok_or("give a time above zero with its unit, such as 500ms, 30s or 5m")
}

/// One of `all`, by its name.
pub fn one_of<T: Copy + Display + Send + Sync>(all: &'static [T]) -> impl TypedValueParser<Value = T> {
    let named = |name: String| all.iter().copied().find(|it| it.to_string() == name).ok_or("no such value");
    PossibleValuesParser::new(all.iter().map(T::to_string)).try_map(named)
}
