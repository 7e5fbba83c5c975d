//! Findings: judgements on episodes and on targets.
//!
//! Each finding is one file, with its `Rule` of settings, its state, its wording and its tests, and one line in the list
//! below. A finding only reads what the earlier stages have worked out.

mod case;
#[cfg(test)]
mod examples;
mod finder;
mod finding;
mod ignore;
mod settings;
mod state;
mod target_finding;
mod target_findings;

use std::fmt;

use serde::{Deserialize, Serialize};

use self::case::{Case, TargetCase};
pub(crate) use self::case::{Scene, Verdict};
pub(crate) use self::finder::{Fact, Progress};
use self::finder::{Finder, Reading, Sign};
pub use self::finding::{Finding, Severity};
pub use self::ignore::IgnoreRule;
pub use self::settings::Settings;
pub(crate) use self::state::{Judge, Tracked};
use crate::model::Target;

/// Gives each finding its `Kind` and its place in `Rules`, and has its `Finder` called.
macro_rules! findings {
    ($($kind:ident => $module:ident,)*) => {
        /// The kinds of finding, in the order in which reports list them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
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

            /// As in reports and settings.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => stringify!($module),)*
                    Self::NoRetry => "no_retry",
                    Self::NoTimeout => "no_timeout",
                }
            }
        }

        /// Each finding's settings.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Rules {
            $(#[doc = concat!("See [`", stringify!($module), "`].")] pub $module: $module::Rule,)*
        }

        /// What each finding keeps of one episode.
        #[derive(Clone, Default)]
        pub(crate) struct Trackers {
            $($module: <$module::Check as Finder>::Tracker,)*
        }

        /// What each finding keeps across episodes.
        #[derive(Clone, Default)]
        pub(crate) struct Finders {
            $(pub $module: $module::Check,)*
        }

        impl Trackers {
            fn track(&mut self, progress: &Progress, rules: &Rules) {
                $($module::Check::track(&mut self.$module, progress, rules);)*
            }

            fn verdicts(&self, case: &Case) -> impl Iterator<Item = (Kind, Verdict)> + use<> {
                let all = [$((Kind::$kind, $module::Check::episode(&self.$module, case)),)*];
                all.into_iter().filter_map(|(kind, verdict)| Some((kind, verdict?)))
            }
        }

        impl Finders {
            fn observe(&mut self, fact: &Fact, scene: &Scene) {
                $(self.$module.observe(fact, scene);)*
            }

            fn signs(case: &TargetCase) -> impl Iterator<Item = (Kind, Sign)> + use<> {
                [$((Kind::$kind, $module::Check::second(case)),)*].into_iter()
            }

            fn readings(&mut self, scene: &Scene) -> Vec<(Kind, Target, Reading)> {
                let all = [$((Kind::$kind, self.$module.readings(scene)),)*].into_iter();
                all.flat_map(|(kind, found)| found.into_iter().map(move |(target, it)| (kind, target, it))).collect()
            }

            fn notes(&mut self, only_new: bool, scene: &Scene) -> Vec<Finding> {
                [$(self.$module.notes(only_new, scene),)*].concat()
            }
        }
    };
}

findings! {
    MetastableRisk => metastable_risk,
    Storm => storm,
    NestedRetries => nested_retries,
    Herd => herd,
    PoisonMessage => poison_message,
    InconsistentPolicy => inconsistent_policy,
    Outage => outage,
    TightLoop => tight_loop,
    Unbounded => unbounded,
    PermanentError => permanent_error,
    IgnoresRetryAfter => ignores_retry_after,
    Leak => leak,
    CrashAfterRetry => crash_after_retry,
    ChangedBody => changed_body,
    UnsafeRetry => unsafe_retry,
    AbandonedCall => abandoned_call,
    NoDelay => no_delay,
    NoBackoff => no_backoff,
    UnreadBurst => unread_burst,
}

// rustfmt does not look into a macro for modules.
pub mod abandoned_call;
pub mod changed_body;
pub mod crash_after_retry;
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
pub mod poison_message;
pub mod storm;
pub mod tight_loop;
pub mod unbounded;
pub mod unread_burst;
pub mod unsafe_retry;

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}
