//! The plan and the result of `inject`, for people.

use std::fmt::Write;

use retry_core::inject::{Dependency, Fault, InjectedFinding, Reaction, Summary, Trial, Unreached};
use retry_core::judge::{Finding, Severity};
use retry_core::report::EpisodeReport;
use retry_core::wording::{counted, number};
use retry_core::{Frame, Span};

use crate::output::table::{self, Align};
use crate::output::text::{self, BOLD, DIM, paragraph};
use crate::printable::Inert;

const MOST_UNREACHED: usize = 10;

/// `billing → 127.0.0.1:8080  GET /orders  at pay (pay.c:12)`
pub fn title(
    program: &str,
    target: &str,
    operation: Option<&str>,
    call_site: Option<&Frame>,
    line: Option<usize>,
) -> String {
    let parts = [
        Some(format!("{} → {target}", Inert(program))),
        operation.map(|operation| Inert(operation).to_string()),
        call_site
            .filter(|site| site.function.is_some() || site.file.is_some())
            .map(|site| format!("at {}", crate::output::code::call_site(site))),
        line.map(|line| format!("(line {line})")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

pub fn title_of(it: &Dependency) -> String {
    title(&it.program, &it.target, it.operation.as_deref(), it.call_site.as_deref(), it.line)
}

pub fn reaction(trial: &Trial) -> String {
    let attempts = counted(trial.attempts, "attempt");
    match trial.reaction {
        Reaction::NoRetry => "no retry".to_owned(),
        Reaction::FailsOver => "moved to another peer".to_owned(),
        Reaction::NoTimeout => "still waiting: no time-out observed".to_owned(),
        Reaction::Recovers if trial.exit_code.is_some_and(|code| code != 0) => {
            "retried, and failed all the same".to_owned()
        }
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
    text::listed(&faults.iter().map(ToString::to_string).collect::<Vec<_>>())
}

pub fn unreached(out: &mut String, all: &[Unreached]) {
    for Unreached { target, reason } in all.iter().take(MOST_UNREACHED) {
        paragraph(out, "  ", &format!("Left alone: {}, since {reason}.", Inert(target)));
    }
    if all.len() > MOST_UNREACHED {
        paragraph(
            out,
            "  ",
            &format!("And {}, which --json lists.", counted((all.len() - MOST_UNREACHED) as u64, "more target")),
        );
    }
}

/// `findings` are the summary's, made whole.
pub fn render(summary: &Summary, findings: &[Finding]) -> String {
    let mut out = String::new();
    for (it, finding) in worth_showing(summary, findings) {
        let _ = write!(out, "\n{}\n{}", text::headline(finding), body(it, finding, summary));
    }
    summary.dependencies.iter().for_each(|dependency| policy(&mut out, dependency, summary));
    out
}

/// A note adds nothing to a dependency that has a warning.
fn worth_showing<'a>(
    summary: &'a Summary,
    findings: &'a [Finding],
) -> impl Iterator<Item = (&'a InjectedFinding, &'a Finding)> {
    let new = move || summary.findings.iter().zip(findings).filter(|(_, finding)| !finding.accepted);
    let is_loud = |it: &InjectedFinding| it.finding.severity > Severity::Info;
    new().filter(move |(it, _)| {
        is_loud(it) || !new().any(|(other, _)| other.dependency == it.dependency && is_loud(other))
    })
}

pub fn episode_of<'a>(it: &InjectedFinding, summary: &'a Summary) -> Option<&'a EpisodeReport> {
    summary.episodes.iter().find(|episode| Some(episode.id) == it.finding.episode)
}

pub fn body(it: &InjectedFinding, finding: &Finding, summary: &Summary) -> String {
    let (mut out, mut finding, episode) = (String::new(), finding.clone(), episode_of(it, summary));
    if let Some(operation) = summary.dependencies[it.dependency].operation.as_ref().filter(|_| episode.is_none()) {
        finding.evidence = format!("{operation}: {}", finding.evidence);
    }
    text::finding_body(&mut out, &finding, episode.cloned().map(Into::into).as_ref(), false);
    let line = summary.dependencies[it.dependency].line.map(|line| format!(", in the command on line {line}"));
    let seen = faults(&it.faults) + &line.unwrap_or_default();
    let _ = writeln!(out, "  {DIM}Seen under {seen}. To see it again:{DIM:#} {}", Inert(&it.reproduce));
    out
}

fn policy(out: &mut String, dependency: &Dependency, summary: &Summary) {
    let row = |runs: &[retry_core::inject::Run]| {
        let (last, none) = (runs.iter().max_by_key(|run| run.trial.times).unwrap_or(&runs[0]), || "-".to_owned());
        let trial = &last.trial;
        let episode = summary.episodes.iter().find(|episode| Some(episode.id) == last.episode);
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
        let remark = runs.iter().find(|run| run.inconclusive).map(|run| reaction(&run.trial)).unwrap_or_default();
        [trial.fault.to_string(), retried.to_owned(), attempts, episode.map_or_else(none, text::waits), timeout, remark]
    };
    let rows: Vec<_> = dependency.runs.chunk_by(|a, b| a.trial.fault == b.trial.fault).map(row).collect();
    let left = |title| (title, Align::Left);
    let _ = writeln!(out, "\n{BOLD}{}{BOLD:#}", title_of(dependency));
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
        &(jitter.unwrap_or_default().to_owned() + &worst.unwrap_or_else(|| "Its policy is unknown.".to_owned())),
    );
    if dependency.other_requests > 0 {
        let others = counted(dependency.other_requests, "other request");
        paragraph(out, "  ", &format!("It also makes {others} of this peer. --each-request tries each by itself."));
    }
    let is_script = dependency.call_site.as_ref().is_some_and(|site| site.is_script());
    if is_script && dependency.line.is_none() && dependency.runs.iter().any(|run| run.trial.calls != Some(1)) {
        paragraph(
            out,
            "  ",
            "This is the whole script as one point. To judge each test, use --commands and --each-command.",
        );
    }
}

/// `1 warning, 2 notes`
pub fn tally(summary: &Summary, findings: &[Finding]) -> String {
    let mut parts = text::tally(&worth_showing(summary, findings).map(|(_, it)| it.severity).collect::<Vec<_>>());
    parts.extend(
        Some(summary.inconclusive_runs() as u64).filter(|&runs| runs > 0).map(|runs| counted(runs, "inconclusive run")),
    );
    let nothing = if findings.is_empty() { "nothing found" } else { "nothing new" };
    if parts.is_empty() { nothing.to_owned() } else { parts.join(", ") }
}
