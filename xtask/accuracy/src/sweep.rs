//! Turns a scenario file into its variants.
//!
//! Beside a [`Scenario`]'s own keys, a file may have:
//! - `[cases.NAME]` tables, each of which is laid over the rest in turn;
//! - a `[sweep]` table, which gives a list of values for each dotted key, and runs every combination for every case;
//! - `seeds`, for how many times each of those is run.

use anyhow::{Context, Result};
use serde::Deserialize;
use toml::{Table, Value};

use super::scenario::Scenario;

pub struct Variant {
    /// Its case, its swept values and its seed.
    pub name: String,
    pub seed: u64,
    pub scenario: Scenario,
}

#[derive(Deserialize)]
struct File {
    seeds: Option<u64>,
    #[serde(default)]
    cases: Table,
    #[serde(default)]
    sweep: Table,
    #[serde(flatten)]
    base: Table,
}

pub fn variants(text: &str) -> Result<Vec<Variant>> {
    let file: File = toml::from_str(text)?;
    let base = Value::Table(file.base);
    let mut drafts: Vec<_> = file.cases.iter().map(|(name, case)| (format!("{name} "), overlay(&base, case))).collect();
    if drafts.is_empty() {
        drafts.push((String::new(), base));
    }
    for (key, values) in &file.sweep {
        let values = values.as_array().with_context(|| format!("the sweep of {key} is not a list"))?;
        let vary = |(name, draft): &(String, Value), value: &Value| {
            (format!("{name}{} ", label(key, value)), overlay(draft, &nest(key, value)))
        };
        drafts = drafts.iter().flat_map(|draft| values.iter().map(move |value| vary(draft, value))).collect();
    }
    let mut variants = Vec::new();
    for (name, draft) in drafts {
        let scenario: Scenario = draft.try_into().with_context(|| format!("in the variant {name}"))?;
        for seed in 1..=file.seeds.unwrap_or(1) {
            let name = format!("{name}seed={seed}");
            // From the name, so that variants differ, and adding one changes no other.
            let seed = name.bytes().fold(0_u64, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
            variants.push(Variant { name, seed, scenario: scenario.clone() });
        }
    }
    Ok(variants)
}

fn label(key: &str, value: &Value) -> String {
    match value {
        Value::String(word) => word.clone(),
        _ => format!("{}={value}", key.rsplit('.').next().unwrap_or(key)).replace([' ', '"'], ""),
    }
}

fn nest(key: &str, value: &Value) -> Value {
    key.rsplit('.').fold(value.clone(), |inner, part| Table::from_iter([(part.into(), inner)]).into())
}

fn overlay(under: &Value, over: &Value) -> Value {
    let (Value::Table(under), Value::Table(changes)) = (under, over) else { return over.clone() };
    let mut merged = under.clone();
    for (key, change) in changes {
        merged.insert(key.clone(), under.get(key).map_or_else(|| change.clone(), |old| overlay(old, change)));
    }
    merged.into()
}
