//! Findings as the first release had them. Kinds that it did not know are left out; [`judge`] has them all.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::judge;
pub use crate::judge::Severity;
use crate::model::Frame;
use crate::model::report::{ProcessReport, Series};

macro_rules! released {
    ($($kind:ident => $module:ident,)*) => {
        pub use crate::judge::{$($module,)*};

        /// The kinds of finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Kind {
            $(#[doc = concat!("See [`", stringify!($module), "`].")] $kind,)*
            /// One failed attempt was not tried again. Only `inject` finds this.
            NoRetry,
            /// A call waited for good. Only `inject` finds this.
            NoTimeout,
        }

        impl Kind {
            /// Those that observation alone can find.
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub(crate) fn of(kind: judge::Kind) -> Option<Self> {
                [$(Self::$kind,)* Self::NoRetry, Self::NoTimeout].into_iter().find(|&known| kind == known.into())
            }
        }

        impl From<Kind> for judge::Kind {
            fn from(kind: Kind) -> Self {
                match kind {
                    $(Kind::$kind => Self::$kind,)*
                    Kind::NoRetry => Self::NoRetry,
                    Kind::NoTimeout => Self::NoTimeout,
                }
            }
        }

        /// Each finding's settings.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Rules {
            $(#[doc = concat!("See [`", stringify!($module), "`].")] pub $module: $module::Rule,)*
        }

        impl From<Rules> for judge::Rules {
            fn from(rules: Rules) -> Self {
                Self { $($module: rules.$module,)* ..Self::default() }
            }
        }

        impl From<judge::Rules> for Rules {
            fn from(rules: judge::Rules) -> Self {
                Self { $($module: rules.$module,)* }
            }
        }
    };
}

released! {
    MetastableRisk => metastable_risk,
    Storm => storm,
    NestedRetries => nested_retries,
    Herd => herd,
    InconsistentPolicy => inconsistent_policy,
    Outage => outage,
    TightLoop => tight_loop,
    Unbounded => unbounded,
    PermanentError => permanent_error,
    IgnoresRetryAfter => ignores_retry_after,
    Leak => leak,
    CrashAfterRetry => crash_after_retry,
    NoDelay => no_delay,
    NoBackoff => no_backoff,
}

impl Kind {
    /// As in reports and settings.
    pub fn name(self) -> &'static str {
        judge::Kind::from(self).name()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

/// Something wrong with an episode or a whole target, with the evidence and the remedy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

/// Moves the fields that both have.
macro_rules! convert {
    ($from:ident => $into:ident { $($others:tt)* }) => {
        convert!($from => $into { $($others)* } severity target scope hostname episode process service episodes evidence advice inferred start_ms duration_ms cleared series call_site)
    };
    ($from:ident => $into:ident { $($others:tt)* } $($field:ident)+) => {
        $into { $($field: $from.$field,)+ $($others)* }
    };
}

impl Finding {
    /// None for a kind that the first release did not have.
    pub(crate) fn of(finding: judge::Finding) -> Option<Self> {
        let kind = Kind::of(finding.kind)?;
        Some(convert!(finding => Self { kind }))
    }
}

impl From<Finding> for judge::Finding {
    fn from(finding: Finding) -> Self {
        let kind = finding.kind.into();
        convert!(finding => Self { kind, context: None, evidence_level: None, withdrawn: None, retried_by: None, exception: None,
            fingerprint: None, accepted: false, targets: None })
    }
}
