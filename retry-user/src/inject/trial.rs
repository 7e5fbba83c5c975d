//! What one window with one fault shows. Retries are the attempts that failure adds, so it is set against the same test's
//! requests with no fault. That tells a retry from the next call, and many calls that each gave up from one that never did.

use retry_core::Span;
use retry_core::inject::{End, Reaction};
use retry_core::judge::{Finding, Rules};
use retry_core::model::Exception;
use retry_core::report::TargetReport;
use retry_core::reporting::Episode;
use serde::Serialize;

use super::fault::Fault;
use super::ledger::{Entry, Ledger};
use super::observed::Site;
use super::point::Point;
use super::request::{Protocol, Request};

/// Turns in an unknown protocol vary a little. More would hide whole calls that gave up.
const MOST_LEEWAY: u64 = 3;

#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    pub fault: Fault,
    /// How many attempts were to fail, and how many did.
    pub times: u32,
    pub failed: u32,
    pub reaction: Reaction,
    /// Of one call, the failed ones only. It may be fewer where `calls` is not known.
    pub attempts: u64,
    /// How many calls shared the failures.
    pub calls: Option<u64>,
    pub timeout_ms: Option<f64>,
    /// Of the whole run. None if that was ended.
    pub exit_code: Option<u8>,
    /// Whether its test or command passed. None if it was ended.
    pub passed: Option<bool>,
    /// What ended that, if a hook has seen it.
    pub exception: Option<Exception>,
    pub duration_ms: f64,
    /// How much of its waits was left out.
    pub skipped_ms: f64,
    pub ignored_findings: u64,
    #[serde(skip)]
    pub episode: Option<Episode>,
    /// The program's own line that met the fault, for a point whose stack could not be read before.
    #[serde(skip)]
    pub site: Option<Site>,
    #[serde(skip)]
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub target: Option<TargetReport>,
    /// Some call has made at least so many, with the success that ended them.
    #[serde(skip)]
    pub least_attempts: u64,
    /// At how many of its failed attempts the open descriptors were counted.
    #[serde(skip)]
    pub counts_of_descriptors: u64,
    /// Calls that were served with no fault, and now were not.
    #[serde(skip)]
    pub unserved: u64,
    /// Other calls came between a failure and its retry, as when work goes back on a queue.
    #[serde(skip)]
    pub is_interleaved: bool,
    /// The `times` of the trial before, if its verdict rests on that one too.
    #[serde(skip)]
    pub set_against: Option<u32>,
    /// Attempts that got past the faults, if consecutive calls used those up.
    #[serde(skip)]
    served_after: Option<u64>,
}

/// How a window went.
pub struct Facts<'a> {
    pub ledger: &'a Ledger,
    pub end: Option<End>,
    pub has_passed: Option<bool>,
    /// Connects to other peers.
    pub elsewhere: u64,
    /// The engine's longest that met the fault.
    pub episode: Option<Episode>,
}

/// The requests from the point on. A refusal and a failed lookup are not among them.
pub fn entries<'a>(point: &Point, ledger: &'a Ledger) -> &'a [Entry] {
    ledger.lane_of(&point.peer).and_then(|lane| lane.entries.get(point.place as usize..)).unwrap_or_default()
}

/// The request that first met the fault, and those after it.
pub fn first_failure<'a>(point: &'a Point, entries: &'a [Entry]) -> (&'a Request, &'a [Entry]) {
    match entries {
        [first, later @ ..] if first.has_failed => (&first.request, later),
        _ => (point.request(), entries),
    }
}

/// Whether the point's request was made only once when untouched, so that any other like it is a retry.
fn is_unique(point: &Point) -> bool {
    let identity = point.request().identity;
    identity != 0 && point.onward().iter().filter(|request| request.identity == identity).count() == 1
}

impl Trial {
    /// One whose test did not run.
    pub fn not_reached(fault: Fault, times: u32) -> Self {
        Self {
            fault,
            times,
            failed: 0,
            reaction: Reaction::NotReached,
            attempts: 0,
            calls: None,
            timeout_ms: None,
            exit_code: None,
            passed: None,
            exception: None,
            duration_ms: 0.0,
            skipped_ms: 0.0,
            ignored_findings: 0,
            episode: None,
            site: None,
            findings: Vec::new(),
            target: None,
            least_attempts: 0,
            counts_of_descriptors: 0,
            unserved: 0,
            is_interleaved: false,
            set_against: None,
            served_after: None,
        }
    }

