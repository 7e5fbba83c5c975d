//! What a trial shows to be wrong. The ledger says what was sent and how often, and the engine how the client waited.

use std::sync::Arc;

use retry_core::inject::Reaction;
use retry_core::judge::unbounded::{self, NO_CAP_OBSERVED};
use retry_core::judge::{
    Finding, Kind, Rules, Severity, changed_body, ignores_retry_after, leak, no_delay, permanent_error,
};
use retry_core::model::{Context, Evidence, Retrier};
use retry_core::wording::{counted, number};
use retry_core::{Frame, Shape, Span, Time};

use super::fault::Fault;
use super::ledger::{Entry, Ledger};
use super::point::{self, Point};
use super::request::{Protocol, Request};
use super::trial::{Trial, entries, first_failure};
use crate::output::code;
use crate::output::text::waits;

/// After more, a command may well fail because a deadline has passed.
const FEW_FAILURES: u32 = 3;
/// The rule's usual count allows for a process that opens other things too.
pub const LEAK_ATTEMPTS: u64 = 3;
const RETRY_AFTER: Span = Span::seconds(1);
const SHORTEST_WAIT: Span = Span::millis(20);

type Verdict = (Kind, Severity, String, &'static str);

struct Case<'a> {
    point: &'a Point,
    trial: &'a Trial,
    ledger: &'a Ledger,
    /// How many were open at each failed connect.
    descriptors: &'a [(Time, u32)],
    rules: &'a Rules,
}

/// `of_engine` are about the peer, and about episodes that met the fault.
pub fn find(
    point: &Point,
    trial: &Trial,
    (ledger, descriptors): (&Ledger, &[(Time, u32)]),
    of_engine: Vec<Finding>,
    rules: &Rules,
) -> Vec<Finding> {
    let case = Case { point, trial, ledger, descriptors, rules };
    let mut found: Vec<_> = of_engine.into_iter().filter_map(|finding| case.reweigh(finding)).collect();
    let rules = [
        Case::unbounded,
        Case::permanent_error,
        Case::ignores_retry_after,
        Case::unsafe_retry,
        Case::changed_body,
        Case::leak,
        Case::crash,
        Case::no_retry,
        Case::no_timeout,
    ];
    for (kind, severity, evidence, advice) in rules.into_iter().filter_map(|rule| rule(&case)) {
        if found.iter().all(|finding| finding.kind != kind) {
            found.push(Finding::injected(kind, severity, &point.peer.target(), evidence, advice));
        }
    }
    found.iter_mut().for_each(|finding| case.complete(finding));
    found
}

