//! What the findings are shown, and what they answer.

use super::{Kind, Rules, Settings, Severity, Trackers};
use crate::context::hostnames::Hostnames;
use crate::context::messages::Messages;
use crate::context::processes::Processes;
use crate::context::sites::Sites;
use crate::link::Loop;
use crate::link::episode::Episode;
use crate::model::report::Outcome;
use crate::model::wording::{counted, number};
use crate::model::{Failure, Shape, Span, Target, Time};
use crate::tally::timeline::{Second, Timeline};
use crate::tally::{Callers, Load};

/// What anything is judged in the light of.
pub(crate) struct Scene<'a> {
    pub processes: &'a Processes,
    pub hostnames: &'a Hostnames,
    pub sites: &'a Sites,
    pub messages: &'a Messages,
    pub settings: &'a Settings,
    pub began: Time,
    pub now: Time,
}

impl Scene<'_> {
    /// Whether a loop is one failure that its program did not try again. A worker may hold a message that has come again
    /// for longer than its failure is remembered.
    pub fn is_not_retried(&self, open: &Loop, outcome: Outcome) -> bool {
        let (episode, consumer) = (&open.episode, self.messages.consumer(&open.actor));
        let may_be_requeued =
            open.parent.is_none() && consumer.is_some_and(|it| it.has_redelivery_after(episode.last.end));
        episode.attempts == 1 && outcome == Outcome::GaveUp && !episode.fails_over() && !may_be_requeued
    }

    pub fn rules_of(&self, open: &Loop) -> &Rules {
        &self.settings.of(&open.actor.service, &open.target).findings
    }

    /// Those for the service that retries most there.
    pub fn rules_at(&self, target: &Target, load: &Load) -> &Rules {
        &self.settings.of(load.callers.loudest().map_or("", |(service, _)| service), target).findings
    }
}

#[derive(Clone)]
pub(crate) struct Verdict {
    pub severity: Severity,
    /// What was measured.
    pub sentence: String,
    pub advice: &'static str,
}

/// Finds the deepest peer whose failures a target passes on, with the error there.
pub(crate) type RootBelow<'a> = &'a dyn Fn(&Target) -> Option<(Target, Failure)>;

/// A target up for judgement, as each second ends.
pub(crate) struct TargetCase<'a> {
    pub target: &'a Target,
    pub root_below: RootBelow<'a>,
    pub timeline: &'a Timeline,
    pub second: &'a Second,
    pub callers: &'a Callers,
    pub latest_unserved: Option<Failure>,
    /// The findings that stand, and for how long each has.
    pub open: Vec<(Kind, Span)>,
    pub rules: &'a Rules,
}

impl TargetCase<'_> {
    pub fn open_for(&self, kind: Kind) -> Option<Span> {
        self.open.iter().find(|(open, _)| *open == kind).map(|&(_, lasted)| lasted)
    }
}

/// An episode up for judgement.
pub(crate) struct Case<'a> {
    pub episode: &'a Episode,
    pub trackers: &'a Trackers,
    pub rules: &'a Rules,
    pub shape: Shape,
    pub outcome: Outcome,
    /// More than one if it is really a row of calls.
    pub calls: u64,
}

impl Case<'_> {
    /// `41,203 attempts in 0.9 s, all ECONNREFUSED`
    pub fn summary(&self) -> String {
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
    pub fn waits(&self) -> String {
        let delays = &self.episode.delays;
        match (self.shape, delays.first_waits()) {
            (Shape::None, _) | (_, []) => "with no wait between them".to_owned(),
            (Shape::Fixed, _) => format!("{} apart", delays.typical()),
            (Shape::Irregular, _) => format!("about {} apart", delays.typical()),
            (Shape::Linear | Shape::Exponential, [first, ..]) => {
                format!("with waits that grew from {first} to {}", delays.longest_wait)
            }
        }
    }
}
