//! Judgements on episodes. Each finding is one file, holding its rule, its settings, its wording and its tests.

pub mod ignores_retry_after;
pub mod no_backoff;
pub mod no_delay;
pub mod permanent_error;
pub mod tight_loop;
pub mod unbounded;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Shape;
use crate::episode::Episode;
use crate::report::{EpisodeReport, Outcome, ProcessReport};
use crate::wording::{counted, number};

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

/// Lists the findings: `Kind`, the settings of each, and the function that checks them all.
macro_rules! episode_findings {
    ($($kind:ident => $module:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Kind {
            $($kind,)*
        }

        impl fmt::Display for Kind {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(match self {
                    $(Self::$kind => stringify!($module),)*
                })
            }
        }

        #[derive(Clone, Debug, Default)]
        pub struct Rules {
            $(pub $module: $module::Rule,)*
        }

        fn verdicts(case: &Case, rules: &Rules) -> impl Iterator<Item = (Kind, Verdict)> {
            [$((Kind::$kind, rules.$module.check(case)),)*].into_iter().filter_map(|(kind, verdict)| Some((kind, verdict?)))
        }
    };
}

episode_findings! {
    TightLoop => tight_loop,
    Unbounded => unbounded,
    PermanentError => permanent_error,
    IgnoresRetryAfter => ignores_retry_after,
    NoDelay => no_delay,
    NoBackoff => no_backoff,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub target: String,
    pub scope: Option<String>,
    /// None for a finding about a whole target, as is `process`.
    pub episode: Option<u64>,
    pub process: Option<ProcessReport>,
    /// What was measured.
    pub evidence: String,
    /// What to change.
    pub advice: String,
}

struct Verdict {
    severity: Severity,
    evidence: String,
    advice: &'static str,
}

/// An episode up for judgement.
struct Case<'a> {
    episode: &'a Episode,
    shape: Shape,
    outcome: Outcome,
}

pub(crate) fn judge(episode: &Episode, report: &EpisodeReport, rules: &Rules) -> Vec<Finding> {
    if report.doubt.is_some() {
        return Vec::new();
    }
    verdicts(&Case { episode, shape: report.delay.shape, outcome: report.outcome }, rules)
        .map(|(kind, Verdict { severity, evidence, advice })| Finding {
            kind,
            severity,
            target: report.target.clone(),
            scope: report.scope.clone(),
            episode: Some(report.id),
            process: Some(report.process.clone()),
            evidence,
            advice: advice.to_owned(),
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

#[cfg(test)]
mod examples {
    //! Episodes for the findings' tests.

    use super::*;
    use crate::{
        Address, Attempt, Body, Engine, Failure, Observation, Pauses, Pid, Request, Settings, Span, Target, Tid, Time,
    };

    pub const REFUSED: Failure = Failure::Errno(111);

    /// The findings on one thread's failures, with a sleep of each of `waits` between them. Zero is no sleep.
    pub fn findings(
        failure: Failure,
        waits: impl IntoIterator<Item = Span>,
        adjust: impl Fn(&mut Attempt),
    ) -> Vec<Finding> {
        let mut engine = Engine::new(Settings::default(), Time(0));
        let (mut now, mut slept) = (Time(0), Span::ZERO);
        for wait in [Span::ZERO].into_iter().chain(waits) {
            slept += wait;
            let mut attempt = Attempt {
                pid: Pid(1),
                tid: Tid(1),
                target: Target { address: Address::Peer(([10, 0, 0, 1], 80).into()), scope: None },
                request: Some(Request { operation: "GET /".into(), head: 1, body: Body::Read { length: 0, hash: 0 } }),
                start: now + wait,
                end: now + wait + Span::micros(10),
                failure: Some(failure),
                retry_after: None,
                pauses: Pauses { slept, rested: slept, timer_at: Time(0) },
                count: 1,
                busy: None,
            };
            adjust(&mut attempt);
            now = attempt.end;
            engine.handle(&Observation::Attempt(attempt));
        }
        engine.report().findings
    }

    pub fn severity(kind: Kind, findings: &[Finding]) -> Option<Severity> {
        findings.iter().find(|finding| finding.kind == kind).map(|finding| finding.severity)
    }

    /// The severity of `kind` for so many attempts at one wait.
    pub fn steady(kind: Kind, failure: Failure, attempts: usize, wait: Span) -> Option<Severity> {
        severity(kind, &findings(failure, vec![wait; attempts - 1], |_| {}))
    }
}
