//! Holds what the daemon reported against the truth.

pub mod summaries;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use super::daemon::{Finding, Report};
use super::incidents::{Expected, Fault, Incident};
use super::services::Service;
use super::truth::Truth;

/// How far the daemon's count of retries may be from the logs'.
const TOLERANCE: f64 = 0.1;
/// With fewer failures or retries than this, an incident proves nothing.
const ENOUGH: usize = 20;
/// The findings about storms, and how long a target's retries must exceed its budget for each.
const STORMS: [(&str, Duration); 2] = [("storm", Duration::from_secs(3)), ("metastable_risk", Duration::from_secs(8))];

pub struct Score {
    pub expected: &'static str,
    /// The kinds of the warnings, and of the finding that was expected.
    pub got: Vec<String>,
    /// What the two figures count.
    pub measure: &'static str,
    pub true_figure: usize,
    pub reported_figure: Option<usize>,
    /// What the daemon got wrong.
    pub mistakes: Vec<String>,
    /// Why the incident did not go as the table says, so that the score means nothing.
    pub void: Option<String>,
}

pub fn judge(incident: &Incident, truth: &Truth, report: &Report) -> Score {
    let failing = incident.fault.and_then(Fault::service).map_or("", Service::address);
    // A storm opens with a whole second of the daemon's, and that time is then rounded down.
    let is_timely = |finding: &Finding| finding.opened + Duration::from_secs(2) > truth.fault_began;
    let is_nested = |finding: &Finding| finding.kind == "nested_retries" && finding.target == failing;
    let per_call = truth.attempts_per_call(failing);
    let is_expected = |finding: &Finding| {
        is_timely(finding)
            && match incident.expected {
                Expected::NestedRetries => {
                    is_nested(finding) && finding.is_warning_or_worse() && finding.attempts_per_call == Some(per_call)
                }
                Expected::AbandonedCall => finding.kind == "abandoned_call",
                Expected::Outage => finding.kind == "outage" && finding.target == failing,
                Expected::Line(text) => finding.kind == "no_delay" && finding.line.contains(text),
                Expected::Warnings(kinds, target) => {
                    kinds.contains(&&*finding.kind) && finding.is_warning_or_worse() && finding.target.ends_with(target)
                }
                Expected::NoWarning | Expected::RetriesOn(_) => false,
            }
    };
    let was_found = report.findings.iter().any(is_expected);

    let (expected, measure, true_figure, reported_figure) = match incident.expected {
        Expected::NoWarning => ("no warning", "retries", truth.retries(), Some(report.metrics.retries() as usize)),
        Expected::NestedRetries => {
            let reported = report.findings.iter().filter(|it| is_nested(it)).filter_map(|it| it.attempts_per_call);
            ("nested_retries", "attempts a call", per_call, reported.max())
        }
        Expected::RetriesOn(service) => {
            let reported = report.metrics.retries_on(service.address()) as usize;
            ("retries ±10%", "retries", truth.retries_on(service.address()), Some(reported))
        }
        Expected::AbandonedCall => ("abandoned_call", "late retries", truth.retries_after_hang_ups(), None),
        Expected::Warnings(kinds, _) => {
            let opened = report.findings.iter().filter(|it| is_expected(it)).map(|it| it.opened).min();
            let seconds = opened.map(|at| at.duration_since(truth.fault_began).unwrap_or_default().as_secs() as usize);
            (kinds[0], "seconds unseen", 0, seconds)
        }
        Expected::Outage => ("outage", "users' retries", truth.retries(), None),
        Expected::Line(_) => ("the line", "retries", truth.retries(), Some(report.metrics.retries() as usize)),
    };

    let mut mistakes = Vec::new();
    match incident.expected {
        Expected::NestedRetries | Expected::AbandonedCall | Expected::Outage | Expected::Line(_) if !was_found => {
            mistakes.push(format!("missed {expected}"))
        }
        Expected::Warnings(kinds, _) => {
            let is_missed = |kind: &&&str| !report.findings.iter().any(|it| it.kind == **kind && is_expected(it));
            mistakes.extend(kinds.iter().filter(is_missed).map(|kind| format!("missed {kind}")));
        }
        Expected::RetriesOn(service)
            if reported_figure.unwrap_or(0).abs_diff(true_figure) as f64 > TOLERANCE * true_figure as f64 =>
        {
            mistakes.push(format!("miscounted the retries on {}", service.name()));
        }
        _ => {}
    }
    let is_true_storm = |it: &Finding| {
        is_timely(it) && STORMS.iter().any(|&(kind, span)| it.kind == kind && truth.was_over_budget(&it.target, span))
    };
    let warnings = report.findings.iter().filter(|finding| finding.is_warning_or_worse());
    let false_ones = warnings.filter(|finding| !is_expected(finding) && !is_true_storm(finding));
    mistakes.extend(tally(false_ones.map(|finding| describe_false(finding, is_timely(finding)))));
    if report.cost.lost_events > 0.0 {
        mistakes.push(format!("lost {} events", report.cost.lost_events));
    }

    let shown = report.findings.iter().filter(|finding| finding.is_warning_or_worse() || is_expected(finding));
    let got = tally(shown.map(|finding| finding.kind.clone()));
    Score {
        expected,
        got,
        measure,
        true_figure,
        reported_figure,
        mistakes,
        void: why_void(incident, truth, true_figure),
    }
}

