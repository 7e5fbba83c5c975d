//! What the trials have shown of each point, in the form that `policies` compares.

use retry_core::inject::Reaction;
use retry_core::reporting::{Backoff, Policy};

use super::summary::{Dependency, Run, Summary};

pub fn of(summary: &Summary) -> Vec<Policy> {
    summary.dependencies.iter().filter_map(|dependency| of_point(dependency, summary)).collect()
}

/// None if no trial has said whether it retries.
fn of_point(dependency: &Dependency, summary: &Summary) -> Option<Policy> {
    let (point, runs) = (&dependency.point, dependency.runs.iter().filter(|run| !run.inconclusive));
    let errors = |is_wanted: fn(Reaction) -> bool| {
        let mut errors: Vec<_> = runs
            .clone()
            .filter(|it| is_wanted(it.trial.reaction))
            .map(|it| it.trial.fault.errors()[0].to_owned())
            .collect();
        errors.sort_unstable();
        errors.dedup();
        errors
    };
    let episode = |run: &Run| summary.episodes.get(run.episode? as usize - 1);
    let longest = runs.clone().filter_map(episode).max_by_key(|episode| episode.attempts);
    let mut policy = Policy::default();
    policy.retried = errors(|it| matches!(it, Reaction::Recovers | Reaction::GivesUp | Reaction::NoCap));
    policy.not_retried = errors(|it| it == Reaction::NoRetry);
    policy.not_retried.retain(|error| !policy.retried.contains(error));
    (policy.service, policy.target) = (point.program.to_owned(), point.target.clone());
    (policy.operation, policy.call_site) = (point.operation.map(str::to_owned), point.call_site.cloned());
    (policy.attempts, policy.at_least) = (dependency.amplification.unwrap_or(1), dependency.at_least);
    policy.delay = longest
        .filter(|_| !dependency.concurrent)
        .map(|it| Backoff::new(it.delay.shape, it.delay.first_ms.iter().take(4).copied().collect()));
    (policy.jitter, policy.timeout_ms) = (dependency.jitter, runs.clone().find_map(|it| it.trial.timeout_ms));
    (policy.calls, policy.steady) = (runs.clone().count() as u64, !dependency.at_least);
    (!policy.retried.is_empty() || !policy.not_retried.is_empty()).then_some(policy)
}
