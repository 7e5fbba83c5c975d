//! A process dies of its own fault right after it has retried: the code that follows a retry is the least tested of all.

use serde::{Deserialize, Serialize};

use super::{Case, Severity, Verdict};
use crate::Span;
use crate::settings::check;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    #[serde(deserialize_with = "check::time")]
    pub within: Span,
}

impl Default for Rule {
    fn default() -> Self {
        Self { within: Span::seconds(1) }
    }
}

impl Rule {
    pub(super) fn check(&self, case: &Case) -> Option<Verdict> {
        let (after, signal) = case.episode.crash?;
        (after <= self.within).then(|| Verdict {
            severity: Severity::Warning,
            evidence: format!("{}. The process died of {signal} {after} later.", case.summary()),
            advice: if case.episode.recovered() {
                "Look for state that a failed attempt left behind, and reset it before each retry."
            } else {
                "Handle the case in which every attempt fails, and do not use the result then."
            },
        })
    }
}
