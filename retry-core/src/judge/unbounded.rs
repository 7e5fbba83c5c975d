//! An episode that has gone on too long. A cap that was never reached cannot be seen, so this says "no cap observed".

use serde::{Deserialize, Serialize};

use super::{Case, Finder, Severity, Verdict};
use crate::model::report::Outcome;
use crate::model::{Shape, Span};
use crate::thresholds::check;

/// What to change.
pub const ADVICE: &str = "Cap the attempts or set a deadline, and report the failure.";
/// What to change, if anything, in a loop that reconnects and backs off.
pub const RECONNECT_ADVICE: &str =
    "That is normal for a connection that must come back. If a caller is waiting, give it a deadline.";
/// How the evidence says that the loop may yet have a cap. The source can settle that.
pub const NO_CAP_OBSERVED: &str = "No cap observed";

/// The settings of `unbounded`. Either `attempts` or `duration` is enough.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// An episode is unbounded from this many attempts.
    #[serde(deserialize_with = "check::count")]
    pub attempts: u64,
    /// An episode is unbounded once it has lasted this long.
    #[serde(deserialize_with = "check::time")]
    pub duration: Span,
    /// It is an ordinary reconnect if its waits have grown to this…
    pub grown_wait: Span,
    /// …or are this long anyway.
    pub long_wait: Span,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            attempts: 100,
            duration: Span::seconds(15 * 60),
            grown_wait: Span::seconds(1),
            long_wait: Span::seconds(5),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Check;

impl Finder for Check {
    type Tracker = ();

    fn episode(_: &(), case: &Case) -> Option<Verdict> {
        let rule = &case.rules.unbounded;
        let (episode, delays) = (case.episode, &case.episode.delays);
        if case.calls > 1 || (episode.attempts < rule.attempts && episode.duration() < rule.duration) {
            return None;
        }
        let ending = match case.outcome {
            Outcome::Ongoing => "",
            Outcome::Recovered => " before it succeeded",
            Outcome::GaveUp => " before it stopped",
        };
        let sentence = format!("{}, {}. {NO_CAP_OBSERVED}{ending}.", case.summary(), case.waits());
        let [lately, ceiling] =
            if case.shape == Shape::None { [Span::ZERO; 2] } else { [delays.lately(), delays.ceiling()] };
        let top = lately.max(ceiling);
        let has_grown =
            episode.is_start_unseen || delays.first_waits().first().is_some_and(|&first| top * 2 >= first * 3);
        if episode.is_question() && episode.is_mostly(delays.waits) {
            let advice = "That is normal for a poll. If a caller is waiting, give it a deadline.";
            return Some(Verdict { severity: Severity::Info, sentence, advice });
        }
        // A wait is measured without its time in the run queue, so it reads a little short.
        Some(if lately >= rule.long_wait || (has_grown && top >= rule.grown_wait - rule.grown_wait / 20) {
            Verdict { severity: Severity::Info, sentence, advice: RECONNECT_ADVICE }
        } else {
            let advice =
                "Cap the attempts or set a deadline, and report the failure. If it must go on, let the waits grow.";
            Verdict { severity: Severity::Warning, sentence, advice }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Kind::Unbounded;
    use super::super::examples::*;
    use super::*;

    #[test]
    fn it_takes_a_hundred_attempts_or_fifteen_minutes() {
        assert_eq!(steady(Unbounded, REFUSED, 99, Span::millis(40)), None);
        assert_eq!(steady(Unbounded, REFUSED, 100, Span::millis(40)), Some(Severity::Warning));
        assert_eq!(steady(Unbounded, REFUSED, 15, Span::seconds(60)), None);
        assert_eq!(steady(Unbounded, REFUSED, 16, Span::seconds(60)), Some(Severity::Info));
    }

    #[test]
    fn an_ordinary_reconnect_is_only_noted() {
        let growing_to = |cap| (0..120).map(move |n| Span::millis((100 << n.min(10)).min(cap)));
        assert_eq!(severity(Unbounded, &findings(REFUSED, growing_to(1000), |_| {})), Some(Severity::Info));
        assert_eq!(severity(Unbounded, &findings(REFUSED, growing_to(900), |_| {})), Some(Severity::Warning));
        let jittered = (0..120).map(|n| Span::millis((100 << n.min(10)).min(800 + n * 37 % 200)));
        assert_eq!(severity(Unbounded, &findings(REFUSED, jittered, |_| {})), Some(Severity::Info));
        let two_loops =
            [200, 400].into_iter().chain((0..60).flat_map(|n| [1000 - n * 5, 30 + n * 5])).map(Span::millis);
        assert_eq!(severity(Unbounded, &findings(REFUSED, two_loops, |_| {})), Some(Severity::Info));
        assert_eq!(steady(Unbounded, REFUSED, 100, Span::seconds(5)), Some(Severity::Info));
        assert_eq!(steady(Unbounded, REFUSED, 100, Span::seconds(2)), Some(Severity::Warning));
    }
}
