//! Chooses among the points, and says how to choose each one again.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::str::FromStr;

use anyhow::{Result, ensure};
use retry_core::wording::counted;
use retry_core::{Frame, Span, TargetPattern};
use serde::Serialize;
use siphasher::sip::SipHasher13;

use super::discovery::Discovery;
use super::fault::Fault;
use super::point::Point;
use super::suite::Case;
use super::{schedule, text};
use crate::output::style::{BOLD, paragraph};
use crate::printable::Escaped;

const MOST_POINTS: usize = 1000;
/// Tests that run the same code may set it up differently.
const TESTS_FOR_EACH: usize = 3;

pub struct Choices {
    pub targets: Vec<TargetPattern>,
    pub sites: Vec<String>,
    pub faults: Vec<Fault>,
    pub times: Vec<u32>,
    pub patience: Span,
    /// Every command and test that reaches a point is tried.
    pub is_by_command: bool,
    pub shard: Option<Shard>,
}

/// `2/5`
#[derive(Clone, Copy)]
pub struct Shard {
    number: u64,
    of: u64,
}

pub struct Step<'a> {
    pub case: &'a Case,
    pub point: &'a Point,
    pub faults: Vec<Fault>,
    /// Those that choose it.
    pub flags: String,
}

/// A point as the JSON report has it.
#[derive(Serialize)]
pub struct Described<'a> {
    pub program: &'a str,
    pub target: String,
    pub operation: Option<&'a str>,
    pub call_site: Option<&'a Frame>,
    pub line: Option<usize>,
    pub test: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Planned<'a> {
    #[serde(flatten)]
    point: Described<'a>,
    faults: &'a [Fault],
    untouched_ms: f64,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/').and_then(|(number, of)| number.parse().ok().zip(of.parse().ok()));
        let shard = numbers.map(|(number, of)| Self { number, of }).filter(|it| (1..=it.of).contains(&it.number));
        shard.ok_or("give this shard's number, from 1, and how many there are, such as 2/5")
    }
}

impl Shard {
    /// It goes by what is the same on every machine, so that each point has one shard.
    fn has(self, point: &Point) -> bool {
        let functions: Vec<_> = point.code().iter().filter_map(|frame| frame.function.as_deref()).collect();
        let key = format!("{} {functions:?} {:?}", point.program, point.identity().3);
        SipHasher13::new().hash(key.as_bytes()) % self.of == self.number - 1
    }
}

/// What `--site` is matched against.
fn site_text(point: &Point) -> String {
    let frames = point.call_site().map(|site| &**site).into_iter().chain(point.code());
    let frames: Vec<_> = frames.map(ToString::to_string).collect();
    format!("{} {} {}", point.program, point.request().operation.as_deref().unwrap_or_default(), frames.join(" "))
}

/// The shortest text that sets a point apart from the others on its target.
fn site_flag(point: &Point, others: &[&Point]) -> Option<String> {
    let place = |frame: &Frame| match frame.file_name() {
        Some(file) => Some(frame.line.map_or(file.to_owned(), |line| format!("{file}:{line}"))),
        None => Some(format!("+{:#x}", frame.offset?)),
    };
    let rest = [Some(point.program.to_string()), point.request().operation.as_deref().map(str::to_owned)];
    let mut candidates = point.code().into_iter().map(place).chain(rest).flatten();
    let text = candidates.find(|text| others.iter().all(|other| !has_site(other, text)))?;
    (!others.is_empty()).then(|| format!(" --site {}", quoted(&text)))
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

/// The points to try, and those for which others stand.
fn cover(points: &[Point], is_by_command: bool) -> (Vec<&Point>, Vec<&Point>) {
    let mut best_first: Vec<_> = points.iter().enumerate().collect();
    best_first.sort_by_key(|(_, point)| (point.baseline.has_failures, point.has_later_calls(), point.baseline.took));
    let mut counts = BTreeMap::<_, usize>::new();
    let (mut chosen, rest): (Vec<_>, Vec<_>) = best_first.into_iter().partition(|(_, point)| {
        let count = counts.entry(point.identity()).and_modify(|count| *count += 1).or_insert(1);
        let most = if point.has_lines() { TESTS_FOR_EACH } else { usize::MAX };
        is_by_command || *count <= if point.test.is_some() { most } else { 1 }
    });
    chosen.sort_by_key(|&(place, _)| place);
    [chosen, rest].map(|points| points.into_iter().map(|(_, point)| point).collect()).into()
}

pub fn plan<'a>(cases: &'a [Case], discovery: &'a Discovery, choices: &Choices) -> Result<Vec<Step<'a>>> {
    let (all, _) = cover(&discovery.points, choices.is_by_command);
    let is_chosen = |point: &&Point| {
        let target = point.peer.to_string();
        (choices.targets.is_empty() || choices.targets.iter().any(|pattern| pattern.matches_text(&target)))
            && (choices.sites.is_empty() || choices.sites.iter().any(|text| has_site(point, text)))
    };
    let faults_for = |point: &Point| -> Vec<_> {
        let is_wanted = |fault: &Fault| choices.faults.is_empty() || choices.faults.contains(fault);
        Fault::ALL.into_iter().filter(|&fault| point.fits(fault)).filter(is_wanted).collect()
    };
    let mut chosen: Vec<_> = all.iter().copied().filter(is_chosen).collect();
    ensure!(
        !chosen.is_empty() || all.is_empty(),
        "--target and --site match none of {}; list them with --plan alone, and give peers as it does, such as '127.0.0.1:*'",
        counted(all.len() as u64, "injection point")
    );
    chosen.retain(|point| !faults_for(point).is_empty());
    ensure!(
        !chosen.is_empty() || all.is_empty(),
        "--fault fits no injection point that was chosen; see with --plan alone which faults fit each"
    );
    chosen.retain(|point| choices.shard.is_none_or(|shard| shard.has(point)));
    ensure!(
        chosen.len() <= MOST_POINTS,
        "{} injection points are over the limit of {MOST_POINTS}; narrow them with --shard, --target or --site",
        chosen.len()
    );
    let step = |point: &'a Point| {
        // With --test, that test's points are not set aside for others'.
        let is_beside = |other: &&Point| {
            let is_run = other.test == point.test && (!choices.is_by_command || other.case == point.case);
            is_run && other.peer.to_string() == point.peer.to_string() && other.identity() != point.identity()
        };
        let beside: Vec<_> = discovery.points.iter().filter(is_beside).collect();
        let flags = format!(
            "{}{}{}--target {}{}",
            point.test.as_ref().map(|test| format!("--test {} ", quoted(&test.name))).unwrap_or_default(),
            if choices.is_by_command && point.test.is_none() { "--each-command " } else { "" },
            if point.is_by_request { "--each-request " } else { "" },
            quoted(&point.peer.to_string()),
            site_flag(point, &beside).unwrap_or_default()
        );
        Step { case: &cases[point.case], point, faults: faults_for(point), flags }
    };
    Ok(chosen.into_iter().map(step).collect())
}

