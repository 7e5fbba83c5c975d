//! What an outage would do to a target, under its callers' policies and under better ones.
//!
//! The target works through one queue in order, and does the work of requests whose callers have gone. It stalls once.
//! Calls arrive at an even rate whatever becomes of earlier ones. Rates are a second, and times are in seconds.

use serde::Serialize;

/// The retries that a budget allows, as a share of first attempts.
pub const BUDGET: f64 = 0.1;
/// The attempts that [`Remedy::LowerCap`] leaves each layer.
pub const LOWER_CAP: u64 = 2;
/// A loop with more attempts is modelled as if it had this many.
const MOST_ATTEMPTS: usize = 200;
const MOST_STEPS: f64 = 6000.0;
/// Calls that go on for longer are not followed to their end.
const LONGEST_CALL: f64 = 300.0;

/// One service's calls on the target.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Flow {
    /// Its name.
    pub service: String,
    /// Its share of the calls.
    pub share: f64,
    /// The attempts of each layer for one call, from the outermost. The service's own are the last.
    pub layers: Vec<u64>,
    /// How long an attempt waits for its answer.
    pub timeout_s: f64,
    /// The waits before its first retries. Later ones are as long as the last.
    pub waits_s: Vec<f64>,
}

/// A target, its callers and an outage.
#[derive(Clone, Debug, PartialEq)]
pub struct Situation {
    /// The calls while it is healthy.
    pub load: f64,
    /// By how much they rise once calls fail, as when users reload.
    pub surge: f64,
    /// The attempts that it can serve.
    pub capacity: f64,
    /// How long it stalls.
    pub outage_s: f64,
    /// Who calls it.
    pub flows: Vec<Flow>,
}

/// A way to run the callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Remedy {
    /// As they were seen.
    Today,
    /// No layer makes more than [`LOWER_CAP`] attempts.
    LowerCap,
    /// Only the innermost layer that retries goes on doing so.
    OneLayer,
    /// Retries are held to [`BUDGET`].
    Budget,
    /// The target refuses at once what would wait for more than half of the time-out.
    Shedding,
}

/// What comes of the outage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// From the end of the stall until attempts are served in time again. None if it stays down.
    pub recovers_after_s: Option<f64>,
    /// Those that used up their attempts. None if that has no end.
    pub calls_lost: Option<f64>,
}

impl Remedy {
    /// From the least change to the most.
    pub const ALL: [Self; 5] = [Self::Today, Self::LowerCap, Self::OneLayer, Self::Budget, Self::Shedding];

    fn layers(self, flow: &Flow) -> Vec<u64> {
        match self {
            Self::LowerCap => flow.layers.iter().map(|&it| it.min(LOWER_CAP)).collect(),
            Self::OneLayer if flow.layers.last() > Some(&1) => Vec::from_iter(flow.layers.last().copied()),
            Self::OneLayer => vec![flow.layers.iter().copied().rfind(|&it| it > 1).unwrap_or(1), 1],
            _ => flow.layers.clone(),
        }
    }

    /// The wait after each attempt but the last. Those of outer layers are not known.
    fn waits(self, flow: &Flow) -> Vec<f64> {
        let layers = self.layers(flow);
        let (own, all) =
            (layers.last().map_or(1, |&it| it.max(1)), layers.iter().fold(1, |all: u64, &it| all.saturating_mul(it)));
        let wait = |attempt: u64| match attempt % own {
            0 => 0.0,
            within => flow.waits_s.get(within as usize - 1).or(flow.waits_s.last()).copied().unwrap_or(0.0),
        };
        (1..all).take(MOST_ATTEMPTS - 1).map(wait).collect()
    }
}

/// How long a backlog lasts while every attempt behind it times out. None if it only grows.
pub(crate) fn time_to_drain(backlog: f64, offered: f64, capacity: f64) -> Option<f64> {
    if backlog > 0.0 { (offered < capacity).then(|| backlog / (capacity - offered)) } else { Some(0.0) }
}

/// One flow's retries that are on their way, by their step and their number.
struct Pending {
    waits: Vec<f64>,
    due: Vec<Vec<f64>>,
}

impl Situation {
    /// The attempts for one call while all of them fail.
    pub fn amplification(&self, remedy: Remedy) -> f64 {
        let of = |flow: &Flow| flow.share * remedy.layers(flow).iter().map(|&it| it as f64).product::<f64>();
        let all = self.flows.iter().map(of).sum::<f64>();
        if remedy == Remedy::Budget { all.min(1.0 + BUDGET) } else { all }
    }

    /// The most calls from which it recovers, to within 1%.
    pub fn highest_load(&self, remedy: Remedy) -> f64 {
        // It recovers from any outage below the first, and could not keep up when healthy above the second.
        let (mut low, mut high) = (self.capacity / self.amplification(remedy) / self.surge, self.capacity);
        while high > low * 1.01 {
            let load = (low * high).sqrt();
            *if (Self { load, ..self.clone() }).outcome(remedy).recovers_after_s.is_some() {
                &mut low
            } else {
                &mut high
            } = load;
        }
        low
    }

