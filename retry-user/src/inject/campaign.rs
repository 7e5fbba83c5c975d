//! From a suite to a summary: discovers the points, chooses among them, and makes each one's runs.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Result, bail, ensure};
use retry_core::inject::{self, Baseline, Fault, Patience, Point, Reaction, Summary, Trial, Unreached};
use retry_core::wording::counted;
use retry_core::{Span, TargetPattern, Time};
use serde::Serialize;

use super::suite::Case;
use super::{Injector, Status, text};
use crate::output::text::{BOLD, DIM, paragraph};
use crate::output::to_stderr;
use crate::printable::Inert;

const MOST_POINTS: usize = 1000;
/// Once a point is known to have no cap, a slow fault is not waited for in full.
const EXTRA_ONCE_CAPLESS: Span = Span::seconds(10);

pub struct Choices {
    pub targets: Vec<TargetPattern>,
    pub sites: Vec<String>,
    pub faults: Vec<Fault>,
    pub times: Vec<u32>,
    pub patience: Span,
    pub is_by_command: bool,
}

#[derive(Default)]
pub struct Discovery {
    baselines: Vec<Baseline>,
    pub unreached: BTreeSet<Unreached>,
    /// Some points may be missing.
    pub is_cut: bool,
}

/// One point, and the command that is to reach it.
pub struct Step<'a> {
    /// Among the cases.
    place: usize,
    case: &'a Case,
    baseline: &'a Baseline,
    point: &'a Point,
    faults: Vec<Fault>,
    /// Those that choose it.
    flags: String,
}

#[derive(Serialize)]
pub struct Planned<'a> {
    program: &'a str,
    target: String,
    operation: Option<&'a str>,
    call_site: Option<&'a retry_core::Frame>,
    line: Option<usize>,
    faults: &'a [Fault],
    untouched_ms: f64,
}

pub fn discover(injector: &mut Injector, cases: &[Case]) -> Result<Discovery> {
    let mut found = Discovery::default();
    to_stderr(&format!("{DIM}retryscope:{DIM:#} running {} untouched\n", counted(cases.len() as u64, "command")));
    for case in cases {
        let status = Status::begin(case.name(), injector.conditions.shows_output);
        let (exit_code, baseline, unreached) = injector.leave_alone(case, &status)?;
        match exit_code {
            _ if injector.interruption().is_some() => break,
            Some(0) => status.end(&counted(baseline.points.len() as u64, "injection point"), baseline.took),
            Some(code) => bail!(
                "{} fails untouched, with status {code}, so nothing was injected; make it pass, and see why not with --show-output",
                case.name()
            ),
            None => bail!(
                "{} was still running after {}; give a command that ends, or raise --time-limit",
                case.name(),
                injector.conditions.time_limit
            ),
        }
        found.is_cut |= baseline.is_cut || injector.lost_events > 0;
        found.unreached.extend(unreached.into_iter().take(MOST_POINTS.saturating_sub(found.unreached.len())));
        found.baselines.push(baseline);
    }
    Ok(found)
}

/// What `--site` is matched against.
fn site_text(point: &Point) -> String {
    let call_site = point.call_site.as_ref().map(ToString::to_string).unwrap_or_default();
    format!("{} {} {call_site}", point.program.name, point.operation.as_deref().unwrap_or_default())
}

/// The shortest text that sets a point apart from the others on its target.
fn site_flag(point: &Point, others: &[&Point]) -> Option<String> {
    let site = point.call_site.as_deref();
    let file = site.and_then(|site| site.file.as_deref()?.rsplit('/').next());
    let place =
        file.map(|file| site.and_then(|site| site.line).map_or(file.to_owned(), |line| format!("{file}:{line}")));
    let offset = site.and_then(|site| Some(format!("+{:#x}", site.offset?))).filter(|_| file.is_none());
    let candidates =
        [place, Some(point.program.name.to_string()), offset, point.operation.as_deref().map(str::to_owned)];
    let is_telling = |text: &String| others.iter().all(|other| !has_site(other, text));
    let text = candidates.into_iter().flatten().find(is_telling).filter(|_| !others.is_empty())?;
    Some(format!(" --site {}", quoted(&text)))
}

/// `pay.c:1` is not `pay.c:12`.
fn has_site(point: &Point, text: &str) -> bool {
    let whole = site_text(point);
    whole.match_indices(text).any(|(at, _)| !whole[at + text.len()..].starts_with(char::is_alphanumeric))
}

