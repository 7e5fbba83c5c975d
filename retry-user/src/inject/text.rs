//! The plan and the result of `inject`, for people.

use std::fmt::Write;

use retry_core::Span;
use retry_core::inject::Reaction;
use retry_core::judge::{Kind, Severity};
use retry_core::report::EpisodeReport;
use retry_core::wording::{counted, number};

use super::discovery::Discovery;
use super::fault::Fault;
use super::plan::Described;
use super::summary::{Dependency, Found, Run, Summary};
use super::trial::Trial;
use crate::output::caveats;
use crate::output::code::call_site;
use crate::output::finding;
use crate::output::style::{self, BOLD, DIM, paragraph};
use crate::output::table::{self, Align};
use crate::output::text;
use crate::printable::Escaped;
use crate::session::interrupt;

const MOST_NAMED: usize = 10;
const MOST_NOTES: usize = 10;
const MOST_TABLES: usize = 30;

/// `billing → 127.0.0.1:8080  GET /orders  at pay (pay.c:12)`
pub fn title(point: &Described) -> String {
    let site = point.call_site.filter(|site| site.function.is_some() || site.file.is_some());
    let parts = [
        Some(format!("{} → {}", Escaped(point.program), Escaped(&point.target))),
        point.operation.map(|operation| Escaped(operation).to_string()),
        site.map(|site| format!("at {}", call_site(site))),
        point.test.map(|test| format!("in {}", Escaped(test))),
        point.line.map(|line| format!("(line {line})")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

pub fn reaction(trial: &Trial) -> String {
    let attempts = counted(trial.attempts, "attempt");
    match trial.reaction {
        Reaction::NoRetry if trial.passed == Some(true) && trial.unserved == 0 => {
            "no retry seen, yet it passed".to_owned()
        }
        Reaction::NoRetry => "no retry".to_owned(),
        Reaction::FailsOver => "moved to another peer".to_owned(),
        Reaction::NoTimeout => "still waiting: no time-out observed".to_owned(),
        Reaction::Recovers if trial.passed == Some(false) => "retried, and failed all the same".to_owned(),
        Reaction::Recovers => "retried, and recovered".to_owned(),
        Reaction::GivesUp if trial.attempts < 2 => "most calls were not retried".to_owned(),
        Reaction::GivesUp if trial.calls.is_none() => format!("gave up within {attempts}"),
        Reaction::GivesUp if trial.calls > Some(1) => format!("gave up after {attempts} on average"),
        Reaction::GivesUp => format!("gave up after {attempts}"),
        Reaction::NoCap => format!("{attempts}: no cap observed"),
        Reaction::StillRetrying => format!("inconclusive: still retrying at the limit, after {attempts}"),
        Reaction::Unfinished => "inconclusive: still running at the limit".to_owned(),
        Reaction::NotReached => "inconclusive: it did not get there this time".to_owned(),
        Reaction::Unsteady => "inconclusive: the command or its peer fails untouched too".to_owned(),
    }
}

pub fn faults(faults: &[Fault]) -> String {
    style::listed(&faults.iter().map(ToString::to_string).collect::<Vec<_>>())
}

/// What got no fault, and why.
fn left_alone(out: &mut String, discovery: &Discovery) {
    let targets =
        discovery.unreached.iter().map(|it| format!("Left alone: {}, since {}.", Escaped(&it.target), it.reason));
    let tests = discovery.left_out.iter().map(|it| format!("Left out: {}, since {}.", it.name(), it.reason));
    for lines in [tests.collect::<Vec<_>>(), targets.collect()] {
        lines.iter().take(MOST_NAMED).for_each(|line| paragraph(out, "  ", line));
        if lines.len() > MOST_NAMED {
            paragraph(
                out,
                "  ",
                &format!("And {} more, which --json lists.", number((lines.len() - MOST_NAMED) as u64)),
            );
        }
    }
}

/// Findings first, and then the tables. Of a suite's points, only those that retry get one.
pub fn render(summary: &Summary) -> String {
    let (mut out, shown) = (String::new(), worth_showing(summary).collect::<Vec<_>>());
    let count = (shown.partition_point(|it| it.finding.severity > Severity::Info) + MOST_NOTES).min(shown.len());
    for found in &shown[..count] {
        let _ = write!(out, "\n{}\n{}", finding::headline(&found.finding), body(found, summary));
    }
    if count < shown.len() {
        let _ = writeln!(out, "\nAnd {}, which --json lists.", counted((shown.len() - count) as u64, "more note"));
    }
    let has_policy = |it: &&Dependency| {
        it.point.test.is_none() || it.runs.iter().any(|run| run.inconclusive || run.trial.reaction.is_retry())
    };
    let tables: Vec<_> = summary.dependencies.iter().filter(has_policy).collect();
    tables.iter().take(MOST_TABLES).for_each(|dependency| policy(&mut out, dependency, summary));
    let rest = [
        (tables.len().saturating_sub(MOST_TABLES), "with retries"),
        (summary.dependencies.len() - tables.len(), "with no retry"),
    ];
    for (count, which) in rest.into_iter().filter(|&(count, _)| count > 0) {
        let _ =
            writeln!(out, "\nThere is no table for {} {which}, which --json lists.", counted(count as u64, "point"));
    }
    out
}

/// A note adds nothing to a dependency that has a warning.
fn worth_showing<'a>(summary: &'a Summary) -> impl Iterator<Item = &'a Found> {
    let new = || summary.findings.iter().filter(|it| !it.finding.accepted);
    let is_loud = |it: &Found| it.finding.severity > Severity::Info;
    new().filter(move |it| is_loud(it) || !new().any(|other| other.dependency == it.dependency && is_loud(other)))
}

pub fn body(found: &Found, summary: &Summary) -> String {
    let (mut out, mut finding, point) =
        (String::new(), found.finding.clone(), &summary.dependencies[found.dependency].point);
    if let Some(operation) = point.operation.or(summary.episode_of(found).map(|episode| &*episode.operation)) {
        finding.evidence = format!("{operation}: {}", finding.evidence);
    }
    finding::body(&mut out, &finding, None, false);
    let outcome = match (found.passed, &finding.exception) {
        (Some(true), _) if finding.kind == Kind::Unbounded => {
            "went on until the faults ended, and then passed".to_owned()
        }
        (Some(true), _) => "passed".to_owned(),
        (Some(false), None) => "failed".to_owned(),
        (Some(false), Some(exception)) => {
            let place = exception.thrown_at.as_ref().map(|frame| format!(" in {}", call_site(frame)));
            format!("failed with {}{}", Escaped(&exception.class), place.unwrap_or_default())
        }
        (None, _) => "had to be ended".to_owned(),
    };
    if point.test.is_some() {
        paragraph(&mut out, "  ", &format!("With the fault {}, the test {outcome}.", found.fault));
    }
    let line = point.line.map(|line| format!(", in the command on line {line}"));
    let seen = faults(&found.faults) + &line.unwrap_or_default();
    let _ = writeln!(out, "  {DIM}Seen under {seen}. To see it again:{DIM:#} {}", Escaped(&found.reproduce));
    out
}

/// Jitter can give a few waits any shape, so those are listed.
fn backoff(episode: &EpisodeReport, jitter: Option<bool>) -> String {
    let waits: Vec<_> = episode.delay.first_ms.iter().map(|&wait| Span::from_millis(wait).to_string()).collect();
    let is_shapeless = jitter == Some(true) && matches!(waits.len(), 2 | 3) && episode.doubt.is_none();
    if is_shapeless { waits.join(", ") } else { text::waits(episode) }
}

fn policy(out: &mut String, dependency: &Dependency, summary: &Summary) {
    let row = |runs: &[Run]| {
        let (last, none) = (runs.iter().max_by_key(|run| run.trial.times).unwrap_or(&runs[0]), || "-".to_owned());
        let trial = &last.trial;
        let episode = last.episode.map(|id| &summary.episodes[id as usize - 1].summary);
        let retried = match trial.reaction {
            Reaction::GivesUp if trial.attempts < 2 => "seldom",
            _ if runs.iter().any(|run| run.trial.reaction.is_retry()) => "yes",
            Reaction::FailsOver => "elsewhere",
            Reaction::NoRetry => "no",
            _ => "unknown",
        };
        let attempts = match trial.reaction {
            Reaction::Recovers => format!("{}+", number(trial.attempts + 1)),
            Reaction::NoCap | Reaction::StillRetrying => format!("{}+", number(trial.attempts)),
            Reaction::GivesUp if trial.calls.is_none() => format!("≤{}", number(trial.attempts)),
            Reaction::NotReached | Reaction::Unsteady => none(),
            _ => number(trial.attempts),
        };
        let timeout = match runs.iter().find_map(|run| run.trial.timeout_ms) {
            Some(timeout) => Span::from_millis(timeout).to_string(),
            None if trial.reaction == Reaction::NoTimeout => "none observed".to_owned(),
            None => none(),
        };
        let remark = match runs.iter().find(|run| run.inconclusive) {
            Some(run) => reaction(&run.trial),
            None if (trial.reaction, trial.times) == (Reaction::Recovers, 1) => {
                "only one attempt was made to fail".to_owned()
            }
            None => String::new(),
        };
        let backoff = episode.map_or_else(none, |episode| backoff(episode, dependency.jitter));
        [trial.fault.to_string(), retried.to_owned(), attempts, backoff, timeout, remark]
    };
    let rows: Vec<_> = dependency.runs.chunk_by(|a, b| a.trial.fault == b.trial.fault).map(row).collect();
    let left = |title| (title, Align::Left);
    let _ = writeln!(out, "\n{BOLD}{}{BOLD:#}", title(&dependency.point));
    table::draw(
        out,
        [left("fault"), left("retried"), ("attempts", Align::Right), left("backoff"), left("time-out"), left("")],
        &rows,
    );
    let jitter = dependency
        .jitter
        .map(|has_some| if has_some { "Its waits have jitter. " } else { "Its waits have no jitter. " });
    let more = if dependency.at_least { "at least " } else { "" };
    let worst = dependency.amplification.map(|most| format!("Worst case: {more}{}× the load.", number(most)));
    paragraph(
        out,
        "  ",
        &(jitter.unwrap_or_default().to_owned()
            + &worst.unwrap_or_else(|| "These faults do not show how many attempts it can make.".to_owned())),
    );
    if dependency.other_requests > 0 {
        let others = counted(dependency.other_requests, "other request");
        paragraph(out, "  ", &format!("It also makes {others} of this peer. --each-request tries each by itself."));
    }
    if dependency.opaque {
        paragraph(
            out,
            "  ",
            "inject does not read this protocol or could not open its TLS, so it made only the faults of a connection.",
        );
    }
    let point = &dependency.point;
    let is_script =
        point.call_site.is_some_and(|site| site.is_script()) && point.line.is_none() && point.test.is_none();
    if is_script && dependency.runs.iter().any(|run| run.trial.calls != Some(1)) {
        let remedy = "This is the whole script as one point. To judge each test, use --commands and --each-command.";
        paragraph(out, "  ", remedy);
    }
}

/// `1 warning, 2 notes`
pub fn tally(summary: &Summary) -> String {
    let mut parts = style::tally(&worth_showing(summary).map(|it| it.finding.severity).collect::<Vec<_>>());
    parts.extend(
        Some(summary.inconclusive_runs() as u64).filter(|&runs| runs > 0).map(|runs| counted(runs, "inconclusive run")),
    );
    let nothing = if summary.findings.is_empty() { "nothing found" } else { "nothing new" };
    if parts.is_empty() { nothing.to_owned() } else { parts.join(", ") }
}

pub fn caveats(out: &mut String, summary: &Summary, discovery: &Discovery, passed_over: &[usize], lost_events: u64) {
    left_alone(out, discovery);
    caveats::of_containers(&discovery.containers).iter().for_each(|remark| paragraph(out, "  ", remark));
    let silenced = summary.runs().filter(|run| run.trial.ignored_findings > 0).count() as u64;
    let remarks = [
        (silenced > 0).then(|| format!("The config ignores findings in {}.", counted(silenced, "run"))),
        (!passed_over.is_empty()).then(|| {
            let commands = counted(passed_over.len() as u64, "command");
            format!("Passed over {commands}, since a quicker one reaches the same peer from the same script. If it runs other code there, add --each-command.")
        }),
        interrupt::first().map(|_| "It was stopped early, and this is only what had been tried.".to_owned()),
        (lost_events > 0).then(|| format!("Lost {}, so counts may be low.", counted(lost_events, "event"))),
        discovery
            .is_cut
            .then(|| "Not every attempt could be followed, so some injection points may be missing.".to_owned()),
    ];
    remarks.into_iter().flatten().for_each(|remark| paragraph(out, "  ", &remark));
}
