//! What all the runs add up to: each dependency's policy, and each bug once.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use super::{Fault, Peer, Point, Reaction, Trial};
use crate::findings::{Finding, Kind};
use crate::report::{EpisodeReport, TargetReport};
use crate::{Frame, Shape};

/// Waits that differ from run to run by more than both of these are no accident of timing.
const JITTER_SHARE: f64 = 0.08;
const JITTER_MS: f64 = 4.0;
/// The time to start a process varies too.
const JITTER_SHARE_OF_RESTARTS: f64 = 0.3;

#[derive(Clone, Debug, Serialize)]
pub struct Dependency {
    pub program: Arc<str>,
    pub target: String,
    pub operation: Option<Arc<str>>,
    pub call_site: Option<Arc<Frame>>,
    /// The line of the command that covers it, where there are several.
    pub line: Option<usize>,
    pub jitter: Option<bool>,
    /// The most attempts for one call, and whether it may be more.
    pub amplification: Option<u64>,
    pub at_least: bool,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub trial: Trial,
    pub inconclusive: bool,
    pub episode: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct InjectedFinding {
    #[serde(flatten)]
    pub finding: Finding,
    /// A place among the dependencies.
    pub dependency: usize,
    pub faults: Vec<Fault>,
    /// The flags of the run that its evidence is from.
    pub reproduce: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub dependencies: Vec<Dependency>,
    pub episodes: Vec<EpisodeReport>,
    pub targets: Vec<TargetReport>,
    pub findings: Vec<InjectedFinding>,
}

impl Summary {
    /// `flags` choose the point.
    pub fn add(&mut self, point: &Point, line: Option<usize>, flags: &str, mut trials: Vec<Trial>) {
        // A loop that was cut short is too brief to be tight.
        if trials.iter().flat_map(|trial| &trial.findings).any(|finding| finding.kind == Kind::TightLoop) {
            trials.iter_mut().for_each(|trial| trial.findings.retain(|finding| finding.kind != Kind::NoDelay));
        }
        for place in 0..trials.len() {
            let (fault, doubt) = (trials[place].fault, trials[place].doubt());
            if trials.iter().any(|it| it.fault == fault && Some(it.times) == doubt && it.reaction == Reaction::Recovers)
            {
                (trials[place].calls, trials[place].attempts) = (Some(1), trials[place].failed.into());
            }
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
            let reproduce = format!("{flags} --fault {} --times {}", trial.fault, trial.times);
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
        let is_same =
            |known: &&mut InjectedFinding| (known.dependency, known.finding.kind) == (new.dependency, new.finding.kind);
        let Some(known) = self.findings.iter_mut().find(is_same) else { return self.findings.push(new) };
        if new.finding.severity > known.finding.severity {
            std::mem::swap(known, &mut new);
        }
        known.faults.append(&mut new.faults);
        known.faults.sort();
        known.faults.dedup();
    }

    pub fn inconclusive_runs(&self) -> usize {
        self.dependencies.iter().flat_map(|dependency| &dependency.runs).filter(|run| run.inconclusive).count()
    }
}

/// Whether the same wait differs from run to run. Retry-After and time-outs set waits of their own.
fn jitter(trials: &[Trial]) -> Option<bool> {
    let comparable = trials.iter().filter(|trial| !matches!(trial.fault, Fault::Throttled | Fault::Silence));
    let delays: Vec<_> = comparable
        .filter_map(|trial| Some(&trial.episode.as_ref()?.delay))
        .filter(|it| it.shape != Shape::None)
        .collect();
    let longest = delays.iter().map(|delay| delay.first_ms.len()).max()?;
    // A run of one failure may have only a wait that the others count as their second.
    let full: Vec<_> = delays.iter().filter(|delay| delay.first_ms.len() == longest).collect();
    let starts_processes =
        trials.iter().filter_map(|trial| trial.episode.as_ref()).any(|episode| episode.processes > 1);
    let share = if starts_processes { JITTER_SHARE_OF_RESTARTS } else { JITTER_SHARE };
    let varies = |place: usize| {
        let waits = full.iter().map(|delay| delay.first_ms[place]);
        let (least, most) = waits.fold((f64::MAX, 0.0_f64), |(least, most), wait| (least.min(wait), most.max(wait)));
        most - least > JITTER_MS.max(most * share)
    };
    (full.len() > 1 && longest > 0).then(|| (0..longest).filter(|&place| varies(place)).count() * 2 > longest)
}