fn quoted(text: &str) -> String {
    let is_plain = text.chars().all(|it| it.is_alphanumeric() || "+-_.:/".contains(it));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn plan<'a>(cases: &'a [Case], discovery: &'a Discovery, choices: &Choices) -> Result<Vec<Step<'a>>> {
    let all = inject::cover(&discovery.baselines, choices.is_by_command);
    let is_chosen = |point: &Point| {
        let target = point.peer.to_string();
        (choices.targets.is_empty() || choices.targets.iter().any(|pattern| pattern.matches_text(&target)))
            && (choices.sites.is_empty() || choices.sites.iter().any(|text| has_site(point, text)))
    };
    let chosen: Vec<_> = all.iter().filter(|(_, point)| is_chosen(point)).collect();
    ensure!(
        chosen.len() <= MOST_POINTS,
        "{} injection points are over the limit of {MOST_POINTS}; narrow them with --target or --site",
        chosen.len()
    );
    let is_any_chosen = !chosen.is_empty();
    let steps = chosen.into_iter().map(|&(place, point)| {
        let beside = all
            .iter()
            .filter(|(other, _)| !choices.is_by_command || *other == place)
            .map(|&(_, other)| other)
            .filter(|&it| it != point && it.peer.to_string() == point.peer.to_string());
        let site = site_flag(point, &beside.collect::<Vec<_>>()).unwrap_or_default();
        let is_wanted =
            |fault: &Fault| fault.fits(point) && (choices.faults.is_empty() || choices.faults.contains(fault));
        Step {
            place,
            case: &cases[place],
            baseline: &discovery.baselines[place],
            point,
            faults: Fault::ALL.into_iter().filter(is_wanted).collect(),
            flags: format!(
                "{}{}--target {}{site}",
                if choices.is_by_command { "--each-command " } else { "" },
                if point.is_by_request { "--each-request " } else { "" },
                quoted(&point.peer.to_string())
            ),
        }
    });
    let steps: Vec<_> = steps.filter(|step| !step.faults.is_empty()).collect();
    ensure!(
        is_any_chosen || all.is_empty(),
        "--target and --site match none of {}; list them with --plan alone, and give peers by address",
        counted(all.len() as u64, "injection point")
    );
    ensure!(
        !is_any_chosen || !steps.is_empty(),
        "--fault fits no injection point: 503 and 429 need plain HTTP, and refused a connect; choose another"
    );
    Ok(steps)
}

/// The lines of commands that may run code which no step tries.
pub fn passed_over(cases: &[Case], discovery: &Discovery, steps: &[Step]) -> Vec<usize> {
    let covered: Vec<_> = steps.iter().map(|step| (step.place, step.point)).collect();
    inject::passed_over(&discovery.baselines, &covered).into_iter().filter_map(|place| cases[place].line).collect()
}

impl Step<'_> {
    fn title(&self) -> String {
        let Point { program, peer, operation, call_site, .. } = self.point;
        text::title(&program.name, &peer.to_string(), operation.as_deref(), call_site.as_deref(), self.case.line)
    }

    pub fn planned(&self) -> Planned<'_> {
        Planned {
            program: &self.point.program.name,
            target: self.point.peer.to_string(),
            operation: self.point.operation.as_deref(),
            call_site: self.point.call_site.as_deref(),
            line: self.case.line,
            faults: &self.faults,
            untouched_ms: self.baseline.took.as_millis(),
        }
    }
}

/// `Up to 10 runs of 1 command: about 12 s, and at most 7 min.`
pub fn forecast(steps: &[Step], choices: &Choices) -> String {
    /// What a few waits and time-outs add to a run.
    const TYPICAL_EXTRA: Span = Span::seconds(1);
    let runs = |step: &Step| {
        (step.faults.len() * inject::most_runs(&choices.times, step.point)) as u64
            + u64::from(step.point.has_later_calls())
    };
    // A third run may have twice the failures, and so twice the patience.
    let long_runs = |step: &Step| {
        if choices.times.is_empty() && step.point.has_later_calls() { step.faults.len() as u64 } else { 0 }
    };
    let sum = |time: &dyn Fn(Span) -> Span| {
        steps.iter().fold(Span::ZERO, |sum, step| sum + time(step.baseline.took) * runs(step))
    };
    format!(
        "{} in up to {} of {}: about {}, and at most {}.",
        counted(steps.len() as u64, "injection point"),
        counted(steps.iter().map(runs).sum(), "run"),
        counted(steps.iter().map(|step| step.case.line).collect::<BTreeSet<_>>().len() as u64, "command"),
        sum(&|usual| usual + TYPICAL_EXTRA),
        sum(&|usual| usual * 2 + choices.patience) + choices.patience * steps.iter().map(long_runs).sum::<u64>(),
    )
}

