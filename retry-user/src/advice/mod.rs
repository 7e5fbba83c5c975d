//! `advise`: puts what was measured of a target through the queue model.

pub mod inputs;
pub mod settings;
pub mod text;

use retry_core::queue_model::{Outcome, Remedy, Situation};
use serde::Serialize;

use self::inputs::Inputs;

/// Where the capacity is a range, each figure is given for both of its ends.
#[derive(Serialize)]
pub struct Forecast {
    pub policy: Remedy,
    pub amplification: f64,
    /// None if that depends on the capacity.
    pub recovers: Option<bool>,
    pub at_capacity: Vec<AtCapacity>,
}

#[derive(Serialize)]
pub struct AtCapacity {
    pub capacity_per_s: f64,
    pub highest_load_per_s: f64,
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// Today's policy first. A remedy that would change nothing is left out.
pub fn forecasts(inputs: &Inputs) -> Vec<Forecast> {
    let situations: Vec<_> = inputs.capacities_per_s.iter().map(|&capacity| inputs.situation(capacity)).collect();
    let amplification = |remedy| situations[0].amplification(remedy);
    let is_other = |remedy: &Remedy| {
        matches!(remedy, Remedy::Today | Remedy::Shedding) || amplification(*remedy) < amplification(Remedy::Today)
    };
    let forecast = |policy| {
        let at = |it: &Situation| AtCapacity {
            capacity_per_s: it.capacity,
            highest_load_per_s: it.highest_load(policy),
            outcome: it.outcome(policy),
        };
        let at_capacity: Vec<_> = situations.iter().map(at).collect();
        let recovering = at_capacity.iter().filter(|it| it.outcome.recovers_after_s.is_some()).count();
        let recovers = (recovering % at_capacity.len() == 0).then_some(recovering > 0);
        Forecast { policy, amplification: amplification(policy), recovers, at_capacity }
    };
    Remedy::ALL.into_iter().filter(is_other).map(forecast).collect()
}
