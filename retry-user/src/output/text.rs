//! The report for people: worst first, repeats folded, and short however much happened.

use std::fmt::Write;
use std::hash::Hash;

use foldhash::{HashMap, HashSet};
use retry_core::judge::{Finding, Severity};
use retry_core::model::ContextKind;
use retry_core::report::{EpisodeReport, Outcome};
use retry_core::reporting::{Episode, Report};
use retry_core::wording::{counted, number};
use retry_core::{Shape, Span};
use retry_probes::Probe;

use super::code::{self, call_site};
use super::finding::{self, actor, episode_of, headline};
use super::style::{BOLD, DIM, cell, listed, paragraph, place, tally};
use super::table::{self, Align};
use super::{caveats, load, unread};
use crate::analysis::Summary;
use crate::printable::Escaped;

const MOST_FINDINGS: usize = 20;
const MOST_EPISODES: usize = 15;

pub fn render(summary: &Summary) -> String {
    let mut out = String::new();
    findings(&mut out, &summary.report);
    episodes(&mut out, &summary.report);
    load::forecasts(&mut out, &summary.report.targets);
    unread::section(&mut out, &summary.report.targets);
    conclusion(&mut out, summary);
    out
}

/// A note adds nothing to an episode or a whole target that has a warning.
pub fn worth_showing(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    let is_loud = |finding: &&Finding| finding.severity > Severity::Info;
    let new = || findings.iter().filter(|finding| !finding.accepted);
    let warned: HashSet<_> = new().filter(is_loud).map(|it| (&it.target, &it.scope, it.episode)).collect();
    new().filter(move |it| {
        is_loud(it) || [None, it.episode].iter().all(|&episode| !warned.contains(&(&it.target, &it.scope, episode)))
    })
}

/// Groups items by a key, in the order of each group's first.
fn fold<T, K: Eq + Hash>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::<Vec<T>>::new(), HashMap::default());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

fn findings(out: &mut String, report: &Report) {
    let findings: Vec<_> = worth_showing(&report.findings).collect();
    let (shown, rest) = findings.split_at(findings.len().min(MOST_FINDINGS));
    for finding in shown {
        let episode = episode_of(finding, &report.episodes);
        let _ = writeln!(out, "\n{}", headline(finding));
        finding::body(out, finding, episode, true);
    }
    if !rest.is_empty() {
        let _ = writeln!(out, "\nAnd {}, which --json lists.", counted(rest.len() as u64, "more finding"));
    }
    for finding in report.withdrawn_findings.iter().take(MOST_FINDINGS) {
        let _ = writeln!(out, "\n{DIM}withdrawn{DIM:#}  {}", headline(finding));
        finding::body(out, finding, None, true);
    }
}

fn episodes(out: &mut String, report: &Report) {
    if report.episodes.is_empty() {
        return;
    }
    let groups = fold(report.episodes.iter(), |&episode| {
        let EpisodeReport { process, target, scope, operation, error, outcome, doubt, .. } = &episode.summary;
        // Each of a suite's tests would be a row of its own.
        let request = episode.context.as_ref().filter(|context| context.kind != ContextKind::Test);
        (&process.name, target, scope, operation, error, outcome, doubt, request)
    });
    let (shown, rest) = groups.split_at(groups.len().min(MOST_EPISODES));
    let rows: Vec<_> = shown.iter().map(|group| row(group)).collect();
    let left = |title| (title, Align::Left);
    let columns = [
        left("process"),
        left("target"),
        left("operation"),
        left("error"),
        ("episodes", Align::Right),
        ("attempts", Align::Right),
        left("waits"),
        left("outcome"),
    ];
    out.push('\n');
    let mut drawn = String::new();
    table::draw(&mut drawn, columns, &rows);
    for (line, group) in drawn.lines().zip([None].into_iter().chain(shown.iter().map(Some))) {
        let _ = writeln!(out, "{line}");
        let Some(group) = group else { continue };
        let site = shared(group, |episode| Some(format!("at {}", call_site(episode.call_site.as_ref()?))));
        let call = shared(group, |episode| episode.context.as_ref().map(code::call));
        let retrier = shared(group, |episode| episode.retried_by.as_deref().map(code::retrier));
        let place = Some(site.into_iter().chain(call).collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty());
        for below in place.into_iter().chain(retrier) {
            let _ = writeln!(out, "    {DIM}{below}{DIM:#}");
        }
    }
    if !rest.is_empty() {
        let count = rest.iter().map(|group| group.len() as u64).sum();
        let _ = writeln!(out, "  And {}, which --json lists.", counted(count, "more episode"));
    }
    for group in fold(shown.iter().filter_map(|group| group[0].doubt.as_ref()), |&doubt| doubt) {
        paragraph(out, "  ", &format!("? These may not be retries: {}.", group[0]));
    }
    if shown.iter().any(|group| group[0].inferred) {
        paragraph(
            out,
            "  ",
            "* Inferred: the protocol is not known, and the peer closed each time after the same short exchange.",
        );
    }
}