pub fn describe(steps: &[Step]) -> String {
    let mut out = String::new();
    for step in steps {
        let _ = writeln!(out, "{BOLD}{}{BOLD:#}", step.title());
        paragraph(&mut out, "  ", &format!("Faults: {}. Chosen by {}", text::faults(&step.faults), Inert(&step.flags)));
    }
    out
}

pub fn carry_out(injector: &mut Injector, steps: &[Step], choices: &Choices) -> Result<Summary> {
    let mut summary = Summary::default();
    for (number, step) in (1..).zip(steps) {
        to_stderr(&format!("{DIM}retryscope: [{number}/{}]{DIM:#} {}\n", steps.len(), step.title()));
        let (mut trials, mut is_steady, mut point) = (Vec::new(), None, step.point.clone());
        if point.has_later_calls() && point.has_requests {
            let status = Status::begin("looking for concurrent calls".into(), injector.conditions.shows_output);
            point.is_concurrent = injector.is_concurrent(step.case, &point, step.baseline.took, &status)?;
        }
        let step = &Step { point: &point, faults: step.faults.clone(), flags: step.flags.clone(), ..*step };
        for &fault in &step.faults {
            let earlier = trials.len();
            while let Some(times) = inject::next_times(&choices.times, step.point, trials[earlier..].last())
                && let Some(trial) = attempt(injector, step, (fault, times), &trials, &mut is_steady, choices)?
            {
                trials.push(trial);
            }
        }
        if !trials.is_empty() {
            summary.add(step.point, step.case.line, &step.flags, trials);
        }
        if injector.interruption().is_some() {
            break;
        }
    }
    Ok(summary)
}

fn drop_ignored(trial: &mut Trial, point: &Point, injector: &Injector) {
    let (settings, episode) = (&injector.conditions.settings, trial.episode.as_ref());
    let is_ignored = |finding: &mut retry_core::findings::Finding| {
        let mut whole = injector.origins.whole(finding, episode);
        whole.call_site = whole.call_site.or_else(|| point.call_site.clone());
        settings.ignores_finding(&whole, episode, point.operation.as_deref())
    };
    trial.ignored_findings += trial.findings.extract_if(.., is_ignored).count() as u64;
}

/// None if it was interrupted.
fn attempt(
    injector: &mut Injector,
    step: &Step,
    (fault, times): (Fault, u32),
    earlier: &[Trial],
    is_steady: &mut Option<bool>,
    choices: &Choices,
) -> Result<Option<Trial>> {
    if injector.interruption().is_some() {
        return Ok(None);
    }
    let status = Status::begin(format!("{fault:7} ×{times:<3}"), injector.conditions.shows_output);
    let has_timeout = fault != Fault::Silence || earlier.iter().any(|trial| trial.timeout_ms.is_some());
    let is_capless = has_timeout && earlier.iter().any(|trial| trial.reaction == Reaction::NoCap);
    let extra = if is_capless { choices.patience.min(EXTRA_ONCE_CAPLESS) } else { choices.patience };
    let mut patience = Patience {
        began: Time(0),
        usual: step.baseline.took,
        extra: extra * inject::patience_for(&choices.times, step.point, times),
        times,
        capless_from: injector.conditions.settings.unbounded_everywhere(),
    };
    let ends = |began, progress: &_| {
        patience.began = began;
        patience.end(step.point, progress, retry_probes::host::now())
    };
    let evidence = injector.fail(step.case, step.point, (fault, times), ends, &status)?;
    let (took, same_fault) = (evidence.took, &earlier[earlier.partition_point(|trial| trial.fault != fault)..]);
    // The rules are applied below, where the test and the loop are known too.
    let mut unfiltered = retry_core::Settings::from(injector.conditions.settings.clone());
    unfiltered.ignored.clear();
    let mut trial = Trial::judge(step.point, evidence, same_fault, &unfiltered);
    drop_ignored(&mut trial, step.point, injector);
    // A command that cannot be run twice, or that fails now and then, says nothing of its retries.
    if trial.blames_retry() && is_steady.is_none() && injector.interruption().is_none() {
        *is_steady = Some(injector.leave_alone(step.case, &status)?.0 == Some(0));
    }
    if trial.blames_retry() && *is_steady == Some(false) {
        trial.discount();
    }
    Ok(injector.interruption().is_none().then(|| {
        status.end(&text::reaction(&trial), took);
        trial
    }))
}