    /// `earlier` are the point's trials so far.
    pub fn judge(point: &Point, (fault, times): (Fault, u32), facts: Facts, earlier: &[Self], rules: &Rules) -> Self {
        let Facts { ledger, end, has_passed, .. } = facts;
        let (baseline, protocol, progress) = (&point.baseline, point.request().protocol, &ledger.progress);
        let (entries, failed, is_spent) = (entries(point, ledger), u64::from(progress.failed), ledger.is_spent());
        let served = ledger.lane_of(&point.peer).map_or(0, |lane| match protocol {
            Protocol::None => lane.connections,
            _ => (lane.requests - lane.failed).saturating_sub(point.place),
        });
        let leeway = if protocol == Protocol::Unknown { (baseline.remaining / 5).min(MOST_LEEWAY) } else { 0 };
        let (unserved, is_over) =
            (baseline.remaining.saturating_sub(served + leeway), end.is_none() && has_passed.is_some());

        let (first, later) = first_failure(point, entries);
        let same = || later.iter().filter(|entry| is_unique(point) && entry.request.identity == first.identity);
        let is_alike = |request: &&Request| request.operation == first.operation;
        let alike = 1 + later.iter().map(|entry| &entry.request).filter(is_alike).count();
        let has_added = same().next().is_some()
            || (protocol != Protocol::None && alike > point.onward().iter().filter(is_alike).count())
            || ((failed > 1 || protocol == Protocol::None) && failed + served > baseline.remaining);
        let is_interleaved =
            same().next().is_some() && !baseline.is_concurrent && later[0].request.identity != first.identity;
        let is_shared = baseline.is_concurrent || is_interleaved || earlier.iter().any(|trial| trial.is_interleaved);

        let last = earlier.last().filter(|last| last.fault == fault);
        let (shared, own) =
            (last.filter(|last| last.was_shared()), 1 + same().filter(|it| it.has_failed).count() as u64);
        let served_after = (is_spent && is_over && !is_shared).then_some(served);
        // Later calls may each make the point's request first, as for a token, and then be missing.
        let is_independent =
            unserved == 0 || (!is_spent && later.iter().any(|it| it.request.identity != first.identity));
        let mean = |calls: u64| (Some(calls), Some((failed + calls / 2) / calls));
        let (calls, each) = match shared {
            _ if !point.has_later_calls() || failed <= 1 => mean(1),
            _ if own > 1 && fault != Fault::Refused && is_independent => (Some(1), Some(own)),
            _ if is_shared && is_over && !is_spent => mean(unserved.max(1)),
            _ if is_shared => mean(baseline.remaining.min(failed)),
            _ if end == Some(End::Capless) => mean(1),
            // Failures that cost no further call its answer all fell to one call, which outlasted them.
            Some(last) if served > 0 && last.served_after == served_after => {
                (Some(1), Some(failed.saturating_sub(last.failed.into())))
            }
            // A call in an unknown protocol may take many turns, so those that are missing do not count calls.
            _ if protocol == Protocol::Unknown && (2..failed).contains(&unserved) => (None, None),
            _ if is_over && (is_spent || shared.is_some()) => mean(unserved.max(1)),
            // It may have stopped at its first failed call.
            _ => (None, None),
        };

        let is_known_to_retry = earlier.iter().any(|trial| trial.fault == fault && trial.reaction.is_retry());
        // A new connection's handshake adds turns too.
        let is_plain = protocol != Protocol::Unknown
            || facts.episode.is_some()
            || has_passed == Some(true)
            || failed > baseline.remaining;
        let has_all_given_up_at_once = failed > 1 && unserved >= failed && each == Some(1);
        let retries =
            (is_known_to_retry || (has_added && (is_plain || !point.has_later_calls()))) && !has_all_given_up_at_once;
        // Its cap may be just the number of failures, and then no attempt came to be served.
        let has_stopped = is_over && served == 0;
        let is_endless = (each >= Some(rules.unbounded.attempts)
            && ((is_spent && !has_stopped) || end == Some(End::Limit)))
            || (ledger.has_outlasted && calls == Some(1));
        let is_served = served > 0 && (unserved == 0 || (calls == Some(1) && each == Some(failed)));
        let reaction = match end {
            _ if failed == 0 => Reaction::NotReached,
            _ if progress.has_lost_peer => Reaction::Unsteady,
            Some(End::Waiting) => Reaction::NoTimeout,
            _ if retries && is_endless => Reaction::NoCap,
            Some(End::Limit) if (retries || facts.episode.is_some()) && !is_spent => Reaction::StillRetrying,
            Some(End::Limit) => Reaction::Unfinished,
            None if has_passed.is_none() => Reaction::Unfinished,
            _ if !retries && has_passed == Some(true) && facts.elsewhere > baseline.elsewhere => Reaction::FailsOver,
            // The fault may have taken the place of a failure that the test brings about itself, and so added nothing.
            _ if !retries && baseline.has_failures && facts.episode.is_some() => Reaction::Unsteady,
            _ if !retries => Reaction::NoRetry,
            _ if is_spent && is_served => Reaction::Recovers,
            _ => Reaction::GivesUp,
        };
        let attempts = match each {
            _ if !reaction.is_retry() => failed.min(1),
            Some(each) => each,
            None => facts.episode.as_ref().map_or(failed, |episode| episode.attempts.min(failed)),
        };
        // The attempts of concurrent calls may have been strung together.
        let is_own = |episode: &Episode| !baseline.is_concurrent || Some(episode.attempts - 1) <= each;
        Self {
            failed: progress.failed,
            reaction,
            attempts,
            calls,
            timeout_ms: progress.timeout.map(Span::as_millis),
            passed: has_passed,
            skipped_ms: ledger.skipped_before(retry_core::Time(u64::MAX)).as_millis(),
            episode: facts.episode.filter(|episode| reaction.is_retry() && is_own(episode)),
            least_attempts: calls.map_or(failed / unserved.max(1), |_| attempts)
                + u64::from(reaction == Reaction::Recovers),
            unserved,
            is_interleaved,
            set_against: shared.map(|last| last.times),
            served_after,
            ..Self::not_reached(fault, times)
        }
    }