impl Case<'_> {
    /// Calls that each gave up look like one long episode, so a finding must hold for the attempts of one.
    fn reweigh(&self, mut finding: Finding) -> Option<Finding> {
        let Self { point, trial, rules, .. } = *self;
        let (attempts, progress) = (trial.least_attempts, &self.ledger.progress);
        let pace = (progress.last_at - progress.first_at) / trial.attempts.saturating_sub(1).max(1);
        let may_have_waited = point.baseline.is_concurrent && trial.episode.is_none() && pace >= SHORTEST_WAIT;
        let is_sound = match finding.kind {
            _ if !trial.reaction.is_retry() => false,
            Kind::NoDelay | Kind::TightLoop => attempts >= rules.no_delay.attempts && !may_have_waited,
            Kind::NoBackoff => attempts >= rules.no_backoff.attempts && trial.episode.is_some(),
            Kind::Leak => attempts >= rules.leak.attempts && trial.episode.is_some(),
            // Many callers that all fail at once are the injection's doing.
            Kind::Storm | Kind::MetastableRisk => !point.has_later_calls(),
            Kind::NestedRetries => !point.has_later_calls() || attempts >= rules.nested_retries.attempts,
            Kind::CrashAfterRetry => finding.exception.is_none(),
            Kind::Herd | Kind::AbandonedCall => true,
            _ => false,
        };
        if finding.kind == Kind::TightLoop && attempts <= rules.tight_loop.waits as u64 {
            trial.episode.as_ref().is_none_or(|episode| episode.delay.shape == Shape::None).then_some(())?;
            finding.evidence = format!("Each call made {}, with no wait between them.", counted(attempts, "attempt"));
            (finding.kind, finding.advice) = (Kind::NoDelay, no_delay::ADVICE.to_owned());
        }
        if finding.kind == Kind::NoDelay {
            finding.severity = Severity::Warning;
        }
        is_sound.then_some(finding)
    }

    fn unbounded(&self) -> Option<Verdict> {
        let Self { trial, ledger, .. } = *self;
        let lasted = ledger.between(ledger.progress.first_at, ledger.progress.last_at);
        let waits =
            trial.episode.as_ref().map(|episode| format!(" Its waits: {}.", waits(episode))).unwrap_or_default();
        let shortened = if ledger.skips.is_empty() { "" } else { " retryscope fast-forwarded through them." };
        (trial.reaction == Reaction::NoCap).then(|| {
            let attempts = number(trial.attempts);
            let said = format!("One call made {attempts} attempts in {lasted}. {NO_CAP_OBSERVED}, though a higher --times may show one.{waits}{shortened}");
            (Kind::Unbounded, Severity::Warning, said, unbounded::ADVICE)
        })
    }

    fn permanent_error(&self) -> Option<Verdict> {
        let Self { point, trial, rules, .. } = *self;
        let (rule, attempts) = (&rules.permanent_error, trial.attempts.min(trial.least_attempts));
        let error = if point.request().protocol == Protocol::Grpc { "grpc PERMISSION_DENIED" } else { "HTTP 403" };
        let is_permanent = trial.fault == Fault::Forbidden && rule.http_statuses.contains(&403);
        (is_permanent && trial.reaction.is_retry() && attempts >= rule.attempts).then(|| {
            let said =
                format!("{} of one call met {error}, which waiting does not heal.", counted(attempts, "attempt"));
            (Kind::PermanentError, Severity::Warning, said, permanent_error::ADVICE)
        })
    }

    /// The point's request as it failed, and its first retry. None where that cannot be told from another call.
    fn retry(&self) -> Option<(&Request, &Entry)> {
        let (point, trial) = (self.point, self.trial);
        let (first, later) = first_failure(point, entries(point, self.ledger));
        let is_twin = |other: &Request| other.identity == point.request().identity;
        let is_hidden = point.baseline.is_concurrent && point.onward()[1..].iter().any(is_twin);
        // Where the rest went on and one call is missing, the request came again for the next call.
        let is_next_calls = trial.unserved > 0 && later.iter().filter(|entry| !entry.has_failed).count() > 1;
        let same = later.iter().find(|entry| entry.request.identity == first.identity);
        let next = later.iter().find(|entry| entry.request.operation == first.operation);
        let retry = if point.baseline.is_concurrent || trial.is_interleaved { same } else { next };
        Some((first, retry?))
            .filter(|_| trial.reaction.is_retry() && trial.least_attempts > 1 && !is_hidden && !is_next_calls)
    }

    fn ignores_retry_after(&self) -> Option<Verdict> {
        let (_, retry) = self.retry().filter(|_| self.trial.fault == Fault::Throttled)?;
        let waited = self.ledger.between(self.ledger.progress.first_at, retry.at);
        (waited + self.rules.ignores_retry_after.tolerance < RETRY_AFTER).then(|| {
            let said = format!("Told to wait {RETRY_AFTER}, it came back after {waited}.");
            (Kind::IgnoresRetryAfter, Severity::Warning, said, ignores_retry_after::ADVICE)
        })
    }

    fn unsafe_retry(&self) -> Option<Verdict> {
        let (first, retry) =
            self.retry().filter(|(first, _)| self.trial.fault == Fault::LostReply && first.is_write)?;
        let (key, advice) = match retry.request.key {
            0 => ("no", "Send an idempotency key with each write, or retry a write only if it was never sent."),
            key if key == first.key => return None,
            _ => ("a new", "Make the idempotency key once for each call, and not once for each attempt."),
        };
        let said = format!(
            "The peer answered a write, and its reply was lost. It then got the write again, with {key} idempotency key."
        );
        Some((Kind::UnsafeRetry, Severity::Warning, said, advice))
    }

    fn changed_body(&self) -> Option<Verdict> {
        let (first, retry) = self.retry()?;
        let (before, after) = (first.content, retry.request.content);
        let is_drained = |content: u64| content * 2 < before;
        let mut untouched = self.point.onward().iter().filter(|request| request.operation == first.operation);
        let is_usual = untouched.any(|request| is_drained(request.content));
        (before >= self.rules.changed_body.bytes && is_drained(after) && !is_usual).then(|| {
            let after = if after == 0 { "none".to_owned() } else { format!("only {}", counted(after, "byte")) };
            let said = format!("An attempt had {} of content, and its retry had {after}.", counted(before, "byte"));
            (Kind::ChangedBody, Severity::Warning, said, changed_body::ADVICE)
        })
    }

    /// A client may connect twice for each of the program's attempts, so connects with no wait between them count as one.
    fn leak(&self) -> Option<Verdict> {
        let Self { trial, ledger, rules, .. } = *self;
        let has_waits = trial.episode.as_ref()?.delay.shape != Shape::None;
        let rounds = self.descriptors.chunk_by(|a, b| has_waits && ledger.between(a.0, b.0) < SHORTEST_WAIT);
        let open: Vec<_> = rounds.filter_map(|round| round.iter().map(|&(_, open)| open).min()).collect();
        let least = if rules.leak == Rules::default().leak { LEAK_ATTEMPTS } else { rules.leak.attempts.max(2) };
        (trial.least_attempts.min(open.len() as u64) >= least && keeps_growing(&open)).then(|| {
            let (attempts, first, last) = (counted(open.len() as u64, "attempt"), open[0], open[open.len() - 1]);
            let said = format!("Over {attempts}, its open descriptors grew step by step from {first} to {last}.");
            (Kind::Leak, Severity::Warning, said, leak::ADVICE)
        })
    }

    /// The summary drops it unless the point turns out to have retry code.
    fn crash(&self) -> Option<Verdict> {
        let Self { point, trial, .. } = *self;
        (trial.passed == Some(false) && trial.failed > 0 && !trial.reaction.is_inconclusive()).then_some(())?;
        let failures = counted(trial.failed.into(), "failed attempt");
        let thrown =
            trial.exception.as_ref().filter(|it| it.is_fault).and_then(|it| Some((it, it.thrown_at.as_deref()?)));
        // A test that stumbles over a missing result has found nothing wrong.
        let is_tests = |frame: &Frame| {
            let is_retrier = |own: &&Frame| own.function == frame.function && !point.is_tests_own();
            point.test.is_some() && point::is_in_test_file(frame) && !point.code().iter().any(is_retrier)
        };
        if let Some((exception, frame)) = thrown.filter(|(_, frame)| !is_tests(frame)) {
            let said = format!("After {failures} it threw {} in {}.", exception.class, code::call_site(frame));
            let advice =
                "Look for what a failed attempt leaves unset, or leaves behind. Only the peer's error should come out.";
            return Some((Kind::CrashAfterRetry, Severity::Warning, said, advice));
        }
        // An assertion may only be counting attempts, and that is how tests fail.
        let is_asserted =
            point.test.is_some() || trial.exception.as_ref().is_some_and(|it| it.class.contains("Assert"));
        let has_recovered = trial.reaction == Reaction::Recovers
            && (trial.failed == 1 || (trial.unserved == 0 && trial.failed <= FEW_FAILURES))
            && (point.request().protocol != Protocol::Unknown || point.is_first)
            && trial.fault.invites_retry();
        let code = trial.exit_code.filter(|_| has_recovered && !is_asserted)?;
        let said = format!("After {failures} the retry succeeded, and the command still exited with {code}.");
        let advice = "Look for state that a failed attempt left behind, and reset it before each retry. A command that \
                      counts attempts or has a deadline fails so too: --show-output tells.";
        Some((Kind::CrashAfterRetry, Severity::Warning, said, advice))
    }

    /// Code that meets failures untouched may have used up its retries, and code whose protocol is not read may retry on
    /// errors that it was not given.
    fn no_retry(&self) -> Option<Verdict> {
        let Self { point, trial, .. } = *self;
        let could_show =
            !point.baseline.has_failures && point.request().protocol != Protocol::Unknown && !point.is_tests_own();
        (trial.reaction == Reaction::NoRetry && trial.fault.invites_retry() && could_show).then(|| {
            let advice = "If the call is safe to repeat, retry it a few times, with backoff and jitter.";
            (Kind::NoRetry, Severity::Info, "One failed attempt was not tried again.".to_owned(), advice)
        })
    }

    fn no_timeout(&self) -> Option<Verdict> {
        let silence = self.ledger.aim.as_ref()?.patience.silence;
        (self.trial.reaction == Reaction::NoTimeout).then(|| {
            let said = format!("It was still waiting for an answer after {silence}. No time-out observed.");
            (
                Kind::NoTimeout,
                Severity::Info,
                said,
                "Give the call a time-out, or a peer that hangs will hang its callers too.",
            )
        })
    }

    /// Adds its test and its code.
    fn complete(&self, finding: &mut Finding) {
        let (point, episode) = (self.point, self.trial.episode.as_ref());
        let has_own_site =
            episode.and_then(|it| it.call_site.as_ref()).is_some_and(|site| site.own && !site.is_script());
        let located = episode.filter(|_| has_own_site || point.call_site().is_none());
        finding.call_site = located.map_or(point.call_site(), |episode| episode.call_site.as_ref()).cloned();
        let of_point =
            || point.site.as_ref().and_then(Retrier::of).filter(|_| finding.kind != Kind::NoRetry).map(Arc::new);
        finding.retried_by = located.and_then(|episode| episode.retried_by.clone()).or_else(of_point);
        finding.process = episode.map(|it| it.process.clone()).or(finding.process.take());
        let service = finding.process.as_ref().map_or(&*point.program, |process| &process.service);
        finding.service = Some(service.to_owned());
        finding.context = point.test.as_ref().map(|test| Context::test(test.name.clone())).or(finding.context.take());
        finding.exception.clone_from(&self.trial.exception);
        finding.hostname = point.hostname.as_deref().map(str::to_owned).or(finding.hostname.take());
        if self.ledger.has_fake_waits
            && matches!(finding.kind, Kind::NoDelay | Kind::TightLoop | Kind::IgnoresRetryAfter)
        {
            finding.severity = Severity::Info;
            finding.evidence += " Its test replaces a function that waits, so the program itself may well wait.";
        }
        finding.evidence_level = Some(Evidence::Shown);
        (finding.episode, finding.episodes) = (episode.map(|it| it.id), episode.is_some().into());
        if let Some(episode) = episode.filter(|_| finding.duration_ms == 0.0) {
            (finding.start_ms, finding.duration_ms) = (episode.start_ms, episode.duration_ms);
        }
        finding.target =
            episode.filter(|it| it.address.is_some()).map_or(point.peer.to_string(), |it| it.target.clone());
    }
}

