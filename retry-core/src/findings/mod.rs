//! Judgements on episodes and on targets. Each finding is one file, holding its rule, its settings, its wording and its tests.

pub mod crash_after_retry;
#[cfg(test)]
mod examples;
pub mod herd;
pub mod ignores_retry_after;
pub mod inconsistent_policy;
pub mod leak;
pub mod metastable_risk;
pub mod nested_retries;
pub mod no_backoff;
pub mod no_delay;
pub mod outage;
pub mod permanent_error;
pub mod storm;
pub mod tight_loop;
pub mod unbounded;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::episode::Episode;
use crate::load::Callers;
use crate::load::timeline::{Second, Timeline};
use crate::report::{EpisodeReport, Outcome, ProcessReport, Series};
use crate::wording::{counted, number};
use crate::{Failure, Frame, Shape, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Critical];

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

/// Lists the findings: `Kind`, the settings of each, and the function that checks those on episodes.
macro_rules! findings {
    (targets { $($whole:ident => $whole_module:ident,)* } episodes { $($kind:ident => $module:ident,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Kind {
            $($whole,)*
            $($kind,)*
            /// Only `inject` finds these two.
            NoRetry,
            NoTimeout,
        }

        impl Kind {
            /// Those that observation alone can find.
            pub const ALL: &[Self] = &[$(Self::$whole,)* $(Self::$kind,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$whole => stringify!($whole_module),)*
                    $(Self::$kind => stringify!($module),)*
                    Self::NoRetry => "no_retry",
                    Self::NoTimeout => "no_timeout",
                }
            }
        }

        impl fmt::Display for Kind {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(self.name())
            }
        }

        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Rules {
            $(pub $whole_module: $whole_module::Rule,)*
            $(pub $module: $module::Rule,)*
        }

        fn verdicts(case: &Case, rules: &Rules) -> impl Iterator<Item = (Kind, Verdict)> + use<> {
            [$((Kind::$kind, rules.$module.check(case)),)*].into_iter().filter_map(|(kind, verdict)| Some((kind, verdict?)))
        }
    };
}

findings! {
    targets {
        MetastableRisk => metastable_risk,
        Storm => storm,
        NestedRetries => nested_retries,
        Herd => herd,
        InconsistentPolicy => inconsistent_policy,
        Outage => outage,
    }
    episodes {
        TightLoop => tight_loop,
        Unbounded => unbounded,
        PermanentError => permanent_error,
        IgnoresRetryAfter => ignores_retry_after,
        Leak => leak,
        CrashAfterRetry => crash_after_retry,
        NoDelay => no_delay,
        NoBackoff => no_backoff,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub target: String,
    pub scope: Option<String>,
    pub hostname: Option<String>,
    /// None for a finding about a whole target, as is `process`.
    pub episode: Option<u64>,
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
    pub duration_ms: f64,
    /// Its cause has gone.
    pub cleared: bool,
    /// The target's load through a storm.
    pub series: Option<Series>,
    pub call_site: Option<Arc<Frame>>,
}

#[derive(Clone)]
pub(crate) struct Verdict {
    pub severity: Severity,
    pub evidence: String,
    pub advice: &'static str,
}

/// A verdict on a target at one moment.
#[derive(Clone)]
pub(crate) struct Reading {
    pub verdict: Verdict,
    /// Of an incident's readings of one severity, the heaviest is told.
    pub weight: f64,
    /// How long its cause has been there, and how long it must be gone for the finding to clear.
    pub lasted: Span,
    pub calm: Span,
    pub is_inferred: bool,
}

pub(crate) enum Sign {
    Absent,
    /// Enough to keep a finding open, and not to open one.
    Lingering,
    Present(Reading),
}

/// A target up for judgement, as each second ends.
pub(crate) struct TargetCase<'a> {
    pub timeline: &'a Timeline,
    pub second: &'a Second,
    pub callers: &'a Callers,
    pub latest_fault: Option<Failure>,
    /// The findings that stand, and for how long each has.
    pub open: Vec<(Kind, Span)>,
}

impl TargetCase<'_> {
    fn open_for(&self, kind: Kind) -> Option<Span> {
        self.open.iter().find(|(open, _)| *open == kind).map(|&(_, lasted)| lasted)
    }
}

pub(crate) fn target_signs(case: &TargetCase, rules: &Rules) -> [(Kind, Sign); 3] {
    [
        (Kind::Storm, rules.storm.check(case)),
        (Kind::MetastableRisk, rules.metastable_risk.check(case, &rules.storm)),
        (Kind::Outage, rules.outage.check(case)),
    ]
}

/// An episode up for judgement.
struct Case<'a> {
    episode: &'a Episode,
    shape: Shape,
    outcome: Outcome,
    /// More than one if it is really a row of calls.
    calls: u64,
}

pub(crate) fn judge(episode: &Episode, report: &EpisodeReport, rules: &Rules) -> Vec<Finding> {
    if report.doubt.is_some() {
        return Vec::new();
    }
    let of_stretch = |stretch: &Episode| {
        let case =
            Case { episode: stretch, shape: stretch.delays.shape(), outcome: report.outcome, calls: episode.calls() };
        verdicts(&case, rules)
    };
    let mut all: Vec<_> =
        episode.unbroken().iter().rev().filter(|stretch| stretch.attempts > 1).flat_map(of_stretch).collect();
    all.sort_by_key(|(kind, verdict)| (*kind, std::cmp::Reverse(verdict.severity)));
    all.dedup_by_key(|(kind, _)| *kind);
    all.into_iter()
        .map(|(kind, Verdict { severity, evidence, advice })| Finding {
            kind,
            // A healthy poller of a server that answers once has the same shape, but is not as fast.
            severity: if report.inferred && kind != Kind::TightLoop { Severity::Info } else { severity },
            target: report.target.clone(),
            hostname: report.hostname.clone(),
            scope: report.scope.clone(),
            episode: Some(report.id),
            process: Some(report.process.clone()),
            service: Some(report.process.service.clone()),
            episodes: 1,
            evidence,
            advice: advice.to_owned(),
            inferred: report.inferred,
            start_ms: report.start_ms,
            duration_ms: report.duration_ms,
            cleared: report.outcome != Outcome::Ongoing,
            series: None,
            call_site: report.call_site.clone(),
        })
        .collect()
}

impl Case<'_> {
    /// `41,203 attempts in 0.9 s, all ECONNREFUSED`
    fn summary(&self) -> String {
        let episode = self.episode;
        let error = episode.error();
        let errors = match episode.errors[..] {
            [_] if episode.recovered() => format!("all but the last {error}"),
            [_] => format!("all {error}"),
            _ => {
                let most = episode.errors.iter().map(|&(_, count)| count).max().unwrap_or(0);
                format!("{} of them {error}", number(most))
            }
        };
        let errors = if episode.is_inferred() {
            "taken for failures since the peer closed each after the same short exchange".to_owned()
        } else {
            errors
        };
        format!("{} in {}, {errors}", counted(episode.attempts, "attempt"), episode.duration())
    }

    /// `with no wait between them`
    fn waits(&self) -> String {
        let delays = &self.episode.delays;
        match (self.shape, delays.first_waits()) {
            (Shape::None, _) | (_, []) => "with no wait between them".to_owned(),
            (Shape::Fixed, _) => format!("{} apart", delays.typical()),
            (Shape::Irregular, _) => format!("about {} apart", delays.typical()),
            (Shape::Linear | Shape::Exponential, [first, ..]) => {
                format!("with waits that grew from {first} to {}", delays.longest)
            }
        }
    }
}
