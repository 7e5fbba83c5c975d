//! An incident, as it is shown and stored. Times are milliseconds on the clock of whoever keeps the incidents.

use serde::{Deserialize, Serialize};

use crate::judge::{Kind, Severity};
use crate::model::report::Series;
use crate::model::{Evidence, Frame};

/// One outage or one fault, with all that followed from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Incident {
    /// It stays the same from its start to its end.
    pub id: String,
    /// It has shown a sign lately.
    pub open: bool,
    /// When its first finding began to hold.
    pub start_ms: i64,
    /// When its root last failed, or one of its findings was last seen.
    pub last_seen_ms: i64,
    /// When its root last began to fail again, after it had ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_ms: Option<i64>,
    /// The latest outages before that, oldest first. The root's error and the path are not of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Outage>,
    /// The deepest failing dependency.
    pub root: Root,
    /// The way to the root on which calls multiply most, from the outermost layer.
    pub path: Vec<Layer>,
    /// Every service whose calls have failed because of it.
    pub affected: Vec<String>,
    /// In the order in which they joined it.
    pub findings: Vec<Member>,
    /// How many more found no room.
    pub omitted_findings: u64,
    /// The load on the root.
    pub load: Option<Series>,
}

/// A time during which an incident's root was failing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Outage {
    /// When it began.
    pub start_ms: i64,
    /// When it was last seen.
    pub last_seen_ms: i64,
    /// What attempts on the root met most.
    pub error: Option<String>,
}

/// Where an incident's failures start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Root {
    /// As reports show it.
    pub target: String,
    /// Its namespace, where that is not the observer's own.
    pub scope: Option<String>,
    /// The name that DNS gave its address for.
    pub hostname: Option<String>,
    /// The service that listens there. None if it is on another host, or was not seen.
    pub service: Option<String>,
    /// What attempts on it meet most.
    pub error: Option<String>,
    /// A request that has met that.
    pub operation: Option<String>,
}

/// One service on the way to the root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Layer {
    /// Its name.
    pub service: String,
    /// The next layer, or the root.
    pub target: String,
    /// The attempts that it makes there for one call. None if that is not known.
    pub attempts: Option<u64>,
    /// It may make more.
    pub at_least: bool,
    /// Its requests could not be followed into the next layer, which only began to fail when its own peer did.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub assumed: bool,
    /// The line that makes them.
    pub call_site: Option<Frame>,
}

/// A finding that is part of an incident.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    /// Its rule.
    pub kind: Kind,
    /// The worst that it has been.
    pub severity: Severity,
    /// Who retried.
    pub service: Option<String>,
    /// What was tried.
    pub target: String,
    /// What was measured.
    pub evidence: String,
    /// What to change.
    pub advice: String,
    /// Why its attempts are held to be retries.
    pub evidence_level: Option<Evidence>,
    /// The line that retries.
    pub call_site: Option<Frame>,
    /// When it began to hold.
    pub start_ms: i64,
    /// When it was last seen to.
    pub last_seen_ms: i64,
    /// Its id on the board, while it is open.
    #[serde(skip)]
    pub(super) entry: Option<u64>,
}

impl Incident {
    /// When its latest outage began.
    pub fn latest_start_ms(&self) -> i64 {
        self.resumed_ms.unwrap_or(self.start_ms)
    }

    /// Whether one of its findings has been seen since its root last began to fail.
    pub fn is_of_latest_outage(&self, member: &Member) -> bool {
        self.resumed_ms.is_none_or(|resumed_ms| member.last_seen_ms >= resumed_ms)
    }

    /// That of its worst finding.
    pub fn severity(&self) -> Severity {
        self.findings.iter().map(|it| it.severity).max().unwrap_or(Severity::Info)
    }

    /// A finding clears some time after it was last seen, which may be after its incident has ended.
    pub fn has_open_findings(&self) -> bool {
        self.findings.iter().any(|it| it.entry.is_some())
    }

    /// The attempts on the root for one call into its path, and whether there may be more.
    pub fn amplification(&self) -> (u64, bool) {
        let product = self.path.iter().fold(1, |product: u64, it| product.saturating_mul(it.attempts.unwrap_or(1)));
        (product, self.path.is_empty() || self.path.iter().any(|it| it.at_least || it.attempts.is_none()))
    }

    /// The layers that retry, from the outermost.
    pub fn retrying(&self) -> impl DoubleEndedIterator<Item = &Layer> + Clone {
        self.path.iter().filter(|layer| layer.attempts > Some(1))
    }

    /// Where several retry, the one that should go on doing so. Nearest to the root, a retry repeats the least work.
    pub fn layer_to_keep(&self) -> Option<&Layer> {
        self.retrying().next_back().filter(|_| self.retrying().count() > 1)
    }

    /// The one to change first: of those that should not retry, the one that multiplies most, and then the innermost.
    pub fn worst_layer(&self) -> Option<&Layer> {
        self.retrying().take(self.retrying().count().max(2) - 1).max_by_key(|layer| layer.attempts)
    }

    /// That of the worst layer, or else of the worst finding that has one.
    pub fn call_site(&self) -> Option<&Frame> {
        let of_findings = || self.findings.iter().filter(|it| it.call_site.is_some()).max_by_key(|it| it.severity);
        match self.worst_layer() {
            Some(layer) => layer.call_site.as_ref(),
            None => of_findings()?.call_site.as_ref(),
        }
    }
}

impl Root {
    /// Its service, or else its host name, or else its address.
    pub fn name(&self) -> &str {
        self.service.as_deref().or(self.hostname.as_deref()).unwrap_or(&self.target)
    }

    /// One server may listen at several addresses.
    pub(super) fn is(&self, other: &Self) -> bool {
        (&self.target, &self.scope) == (&other.target, &other.scope)
            || (self.service.is_some() && self.service == other.service)
    }
}