/// At most steps, and by one or more for each. Sockets that are closed late explain a smaller rise.
fn keeps_growing(open: &[u32]) -> bool {
    let (steps, rises) = (open.len() - 1, open.windows(2).filter(|pair| pair[0] < pair[1]).count());
    open.is_sorted() && rises * 2 > steps && (open[steps] - open[0]) as usize >= steps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inject::ledger::tests::{aim, at, destination};
    use crate::inject::trial::Facts;
    use crate::inject::trial::tests::{point, request};

    /// The warnings, if a test that makes `untouched` makes these requests at these times once its first has failed.
    fn warnings(fault: Fault, untouched: &[Request], sent: &[(&Request, u64)]) -> Vec<&'static str> {
        let (point, mut ledger, rules) = (point(untouched), Ledger::new(Some(aim(fault, 0, 1))), Rules::default());
        let lane = ledger.lane(&destination(80)).unwrap();
        sent.iter().for_each(|&(request, millis)| _ = ledger.take(lane, request.clone(), true, at(millis)));
        let facts = Facts { ledger: &ledger, end: None, has_passed: Some(true), elsewhere: 0, episode: None };
        let trial = Trial::judge(&point, (fault, 1), facts, &[], &rules);
        let found = find(&point, &trial, (&ledger, &[]), Vec::new(), &rules);
        found.iter().filter(|it| it.severity > Severity::Info).map(|it| it.kind.name()).collect()
    }

    #[test]
    fn descriptors_that_are_opened_once_are_no_leak() {
        let counts: [&[u32]; 6] = [&[6, 6, 7, 8], &[5, 6, 7], &[5, 7, 7, 8], &[5, 9, 9, 9], &[5, 7, 7], &[5, 9, 6, 9]];
        assert_eq!(counts.map(keeps_growing), [false, true, true, false, false, false]);
    }

    #[test]
    fn a_write_is_safe_to_send_again_only_with_the_same_key() {
        let write = |key| Request { key, is_write: true, ..request(1) };
        let found =
            |keys: [u64; 2]| warnings(Fault::LostReply, &[write(7)], &[(&write(keys[0]), 0), (&write(keys[1]), 50)]);
        assert_eq!([[0, 0], [5, 6], [5, 5]].map(found), [vec!["unsafe_retry"], vec!["unsafe_retry"], vec![]]);
        let other = Request { identity: 2, ..write(0) };
        assert!(warnings(Fault::LostReply, &[write(0), other.clone()], &[(&write(0), 0), (&other, 1)]).is_empty());
    }

    #[test]
    fn a_short_body_is_a_fault_only_where_the_test_sends_none_like_it_untouched() {
        let (whole, empty) = (Request { content: 1000, ..request(1) }, request(2));
        assert_eq!(
            warnings(Fault::Reset, std::slice::from_ref(&whole), &[(&whole, 0), (&empty, 50)]),
            ["changed_body"]
        );
        let sent = [(&whole, 0), (&empty, 1), (&whole, 2)];
        assert!(warnings(Fault::Reset, &[whole.clone(), empty.clone()], &sent).is_empty());
    }

    #[test]
    fn retry_after_binds_a_retry_and_not_the_next_call() {
        let (first, second) = (request(1), request(2));
        let found = |millis| warnings(Fault::Throttled, &[request(1)], &[(&first, 0), (&first, millis)]);
        assert_eq!([50, 990].map(found), [vec!["ignores_retry_after"], vec![]]);
        assert!(warnings(Fault::Throttled, &[request(1), request(2)], &[(&first, 0), (&second, 1)]).is_empty());
        let (token_then_calls, third) = ([1, 2, 3].map(request), request(3));
        assert!(warnings(Fault::Throttled, &token_then_calls, &[(&first, 0), (&first, 1), (&third, 2)]).is_empty());
    }
}
