//! Which trial of a point is worth making next, and how long it may take.

use retry_core::Span;
use retry_core::inject::{MOST_TIMES, Reaction};
use retry_core::judge::Rules;

use super::fault::Fault;
use super::ledger::Aim;
use super::patience::Patience;
use super::point::Point;
use super::trial::Trial;

/// One failure reaches the code after a retry, and this many meet caps and delays.
const MANY: u32 = 100;
/// Once a point is known to have no cap, a slow fault is not waited for in full.
const EXTRA_ONCE_CAPLESS: Span = Span::seconds(10);
/// A suite has many tests to leave in silence, so each gets this part of the patience.
const SILENCE_IN_TEST: u64 = 4;
/// What a run may take beyond its windows' own limits.
const SLACK: Span = Span::seconds(30);

/// `chosen` takes the place of the usual counts.
pub fn most_trials(chosen: &[u32], point: &Point, fault: Fault) -> u64 {
    match fault {
        _ if !chosen.is_empty() => chosen.len() as u64,
        Fault::Forbidden | Fault::LostReply | Fault::ServerFailure => 1,
        _ => 2 + u64::from(point.has_later_calls()),
    }
}

/// The next fault, and how many attempts are to meet it. None once all is known.
pub fn next(chosen: &[u32], point: &Point, faults: &[Fault], trials: &[Trial], rules: &Rules) -> Option<(Fault, u32)> {
    let reached = trials.last().map_or(Fault::ALL[0], |last| last.fault);
    faults.iter().filter(|&&fault| fault >= reached).find_map(|&fault| {
        let last = trials.last().filter(|last| last.fault == fault);
        let times = match chosen {
            [] => usual_times(point, fault, last, trials, rules),
            _ => chosen.iter().copied().filter(|&times| last.is_none_or(|last| times > last.times)).min(),
        };
        Some((fault, times?))
    })
}

fn usual_times(point: &Point, fault: Fault, last: Option<&Trial>, trials: &[Trial], rules: &Rules) -> Option<u32> {
    // Calls that share the failures must each get enough.
    let is_shared = point.baseline.is_concurrent || trials.iter().any(|trial| trial.is_interleaved);
    let for_each =
        |times: u64| (times * if is_shared { point.baseline.remaining } else { 1 }).min(MOST_TIMES.into()) as u32;
    let many = for_each(rules.unbounded.attempts.max(MANY.into()));
    let retries = |fault| trials.iter().any(|trial| trial.fault == fault && trial.reaction.is_retry());
    let gives_up_on =
        |fault| !retries(fault) && trials.iter().any(|it| it.fault == fault && it.reaction == Reaction::NoRetry);
    let Some(last) = last else {
        return match fault {
            Fault::Forbidden => {
                (!gives_up_on(Fault::Unavailable)).then(|| for_each(2 * rules.permanent_error.attempts))
            }
            Fault::LostReply => (!gives_up_on(Fault::Reset)).then_some(1),
            // A resolver outlasts one failure by itself.
            Fault::ServerFailure => Some(many),
            _ => Some(1),
        };
    };
    match (fault, last.reaction) {
        (Fault::Forbidden | Fault::LostReply | Fault::ServerFailure, _) => None,
        (_, Reaction::FailsOver | Reaction::NoTimeout | Reaction::NotReached | Reaction::Unsteady) => None,
        // A later call may be the one that retries, unless that would have been another point.
        (_, Reaction::NoRetry) if last.times == 1 => (point.has_later_calls() && !point.has_lines()).then_some(many),
        // Each of these failures costs a whole time-out, and the loop's cap is known from a reset.
        (Fault::Silence, _) if point.test.is_some() && retries(Fault::Reset) => None,
        _ if last.times == 1 || (last.is_interleaved && last.times < many) => Some(many),
        _ if last.times != many || is_shared => None,
        _ if last.may_hide_a_loop() => Some(many + MANY),
        _ => last.doubt(),
    }
}

pub fn aim(point: &Point, (fault, times): (Fault, u32), trials: &[Trial], patience: Span, rules: &Rules) -> Aim {
    let has_timeout = fault != Fault::Silence || trials.iter().any(|trial| trial.timeout_ms.is_some());
    let is_capless = has_timeout && trials.iter().any(|trial| trial.reaction == Reaction::NoCap);
    let extra = if is_capless { patience.min(EXTRA_ONCE_CAPLESS) } else { patience };
    let (baseline, is_test) = (&point.baseline, point.test.is_some());
    // Twice the failures take twice as long, unless they come side by side.
    let rounds = if baseline.is_concurrent { 1 } else { times.div_ceil(MANY).min(3) };
    Aim {
        peer: point.peer.clone(),
        place: point.place,
        fault,
        times,
        hostname: point.hostname.clone(),
        is_sequential: !baseline.is_concurrent,
        patience: Patience {
            usual: baseline.took,
            extra: extra * rounds.into(),
            silence: if is_test { patience / SILENCE_IN_TEST } else { patience },
            // A test is left to end, so that the run can go on to the next.
            capless_from: if is_test { u64::MAX } else { rules.unbounded.attempts.saturating_mul(baseline.remaining) },
        },
    }
}

/// For a run with so many windows, each of which faults may make longer by `extra`.
pub fn longest_run(untouched: Span, extra: Span, windows: usize) -> Span {
    untouched * 3 + SLACK + (extra * 3 + Span::seconds(1)) * windows as u64
}
