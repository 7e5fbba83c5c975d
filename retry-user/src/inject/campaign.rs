//! Makes the runs of a plan. Each run tries one point of every test that has a trial left.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use retry_core::inject::{Reach, Reaction};
use retry_core::judge::{Kind, Rules, Settings, Severity};
use retry_core::model::{Context, Evidence};
use retry_core::report::Outcome;
use retry_core::reporting::Episode;
use retry_core::wording::counted;

use super::discovery::Discovery;
use super::fault::Fault;
use super::plan::{Choices, Step};
use super::point::{Point, is_own_line};
use super::trial::{Facts, Trial};
use super::windows::{Orders, Script, Window};
use super::{Injector, Run, Status, findings, schedule, text};
use crate::output::style::DIM;
use crate::output::to_stderr;
use crate::session::interrupt;

/// What one job works on.
struct Job<'a> {
    steps: &'a [Step<'a>],
    discovery: &'a Discovery,
    choices: &'a Choices,
    /// For the engine, with no ignore rule: those are applied where the test and the loop are known too.
    settings: &'a Settings,
    is_alone: bool,
    /// By places among the steps.
    trials: BTreeMap<usize, Vec<Trial>>,
    runs: u64,
}

/// Each step's trials, and how many runs they took.
pub fn carry_out(
    injector: &mut Injector,
    (steps, discovery, choices): (&[Step], &Discovery, &Choices),
    jobs: usize,
) -> Result<(Vec<Vec<Trial>>, u64)> {
    let (conditions, mut settings) = (injector.conditions, injector.conditions.settings.clone());
    settings.ignore_rules.clear();
    let jobs = jobs.min(steps.len());
    let job = |number| {
        let trials = (number..steps.len()).step_by(jobs).map(|place| (place, Vec::new())).collect();
        Job { steps, discovery, choices, settings: &settings, is_alone: jobs == 1, trials, runs: 0 }
    };
    let done = std::thread::scope(|scope| {
        let beside = |job: Job<'_>| {
            let mut injector = Injector::prepare(conditions)?;
            job.work(&mut injector).map(|done| (done, injector.lost_events))
        };
        let others: Vec<_> = (1..jobs).map(job).map(|job| scope.spawn(move || beside(job))).collect();
        let own = job(0).work(injector).map(|done| (done, 0));
        let others = others.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        others.chain([own]).collect::<Result<Vec<_>>>()
    })?;
    let (mut all, mut runs) = (BTreeMap::new(), 0);
    for ((mut trials, own_runs), lost_events) in done {
        all.append(&mut trials);
        (runs, injector.lost_events) = (runs + own_runs, injector.lost_events + lost_events);
    }
    Ok((all.into_values().collect(), runs))
}

