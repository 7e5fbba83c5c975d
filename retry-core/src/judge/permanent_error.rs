//! Retrying an error that time will not heal.

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Severity, Verdict};
use crate::model::Class;
use crate::model::Failure;
use crate::model::wording::counted;
use crate::thresholds::check;

/// What to change.
pub const ADVICE: &str = "Fail at once on this error, and retry only those that can pass.";

/// The settings of `permanent_error`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// At least this many of an episode's attempts must meet a permanent error.
    #[serde(deserialize_with = "check::count")]
    pub attempts: u64,
    /// The statuses that count as permanent. Other protocols' lists are fixed.
    #[serde(deserialize_with = "check::statuses")]
    pub http_statuses: Vec<u16>,
}

impl Default for Rule {
    fn default() -> Self {
        Self { attempts: 5, http_statuses: vec![400, 401, 403, 405, 422] }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    type Tracker = ();

    fn episode(_: &(), case: &Case) -> Option<Verdict> {
        let rule = &case.rules.permanent_error;
        let permanent = || case.episode.errors.iter().filter(|(failure, _)| rule.is_permanent(*failure));
        let attempts = permanent().fold(0, |sum: u64, (_, count)| sum.saturating_add(*count));
        // The reply said to wait, time did heal it, or a check took the answer for a good one.
        let attempts = attempts.saturating_sub(case.episode.invited);
        if case.episode.recovered() || case.episode.is_mostly(case.episode.content) {
            return None;
        }
        let errors: Vec<_> = permanent().map(|(failure, _)| failure.to_string()).collect();
        (attempts >= rule.attempts.max(1)).then(|| Verdict {
            severity: Severity::Warning,
            sentence: format!(
                "{} in {} met {}, which waiting does not heal.",
                counted(attempts, "attempt"),
                case.episode.duration(),
                errors.join(" or ")
            ),
            advice: ADVICE,
        })
    }
}

impl Rule {
    fn is_permanent(&self, failure: Failure) -> bool {
        match failure {
            Failure::Http(status) => self.http_statuses.contains(&status),
            failure => failure.class() == Class::Permanent,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Kind::PermanentError;
    use super::super::examples::*;
    use super::*;
    use crate::model::Span;

    #[test]
    fn it_takes_five_attempts_on_an_error_that_lasts() {
        let at = |failure, attempts| steady(PermanentError, failure, attempts, Span::millis(100));
        assert_eq!(at(Failure::Http(403), 4), None);
        assert_eq!(at(Failure::Http(403), 5), Some(Severity::Warning));
        for failure in [
            Failure::Errno(13),
            Failure::Postgres(*b"28P01"),
            Failure::Mysql(1045),
            Failure::Grpc(16),
            Failure::Tls(48),
        ] {
            assert_eq!(at(failure, 5), Some(Severity::Warning), "{failure}");
        }
        for failure in
            [Failure::Postgres(*b"40001"), Failure::Postgres(*b"42P01"), Failure::Mysql(1213), Failure::Dns(3)]
        {
            assert_eq!(at(failure, 50), None, "{failure}");
        }
        assert_eq!([404, 408, 429, 503].map(|status| at(Failure::Http(status), 50)), [None; 4]);
    }
}
