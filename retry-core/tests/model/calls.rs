//! What an episode is in a server, where the task that makes an attempt shows which call it is for.

use retry_core::Attempt;

/// An incoming request, with the attempts that were made for it, in their order.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub attempts: Vec<Attempt>,
}

/// Each episode's call and attempts, and whether it recovered. No episode spans two calls, however alike
/// their attempts are. Within a call, a failure is retried by the next attempt at the same request.
pub fn episodes(calls: &[Call]) -> Vec<(String, u64, bool)> {
    let mut all = Vec::new();
    for call in calls {
        let mut chains: Vec<Vec<&Attempt>> = Vec::new();
        for attempt in &call.attempts {
            let is_repeated = |last: &&Attempt| last.failure.is_some() && last.request == attempt.request;
            match chains.iter_mut().find(|chain| chain.last().is_some_and(is_repeated)) {
                Some(chain) => chain.push(attempt),
                None => chains.push(vec![attempt]),
            }
        }
        let episode =
            |chain: Vec<&Attempt>| (call.name.clone(), chain.len() as u64, chain[chain.len() - 1].failure.is_none());
        all.extend(chains.into_iter().filter(|chain| chain.len() > 1).map(episode));
    }
    all
}