impl Job<'_> {
    fn rules(&self, point: &Point) -> &Rules {
        self.settings.rules_for(&point.program, &point.peer.target())
    }

    /// The next trial of each test of the first command that has any.
    fn next_run(&self) -> Vec<(usize, (Fault, u32))> {
        let due = self.trials.iter().filter_map(|(&place, trials)| {
            let Step { point, faults, .. } = &self.steps[place];
            let trial = schedule::next(&self.choices.times, point, faults, trials, self.rules(point))?;
            (trial.0 != Fault::Silence || self.is_worth_a_silence(place)).then_some((place, trial))
        });
        let (mut run, mut tests) = (None, BTreeSet::new());
        due.filter(|&(place, _)| {
            let point = self.steps[place].point;
            *run.get_or_insert((point.case, point.relay_mode)) == (point.case, point.relay_mode)
                && tests.insert(&point.test)
        })
        .collect()
    }

    /// Many of a suite's points send from one line. If the first has no time-out, those that never retry are not waited for.
    fn is_worth_a_silence(&self, place: usize) -> bool {
        let point = self.steps[place].point;
        let is_alike = |(other, _): &(&usize, &Vec<Trial>)| {
            let Step { point: other, faults, .. } = &self.steps[**other];
            other.call_site() == point.call_site() && other.peer == point.peer && faults.contains(&Fault::Silence)
        };
        let first = self.trials.iter().find(is_alike).filter(|(first, _)| **first != place);
        let Some((_, trials)) = first.filter(|_| point.test.is_some() && point.has_lines()) else { return true };
        self.trials[&place].iter().any(|trial| trial.reaction.is_retry())
            || trials.iter().any(|trial| trial.fault == Fault::Silence && trial.reaction != Reaction::NoTimeout)
    }

    fn work(mut self, injector: &mut Injector) -> Result<(BTreeMap<usize, Vec<Trial>>, u64)> {
        while let due @ [(first, (fault, times)), ..] = &self.next_run()[..]
            && interrupt::first().is_none()
        {
            let Step { case, point, .. } = self.steps[*first];
            let is_shared = injector.conditions.shows_output || !self.is_alone;
            let number = if self.is_alone { String::new() } else { format!("[{}] ", first + 1) };
            let status = match &point.test {
                Some(_) => {
                    let others = if due.iter().all(|(_, trial)| *trial == (*fault, *times)) {
                        ""
                    } else {
                        " (some get another fault)"
                    };
                    let tests = counted(due.len() as u64, "test");
                    Status::begin(format!("{fault:10} ×{times:<3} in {tests}{others}"), is_shared)
                }
                None => Status::begin(format!("{number}{fault:10} ×{times:<3}"), is_shared),
            };
            if point.test.is_none() && self.trials[first].is_empty() {
                let (title, count) = (text::title(&self.steps[*first].described()), self.steps.len());
                to_stderr(&format!("{DIM}retryscope: [{}/{count}]{DIM:#} {title}\n", first + 1));
            }
            let orders = due.iter().map(|&(place, trial)| {
                let point = self.steps[place].point;
                let aim = schedule::aim(point, trial, &self.trials[&place], self.choices.patience, self.rules(point));
                (point.test.clone(), Orders { aim: Some(aim), ..Orders::default() })
            });
            let script = Script { relay_mode: point.relay_mode, orders: orders.collect(), others: None };
            let limit = schedule::longest_run(self.discovery.took[point.case], self.choices.patience, due.len());
            let run = injector.run(case, script, Some(&self.discovery.relaying), limit, &status)?;
            let mut judged = Vec::new();
            for &(place, (fault, times)) in due {
                let window = run.windows.iter().find(|window| window.test == self.steps[place].point.test);
                match window.filter(|window| window.has_passed.is_some() || interrupt::first().is_none()) {
                    Some(window) => judged.push((place, self.judge(injector, place, (fault, times), &run, window))),
                    // A runner that stops at a failure, or dies of one, leaves the rest for the next run.
                    None if !run.windows.is_empty() || interrupt::first().is_some() => {}
                    None => judged.push((place, Trial::not_reached(fault, times))),
                }
            }
            match &mut judged[..] {
                [(_, trial)] if point.test.is_none() => {
                    self.confirm(injector, *first, trial, &status)?;
                    status.end(&text::reaction(trial), run.took);
                }
                _ => {
                    let is_loud =
                        |(_, trial): &&(_, Trial)| trial.findings.iter().any(|it| it.severity > Severity::Info);
                    status.end(&format!("{} with a warning", judged.iter().filter(is_loud).count()), run.took);
                }
            }
            self.runs += 1;
            judged.into_iter().for_each(|(place, trial)| self.trials.entry(place).or_default().push(trial));
        }
        Ok((self.trials, self.runs))
    }

    fn judge(
        &self,
        injector: &Injector,
        place: usize,
        (fault, times): (Fault, u32),
        run: &Run,
        window: &Window,
    ) -> Trial {
        let (point, ledger) = (self.steps[place].point, &window.ledger);
        let (rules, mut report) =
            (self.rules(point), run.observed.report(window, &injector.sites, self.settings.clone()));
        let address =
            ledger.lane_of(&point.peer).map_or(point.peer.target().address, |it| it.destination.address.clone());
        // The probes know a Unix socket by the responder's name for it.
        let is_peer =
            |text: &str| if point.peer.is_tcp() { text == address.to_string() } else { text.starts_with("unix:") };
        // A suite has failures of its own too.
        report.episodes.retain(|it| {
            is_peer(it.address.as_ref().unwrap_or(&it.target)) && it.errors.iter().any(|it| fault.shows_as(&it.error))
        });
        let episode = report.episodes.iter().filter(|it| it.doubt.is_none()).max_by_key(|it| it.attempts).cloned();
        let shown = report.episodes.first().map(|episode| episode.target.clone());
        let is_shown = |target: &str| is_peer(target) || shown.as_deref() == Some(target);
        report.findings.retain(|it| {
            is_shown(&it.target) && it.episode.is_none_or(|id| report.episodes.iter().any(|episode| episode.id == id))
        });

        let descriptors = run.observed.descriptors(window, &address, fault);
        let elsewhere = run.observed.connects_beside(window, &address);
        let facts = Facts { ledger, end: window.end, has_passed: window.has_passed, elsewhere, episode };
        let mut trial = Trial::judge(point, (fault, times), facts, &self.trials[&place], rules);
        (trial.exit_code, trial.duration_ms) = (run.exit_code, (window.ended - window.began).as_millis());
        trial.exception = run.observed.exception(window).filter(|_| window.has_passed == Some(false)).cloned();
        trial.target = report.targets.iter().find(|it| is_shown(&it.target)).map(|it| it.totals.clone());
        let served =
            ledger.lane_of(&point.peer).and_then(|lane| lane.entries.get(point.place.checked_sub(1)? as usize));
        let is_faulted = |reach: &&Reach| reach.target.address == address && served.is_none_or(|it| it.at < reach.at);
        let mut sites = run.observed.reaches(window).filter(is_faulted).filter_map(|it| injector.sites.get(it.site));
        trial.site = sites.find(|(trace, _)| trace.call_site.as_deref().is_some_and(is_own_line)).cloned();
        trial.counts_of_descriptors = descriptors.len() as u64;
        let has_given_up = trial.reaction == Reaction::GivesUp;
        trial.episode.iter_mut().for_each(|episode| adopt(episode, point, has_given_up));
        trial.findings = findings::find(point, &trial, (ledger, &descriptors), report.findings, rules);
        let (settings, episode) = (&injector.conditions.settings, trial.episode.as_deref());
        let is_ignored = |it: &mut _| settings.ignores_finding(it, episode, point.request().operation.as_deref());
        trial.ignored_findings = trial.findings.extract_if(.., is_ignored).count() as u64;
        trial
    }

    /// A command that cannot be run twice, or that fails now and then, says nothing of its retries by failing.
    fn confirm(&self, injector: &mut Injector, place: usize, trial: &mut Trial, status: &Status) -> Result<()> {
        let blames = |trial: &Trial| trial.findings.iter().any(|finding| finding.kind == Kind::CrashAfterRetry);
        if blames(trial) && !self.trials[&place].iter().any(blames) {
            let limit = injector.conditions.time_limit;
            if injector.run(self.steps[place].case, Script::whole(), None, limit, status)?.exit_code != Some(0) {
                (trial.reaction, trial.findings) = (Reaction::Unsteady, Vec::new());
            }
        }
        Ok(())
    }
}

/// Gives an episode what the campaign knows and the engine does not.
fn adopt(episode: &mut Episode, point: &Point, has_given_up: bool) {
    if episode.address.is_none() {
        episode.summary.target = point.peer.to_string();
    }
    if has_given_up && episode.outcome == Outcome::Ongoing {
        episode.summary.outcome = Outcome::GaveUp;
    }
    episode.evidence = Some(Evidence::Shown);
    let test = point.test.as_ref().map(|test| Context::test(test.name.clone()));
    episode.context = test.or(episode.context.take());
}
