//! What turns findings into a verdict for CI, for `run`, `inject` and `scan` alike: fingerprints, the baseline, SARIF and JUnit.

mod baseline;
mod fingerprint;
pub mod junit;
mod repository;
mod sarif;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::Result;
use retry_core::judge::{Finding, Settings, Severity};
use retry_core::reporting::Report;
use retry_core::wording::counted;

use self::baseline::Baseline;
use self::fingerprint::fingerprint;
use self::repository::Repository;
use crate::invoker::Invoker;
use crate::output::file::{OutputFile, ensure_apart};
use crate::printable::Escaped;

const MOST_RULES_NAMED: usize = 10;

#[derive(clap::Args, Default)]
pub struct GateFlags {
    /// Accept the findings that this file lists, so that --fail-on counts only new ones
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Accept all of this run's findings, and list them in this file for --baseline
    #[arg(long, value_name = "FILE")]
    write_baseline: Option<PathBuf>,
    /// Also write the findings as SARIF 2.1.0, for code review
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl GateFlags {
    pub fn outputs(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.write_baseline, &self.sarif, &self.junit].into_iter().flatten()
    }
}

#[derive(Default)]
pub struct Gate {
    repository: Repository,
    baseline: Option<Baseline>,
    fail_on: Option<Severity>,
    new_baseline: Option<OutputFile>,
    sarif: Option<OutputFile>,
    junit: Option<OutputFile>,
}

/// A finding, with all that the report says of it.
pub struct Entry<'a> {
    pub finding: &'a Finding,
    pub text: String,
}

impl Gate {
    /// Reads and opens its files before the command runs, so that a mistake costs no run. `others` are the command's other
    /// files, with their flags.
    pub fn open(
        flags: &GateFlags,
        fail_on: Option<Severity>,
        owner: Option<&Invoker>,
        others: &[(&str, &Option<PathBuf>)],
    ) -> Result<Self> {
        let baseline = flags.baseline.as_deref().map(Baseline::read).transpose()?;
        let own = [("--write-baseline", &flags.write_baseline), ("--sarif", &flags.sarif), ("--junit", &flags.junit)];
        let [new_baseline, sarif, junit] = own.map(|(_, path)| OutputFile::open_any(path, owner));
        let files = [new_baseline?, sarif?, junit?];
        for ((flag, _), file) in own.iter().zip(&files) {
            // A baseline may be replaced by the next.
            let read = [("--baseline", &flags.baseline)].into_iter().filter(|_| *flag != "--write-baseline");
            for (other, path) in others.iter().copied().chain(own).chain(read).filter(|(other, _)| other != flag) {
                ensure_apart(flag, file, other, path.as_deref())?;
            }
        }
        let [new_baseline, sarif, junit] = files;
        Ok(Self { repository: Repository::here(), baseline, fail_on, new_baseline, sarif, junit })
    }

    /// One that only gives fingerprints.
    pub fn without_files() -> Self {
        Self { repository: Repository::here(), ..Self::default() }
    }

    /// Empties the reports of an earlier run. A baseline stays.
    pub fn clear_reports(&mut self) -> Result<()> {
        [&mut self.sarif, &mut self.junit].into_iter().flatten().try_for_each(OutputFile::clear)
    }

    pub fn has_baseline(&self) -> bool {
        self.baseline.is_some()
    }

    /// The file that goes to stdout, if one does.
    pub fn on_stdout(&self) -> Option<&OutputFile> {
        [&self.new_baseline, &self.sarif, &self.junit].into_iter().flatten().find(|file| file.is_stdout())
    }

    /// Gives a finding its fingerprint, and says whether the baseline accepts it.
    pub fn mark(&self, finding: &mut Finding, operation: Option<&str>) {
        finding.fingerprint = Some(fingerprint(finding, operation, &self.repository));
        finding.accepted = self.baseline.as_ref().is_some_and(|baseline| baseline.accepts(finding));
    }

    pub fn mark_all(&self, report: &mut Report) {
        for finding in &mut report.findings {
            let episode = crate::output::finding::episode_of(finding, &report.episodes);
            self.mark(finding, episode.map(|episode| &*episode.operation));
        }
    }

    /// Whether it is new, and as severe as `least`. A baseline that is being written accepts all.
    fn counts(&self, finding: &Finding, least: Severity) -> bool {
        finding.severity >= least && !finding.accepted && self.new_baseline.is_none()
    }

    pub fn is_failed_by(&self, findings: &[Finding]) -> bool {
        self.fail_on.is_some_and(|least| findings.iter().any(|finding| self.counts(finding, least)))
    }

    /// What the report should say of the baseline and the ignore rules. `is_whole` is false for a part of a suite.
    pub fn remarks(&self, findings: &[Finding], settings: &Settings, is_complete: bool, is_whole: bool) -> Vec<String> {
        let accepted = findings.iter().filter(|finding| finding.accepted).count() as u64;
        let gone = self
            .baseline
            .as_ref()
            .filter(|_| is_complete && is_whole)
            .map_or(0, |baseline| baseline.not_among(findings));
        let written = self.new_baseline.as_ref().map(|file| Escaped(&file.path().to_string_lossy()).to_string());
        let of_baseline = [
            (accepted > 0)
                .then(|| format!("The baseline accepts {}, which --json lists.", counted(accepted, "finding"))),
            (gone > 0).then(|| {
                format!(
                    "This run did not meet {} of the baseline. --write-baseline drops those.",
                    counted(gone, "finding")
                )
            }),
            written.map(|file| match is_complete {
                true => format!(
                    "The baseline {file} now accepts this run's {}. That counts notes, even those that are not shown.",
                    counted(findings.len() as u64, "finding")
                ),
                false => format!("The baseline {file} was not written, since the run was cut short."),
            }),
        ];
        let unused: Vec<_> =
            settings.ignore_rules.iter().filter(|rule| is_complete && is_whole && !rule.has_matched()).collect();
        let of_rules = unused.iter().take(MOST_RULES_NAMED).map(|rule| {
            let reason = rule.reason.as_ref().map(|reason| format!(" Its reason: {}", Escaped(reason)));
            format!(
                "The ignore rule on line {} of the config matched nothing.{}",
                rule.line,
                reason.unwrap_or_default()
            )
        });
        let more = unused.len().checked_sub(MOST_RULES_NAMED).filter(|&more| more > 0);
        let more = more.map(|more| format!("Nor did {}.", counted(more as u64, "more rule")));
        of_baseline.into_iter().flatten().chain(of_rules).chain(more).collect()
    }

    /// `suites` refer to `entries` by their places.
    pub fn write(&mut self, entries: &[Entry], suites: Vec<junit::Suite>, is_complete: bool) -> Result<()> {
        if let Some(mut file) = self.junit.take() {
            let fails = |finding: &Finding| self.counts(finding, self.fail_on.unwrap_or(Severity::Warning));
            junit::write(suites, entries, fails, is_complete, &mut file)?;
        }
        if let Some(file) = &mut self.sarif {
            sarif::write(entries, &self.repository, self.baseline.is_some(), is_complete, file)?;
        }
        if let Some(file) = self.new_baseline.as_mut().filter(|_| is_complete) {
            Baseline::of(entries.iter().map(|entry| entry.finding), &self.repository).write(file)?;
        }
        Ok(())
    }
}

impl<'a> Entry<'a> {
    /// `styled` is as for a terminal.
    pub fn new(finding: &'a Finding, styled: &str) -> Self {
        Self { finding, text: anstream::adapter::strip_str(styled).to_string() }
    }
}
