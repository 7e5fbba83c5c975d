//! A finding as reports give it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Kind, Verdict};
use crate::model::report::{ProcessReport, Series};
use crate::model::{Context, ContextKind, Evidence, Exception, Frame, Retrier, Target};

/// How much a finding matters. A worse one compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// A note, which may need no change.
    Info,
    /// A fault that should be fixed.
    Warning,
    /// Retries that are doing harm now, such as a spin or a storm.
    Critical,
}

impl Severity {
    /// Every severity, mildest first.
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Critical];

    /// As in reports: `info`, `warning` or `critical`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

/// Something wrong with an episode or a whole target, with the evidence and the remedy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The rule that found it.
    pub kind: Kind,
    /// How much it matters.
    pub severity: Severity,
    /// What it is about, as reports show that.
    pub target: String,
    /// The target's namespace. None where it needs none, or is the observer's own.
    pub scope: Option<String>,
    /// The name that DNS gave the target's address for, if that was seen.
    pub hostname: Option<String>,
    /// The id of the worst episode that has it. None for a finding about a whole target.
    pub episode: Option<u64>,
    /// Who retried in that episode. None for a finding about a whole target.
    pub process: Option<ProcessReport>,
    /// The actor's, or for a whole target the one that was retrying most as the finding opened.
    pub service: Option<String>,
    /// How many episodes of the same service have this finding. `episode` is the worst of them.
    pub episodes: u64,
    /// What was measured.
    pub evidence: String,
    /// What to change.
    pub advice: String,
    /// Its retries were inferred, from a rise in load or from their shape.
    pub inferred: bool,
    /// Since observation began.
    pub start_ms: f64,
    /// How long it lasted, or has lasted so far.
    pub duration_ms: f64,
    /// Its cause has gone.
    pub cleared: bool,
    /// The target's load through a storm.
    pub series: Option<Series>,
    /// Its episode's, or the odd one out of `inconsistent_policy`. None where it is not known.
    pub call_site: Option<Arc<Frame>>,
    /// The call that its episode was for, where that is known.
    #[serde(default)]
    pub context: Option<Context>,
    /// Why its attempts are held to be retries. None in a finding that an earlier release stored.
    #[serde(default)]
    pub evidence_level: Option<Evidence>,
    /// Why it no longer holds, if it was announced and later attempts have shown it to be wrong.
    #[serde(default)]
    pub withdrawn: Option<String>,
    /// Its episode's.
    #[serde(default)]
    pub retried_by: Option<Arc<Retrier>>,
    /// Its episode's.
    #[serde(default)]
    pub exception: Option<Exception>,
    /// What names it from one run to the next. The engine leaves it None.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// A baseline lists it. The engine leaves it false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
    /// On at least how many targets its code has this fault, if its `target` is [`Self::MANY_TARGETS`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub targets: Option<u64>,
}

fn is_same(a: &Frame, b: &Frame) -> bool {
    (&a.function, &a.file, a.line) == (&b.function, &b.file, b.line)
}

impl Finding {
    /// The `target` of a finding that stands for one loop over many addresses or files.
    pub const MANY_TARGETS: &str = "many targets";

    /// Two lines of code are two faults. An episode with no site may be either.
    pub(crate) fn has_code_of(&self, other: &Self) -> bool {
        let Some((a, b)) = self.retried_by.as_deref().zip(other.retried_by.as_deref()) else {
            return self.call_site.as_ref().zip(other.call_site.as_ref()).is_none_or(|(a, b)| is_same(a, b));
        };
        // A library's settings are with its caller, or on the function that it decorates.
        let is_same_policy = match a.library {
            Some(_) => self.decorated(a).zip(other.decorated(b)).is_none_or(|(a, b)| is_same(a, b)),
            None => is_same(&a.frame, &b.frame),
        };
        let callers = a.called_from.as_ref().zip(b.called_from.as_ref());
        a.library == b.library
            && is_same_policy
            && callers.is_none_or(|(a, b)| is_same(a, b) || (self.is_test_code(a) && self.is_test_code(b)))
    }

    /// The call site, if the library that retries has called it.
    fn decorated(&self, retrier: &Retrier) -> Option<&Frame> {
        let is_caller = |site: &Frame| retrier.called_from.as_ref().is_some_and(|caller| is_same(caller, site));
        self.call_site.as_deref().filter(|site| !is_caller(site))
    }

    /// The frames that say which fault it is: the loop, or else the call site, and then the loop's caller.
    pub fn code(&self) -> impl Iterator<Item = &Frame> {
        let retrier = self.retried_by.as_deref();
        let own_loop = retrier.filter(|it| it.library.is_none()).map(|it| &it.frame);
        let caller = retrier.and_then(|it| it.called_from.as_ref()).filter(|it| !self.is_test_code(it));
        own_loop.or(self.call_site.as_deref()).into_iter().chain(caller)
    }

    pub(crate) fn is_in_test(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.kind == ContextKind::Test)
    }

    /// A test only meets the fault.
    pub(crate) fn is_test_code(&self, frame: &Frame) -> bool {
        let name = frame.file_name().unwrap_or_default().to_lowercase();
        self.is_in_test() && (name.contains("test") || name.contains("spec"))
    }

    /// One that rests on an injected fault. `evidence` is its sentence.
    pub fn injected(kind: Kind, severity: Severity, target: &Target, evidence: String, advice: &'static str) -> Self {
        let verdict = Verdict { severity, sentence: evidence, advice };
        Self { cleared: true, ..Self::new(kind, verdict, target, Evidence::Shown) }
    }

    /// One about a whole target, of which nothing more is known.
    pub(crate) fn new(kind: Kind, verdict: Verdict, target: &Target, evidence: Evidence) -> Self {
        Self {
            kind,
            severity: verdict.severity,
            target: target.address.to_string(),
            scope: target.scope.map(|scope| scope.to_string()),
            hostname: None,
            episode: None,
            process: None,
            service: None,
            episodes: 0,
            evidence: verdict.sentence,
            advice: verdict.advice.to_owned(),
            inferred: false,
            start_ms: 0.0,
            duration_ms: 0.0,
            cleared: false,
            series: None,
            call_site: None,
            context: None,
            evidence_level: Some(evidence),
            withdrawn: None,
            retried_by: None,
            exception: None,
            fingerprint: None,
            accepted: false,
            targets: None,
        }
    }
}
