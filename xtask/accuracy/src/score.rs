//! Compares a report with the truth.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::truth::{Claim, NESTED_RETRIES, NOTES, Truth};

/// In the second row of retries, a target weighs no more than this, so that a few spins do not drown all other runs.
const MOST_WEIGHT: f64 = 100.0;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    Retries,
    CappedRetries,
    Warning(String),
    Note(String),
    AllWarnings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub right: f64,
    pub wrong: f64,
    pub missed: f64,
}

impl Counts {
    pub fn precision(self) -> Option<f64> {
        (self.right + self.wrong > 0.0).then(|| self.right / (self.right + self.wrong))
    }

    pub fn recall(self) -> Option<f64> {
        (self.right + self.missed > 0.0).then(|| self.right / (self.right + self.missed))
    }
}

/// Of any number of runs.
#[derive(Clone, Default)]
pub struct Score {
    pub runs: usize,
    pub rows: BTreeMap<Row, Counts>,
    /// A line for each run that has any.
    pub mistakes: Vec<String>,
    /// The same for what no observer could have told. These are in no row.
    pub excused: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Right,
    Wrong,
    Missed,
}

impl Score {
    pub fn of_run(name: &str, truth: &Truth, report: &Value) -> Self {
        let mut score = Self { runs: 1, ..Self::default() };
        score.compare_findings(truth, report);
        score.compare_retries(truth, report);
        score.compare_attempts(truth, report);
        for lines in [&mut score.mistakes, &mut score.excused] {
            if !lines.is_empty() {
                *lines = vec![format!("{name}: {}", lines.join("; "))];
            }
        }
        score
    }

    pub fn absorb(&mut self, other: Self) {
        self.runs += other.runs;
        other.rows.into_iter().for_each(|(row, counts)| self.add(row, counts, 1.0));
        self.mistakes.extend(other.mistakes);
        self.excused.extend(other.excused);
    }

    fn add(&mut self, row: Row, counts: Counts, weight: f64) {
        let total = self.rows.entry(row).or_default();
        total.right += counts.right * weight;
        total.wrong += counts.wrong * weight;
        total.missed += counts.missed * weight;
    }

    fn compare_retries(&mut self, truth: &Truth, report: &Value) {
        let mut targets: BTreeMap<_, _> = truth.retries.iter().map(|(name, &real)| (&**name, (real, 0))).collect();
        for target in list(report, "targets") {
            targets.entry(text(target, "target")).or_default().1 += target["retries"].as_u64().unwrap_or(0);
        }
        for (target, (real, reported)) in targets {
            // A count that is a little off shows in the figures, and is not worth a line.
            if real.abs_diff(reported) > (real / 10).max(2) {
                let lines = if truth.is_undecidable { &mut self.excused } else { &mut self.mistakes };
                lines.push(format!("{reported} retries for {real} on {target}"));
            }
            if !truth.is_undecidable {
                let (right, real, reported) = (real.min(reported) as f64, real as f64, reported as f64);
                let counts = Counts { right, wrong: reported - right, missed: real - right };
                self.add(Row::Retries, counts, 1.0);
                self.add(Row::CappedRetries, counts, MOST_WEIGHT / real.max(reported).max(MOST_WEIGHT));
            }
        }
    }

    /// Attempts need no judgement, so they have no row. A wrong count means that some went unseen.
    fn compare_attempts(&mut self, truth: &Truth, report: &Value) {
        for (name, &real) in &truth.attempts {
            let entries = list(report, "targets").filter(|target| text(target, "target") == name);
            let reported: u64 = entries.filter_map(|target| target["attempts"].as_u64()).sum();
            if reported != real {
                self.mistakes.push(format!("{reported} attempts for {real} on {name}"));
            }
        }
    }

    fn compare_findings(&mut self, truth: &Truth, report: &Value) {
        let findings =
            || ["findings", "announced", "withdrawn_findings"].into_iter().flat_map(|name| list(report, name));
        let mut claims: BTreeSet<_> = findings().flat_map(claims_of).collect();
        claims.retain(|claim| claim.is_warning || truth.has_notes);
        for claim in claims.union(&truth.required) {
            let nested_attempts = || findings().filter_map(nested_attempts).max();
            if !claims.contains(claim) {
                self.judge(truth, claim, Verdict::Missed, "");
            } else if !truth.allowed.contains(claim) {
                self.judge(truth, claim, Verdict::Wrong, "");
            } else if claim.kind == NESTED_RETRIES
                && truth.nested_attempts.is_some_and(|n| nested_attempts() != Some(n))
            {
                // With the wrong number it is another finding than the true one.
                self.judge(truth, claim, Verdict::Wrong, &format!(" of {}", nested_attempts().unwrap_or(0)));
                self.judge(truth, claim, Verdict::Missed, &format!(" of {}", truth.nested_attempts.unwrap_or(0)));
            } else if truth.required.contains(claim) {
                self.judge(truth, claim, Verdict::Right, "");
            }
        }
    }

    fn judge(&mut self, truth: &Truth, claim: &Claim, verdict: Verdict, detail: &str) {
        let counts_here = !truth.is_undecidable || (verdict == Verdict::Wrong && claim.is_warning);
        if verdict != Verdict::Right {
            let how = if verdict == Verdict::Wrong { "false" } else { "missed" };
            let level = if claim.is_warning { "warning" } else { "note" };
            let place = if claim.target.is_empty() { String::new() } else { format!(" on {}", claim.target) };
            let lines = if counts_here { &mut self.mistakes } else { &mut self.excused };
            lines.push(format!("{how} {level} {}{detail}{place}", claim.kind));
        }
        if !counts_here {
            return;
        }
        let one_if = |wanted| f64::from(verdict == wanted);
        let counts =
            Counts { right: one_if(Verdict::Right), wrong: one_if(Verdict::Wrong), missed: one_if(Verdict::Missed) };
        if claim.is_warning {
            self.add(Row::Warning(claim.kind.clone()), counts, 1.0);
            self.add(Row::AllWarnings, counts, 1.0);
        } else {
            self.add(Row::Note(claim.kind.clone()), counts, 1.0);
        }
    }
}

fn is_warning(finding: &Value) -> bool {
    matches!(text(finding, "severity"), "warning" | "critical")
}

fn claims_of(finding: &Value) -> impl Iterator<Item = Claim> {
    let (kind, target) = (text(finding, "kind"), text(finding, "target"));
    let warning = is_warning(finding).then(|| Claim::new(true, kind, target));
    warning.into_iter().chain(NOTES.contains(&kind).then(|| Claim::new(false, kind, target)))
}

/// The number in a warning's sentence, whichever field holds that.
fn nested_attempts(finding: &Value) -> Option<u64> {
    let fields = finding.as_object().filter(|_| text(finding, "kind") == NESTED_RETRIES && is_warning(finding))?;
    let (_, rest) = fields.values().find_map(|field| field.as_str()?.split_once("One call became "))?;
    rest.split(' ').next()?.replace(',', "").parse().ok()
}

fn list<'a>(object: &'a Value, field: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object[field].as_array().into_iter().flatten()
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}