/// The lines of commands that may run code which no step tries, since only their script is known.
pub fn passed_over(cases: &[Case], discovery: &Discovery, choices: &Choices) -> Vec<usize> {
    let (_, rest) = cover(&discovery.points, choices.is_by_command);
    let in_scripts = rest.into_iter().filter(|point| point.call_site().is_some_and(|site| site.is_script()));
    in_scripts.filter_map(|point| cases[point.case].line).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Step<'_> {
    pub fn described(&self) -> Described<'_> {
        Described {
            program: &self.point.program,
            target: self.point.peer.to_string(),
            operation: self.point.request().operation.as_deref(),
            call_site: self.point.call_site().map(|site| &**site),
            line: self.case.line,
            test: self.point.test.as_ref().map(|test| &*test.name),
        }
    }

    pub fn planned(&self) -> Planned<'_> {
        Planned { point: self.described(), faults: &self.faults, untouched_ms: self.point.baseline.took.as_millis() }
    }
}

/// `3 injection points in up to 24 runs of 1 command: about 50 s.`
pub fn forecast(steps: &[Step], discovery: &Discovery, choices: &Choices) -> String {
    /// What a few waits and time-outs add to a trial.
    const TYPICAL_EXTRA: Span = Span::millis(500);
    let (mut by_test, mut by_case, mut time) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new(), Span::ZERO);
    for Step { point, faults, .. } in steps {
        let trials: u64 = faults.iter().map(|&fault| schedule::most_trials(&choices.times, point, fault)).sum();
        *by_test.entry((point.case, &point.test)).or_default() += trials;
        time += (TYPICAL_EXTRA + point.baseline.took) * trials;
    }
    // Tests share their runs.
    for ((case, _), trials) in by_test {
        by_case.entry(case).and_modify(|runs| *runs = trials.max(*runs)).or_insert(trials);
    }
    time += by_case.iter().fold(Span::ZERO, |sum, (&case, &runs)| sum + discovery.start_up[case] * runs);
    format!(
        "{} in up to {} of {}: about {time}, or longer if a loop has no cap.",
        counted(steps.len() as u64, "injection point"),
        counted(by_case.values().sum(), "run"),
        counted(by_case.len() as u64, "command"),
    )
}

pub fn describe(steps: &[Step]) -> String {
    let mut out = String::new();
    for step in steps {
        let _ = writeln!(out, "{BOLD}{}{BOLD:#}", text::title(&step.described()));
        paragraph(
            &mut out,
            "  ",
            &format!("Faults: {}. To try only this point: {}", text::faults(&step.faults), Escaped(&step.flags)),
        );
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_is_one_of_so_many() {
        assert!("2/5".parse::<Shard>().is_ok_and(|it| (it.number, it.of) == (2, 5)));
        assert!(["0/5", "6/5", "1/0", "2", "a/b", "-1/2"].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
