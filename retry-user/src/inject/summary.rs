//! What all the trials add up to: each dependency's policy, and each bug once.

use std::cmp::Reverse;

use retry_core::inject::{Reaction, has_jitter};
use retry_core::judge::{Finding, Kind};
use retry_core::model::Retrier;
use retry_core::report::TargetReport;
use retry_core::reporting::Episode;
use serde::Serialize;

use super::fault::Fault;
use super::findings::LEAK_ATTEMPTS;
use super::plan::{Described, Step};
use super::point::{Point, code_of, is_own_line};
use super::request::Protocol;
use super::trial::Trial;

/// A point that was tried, and the retry policy that its trials show.
#[derive(Serialize)]
pub struct Dependency<'a> {
    #[serde(flatten)]
    pub point: Described<'a>,
    /// Requests that it does not stand for, though they may have met its faults.
    pub other_requests: u64,
    pub concurrent: bool,
    /// Its protocol is not known, or lies inside TLS that could not be read. So it met only the faults of a connection.
    pub opaque: bool,
    pub jitter: Option<bool>,
    /// The most attempts for one call, and whether that may be more.
    pub amplification: Option<u64>,
    pub at_least: bool,
    pub runs: Vec<Run>,
}

#[derive(Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub trial: Trial,
    pub inconclusive: bool,
    pub episode: Option<u64>,
}

/// A finding, with the faults that bring it out.
#[derive(Serialize)]
pub struct Found {
    /// As the trial that showed it worst has it.
    #[serde(flatten)]
    pub finding: Finding,
    pub dependency: usize,
    pub faults: Vec<Fault>,
    /// The flags that make that trial again.
    pub reproduce: String,
    /// That trial's fault, and whether its test or command passed.
    pub fault: Fault,
    pub passed: Option<bool>,
    /// Equal for one bug, whichever point has met it.
    #[serde(skip)]
    code: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Summary<'a> {
    pub dependencies: Vec<Dependency<'a>>,
    pub episodes: Vec<Episode>,
    pub targets: Vec<TargetReport>,
    /// Worst first.
    pub findings: Vec<Found>,
}

impl<'a> Summary<'a> {
    pub fn add(&mut self, step: &'a Step, mut trials: Vec<Trial>) {
        let point = step.point;
        (0..trials.len()).for_each(|place| settle_doubt(&mut trials, place));
        let is_tight = trials.iter().flat_map(|trial| &trial.findings).any(|finding| finding.kind == Kind::TightLoop);
        let retried = trials.iter().find(|trial| trial.reaction.is_retry()).map(|trial| (trial.fault, trial.times));
        // A few descriptors may be opened by chance, so a short leak must show twice if it has had the chance.
        let has_leak = |trial: &&Trial| trial.findings.iter().any(|finding| finding.kind == Kind::Leak);
        let could_leak = trials.iter().filter(|trial| trial.counts_of_descriptors >= LEAK_ATTEMPTS).count();
        let is_leak_sure = trials.iter().filter(has_leak).count() >= could_leak.min(2)
            || trials.iter().filter(has_leak).any(|trial| trial.least_attempts > LEAK_ATTEMPTS + 1);
        let holds = |fault, finding: &Finding| match finding.kind {
            // A loop that was cut short is too brief to be tight.
            Kind::NoDelay => !is_tight,
            Kind::NoRetry => retried.is_none(),
            Kind::Leak => is_leak_sure,
            // A loop whose handler crashes on every fault cannot show that it would have retried.
            Kind::CrashAfterRetry => {
                retried.is_some() || (matches!(fault, Fault::Refused | Fault::Reset) && is_in_handler(point, finding))
            }
            _ => true,
        };
        trials.iter_mut().for_each(|trial| trial.findings.retain(|finding| holds(trial.fault, finding)));
        // Go's caller is not always found on the goroutine that dials for it.
        if let Some(site) = trials.iter().find_map(|trial| trial.site.clone()) {
            let findings = trials.iter_mut().flat_map(|trial| &mut trial.findings);
            for finding in findings.filter(|it| !it.call_site.as_deref().is_some_and(is_own_line)) {
                (finding.call_site, finding.retried_by) =
                    (site.0.call_site.clone(), Retrier::of(&site).map(Into::into));
            }
        }
        let told = || {
            trials.iter().filter(|it| it.failed > 0 && it.reaction != Reaction::Unsteady && it.fault.invites_retry())
        };
        // A trial that ran out of faults says nothing of a cap, if another has gone further.
        let is_open = |trial: &Trial| match trial.reaction {
            Reaction::Recovers if trial.times == 1 => told().all(|other| other.times == 1),
            Reaction::Recovers => told().all(|other| other.fault != trial.fault || other.times <= trial.times),
            reaction => matches!(reaction, Reaction::NoCap | Reaction::StillRetrying),
        };
        let dependency = Dependency {
            point: step.described(),
            other_requests: if point.is_by_request || point.has_lines() { 0 } else { point.other_operations() },
            concurrent: point.baseline.is_concurrent,
            opaque: point.request().protocol == Protocol::Unknown,
            jitter: jitter(&trials).filter(|_| trials.iter().all(|trial| !trial.is_interleaved)),
            amplification: told().map(|trial| trial.attempts + u64::from(trial.reaction == Reaction::Recovers)).max(),
            at_least: told().any(is_open),
            runs: trials.iter().map(|trial| self.add_run(step, trial, retried.map(|it| it.0))).collect(),
        };
        self.dependencies.push(dependency);
        self.findings.sort_by_key(|it| Reverse(it.finding.severity));
    }

