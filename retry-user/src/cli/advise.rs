//! `retryscope advise`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use retry_core::overview::Focus;
use retry_core::reporting::{Detail, Policy};
use serde_json::json;

use super::daemon_flags::DaemonFlags;
use super::values;
use crate::advice::inputs::{Given, Inputs};
use crate::advice::settings::Product;
use crate::advice::{self, text};
use crate::control::{self, Question};
use crate::output::{self, json, records};
use crate::printable::Escaped;
use crate::store::history::{History, Period};

const MOST_NAMED: usize = 10;
const INCIDENTS_SEARCHED: usize = 500;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    daemon: DaemonFlags,
    /// The attempts a second that it can serve, where that was not seen
    #[arg(long, value_name = "N", value_parser = rate)]
    capacity: Option<f64>,
    /// Its calls a second, in place of those that were seen
    #[arg(long, value_name = "N", value_parser = rate)]
    load: Option<f64>,
    /// How long its callers wait for an answer, in place of what was seen
    #[arg(long, value_name = "T", value_parser = values::duration, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    /// How long it stalls
    #[arg(long, value_name = "T", default_value = "10s", value_parser = values::duration, allow_hyphen_values = true)]
    outage: Duration,
    /// Give the setting for only this one
    #[arg(long = "for", value_name = "PRODUCT")]
    product: Option<Product>,
    /// Also write the result as JSON; `-` is stdout, and the text then goes to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Its address as reports give it, or the service that listens there
    target: String,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.trim_end_matches("/s").parse().ok().filter(|it| (0.001..=1e9).contains(it));
    rate.ok_or("give a number from 0.001 to 1000000000, such as 300")
}

/// Those on the one target that has this name.
fn policies_on<'a>(name: &str, all: &[&'a Policy]) -> Result<Vec<&'a Policy>> {
    let is_named =
        |it: &Policy| it.server.as_deref().is_some_and(|it| it == name || it.strip_suffix(".service") == Some(name));
    let found: Vec<_> = all.iter().copied().filter(|it| it.target == name || is_named(it)).collect();
    let targets = |policies: &[&Policy]| {
        let all: BTreeSet<_> = policies.iter().map(|it| it.target.clone()).collect();
        all.into_iter().take(MOST_NAMED).collect::<Vec<_>>()
    };
    match (targets(&found), targets(all)) {
        (own, _) if own.len() == 1 => Ok(found),
        (own, _) if !own.is_empty() => bail!("{name} listens at {}; give one of those", own.join(" and ")),
        (_, others) if others.is_empty() => {
            bail!("no call has met a failure yet, so no policy is known; ask again after one has")
        }
        (_, others) => {
            let named = |target: &String| {
                let server = all.iter().filter(|it| it.target == *target).find_map(|it| it.server.as_ref());
                server.map_or(target.clone(), |server| format!("{target} ({server})"))
            };
            let others: Vec<_> = others.iter().map(named).collect();
            bail!("no policy is known on a target named {name}; try {}", Escaped(&others.join(", ")))
        }
    }
}

pub fn run(options: Options) -> Result<u8> {
    let (daemon, mut json_file) = (&options.daemon, options.daemon.output("--json", &options.json)?);
    let known = daemon.ask_or_read(&Question::Policies, |folder, _| History::query(folder, History::policies))?;
    let policies = policies_on(&options.target, &known.records.iter().map(|it| &it.policy).collect::<Vec<_>>())?;
    let Policy { target, scope, server, .. } = policies[0];
    let period = Period { limit: INCIDENTS_SEARCHED, ..Period::default() };
    let incidents = daemon.incidents(&period)?;
    let incident = incidents.records.iter().find(|incident| incident.root.target == *target);
    let question = Question::Detail(Focus::Target(target.clone(), scope.clone()));
    let detail = daemon.socket().and_then(|socket| control::ask::<Option<Detail>>(&socket, &question).ok()?);
    let live = if let Some(Detail::Target(summary, _)) = &detail { Some(&summary.totals) } else { None };

    let (timeout_s, outage_s) = (options.timeout.map(|it| it.as_secs_f64().max(0.001)), options.outage.as_secs_f64());
    let given = Given { load: options.load, capacity: options.capacity, timeout_s, outage_s };
    let inputs = Inputs::gather(live, &policies, incident, &given)?;
    let (forecasts, products) =
        (advice::forecasts(&inputs), options.product.map_or(Product::ALL.to_vec(), |it| vec![it]));
    let name = server.as_ref().map_or(target.clone(), |server| format!("{server} ({target})"));
    let mut report = String::new();
    records::remarks(
        &mut report,
        &control::Listing::<()> { problems: known.problems.clone(), ..Default::default() },
        false,
    );
    output::beside(json_file.as_ref(), &(report + &text::render(&name, &inputs, &forecasts, &products)))?;
    let settings: serde_json::Map<_, _> =
        products.iter().map(|it| (it.name().to_lowercase(), it.setting(&inputs).into())).collect();
    let document = json!({
        "schema": json::SCHEMA,
        "target": target,
        "service": server,
        "problems": known.problems,
        "recovers": forecasts[0].recovers,
        "inputs": inputs,
        "forecasts": forecasts,
        "settings": settings,
    });
    json_file.as_mut().map(|file| json::write_value(&document, file)).transpose()?;
    Ok(0)
}
