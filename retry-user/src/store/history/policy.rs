//! A policy as the history keeps it, with its last change.

use retry_core::reporting::Policy;
use serde::{Deserialize, Serialize};

use crate::wall_time::WallTime;

/// History stores this as JSON, so a field that is added to it needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyRecord {
    pub policy: Policy,
    /// Or when the daemon did, if that was later.
    pub process_started: WallTime,
    pub last_call: WallTime,
    /// What it was before the service's restart, and when that was.
    pub before: Option<(Policy, WallTime)>,
}

impl PolicyRecord {
    /// `began` is when its times count from.
    pub fn of(policy: Policy, began: WallTime) -> Self {
        let at = |ms: f64| WallTime(began.0 + ms as i64);
        Self { process_started: at(policy.process_start_ms), last_call: at(policy.last_call_ms), policy, before: None }
    }

    pub fn id(&self) -> String {
        // A namespace gets a new number when its container is restarted.
        serde_json::json!([self.policy.service, self.policy.target]).to_string()
    }

    /// What is known once `new` has been seen too.
    pub fn updated(&self, new: Self) -> Self {
        let (old, change) = (&self.policy, new.policy.change_from(&self.policy));
        let says_nothing_of_retries = new.policy.retried.is_empty() && !old.retried.is_empty() && change.is_none();
        let is_sure = new.policy.steady || (new.policy.at_least && new.policy.attempts > old.attempts);
        // That users' 404s are not retried says nothing of a 503.
        let is_first_retry = old.retried.is_empty() && !new.policy.retried.is_empty() && change.is_none();
        if says_nothing_of_retries || (old.steady && !is_sure && !is_first_retry) {
            return self.clone();
        }
        let is_marked = change.is_some() && old.steady && new.process_started > self.last_call;
        Self { before: if is_marked { Some((old.clone(), new.process_started)) } else { self.before.clone() }, ..new }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record(attempts: u64, error: &str, steady: bool, [started, last]: [i64; 2]) -> PolicyRecord {
        let errors = if attempts > 1 { "retried" } else { "not_retried" };
        let policy =
            serde_json::from_value(json!({ "attempts": attempts, errors: [error], "steady": steady })).unwrap();
        PolicyRecord { policy, process_started: WallTime(started), last_call: WallTime(last), before: None }
    }

    #[test]
    fn only_a_sure_change_after_a_restart_is_marked_and_the_mark_stays() {
        let old = record(3, "HTTP 503", true, [0, 10]);
        let seen = |record: PolicyRecord| (record.policy.attempts, record.before.map(|it| it.0.attempts));
        let changed = old.updated(record(6, "HTTP 503", true, [20, 30]));
        assert_eq!(seen(changed.updated(record(6, "HTTP 503", true, [20, 40]))), (6, Some(3)));
        assert_eq!(seen(old.updated(record(1, "HTTP 503", true, [20, 30]))), (1, Some(3)));
        assert_eq!(seen(old.updated(record(6, "HTTP 503", true, [0, 30]))), (6, None));
        assert_eq!(seen(old.updated(record(6, "HTTP 503", false, [20, 30]))), (3, None));
        assert_eq!(seen(old.updated(record(1, "HTTP 404", true, [20, 30]))), (3, None));
        let untried = record(1, "HTTP 404", true, [0, 10]);
        assert_eq!(seen(untried.updated(record(4, "HTTP 503", false, [0, 30]))), (4, None));
    }
}
