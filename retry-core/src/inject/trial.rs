//! What one run with one fault shows.

use std::net::SocketAddr;

use serde::Serialize;

use super::account::Account;
use super::{Census, End, Fault, Point, Progress};
use crate::judge::{self, Rules, no_delay};
use crate::model::wording::{counted, number};
use crate::model::{Address, Shape, Span, Target};
use crate::v1::Settings;
use crate::v1::findings::{Finding, Kind, Severity};
use crate::v1::report::{EpisodeReport, Outcome, Report, TargetReport};

/// After more, a command may well fail because a deadline has passed.
const FEW_FAILURES: u32 = 3;

/// All that a run has left behind.
pub struct Evidence {
    /// The fault that was injected.
    pub fault: Fault,
    /// How many attempts were to fail.
    pub times: u32,
    /// The point's peer in this run. None if it was never reached.
    pub peer: Option<SocketAddr>,
    /// How many did fail, and when.
    pub progress: Progress,
    /// Why the run ended.
    pub end: End,
    /// From its start to its end.
    pub took: Span,
    /// From the first fault to the end.
    pub lasted: Span,
    /// Its attempts, to be set against those of the untouched run.
    pub census: Census,
    /// What the engine made of it.
    pub report: Report,
}

/// What a command did about a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reaction {
    /// It did not try again.
    NoRetry,
    /// It went to another peer instead, and succeeded.
    FailsOver,
    /// It was still waiting in silence when the run was ended.
    NoTimeout,
    /// It retried until it was served.
    Recovers,
    /// It retried, and stopped before it was served.
    GivesUp,
    /// One call made as many attempts as count as unbounded.
    NoCap,
    /// No attempt met the fault. This and the reactions after it are inconclusive.
    NotReached,
    /// The time limit came while it was retrying, with faults still left.
    StillRetrying,
    /// The time limit came, and it was not seen to be retrying against a fault.
    Unfinished,
    /// The real peer was away, or the command fails untouched too.
    Unsteady,
}

/// The verdict on one run.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    /// The fault that was injected.
    pub fault: Fault,
    /// How many attempts were to fail.
    pub times: u32,
    /// How many did.
    pub failed: u32,
    /// What the command did about them.
    pub reaction: Reaction,
    /// Of one call, the failed ones only. It may be fewer where `calls` is not known.
    pub attempts: u64,
    /// How many calls shared the failures.
    pub calls: Option<u64>,
    /// How long the client stood a silence before it left. None if it left none.
    pub timeout_ms: Option<f64>,
    /// None if it was ended.
    pub exit_code: Option<u8>,
    /// How long the whole run took.
    pub duration_ms: f64,
    /// Findings that a rule in the settings has dropped.
    pub ignored_findings: u64,
    /// The longest episode on the peer, preferring one that met the fault. None if none can be held to be its retries.
    #[serde(skip)]
    pub episode: Option<EpisodeReport>,
    /// What the run shows to be wrong.
    #[serde(skip)]
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub(super) target: Option<TargetReport>,
    #[serde(skip)]
    pub(super) served_after: Option<u64>,
    /// The `times` of the run before, if its verdict rests on that one too.
    #[serde(skip)]
    pub(super) set_against: Option<u32>,
}

impl Reaction {
    /// Whether the run gave no verdict on the retry policy.
    pub fn is_inconclusive(self) -> bool {
        matches!(self, Self::NotReached | Self::StillRetrying | Self::Unfinished | Self::Unsteady)
    }

    /// Whether the command was seen to try again, however that ended.
    pub fn is_retry(self) -> bool {
        matches!(self, Self::Recovers | Self::GivesUp | Self::NoCap | Self::StillRetrying)
    }
}

