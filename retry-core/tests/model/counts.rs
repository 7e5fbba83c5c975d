//! Each target's attempts, failures and retries.

use std::collections::BTreeMap;

use retry_core::Target;

use super::History;
use super::episodes::episodes;

/// Most local calls are never seen, so at a local target only episodes are counted.
pub fn counts(history: &History) -> BTreeMap<Target, [u64; 3]> {
    let (episodes, mut counts) = (episodes(history), BTreeMap::<_, [u64; 3]>::new());
    let on_peers = history.attempts.iter().filter(|attempt| !attempt.target.is_local());
    for attempt in on_peers.chain(episodes.iter().flatten().copied().filter(|attempt| attempt.target.is_local())) {
        let [attempts, failures, _] = counts.entry(attempt.target.clone()).or_default();
        *attempts += 1;
        *failures += u64::from(attempt.failure.is_some());
    }
    for retry in episodes.iter().flat_map(|chain| &chain[1..]) {
        counts.get_mut(&retry.target).unwrap()[2] += 1;
    }
    counts
}