    /// Follows the queue through the stall, until it is served in time again or its course is plain.
    pub fn outcome(&self, remedy: Remedy) -> Outcome {
        let stays_down = Outcome { recovers_after_s: None, calls_lost: None };
        let timeout = self.flows.iter().map(|flow| flow.timeout_s).fold(f64::INFINITY, f64::min);
        let span =
            |flow: &Flow| remedy.waits(flow).iter().map(|wait| wait + flow.timeout_s).sum::<f64>() + flow.timeout_s;
        let length = self.outage_s + 3.0 * self.flows.iter().map(span).fold(0.0, f64::max).min(LONGEST_CALL);
        let step = (timeout / 20.0).max(length / MOST_STEPS);
        if self.load >= self.capacity || self.flows.is_empty() {
            return stays_down;
        }
        let steps = (length / step) as usize;
        let pending = |waits: Vec<f64>| Pending { due: vec![vec![0.0; waits.len() + 1]; steps], waits };
        let mut pending: Vec<_> = self.flows.iter().map(|flow| pending(remedy.waits(flow))).collect();
        let (mut queue, mut lost, mut last_failure, mut is_losing) = (0.0, 0.0, 0.0, false);
        for at in 0..steps {
            let (now, calls) = (at as f64 * step, self.load * step * if is_losing { self.surge } else { 1.0 });
            self.flows.iter().zip(&mut pending).for_each(|(flow, it)| it.due[at][0] = calls * flow.share);
            let offered: f64 = pending.iter().flat_map(|it| &it.due[at]).sum();
            let served = if now < self.outage_s { 0.0 } else { self.capacity * step };
            let room = if remedy == Remedy::Shedding {
                (self.capacity * timeout / 2.0 - queue + served).max(0.0)
            } else {
                offered
            };
            let (accepted, latency) =
                ((room / offered).min(1.0), (self.outage_s - now).max(0.0) + queue / self.capacity);
            queue = (queue + offered * accepted - served).max(0.0);
            let lost_before = lost;
            for (flow, Pending { waits, due }) in self.flows.iter().zip(&mut pending) {
                let late = if latency > flow.timeout_s { accepted } else { 0.0 };
                let failing = due[at][..waits.len()].iter().sum::<f64>() * late;
                let allowed = if remedy == Remedy::Budget { (BUDGET * due[at][0] / failing).min(1.0) } else { 1.0 };
                for (number, (share, after)) in
                    (0..=waits.len()).flat_map(|it| [(it, (late, flow.timeout_s)), (it, (1.0 - accepted, 0.0))])
                {
                    let failed = due[at][number] * share;
                    let retried = if number < waits.len() { failed * allowed } else { 0.0 };
                    let next = at + (((after + waits.get(number).unwrap_or(&0.0)) / step).round() as usize).max(1);
                    due.get_mut(next).and_then(|it| it.get_mut(number + 1)).into_iter().for_each(|it| *it += retried);
                    lost += failed - retried;
                    last_failure = if failed > calls / 1000.0 { now } else { last_failure };
                }
            }
            is_losing = lost - lost_before > calls / 2.0;
        }
        let backlog = queue - self.capacity * timeout;
        let offered = self.load * self.surge * self.amplification(remedy);
        let Some(drains_in) = time_to_drain(backlog, offered, self.capacity) else { return stays_down };
        Outcome {
            recovers_after_s: Some((last_failure + drains_in - self.outage_s).max(0.0)),
            calls_lost: Some(lost + drains_in * self.load * self.surge),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example of Bronson et al. (HotOS 2021): 300/s, one retry after 1 s, and an outage of 10 s.
    fn example(load: f64, layers: &[u64]) -> Situation {
        let flow =
            Flow { service: "web".into(), share: 1.0, layers: layers.to_vec(), timeout_s: 1.0, waits_s: Vec::new() };
        Situation { load, surge: 1.0, capacity: 300.0, outage_s: 10.0, flows: vec![flow] }
    }

    #[track_caller]
    fn assert_near(value: Option<f64>, wanted: f64) {
        assert!(value.is_some_and(|it| (it / wanted - 1.0).abs() < 0.05), "{value:?} is not {wanted}");
    }

    #[test]
    fn one_retry_halves_the_load_that_recovers() {
        assert_eq!(example(280.0, &[2]).outcome(Remedy::Today).recovers_after_s, None);
        assert_near(Some(example(280.0, &[2]).highest_load(Remedy::Today)), 150.0);
        // 19 s of calls are queued, of which 300 may stay, and 100 a second are worked off.
        let outcome = example(100.0, &[2]).outcome(Remedy::Today);
        assert_near(outcome.recovers_after_s, 16.0);
        assert_near(outcome.calls_lost, 2500.0);
    }

    #[test]
    fn each_remedy_has_its_amplification_and_the_load_that_goes_with_it() {
        let situation = example(100.0, &[2, 3, 3]);
        assert_eq!(Remedy::ALL.map(|it| situation.amplification(it)), [18.0, 8.0, 3.0, 1.1, 18.0]);
        assert_eq!(
            Remedy::ALL.map(|it| situation.outcome(it).recovers_after_s.is_some()),
            [false, false, false, true, true]
        );
        assert_near(Some(situation.highest_load(Remedy::OneLayer)), 100.0);
        assert_near(Some(situation.highest_load(Remedy::Budget)), 300.0 / 1.1);
        assert_near(Some(situation.highest_load(Remedy::Shedding)), 300.0);
    }

    #[test]
    fn a_blip_loses_nothing_and_users_who_reload_can_keep_it_down() {
        let blip = Situation { outage_s: 0.5, ..example(250.0, &[3]) }.outcome(Remedy::Today);
        assert_eq!((blip.recovers_after_s, blip.calls_lost), (Some(0.0), Some(0.0)));
        assert_eq!(Situation { surge: 1.6, ..example(100.0, &[2]) }.outcome(Remedy::Today).recovers_after_s, None);
    }
}