impl Trial {
    /// `earlier` are the runs with fewer of the same fault.
    pub fn judge(point: &Point, evidence: Evidence, earlier: &[Self], settings: &Settings) -> Self {
        let settings = &judge::Settings::from(settings.clone());
        let Evidence { fault, times, progress, end, ref report, .. } = evidence;
        let target = evidence.peer.map(|peer| Target { address: Address::Peer(peer), scope: None });
        let shown = target.as_ref().map(|target| settings.shown(target).address.to_string());
        let episodes = report.episodes.iter().filter(|it| Some(&it.target) == shown.as_ref() && it.doubt.is_none());
        // A test suite has failures of its own too.
        let met_fault = |episode: &EpisodeReport| episode.errors.iter().any(|it| fault.shows_as(&it.error));
        let episode = episodes.max_by_key(|it| (met_fault(it), it.attempts));
        let is_unrelated = |finding: &Finding| {
            let own = report.episodes.iter().find(|it| Some(it.id) == finding.episode);
            episode.is_some_and(met_fault) && own.is_some_and(|own| !met_fault(own))
        };

        let service = episode.map_or(&*point.program.name, |episode| &episode.process.service);
        let rules = &target.as_ref().map_or(settings, |target| settings.of(service, target)).findings;

        let Account { has_added, has_moved, was_served, unserved, is_spent, served_after, calls, each } =
            Account::of(point, &evidence, earlier.last());
        let is_known_to_retry = earlier.iter().any(|trial| trial.reaction.is_retry());
        let (failed, is_one_call) = (u64::from(progress.failed), !point.has_later_calls());
        let is_plain = episode.is_some() || is_one_call || point.is_concurrent || end == End::Exited(0);
        let has_all_given_up_at_once = failed > 1 && unserved >= failed && each.is_some();
        let retries = (is_known_to_retry || (has_added && is_plain)) && !has_all_given_up_at_once;
        let is_endless = each >= Some(rules.unbounded.attempts) && (is_spent || end == End::Limit);

        let reaction = match end {
            _ if failed == 0 => Reaction::NotReached,
            _ if progress.has_lost_peer => Reaction::Unsteady,
            End::Waiting => Reaction::NoTimeout,
            _ if retries && is_endless => Reaction::NoCap,
            End::Limit if (retries || episode.is_some()) && !is_spent => Reaction::StillRetrying,
            End::Limit => Reaction::Unfinished,
            End::Exited(0) if !retries && has_moved => Reaction::FailsOver,
            _ if !retries => Reaction::NoRetry,
            _ if is_spent && was_served && (calls == Some(1) || unserved == 0) => Reaction::Recovers,
            _ => Reaction::GivesUp,
        };
        let mut trial = Self {
            fault,
            times,
            failed: progress.failed,
            reaction,
            attempts: match each {
                _ if !reaction.is_retry() => failed.min(1),
                Some(each) => each,
                None => episode.map_or(failed, |episode| episode.attempts.min(failed)),
            },
            calls,
            timeout_ms: progress.timeout.map(Span::as_millis),
            exit_code: if let End::Exited(code) = end { Some(code) } else { None },
            duration_ms: evidence.took.as_millis(),
            ignored_findings: report.ignored_findings,
            // The attempts of concurrent calls may have been strung together.
            episode: episode
                .filter(|it| reaction.is_retry() && (!point.is_concurrent || Some(it.attempts - 1) <= each))
                .cloned(),
            findings: Vec::new(),
            target: report.targets.iter().find(|it| Some(&it.target) == shown.as_ref()).cloned(),
            served_after,
            set_against: earlier.last().filter(|last| last.was_shared()).map(|last| last.times),
        };
        // With the success that ended it, if one did.
        let least_attempts =
            calls.map_or(failed / unserved.max(1), |_| trial.attempts) + u64::from(reaction == Reaction::Recovers);
        let on_target = report.findings.iter().filter(|it| Some(&it.target) == shown.as_ref() && reaction.is_retry());
        let pace = (progress.last_at - progress.first_at) / trial.attempts.saturating_sub(1).max(1);
        let may_have_waited =
            point.is_concurrent && trial.episode.is_none() && pace >= settings.stitching.shortest_wait;
        let is_sound = |it: &&Finding| match it.kind {
            _ if is_unrelated(it) => false,
            Kind::TightLoop | Kind::NoDelay => !may_have_waited,
            Kind::Unbounded | Kind::NoBackoff | Kind::IgnoresRetryAfter | Kind::Leak => trial.episode.is_some(),
            // Many callers that all fail at once are the injection's doing.
            Kind::Storm | Kind::MetastableRisk | Kind::NestedRetries => is_one_call,
            Kind::Outage => false,
            _ => true,
        };
        let on_target: Vec<_> = on_target.filter(is_sound).collect();
        trial.findings =
            on_target.into_iter().filter_map(|finding| trial.reweigh(finding, least_attempts, rules)).collect();
        trial.findings.extend(trial.own_finding(point, &evidence, unserved));
        let found = trial.findings.len();
        trial
            .findings
            .retain(|it| target.as_ref().is_none_or(|target| !settings.ignores(it.kind.into(), service, target)));
        trial.ignored_findings += (found - trial.findings.len()) as u64;
        trial
    }

    /// Calls that each gave up look like one long episode, so a finding must hold for the attempts of one.
    fn reweigh(&self, finding: &Finding, attempts: u64, rules: &Rules) -> Option<Finding> {
        let has_waits = self.episode.as_ref().is_some_and(|it| it.delay.shape != Shape::None);
        let severity = match finding.kind {
            Kind::Unbounded if self.reaction != Reaction::NoCap => return None,
            Kind::NoDelay | Kind::TightLoop if attempts < rules.no_delay.attempts => return None,
            Kind::TightLoop if attempts <= rules.tight_loop.waits as u64 => {
                let evidence = format!("Each call made {}, with no wait between them.", counted(attempts, "attempt"));
                let (kind, severity, advice) = (Kind::NoDelay, Severity::Warning, no_delay::ADVICE.to_owned());
                return (!has_waits).then(|| Finding { kind, severity, evidence, advice, ..finding.clone() });
            }
            Kind::NoBackoff if attempts < rules.no_backoff.attempts => return None,
            Kind::Unbounded | Kind::NoDelay => Severity::Warning,
            // Few servers send the header, so most clients are right to know nothing of it.
            Kind::IgnoresRetryAfter => Severity::Info,
            _ => finding.severity,
        };
        Some(Finding { severity, ..finding.clone() })
    }

