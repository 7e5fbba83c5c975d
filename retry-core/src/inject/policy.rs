//! What all the runs add up to: each dependency's policy, and each bug once.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use super::{Fault, Peer, Point, Reaction, Trial, has_jitter};
use crate::model::Frame;
use crate::v1::findings::{Finding, Kind};
use crate::v1::report::{EpisodeReport, TargetReport};

/// A point that was tried, and the retry policy that its runs show.
#[derive(Clone, Debug, Serialize)]
pub struct Dependency {
    /// The client's name.
    pub program: Arc<str>,
    /// The peer as text, with `*` for a port that changes from run to run.
    pub target: String,
    /// What the point asks. None unless it is plain HTTP.
    pub operation: Option<Arc<str>>,
    /// The code that makes the point's attempt. None where it is not known.
    pub call_site: Option<Arc<Frame>>,
    /// The line of the command that covers it, where there are several.
    pub line: Option<usize>,
    /// Requests that it does not stand for, though they may have met its faults.
    pub other_requests: u64,
    /// Other calls go on while this one waits.
    pub concurrent: bool,
    /// Whether the same wait differs from run to run. None where the runs do not make that plain.
    pub jitter: Option<bool>,
    /// The most attempts for one call. None if no run could tell.
    pub amplification: Option<u64>,
    /// No cap was reached, so `amplification` may be more.
    pub at_least: bool,
    /// Every run that was made at this point.
    pub runs: Vec<Run>,
}

/// A trial as the report lists it.
#[derive(Clone, Debug, Serialize)]
pub struct Run {
    /// What the run showed.
    #[serde(flatten)]
    pub trial: Trial,
    /// It gave no verdict: see [`Reaction::is_inconclusive`].
    pub inconclusive: bool,
    /// The id of its episode in [`Summary::episodes`]. None if it has none.
    pub episode: Option<u64>,
}

/// A finding, with the faults that bring it out.
#[derive(Clone, Debug, Serialize)]
pub struct InjectedFinding {
    /// As the run that showed it worst has it.
    #[serde(flatten)]
    pub finding: Finding,
    /// A place among the dependencies.
    pub dependency: usize,
    /// Each fault under which it was seen, in the order in which they are tried.
    pub faults: Vec<Fault>,
    /// The flags of the run that its evidence is from.
    pub reproduce: String,
}

/// The report over all runs so far.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    /// The points that were tried, in the order in which they were added.
    pub dependencies: Vec<Dependency>,
    /// At most one for each run, numbered from one.
    pub episodes: Vec<EpisodeReport>,
    /// Each peer's attempts, failures and retries, added up over the runs.
    pub targets: Vec<TargetReport>,
    /// Each bug once, worst first.
    pub findings: Vec<InjectedFinding>,
}

impl Summary {
    /// `flags` choose the point.
    pub fn add(&mut self, point: &Point, line: Option<usize>, flags: &str, mut trials: Vec<Trial>) {
        // A loop that was cut short is too brief to be tight.
        if trials.iter().flat_map(|trial| &trial.findings).any(|finding| finding.kind == Kind::TightLoop) {
            trials.iter_mut().for_each(|trial| trial.findings.retain(|finding| finding.kind != Kind::NoDelay));
        }
        (0..trials.len()).for_each(|place| settle_doubt(&mut trials, place));
        let retried: Vec<_> =
            trials.iter().filter(|trial| trial.reaction.is_retry()).map(|trial| trial.fault).collect();
        for trial in trials.iter_mut().filter(|trial| retried.contains(&trial.fault)) {
            trial.findings.retain(|finding| finding.kind != Kind::NoRetry);
        }
        let told = || trials.iter().filter(|trial| trial.failed > 0 && trial.reaction != Reaction::Unsteady);
        // A run that ran out of faults says nothing of a cap, if another has gone further.
        let is_open = |trial: &Trial| {
            let is_last = told().all(|other| other.fault != trial.fault || other.times <= trial.times);
            is_last && matches!(trial.reaction, Reaction::Recovers | Reaction::NoCap | Reaction::StillRetrying)
        };
        let dependency = Dependency {
            program: point.program.name.clone(),
            target: point.peer.to_string(),
            operation: point.operation.clone(),
            call_site: point.call_site.clone(),
            line,
            other_requests: point.other_requests,
            concurrent: point.is_concurrent,
            jitter: jitter(&trials),
            amplification: told().map(|trial| trial.attempts + u64::from(trial.reaction == Reaction::Recovers)).max(),
            at_least: told().any(is_open),
            runs: trials.iter().map(|trial| self.add_run(point, flags, trial)).collect(),
        };
        self.dependencies.push(dependency);
        self.findings.sort_by_key(|it| Reverse(it.finding.severity));
    }