    /// One fewer than it failed, if it is not known how many calls those were. A single call outlasts so many.
    pub fn doubt(&self) -> Option<u32> {
        (self.reaction == Reaction::GivesUp && self.calls.is_none() && self.failed > 2).then(|| self.failed - 1)
    }

    /// Whether `attempts` is a mean that may hide one call with no cap, which the end of the faults has saved.
    pub fn may_hide_a_loop(&self) -> bool {
        self.was_shared() && self.episode.as_ref().is_some_and(|episode| episode.attempts > self.attempts + 1)
    }

    /// Whether consecutive calls used up the failures between them.
    fn was_shared(&self) -> bool {
        self.served_after.is_some() && self.calls > Some(1)
    }
}

#[cfg(test)]
pub mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::inject::ledger::tests::{aim, at, destination};
    use crate::inject::point::Baseline;
    use crate::inject::schedule;

    pub fn request(identity: u64) -> Request {
        Request { operation: Some("GET /".into()), identity, ..Request::of(Protocol::Http) }
    }

    /// Of a test that makes these requests.
    pub fn point(requests: &[Request]) -> Point {
        Point {
            case: 0,
            test: None,
            relay_mode: Default::default(),
            program: "shop".into(),
            peer: aim(Fault::Reset, 0, 0).peer,
            hostname: None,
            site: None,
            place: 0,
            is_first: true,
            is_by_request: false,
            baseline: Baseline { requests: requests.into(), remaining: requests.len() as u64, ..Baseline::default() },
        }
    }

    #[derive(Clone, Copy, PartialEq)]
    enum OnFailure {
        Stops,
        GoesOn,
        /// The call goes to the back of the queue between its attempts.
        Requeues,
    }

    /// Each trial, as the schedule has them, of a client that makes these calls with up to `cap` attempts each.
    fn trials(calls: &[u64], cap: u32, style: OnFailure, fault: Fault) -> Vec<String> {
        let (point, rules) = (point(&calls.iter().copied().map(request).collect::<Vec<_>>()), Rules::default());
        let mut trials = Vec::new();
        while let Some(trial) = schedule::next(&[], &point, &[fault], &trials, &rules) {
            let mut ledger = Ledger::new(Some(aim(fault, 0, trial.1)));
            let lane = ledger.lane(&destination(80)).unwrap();
            let (mut queue, mut has_passed) = (calls.iter().map(|&call| (call, 1)).collect::<VecDeque<_>>(), true);
            while let Some((call, attempt)) = queue.pop_front().filter(|_| has_passed || style != OnFailure::Stops) {
                let is_refused = ledger.most_refused() > ledger.progress.failed;
                if is_refused {
                    ledger.note_refusals(ledger.progress.failed + 1, at(0), at(0));
                }
                match is_refused || ledger.take(lane, request(call), true, at(0)).0.is_some() {
                    false => {}
                    true if attempt == cap => has_passed = false,
                    true if style == OnFailure::Requeues => queue.push_back((call, attempt + 1)),
                    true => queue.push_front((call, attempt + 1)),
                }
            }
            let facts = Facts { ledger: &ledger, end: None, has_passed: Some(has_passed), elsewhere: 0, episode: None };
            trials.push(Trial::judge(&point, trial, facts, &trials, &rules));
        }
        trials.iter().map(|it| format!("{} {:?} {}", it.times, it.reaction, it.least_attempts)).collect()
    }

    #[test]
    fn the_next_call_is_no_retry() {
        for fault in [Fault::Refused, Fault::Unavailable] {
            assert_eq!(trials(&[1], 1, OnFailure::Stops, fault), ["1 NoRetry 1"]);
            for calls in [&[1, 2, 3, 4, 5], &[1; 5]] {
                assert_eq!(trials(calls, 1, OnFailure::GoesOn, fault), ["1 NoRetry 1", "100 NoRetry 1"]);
            }
        }
    }

    #[test]
    fn a_fault_that_replaces_the_tests_own_failure_gives_no_verdict() {
        let mut point = point(&[request(1), request(1)]);
        point.baseline.has_failures = true;
        let mut ledger = Ledger::new(Some(aim(Fault::Unavailable, 0, 1)));
        let lane = ledger.lane(&destination(80)).unwrap();
        (0..2).for_each(|_| _ = ledger.take(lane, request(1), true, at(0)));
        let (_, report) = include_str!("../../tests/e2e/snapshots/format-2-json.snap").split_once("\n---\n").unwrap();
        let report: serde_json::Value = serde_json::from_str(report).unwrap();
        let episode = serde_json::from_value(report["episodes"][0].clone()).unwrap();
        let facts = Facts { ledger: &ledger, end: None, has_passed: Some(true), elsewhere: 0, episode };
        let trial = Trial::judge(&point, (Fault::Unavailable, 1), facts, &[], &Rules::default());
        assert_eq!(trial.reaction, Reaction::Unsteady);
    }

    #[test]
    fn many_calls_that_each_give_up_are_not_one_that_never_does() {
        for fault in [Fault::Refused, Fault::Unavailable] {
            assert_eq!(trials(&[1; 40], 3, OnFailure::GoesOn, fault), ["1 Recovers 2", "100 GivesUp 3"]);
            assert_eq!(trials(&[1; 40], 1000, OnFailure::GoesOn, fault), ["1 Recovers 2", "100 NoCap 100"]);
        }
    }

    #[test]
    fn a_cap_of_just_as_many_attempts_as_fail_is_a_cap() {
        let last = |cap| trials(&[1], cap, OnFailure::Stops, Fault::Unavailable).pop().unwrap();
        assert_eq!([100, 101].map(last), ["100 GivesUp 100", "100 NoCap 100"]);
    }

    #[test]
    fn the_missing_turns_of_an_unknown_protocol_are_not_calls() {
        let point = point(&vec![Request::of(Protocol::Unknown); 6]);
        let mut ledger = Ledger::new(Some(aim(Fault::Refused, 0, 18)));
        ledger.note_refusals(18, at(0), at(0));
        let facts = Facts { ledger: &ledger, end: None, has_passed: Some(false), elsewhere: 0, episode: None };
        let trial = Trial::judge(&point, (Fault::Refused, 18), facts, &[], &Rules::default());
        assert_eq!((trial.reaction, trial.attempts, trial.calls), (Reaction::GivesUp, 18, None));
    }

    #[test]
    fn a_first_call_that_gives_up_is_measured_by_its_request_or_by_one_more_trial() {
        assert_eq!(trials(&[1, 2], 8, OnFailure::GoesOn, Fault::Reset), ["1 Recovers 2", "100 GivesUp 8"]);
        assert_eq!(
            trials(&[1; 40], 8, OnFailure::Stops, Fault::Reset),
            ["1 Recovers 2", "100 GivesUp 0", "7 Recovers 8"]
        );
    }

    #[test]
    fn work_that_goes_back_on_a_queue_gets_a_hundred_failures_for_each_piece() {
        for fault in [Fault::Refused, Fault::Unavailable] {
            assert_eq!(trials(&[1, 2, 3], 1000, OnFailure::Requeues, fault), ["1 Recovers 2", "300 NoCap 100"]);
            assert_eq!(trials(&[1, 2, 3], 50, OnFailure::Requeues, fault), ["1 Recovers 2", "300 GivesUp 50"]);
        }
    }
}