fn why_void(incident: &Incident, truth: &Truth, true_figure: usize) -> Option<String> {
    let (attempts, unlogged) = (truth.log.attempts.len(), truth.unlogged_attempts());
    let faults = || truth.log.attempts.iter().filter(|attempt| attempt.is_fault);
    let unplanned = faults().filter(|attempt| incident.fault.is_none() || attempt.ended < truth.fault_began).count();
    // The brokers' client libraries keep no log of their attempts.
    let unfelt = incident.fault.and_then(Fault::service).filter(|_| !matches!(incident.expected, Expected::Outage));
    let unfelt = unfelt.filter(|service| faults().filter(|it| it.target == service.address()).count() < ENOUGH);
    let is_as_planned = match incident.expected {
        Expected::NoWarning | Expected::Warnings(..) | Expected::Outage => true_figure == 0,
        Expected::NestedRetries => true_figure == incident.policies.iter().map(|it| it.attempts).product::<usize>(),
        Expected::RetriesOn(_) | Expected::AbandonedCall | Expected::Line(_) => true_figure >= ENOUGH,
    };
    if attempts < ENOUGH {
        Some("there was hardly any traffic".into())
    } else if unplanned * 100 > attempts {
        Some(format!("{unplanned} of {attempts} attempts failed while the stack should have been healthy"))
    } else if let Some(service) = unfelt {
        Some(format!("hardly any attempts on {} failed", service.name()))
    } else if unlogged > 0 {
        Some(format!("{unlogged} requests arrived that no caller logged"))
    } else {
        (!is_as_planned).then(|| format!("the true figure, {true_figure}, is not what the policies should give"))
    }
}

fn describe_false(finding: &Finding, is_timely: bool) -> String {
    let service = Service::ALL.into_iter().find(|service| service.address() == finding.target);
    let target = service.map_or_else(|| finding.target.clone(), Service::name);
    let count = finding.attempts_per_call.map(|count| format!(" of {count} attempts")).unwrap_or_default();
    let time = if is_timely { "" } else { ", before the fault" };
    format!("false {} {}{count} on {target}{time}", finding.severity, finding.kind)
}

/// Each text once, with how often it came.
fn tally(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut counts = BTreeMap::new();
    for text in texts {
        *counts.entry(text).or_insert(0) += 1;
    }
    counts.into_iter().map(|(text, count)| if count > 1 { format!("{text} ×{count}") } else { text }).collect()
}