    /// What only a run with a known fault can show.
    fn own_finding(&self, point: &Point, evidence: &Evidence, unserved: u64) -> Option<Finding> {
        let has = |kind| self.findings.iter().any(|finding| finding.kind == kind);
        let only_faults_failed = self.target.as_ref().is_some_and(|target| target.failures <= self.failed.into());
        let has_recovered = self
            .episode
            .as_ref()
            .map_or((!point.has_later_calls() || point.is_concurrent) && only_faults_failed, |it| {
                it.outcome == Outcome::Recovered
            });
        // A new connection's handshake adds turns too, so among unread requests the next call can pass for a retry.
        let has_recovered = has_recovered && (point.operation.is_some() || point.turn == 0);
        let (kind, severity, said, advice) = match (self.reaction, self.exit_code) {
            (Reaction::NoRetry, _) => (
                Kind::NoRetry,
                Severity::Info,
                "One failed attempt was not tried again.".to_owned(),
                "If the call is safe to repeat, retry it a few times, with backoff and jitter.",
            ),
            (Reaction::NoTimeout, _) => (
                Kind::NoTimeout,
                Severity::Info,
                format!("It was still waiting for an answer after {}. No time-out observed.", evidence.lasted),
                "Give the call a time-out, or a peer that hangs will hang its callers too.",
            ),
            (Reaction::NoCap, _) if !has(Kind::Unbounded) => (
                Kind::Unbounded,
                Severity::Warning,
                format!("One call made {} attempts or more. No cap observed.", number(self.attempts)),
                "Cap the attempts or set a deadline, and report the failure.",
            ),
            (Reaction::Recovers | Reaction::GivesUp, Some(code @ 1..))
                if has_recovered
                    && (self.failed == 1 || (unserved == 0 && self.failed <= FEW_FAILURES))
                    && !has(Kind::CrashAfterRetry) =>
            {
                let failures = counted(self.failed.into(), "failed attempt");
                (
                    Kind::CrashAfterRetry,
                    Severity::Warning,
                    format!("After {failures} the retry succeeded, and the command still exited with {code}."),
                    "Look for state that a failed attempt left behind, and reset it before each retry. A test that counts \
                     attempts or has a deadline fails so too: --show-output tells.",
                )
            }
            _ => return None,
        };
        let episode = self.episode.as_ref();
        Some(Finding {
            kind,
            severity,
            target: point.peer.to_string(),
            scope: None,
            hostname: self.target.as_ref().and_then(|target| target.hostname.clone()),
            episode: episode.map(|episode| episode.id),
            process: episode.map(|episode| episode.process.clone()),
            service: Some(episode.map_or(&*point.program.name, |episode| &episode.process.service).to_owned()),
            episodes: episode.is_some().into(),
            evidence: said,
            advice: advice.to_owned(),
            inferred: false,
            start_ms: (evidence.took - evidence.lasted).as_millis(),
            duration_ms: evidence.lasted.as_millis(),
            cleared: true,
            series: None,
            call_site: episode.and_then(|episode| episode.call_site.clone()),
        })
    }

    /// One fewer than it failed, if it is not known how many calls those were. A single call outlasts so many.
    pub(super) fn doubt(&self) -> Option<u32> {
        (self.reaction == Reaction::GivesUp && self.calls.is_none() && self.failed > 1).then(|| self.failed - 1)
    }

    /// Whether `attempts` is a mean that may hide one call with no cap, which the end of the faults has saved.
    pub(super) fn may_hide_a_loop(&self) -> bool {
        let has_longer = self.episode.as_ref().is_some_and(|episode| episode.attempts > self.attempts + 1);
        self.was_shared() && has_longer
    }

    /// Whether consecutive calls used up the failures between them.
    pub(super) fn was_shared(&self) -> bool {
        self.served_after.is_some() && self.calls > Some(1)
    }

    /// Whether it holds the command's failure against a retry, which an untouched run should confirm.
    pub fn blames_retry(&self) -> bool {
        self.exit_code != Some(0) && self.findings.iter().any(|finding| finding.kind == Kind::CrashAfterRetry)
    }

    /// Makes it [`Reaction::Unsteady`] and drops its findings, since the command fails untouched too.
    pub fn discount(&mut self) {
        (self.reaction, self.findings) = (Reaction::Unsteady, Vec::new());
    }
}
