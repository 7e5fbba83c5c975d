//! The rules about all the attempts on one target.

use std::collections::BTreeSet;

use retry_core::{Failure, Span, Time};

use super::{Attempts, Margin, Rule};
use crate::history::TrueAttempt;

#[derive(Clone, Default)]
struct Second {
    first_attempts: f64,
    retries: f64,
    successes: f64,
    failures: f64,
    /// Failures that say that the target is overloaded.
    overloads: f64,
    abandoned_retries: f64,
    loops: BTreeSet<u64>,
}

pub fn rules(attempts: &Attempts, fault_at: Time, margin: Margin) -> Vec<Rule> {
    let seconds = tally(attempts, margin);
    let storms: Vec<_> = seconds.windows(margin.pick(4, 2)).filter(|run| is_storm(run, margin)).collect();
    let abandons = |run: &[Second]| sum(run, |second| second.abandoned_retries) >= margin.pick(3.0, 1.0);
    let healthy = &seconds[..second_of(fault_at).min(seconds.len())];
    vec![
        Rule::warning("storm", !storms.is_empty()),
        Rule::warning("metastable_risk", is_metastable(&seconds, healthy, margin)),
        Rule::warning("herd", is_herd(attempts, margin)),
        Rule::note("abandoned_call", abandons(&seconds)),
        Rule::warning("abandoned_call", storms.into_iter().any(abandons)),
    ]
}

fn second_of(time: Time) -> usize {
    (time - Time(0)).as_seconds() as usize
}

fn sum(seconds: &[Second], part: impl Fn(&Second) -> f64) -> f64 {
    seconds.iter().map(part).sum()
}

fn tally(attempts: &Attempts, margin: Margin) -> Vec<Second> {
    let last = attempts.iter().map(|attempt| second_of(attempt.attempt.end)).max().unwrap_or(0);
    let mut seconds = vec![Second::default(); last + 1];
    for TrueAttempt { attempt, purpose, .. } in attempts {
        let second = &mut seconds[second_of(attempt.end)];
        *if attempt.failure.is_some() { &mut second.failures } else { &mut second.successes } += 1.0;
        second.overloads += f64::from(matches!(attempt.failure, Some(Failure::Timeout | Failure::Http(429 | 503))));
        if !purpose.is_retry {
            second.first_attempts += 1.0;
            continue;
        }
        second.retries += 1.0;
        // One user's calls, one after another, may be taken for one loop or for many.
        second.loops.insert(margin.pick(purpose.user, purpose.episode));
        let grace = margin.pick(Span::millis(50), Span::ZERO);
        second.abandoned_retries += f64::from(purpose.abandoned_at.is_some_and(|at| attempt.start >= at + grace));
    }
    seconds
}

fn is_storm(run: &[Second], margin: Margin) -> bool {
    run.iter().all(|second| margin.reaches(second.retries, 0.2 * second.first_attempts + 10.0))
        && margin.reaches(run.iter().flat_map(|second| &second.loops).collect::<BTreeSet<_>>().len() as f64, 10.0)
}

fn is_metastable(seconds: &[Second], healthy: &[Second], margin: Margin) -> bool {
    let healthy_rate = sum(healthy, |second| second.successes) / healthy.len().max(1) as f64;
    let is_kept_up_by_retries = |run: &[Second]| {
        let calls = sum(run, |second| second.first_attempts) / 4.0;
        let all = calls + sum(run, |second| second.retries) / 4.0;
        // An unchanged load is within a quarter of this threshold, and is the very case that the rule is for.
        calls <= healthy_rate * margin.pick(1.15, 1.5) && margin.reaches(all, healthy_rate * 1.2)
    };
    let is_overloaded = |second: &Second| {
        margin.is_under(second.successes, healthy_rate / 2.0) && margin.reaches(second.overloads, second.failures / 2.0)
    };
    seconds
        .windows(margin.pick(12, 6))
        .any(|run| run.iter().all(is_overloaded) && run.windows(4).all(is_kept_up_by_retries) && is_storm(run, margin))
}

/// Steady traffic at a fixed wait also stays in step, so a round must stand out from the retries around it.
fn is_herd(attempts: &Attempts, margin: Margin) -> bool {
    let retries: Vec<_> = attempts.iter().filter(|attempt| attempt.purpose.wait > Span::ZERO).collect();
    let before = |time: Time| retries.partition_point(|retry| retry.attempt.start < time);
    let (mut rounds, mut place) = (Vec::<BTreeSet<u64>>::new(), 0);
    while let Some(leader) = retries.get(place) {
        let (start, wait) = (leader.attempt.start, leader.purpose.wait);
        let spike = &retries[place..before(start + wait / margin.pick(12, 4)).max(place + 1)];
        let around = before(start + wait / 2) - before(start - wait / 2);
        let size = spike.len() as f64;
        if !leader.purpose.is_jittered && margin.reaches(size, 10.0) && margin.reaches(size, around as f64 / 2.0) {
            rounds.push(spike.iter().map(|retry| retry.purpose.episode).collect());
            place += spike.len();
        } else {
            place += 1;
        }
    }
    let have_same_loops = |run: &[BTreeSet<u64>]| {
        let in_all = run[0].iter().filter(|episode| run.iter().all(|round| round.contains(episode)));
        margin.reaches(in_all.count() as f64, 10.0)
    };
    margin.pick(rounds.windows(4).any(have_same_loops), rounds.len() >= 2)
}
