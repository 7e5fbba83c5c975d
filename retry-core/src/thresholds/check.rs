//! Ranges of settings. They are checked as they are read, so that an error can name its line.

use serde::de::{Deserialize, Deserializer, Error};

use super::LATEST_FAILOVER;
use crate::model::Span;

fn within<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
    is_good: fn(&T) -> bool,
    wanted: &str,
) -> Result<T, D::Error> {
    Some(T::deserialize(input)?).filter(is_good).ok_or_else(|| Error::custom(format_args!("expected {wanted}")))
}

pub fn amount<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    within(input, |amount| (0.0..1e12).contains(amount), "a number of 0 or more")
}

pub fn factor<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    within(input, |factor| (1.0..1e12).contains(factor), "a number of 1 or more")
}

pub fn share<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    within(input, |share| (0.0..=1.0).contains(share), "a share from 0 to 1, such as 0.2")
}

pub fn count<'de, D: Deserializer<'de>, T: Deserialize<'de> + PartialOrd + From<u8>>(input: D) -> Result<T, D::Error> {
    within(input, |count| *count >= T::from(1), "a whole number of 1 or more")
}

pub fn table_size<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    within(input, |size| (1..=1_000_000).contains(size), "a whole number from 1 to 1000000")
}

/// As many as each loop or target keeps.
pub fn window<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    within(input, |size| (1..=120).contains(size), "a whole number from 1 to 120")
}

pub fn time<'de, D: Deserializer<'de>>(input: D) -> Result<Span, D::Error> {
    within(input, |&span| span > Span::ZERO, "a time above zero")
}

pub fn failover_time<'de, D: Deserializer<'de>>(input: D) -> Result<Span, D::Error> {
    within(input, |&span| span <= LATEST_FAILOVER, "50ms at most, since later successes are only counted")
}

pub fn statuses<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u16>, D::Error> {
    within(
        input,
        |all: &Vec<u16>| all.len() <= 200 && all.iter().all(|one| (400..600).contains(one)),
        "at most 200 HTTP statuses, from 400 to 599",
    )
}
