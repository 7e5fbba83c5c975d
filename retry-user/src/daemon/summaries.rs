//! Decides which incidents and policies have changed, and queues those for the history.

use foldhash::{HashMap, HashSet};
use retry_core::incidents::Incident;

use super::records::Records;
use crate::analysis::live::LiveEngine;
use crate::store::history::PolicyRecord;
use crate::wall_time::WallTime;

/// Policies that wait for the disk.
const MOST_WAITING: usize = 1024;

/// By id: the calls of each policy as it was last queued, and the time of the last.
#[derive(Default)]
pub struct QueuedPolicies(HashMap<String, (u64, u64)>);

pub fn policies(live: &LiveEngine) -> Vec<PolicyRecord> {
    live.engine.policies().into_iter().map(|it| PolicyRecord::of(it, WallTime(live.began_ms))).collect()
}

/// Says whether any has begun, ended or changed. One that has only gone on is left to [`queue_open_incidents`].
pub fn publish_incidents(live: &LiveEngine, records: &mut Records) -> bool {
    let current = live.incidents.all();
    let earlier = std::mem::replace(&mut records.incidents, current.to_vec());
    let outline = |it: &Incident| (it.id.clone(), it.open, it.severity(), it.findings.len(), it.root.target.clone());
    let known: HashSet<_> = earlier.iter().map(outline).collect();
    let changed = current.iter().filter(|it| !known.contains(&outline(it))).map(|it| (it.id.clone(), Some(it.clone())));
    let changed: Vec<_> = changed.chain(live.incidents_gone.iter().map(|id| (id.clone(), None))).collect();
    let has_news = !changed.is_empty();
    records.queue_incidents(changed);
    has_news
}

pub fn queue_open_incidents(live: &LiveEngine, records: &mut Records) {
    records
        .queue_incidents(live.incidents.all().iter().filter(|it| it.open).map(|it| (it.id.clone(), Some(it.clone()))));
}

impl QueuedPolicies {
    /// Queues those that have had calls since the last time.
    pub fn queue(&mut self, policies: Vec<PolicyRecord>, records: &mut Records) {
        let (earlier, mut newer) = (std::mem::take(&mut self.0), HashMap::default());
        for record in policies {
            let (id, evidence) = (record.id(), (record.policy.calls, record.policy.last_call_ms as u64));
            if earlier.get(&id) != Some(&evidence) {
                newer.insert(id.clone(), record);
            }
            self.0.insert(id, evidence);
        }
        records.unsaved_policies.retain(|it| !newer.contains_key(&it.id()));
        records.unsaved_policies.truncate(MOST_WAITING);
        records.unsaved_policies.extend(newer.into_values());
    }
}
