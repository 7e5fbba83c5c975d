//! The advice, for people.

use std::fmt::Write;

use retry_core::Span;
use retry_core::queue_model::{BUDGET, LOWER_CAP, Remedy};
use retry_core::wording::{number, rate, rate_of, times};

use super::inputs::Inputs;
use super::settings::Product;
use super::{AtCapacity, Forecast};
use crate::output::style::{BOLD, DIM, paragraph};
use crate::output::table::{self, Align};
use crate::printable::Escaped;

fn seconds(length: f64) -> Span {
    Span::from_millis(if length >= 1.0 { length.round() } else { length } * 1e3)
}

fn name(remedy: Remedy) -> String {
    match remedy {
        Remedy::LowerCap => format!("a cap of {LOWER_CAP} in each layer"),
        Remedy::OneLayer => "one retrying layer".to_owned(),
        Remedy::Budget => format!("a budget of {}%", BUDGET * 100.0),
        Remedy::Shedding => "shedding at the target".to_owned(),
        _ => "today's policy".to_owned(),
    }
}

fn range(values: impl Iterator<Item = String>) -> String {
    let mut values: Vec<_> = values.collect();
    values.dedup();
    values.join(" to ")
}

fn row(forecast: &Forecast) -> [String; 5] {
    let best_first = |text: fn(&AtCapacity) -> String| range(forecast.at_capacity.iter().rev().map(text));
    [
        name(forecast.policy),
        times(forecast.amplification),
        range(forecast.at_capacity.iter().map(|it| rate(it.highest_load_per_s))),
        best_first(|it| it.outcome.recovers_after_s.map_or("never".into(), |it| seconds(it).to_string())),
        best_first(|it| it.outcome.calls_lost.map_or("all".into(), |it| number(it.round() as u64))),
    ]
}

pub fn render(target: &str, inputs: &Inputs, forecasts: &[Forecast], products: &[Product]) -> String {
    let verdict = match (forecasts[0].recovers, &inputs.capacities_per_s[..]) {
        (Some(true), _) => "recovers".to_owned(),
        (Some(false), &[_, guess]) => format!("stays down, even if it can serve {}", rate(guess)),
        (Some(false), _) => "stays down".to_owned(),
        (None, _) => "may stay down".to_owned(),
    };
    let mut out =
        format!("{BOLD}After a stall of {}, {} {verdict}.{BOLD:#}\n", seconds(inputs.outage_s), Escaped(target));
    let capacity = range(inputs.capacities_per_s.iter().map(|&it| rate(it)));
    let surge =
        (inputs.surge > 1.0).then(|| format!("In its last incident, calls rose to {} that.", times(inputs.surge)));
    let load = format!(
        "It gets {}, and can serve {capacity}. {}",
        rate_of(inputs.load_per_s, "calls"),
        surge.unwrap_or_default()
    );
    let callers = inputs.callers.iter().map(|it| {
        let layers: Vec<_> = it.layers.iter().map(|&attempts| number(attempts)).collect();
        let attempts =
            if it.layers == [1] { "1 attempt".to_owned() } else { format!("{} attempts", layers.join(" × ")) };
        format!(
            "{} makes {:.0}% of the calls, with {attempts} and a time-out of {}.",
            it.service,
            it.share * 100.0,
            Span::from_millis(it.timeout_s * 1e3)
        )
    });
    let lines = [load].into_iter().chain(callers).chain(inputs.assumptions.iter().cloned());
    lines.for_each(|line| paragraph(&mut out, "  ", &Escaped(line.trim_end()).to_string()));
    out.push('\n');
    let titles = ["with", "amplification", "highest load that recovers", "time to recover", "calls lost"];
    let columns = titles.map(|title| (title, if title == "with" { Align::Left } else { Align::Right }));
    table::draw(&mut out, columns, &forecasts.iter().map(row).collect::<Vec<_>>());
    let advice = match forecasts.iter().find(|it| it.recovers == Some(true)).map(|it| it.policy) {
        Some(Remedy::Today) => {
            "At this load it recovers with no change. These settings would keep it safe at a higher one.".to_owned()
        }
        Some(remedy) => format!(
            "The least change with which it recovers is {}. The settings below add a margin to that. Use them in one layer, and turn off the retries of the others.",
            name(remedy)
        ),
        None => "No policy is sure to be enough: it needs more capacity, or less load. These settings still help."
            .to_owned(),
    };
    out.push('\n');
    paragraph(&mut out, "", &advice);
    products
        .iter()
        .for_each(|product| _ = writeln!(out, "\n{DIM}{}:{DIM:#}\n{}", product.name(), product.setting(inputs)));
    out
}