    fn add_run(&mut self, point: &Point, flags: &str, trial: &Trial) -> Run {
        let name =
            |shown: &String| if matches!(point.peer, Peer::Fixed(_)) { shown.clone() } else { point.peer.to_string() };
        let id = trial.episode.as_ref().map(|episode| {
            let id = self.episodes.len() as u64 + 1;
            self.episodes.push(EpisodeReport { id, target: name(&episode.target), ..episode.clone() });
            id
        });
        if let Some(counted) = &trial.target {
            let target = name(&counted.target);
            let place = self.targets.iter().position(|known| known.target == target).unwrap_or_else(|| {
                self.targets.push(TargetReport { target, hostname: counted.hostname.clone(), ..Default::default() });
                self.targets.len() - 1
            });
            let sum = &mut self.targets[place];
            (sum.attempts, sum.failures) = (sum.attempts + counted.attempts, sum.failures + counted.failures);
            sum.retries += counted.retries;
        }
        for finding in &trial.findings {
            let finding = Finding {
                target: name(&finding.target),
                episode: finding.episode.and(id),
                episodes: finding.episodes.min(1),
                call_site: finding.call_site.clone().or_else(|| point.call_site.clone()),
                ..finding.clone()
            };
            let before = trial.set_against.map(|times| format!("{times},")).unwrap_or_default();
            let reproduce = format!("{flags} --fault {} --times {before}{}", trial.fault, trial.times);
            self.add_finding(InjectedFinding {
                finding,
                dependency: self.dependencies.len(),
                faults: vec![trial.fault],
                reproduce,
            });
        }
        Run { trial: trial.clone(), inconclusive: trial.reaction.is_inconclusive(), episode: id }
    }

    fn add_finding(&mut self, mut new: InjectedFinding) {
        // One point's faults may reach a later point's code.
        let line = |it: &Finding| it.call_site.as_ref().filter(|site| site.line.is_some()).map(ToString::to_string);
        let is_same = |known: &&mut InjectedFinding| {
            let (old, found) = (&known.finding, &new.finding);
            let is_same_line = line(old).is_some() && line(old) == line(found) && old.target == found.target;
            old.kind == found.kind
                && (known.dependency == new.dependency || (is_same_line && old.service == found.service))
        };
        let Some(known) = self.findings.iter_mut().find(is_same) else { return self.findings.push(new) };
        if new.finding.severity > known.finding.severity {
            std::mem::swap(known, &mut new);
        }
        known.faults.append(&mut new.faults);
        known.faults.sort();
        known.faults.dedup();
    }

    /// The runs of every dependency.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.dependencies.iter().flat_map(|dependency| &dependency.runs)
    }

    /// How many runs gave no verdict.
    pub fn inconclusive_runs(&self) -> usize {
        self.runs().filter(|run| run.inconclusive).count()
    }
}

/// Takes the number of calls from the run that was made to find it.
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
    has_jitter(trials.iter().filter(|it| it.fault != Fault::Throttled).filter_map(|it| it.episode.as_ref()))
}