    /// `retried` is a fault under which the point retries.
    fn add_run(&mut self, Step { point, flags, .. }: &Step, trial: &Trial, retried: Option<Fault>) -> Run {
        let id = trial.episode.clone().map(|mut episode| {
            episode.summary.id = self.episodes.len() as u64 + 1;
            self.episodes.push(episode);
            self.episodes.len() as u64
        });
        if let Some(counted) = &trial.target {
            let target = trial.episode.as_ref().map_or(point.peer.to_string(), |episode| episode.target.clone());
            let place = self.targets.iter().position(|known| known.target == target).unwrap_or_else(|| {
                self.targets.push(TargetReport { target, hostname: counted.hostname.clone(), ..Default::default() });
                self.targets.len() - 1
            });
            let sum = &mut self.targets[place];
            (sum.attempts, sum.failures) = (sum.attempts + counted.attempts, sum.failures + counted.failures);
            sum.retries += counted.retries;
        }
        for mut finding in trial.findings.iter().cloned() {
            // A crash at the first failure counts only beside a retry.
            let also = retried
                .filter(|&it| it != trial.fault && finding.kind == Kind::CrashAfterRetry && !trial.reaction.is_retry());
            let also = also.map(|fault| format!(",{fault}")).unwrap_or_default();
            let before = trial.set_against.map(|times| format!("{times},")).unwrap_or_default();
            finding.episode = id;
            self.add_finding(Found {
                code: code(point, trial, &finding),
                finding,
                dependency: self.dependencies.len(),
                faults: vec![trial.fault],
                reproduce: format!("{flags} --fault {}{also} --times {before}{}", trial.fault, trial.times),
                fault: trial.fault,
                passed: trial.passed,
            });
        }
        Run { trial: trial.clone(), inconclusive: trial.reaction.is_inconclusive(), episode: id }
    }

    fn add_finding(&mut self, mut new: Found) {
        let is_same = |known: &&mut Found| {
            let is_same_code =
                !new.code.is_empty() && known.code == new.code && known.finding.target == new.finding.target;
            known.finding.kind == new.finding.kind && (known.dependency == new.dependency || is_same_code)
        };
        let Some(known) = self.findings.iter_mut().find(is_same) else { return self.findings.push(new) };
        if new.finding.severity > known.finding.severity {
            std::mem::swap(known, &mut new);
        }
        known.faults.append(&mut new.faults);
        known.faults.sort();
        known.faults.dedup();
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.dependencies.iter().flat_map(|dependency| &dependency.runs)
    }

    pub fn inconclusive_runs(&self) -> usize {
        self.runs().filter(|run| run.inconclusive).count()
    }

    pub fn episode_of(&self, found: &Found) -> Option<&Episode> {
        self.episodes.get(found.finding.episode? as usize - 1)
    }
}

/// Whether its exception comes from the function that has a loop around the point's only call.
fn is_in_handler(point: &Point, finding: &Finding) -> bool {
    let looping = point.site.as_ref().and_then(|(trace, origin)| trace.stack.get(origin.in_loop?));
    let thrower = finding.exception.as_ref().and_then(|exception| exception.thrown_at.as_deref());
    looping.zip(thrower).is_some_and(|(looping, thrower)| looping.function == thrower.function)
        && !point.has_later_calls()
}

/// The lines that lead to a finding, as far as the code that called its loop. One point's faults may reach another's code.
fn code(point: &Point, trial: &Trial, finding: &Finding) -> Vec<String> {
    let of_episode = trial.episode.as_ref().map(|episode| code_of(&episode.stack, point.test.is_some()));
    let frames = of_episode.filter(|frames| frames.len() >= point.code().len()).unwrap_or_else(|| point.code());
    let caller = finding.retried_by.as_ref().and_then(|retrier| retrier.called_from.as_ref());
    let is_caller =
        |frame: &&retry_core::Frame| caller.is_some_and(|it| (&it.file, it.line) == (&frame.file, frame.line));
    let len = frames.iter().position(is_caller).map_or(frames.len(), |place| place + 1);
    frames[..len].iter().filter(|frame| frame.line.is_some()).map(ToString::to_string).collect()
}

/// Takes the number of calls from the trial that was made to find it.
fn settle_doubt(trials: &mut [Trial], place: usize) {
    let (fault, doubt) = (trials[place].fault, trials[place].doubt());
    let Some(second) = trials.iter().position(|it| it.fault == fault && Some(it.times) == doubt) else { return };
    let Ok([trial, other]) = trials.get_disjoint_mut([place, second]) else { return };
    match (other.reaction, other.calls) {
        (Reaction::Recovers, _) => (trial.calls, trial.attempts) = (Some(1), trial.failed.into()),
        // With one failure fewer, the last of the calls was served.
        (Reaction::GivesUp | Reaction::NoRetry, Some(unserved)) => {
            let calls = unserved + 1;
            (other.calls, other.attempts) = (Some(calls), (u64::from(trial.failed) + calls / 2) / calls);
            (trial.reaction, trial.calls, trial.attempts) = (other.reaction, other.calls, other.attempts);
        }
        _ => {}
    }
}

/// Retry-After sets waits of its own.
fn jitter(trials: &[Trial]) -> Option<bool> {
    has_jitter(
        trials
            .iter()
            .filter(|it| it.fault != Fault::Throttled)
            .filter_map(|it| it.episode.as_ref())
            .map(|it| &it.summary),
    )
}