/// What all of them say that say anything. None if they differ.
fn shared(group: &[&Episode], text: impl Fn(&Episode) -> Option<String>) -> Option<String> {
    let mut texts = group.iter().filter_map(|episode| text(episode));
    texts.next().filter(|first| texts.all(|other| other == *first))
}

fn row(group: &[&Episode]) -> [String; 8] {
    let first = group[0];
    let is_one_process = group.iter().all(|episode| episode.process == first.process);
    let attempts = group.iter().fold(0, |sum: u64, episode| sum.saturating_add(episode.attempts));
    let outcome = match first.outcome {
        Outcome::Recovered => "recovered",
        Outcome::GaveUp => "gave up",
        Outcome::Ongoing => "ongoing",
    };
    [
        if is_one_process { actor(&first.process) } else { cell(&first.process.name) },
        place(&cell(&first.target), &first.hostname, &first.scope),
        cell(&first.operation),
        cell(&first.error) + if first.inferred { " *" } else { "" },
        number(group.len() as u64),
        format!("{}{}", if first.doubt.is_some() { "? " } else { "" }, number(attempts)),
        waits(first),
        outcome.to_owned(),
    ]
}

pub fn waits(episode: &EpisodeReport) -> String {
    let (delay, span) = (&episode.delay, Span::from_millis);
    match (delay.shape, delay.first_ms.first()) {
        _ if episode.doubt.is_some() => "unknown".to_owned(),
        (Shape::None, _) | (_, None) => "none".to_owned(),
        _ if episode.attempts == 2 => format!("once, {}", span(delay.median_ms)),
        (Shape::Fixed, _) => format!("fixed {}", span(delay.median_ms)),
        (Shape::Irregular, _) => format!("irregular, about {}", span(delay.median_ms)),
        (shape, Some(&first)) => format!("{shape} {} to {}", span(first), span(delay.longest_ms)),
    }
}

fn conclusion(out: &mut String, summary: &Summary) {
    let (report, beginning) = (&summary.report, &summary.beginning);
    let tally = tally(&worth_showing(&report.findings).map(|it| it.severity).collect::<Vec<_>>());
    let doubted = report.episodes.iter().filter(|episode| episode.doubt.is_some()).count() as u64;
    let episodes = report.episodes.len() as u64 - doubted + report.omitted_episodes;
    let verdict = match (episodes, tally.is_empty()) {
        (_, true) if !report.findings.is_empty() => "nothing new".to_owned(),
        (0, true) if doubted > 0 => "nothing found, but retries cannot be ruled out".to_owned(),
        (0, false) => tally.join(", "),
        (0, true) => "no retries seen".to_owned(),
        (_, true) => format!(
            "{}, and nothing wrong with {}",
            counted(episodes, "retry episode"),
            if episodes == 1 { "it" } else { "them" }
        ),
        _ => format!("{} in {}", tally.join(", "), counted(episodes, "retry episode")),
    };
    let attempts = report.targets.iter().fold(0, |sum: u64, target| sum.saturating_add(target.attempts));
    let failures = report.targets.iter().fold(0, |sum: u64, target| sum.saturating_add(target.failures));
    let failed = if failures > 0 { format!(", of which {} failed", number(failures)) } else { String::new() };
    let attached = beginning.probes.iter().filter(|probe| probe.problem.is_none() && probe.name != Probe::Processes);
    let attached: Vec<_> = attached.map(|probe| probe.name.to_string()).collect();
    let unread = report.targets.iter().fold(0, |sum: u64, target| sum.saturating_add(target.unread_attempts));
    let blind = match summary.ending.as_ref().map_or(0, |ending| ending.left_cgroup) {
        0 if unread == 0 => String::new(),
        0 => format!("; the outcome of {} is unknown", counted(unread, "attempt")),
        left => format!("; {} went unwatched", counted(left, "process")),
    };
    let _ = writeln!(out, "\n{BOLD}retryscope: {verdict}{blind}.{BOLD:#}");
    let watched = format!(
        "Watched {} for {} through {}: {}, {} on {}{failed}.",
        Escaped(&beginning.program),
        summary.duration,
        listed(&attached),
        counted(report.processes, "process"),
        counted(attempts, "attempt"),
        counted(report.targets.len() as u64, "target"),
    );
    for sentence in [watched].into_iter().chain(caveats::all(summary)) {
        paragraph(out, "  ", &sentence);
    }
}
