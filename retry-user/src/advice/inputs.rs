//! What the model is given, and where each figure comes from.

use anyhow::{Context, Result};
use retry_core::incidents::Incident;
use retry_core::queue_model::{Flow, Situation};
use retry_core::report::TargetReport;
use retry_core::reporting::Policy;
use serde::Serialize;

/// It stands in where no attempt has timed out.
const ASSUMED_TIMEOUT_S: f64 = 1.0;
/// Where capacity was not seen, it is taken to lie between the best second and this many times that.
const MOST_HEADROOM: f64 = 5.0;
/// A smaller rise in an incident may be chance.
const LEAST_SURGE: f64 = 1.1;

/// What the user knows better.
pub struct Given {
    pub load: Option<f64>,
    pub capacity: Option<f64>,
    pub timeout_s: Option<f64>,
    pub outage_s: f64,
}

#[derive(Serialize)]
pub struct Inputs {
    pub load_per_s: f64,
    pub surge: f64,
    /// One, or the two ends of a range.
    pub capacities_per_s: Vec<f64>,
    pub outage_s: f64,
    pub callers: Vec<Flow>,
    /// What was not measured, and what stands in for it.
    pub assumptions: Vec<String>,
}

/// The median first attempts before an incident, and in it.
fn rates(incident: &Incident) -> Option<[f64; 2]> {
    let load = incident.load.as_ref()?;
    let median = |from: f64, to: i64| {
        let at = |place: usize| load.start_ms + load.step_ms * place as f64;
        let within = load
            .first_attempts
            .iter()
            .enumerate()
            .filter(|(place, _)| at(*place) >= from && at(place + 1) <= to as f64);
        let mut values: Vec<_> = within.map(|(_, value)| *value).collect();
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied().filter(|&it| it > 0.0)
    };
    Some([median(f64::MIN, incident.start_ms)?, median(incident.latest_start_ms() as f64, incident.last_seen_ms)?])
}

impl Inputs {
    /// `policies` are those on the target, and `incident` is the last with it as the root.
    pub fn gather(
        live: Option<&TargetReport>,
        policies: &[&Policy],
        incident: Option<&Incident>,
        given: &Given,
    ) -> Result<Self> {
        let (mut assumptions, seen) = (Vec::new(), live.and_then(|it| it.load.as_ref()));
        let measured = seen.and_then(|it| it.healthy_per_s).or(incident.and_then(rates).map(|[before, _]| before));
        let load_per_s = given.load.or(measured).context("its healthy load has not been seen; give it with --load")?;
        let callers = flows(live, policies, incident, given, &mut assumptions);
        let outer = |flow: &Flow| flow.share * flow.layers.iter().rev().skip(1).map(|&it| it as f64).product::<f64>();
        let rise =
            incident.and_then(rates).map(|[before, during]| during / before / callers.iter().map(outer).sum::<f64>());
        let best = seen.map_or(0.0, |it| it.peak_goodput_per_s).max(load_per_s * 1.1);
        let capacity = given.capacity.or(live.and_then(|it| it.forecast.as_ref()?.capacity_per_s));
        if capacity.is_none() {
            assumptions.push(format!(
                "Its capacity was not seen, so figures range from its best second to {MOST_HEADROOM} times that. Pass --capacity to set it."
            ));
        }
        let capacities_per_s = capacity.map_or(vec![best, best * MOST_HEADROOM], |it| vec![it]);
        let surge = rise.filter(|&it| it >= LEAST_SURGE).unwrap_or(1.0);
        Ok(Self { load_per_s, surge, capacities_per_s, outage_s: given.outage_s, callers, assumptions })
    }

    pub fn situation(&self, capacity: f64) -> Situation {
        Situation {
            load: self.load_per_s,
            surge: self.surge,
            capacity,
            outage_s: self.outage_s,
            flows: self.callers.clone(),
        }
    }
}

fn flows(
    live: Option<&TargetReport>,
    policies: &[&Policy],
    incident: Option<&Incident>,
    given: &Given,
    assumptions: &mut Vec<String>,
) -> Vec<Flow> {
    let seen =
        live.iter().flat_map(|it| &it.callers).map(|it| (&it.service, it.attempts.saturating_sub(it.retries) as f64));
    let mut calls: Vec<_> = seen.filter(|(_, calls)| *calls > 0.0).collect();
    if calls.is_empty() {
        calls = policies.iter().map(|policy| (&policy.service, 1.0)).collect();
        assumptions.extend(
            (calls.len() > 1).then(|| "Its callers' shares were not seen, and are taken to be equal.".to_owned()),
        );
    }
    let total: f64 = calls.iter().map(|(_, calls)| calls).sum();
    let flow = |(service, calls): (&String, f64)| {
        let policy = policies.iter().find(|policy| policy.service == *service);
        let path =
            incident.map(|it| &it.path[..]).and_then(<[_]>::split_last).filter(|(last, _)| last.service == *service);
        let outer =
            path.into_iter().flat_map(|(_, outer)| outer).filter_map(|layer| layer.attempts).filter(|&it| it > 1);
        let timeout_s = given.timeout_s.or(policy.and_then(|it| it.timeout_ms).map(|ms| ms.max(1.0) / 1e3));
        let is_shared = policy.is_some_and(|it| it.shared);
        let doubts = [
            (policy.is_none(), "has shown no policy there, and is taken not to retry"),
            (is_shared, "reconnects once for all of its calls, and is taken not to retry each"),
            (
                !is_shared && policy.is_some_and(|it| it.at_least),
                "has shown no cap, so it may make more attempts than this",
            ),
            (timeout_s.is_none(), "has shown no time-out, so 1 s is a guess. Pass --timeout to set it"),
        ];
        assumptions.extend(doubts.into_iter().filter(|it| it.0).map(|(_, doubt)| format!("{service} {doubt}.")));
        Flow {
            service: service.clone(),
            share: calls / total,
            layers: outer.chain([policy.filter(|_| !is_shared).map_or(1, |it| it.attempts.max(1))]).collect(),
            timeout_s: timeout_s.unwrap_or(ASSUMED_TIMEOUT_S),
            waits_s: policy
                .and_then(|it| it.delay.as_ref())
                .iter()
                .flat_map(|it| &it.first_ms)
                .map(|ms| ms / 1e3)
                .collect(),
        }
    };
    calls.into_iter().map(flow).collect()
}
