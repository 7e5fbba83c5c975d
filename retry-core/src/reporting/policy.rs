//! How one service retries one peer, and how that differs from an earlier policy.

use serde::{Deserialize, Serialize};

use crate::model::wording::{counted, number};
use crate::model::{Frame, Shape};

/// How one service was seen to retry one peer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Policy {
    /// Who makes the calls.
    pub service: String,
    /// The peer, as reports show it.
    pub target: String,
    /// Its namespace, where that is not the observer's own.
    pub scope: Option<String>,
    /// The service that listens there, if that is known.
    pub server: Option<String>,
    /// The request, where the policy is of one place in the code and not of the whole service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// Those of one call that fails throughout. It is 1 if no error is retried.
    pub attempts: u64,
    /// No call that retried has given up, so `attempts` is only the most that was seen.
    pub at_least: bool,
    /// `attempts` is that of one loop which reconnects for all of the service's calls, so it does not multiply them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// Three or more calls gave up after just that many attempts, and they are most of those that gave up.
    pub steady: bool,
    /// None if no error is retried.
    pub delay: Option<Backoff>,
    /// Whether the first wait varies from call to call. None if too few calls have waited.
    pub jitter: Option<bool>,
    /// How long an attempt waits for an answer. None if none has timed out.
    pub timeout_ms: Option<f64>,
    /// The errors after which it tries again.
    pub retried: Vec<String>,
    /// Those after which it gives up at once.
    pub not_retried: Vec<String>,
    /// The program's own line that retries, or else that makes the attempts.
    pub call_site: Option<Frame>,
    /// How many calls all this rests on.
    pub calls: u64,
    /// When the oldest process that made them started, since observation began. It is zero for one that was there before.
    pub process_start_ms: f64,
    /// When the last of them ended, likewise.
    pub last_call_ms: f64,
}

/// The waits of a call that retries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backoff {
    /// How they grow.
    pub shape: Shape,
    /// The median of the waits before each of the first retries. It is empty if there are no waits.
    pub first_ms: Vec<f64>,
}

/// How a policy differs from an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PolicyChange {
    /// Such as `3 attempts became 6`.
    pub change: String,
    /// It adds to the load in an outage.
    pub worse: bool,
}

impl Backoff {
    /// One with this shape, and these first waits.
    pub fn new(shape: Shape, first_ms: Vec<f64>) -> Self {
        Self { shape, first_ms: if shape == Shape::None { Vec::new() } else { first_ms } }
    }
}

impl Policy {
    /// Those of a call that meets this error throughout, and whether there may be more. None if it has not been met.
    pub fn attempts_on(&self, error: &str) -> Option<(u64, bool)> {
        let has = |errors: &[String]| errors.iter().any(|it| it == error);
        if has(&self.retried) {
            Some((self.attempts, self.at_least))
        } else {
            has(&self.not_retried).then_some((1, false))
        }
    }

    /// None unless the two are known to differ: on an error that both have met, or on any if both retry.
    pub fn change_from(&self, old: &Self) -> Option<PolicyChange> {
        let both_retry = !old.retried.is_empty() && !self.retried.is_empty();
        let of_all = both_retry.then_some((None, (old.attempts, old.at_least), (self.attempts, self.at_least)));
        let errors = self.retried.iter().chain(&self.not_retried);
        let of_each = errors.filter_map(|error| Some((Some(error), old.attempts_on(error)?, self.attempts_on(error)?)));
        // A lower bound shows only a rise from a known count, or a fall to one.
        let differ =
            of_all.into_iter().chain(of_each).filter(|(_, (old, may_be_more), (new, is_bound))| match new.cmp(old) {
                std::cmp::Ordering::Greater => !may_be_more,
                std::cmp::Ordering::Less => !is_bound,
                std::cmp::Ordering::Equal => false,
            });
        let attempts = differ.min_by_key(|(_, old, new)| new.0 < old.0).map(|(error, old, new)| {
            let [before, after] = [old.1, new.1].map(|is_bound| if is_bound { "at least " } else { "" });
            let on = error.map(|error| format!(" on {error}")).unwrap_or_default();
            PolicyChange {
                change: format!("{before}{}{on} became {after}{}", counted(old.0, "attempt"), number(new.0)),
                worse: new.0 > old.0,
            }
        });
        let waits = |it: &Self| it.delay.as_ref().map(|delay| delay.shape != Shape::None);
        let waits = waits(old).zip(waits(self)).filter(|(old, new)| old != new).map(|(_, has_waits)| PolicyChange {
            change: if has_waits { "it now waits between attempts" } else { "it no longer waits between attempts" }
                .into(),
            worse: !has_waits,
        });
        attempts.into_iter().chain(waits).reduce(|a, b| PolicyChange {
            change: format!("{}, and {}", a.change, b.change),
            worse: a.worse || b.worse,
        })
    }
}
