//! Scores the engine against programs whose retries are known: generated ones, and recordings of real ones.
//!
//! The generated programs go from `scenario` through `simulator` to a `history`. From that, `truth` says what is so,
//! and `probes` what the `engine` is told. Nothing here uses the engine's own rules or thresholds.

mod engine;
mod history;
mod probes;
mod record;
mod recordings;
mod scenario;
mod score;
mod simulator;
mod sweep;
mod table;
#[cfg(test)]
mod tests;
mod truth;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rayon::prelude::*;
use serde_json::Value;
use xshell::Shell;

use self::probes::Mode;
use self::score::{Row, Score};
use self::truth::Truth;

const LEAST_PRECISION: f64 = 0.98;
const LEAST_RECALL: f64 = 0.95;
const SCENARIOS: &str = "xtask/accuracy/scenarios";

/// Score the engine against programs whose retries are known
#[derive(Parser)]
#[command(bin_name = "cargo xtask accuracy")]
pub struct Options {
    /// Score only the runs whose names contain each of these words, such as `chains proxy daemon`
    filter: Vec<String>,
    /// Print each run's truth and report
    #[arg(long)]
    show: bool,
    /// Record the real programs again, or those whose names contain NAME, through sudo if that is needed
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "", conflicts_with = "filter")]
    record: Option<String>,
    /// Record and replay with this retryscope, and not with one that is built from this checkout
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Options {
    fn picks(&self, run: &str) -> bool {
        self.filter.iter().flat_map(|words| words.split_whitespace()).all(|word| run.contains(word))
    }

    fn score(&self, run: &str, truth: &Truth, report: &Value) -> Score {
        if self.show {
            println!("# {run}\n# {truth:?}\n{report:#}");
        }
        Score::of_run(run, truth, report)
    }
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    run(&shell, &Options::parse())
}

fn run(shell: &Shell, options: &Options) -> Result<()> {
    if let Some(part) = &options.record {
        return record::record(shell, options.binary.as_deref(), part);
    }
    let (generated, recorded) = (score_generated(shell, options)?, recordings::score(shell, options)?);
    let mut all = generated.clone();
    all.absorb(recorded.clone());
    ensure!(all.runs > 0, "no run has all of those words in its name");
    table::print(&[("generated", &generated), ("recorded", &recorded), ("together", &all)]);

    let warnings = all.rows.get(&Row::AllWarnings).copied().unwrap_or_default();
    let (precision, recall) = (warnings.precision().unwrap_or(1.0), warnings.recall().unwrap_or(1.0));
    ensure!(
        precision >= LEAST_PRECISION && recall >= LEAST_RECALL,
        "warnings have precision {precision:.3} and recall {recall:.3}, and need {LEAST_PRECISION} and {LEAST_RECALL}"
    );
    Ok(())
}

fn score_generated(shell: &Shell, options: &Options) -> Result<Score> {
    let mut variants = Vec::new();
    for (name, file) in toml_files(shell, SCENARIOS)? {
        let found = sweep::variants(&shell.read_file(&file)?).with_context(|| format!("in {}", file.display()))?;
        variants.extend(found.into_iter().map(|variant| (format!("{name} {}", variant.name), variant)));
    }
    let score_variant = |(name, variant): &(String, sweep::Variant)| {
        let runs = Mode::ALL.map(|(mode, word)| (mode, format!("{name} mode={word}")));
        let runs: Vec<_> = runs.into_iter().filter(|(_, run)| options.picks(run)).collect();
        if runs.is_empty() {
            return Vec::new();
        }
        let (history, truth) = play(&variant.scenario, variant.seed);
        let report = |mode| engine::report(probes::observe(&history, mode));
        runs.into_iter().map(|(mode, run)| options.score(&run, &truth, &report(mode))).collect()
    };
    let mut total = Score::default();
    let scores: Vec<_> = variants.par_iter().flat_map_iter(score_variant).collect();
    scores.into_iter().for_each(|score| total.absorb(score));
    Ok(total)
}

fn play(scenario: &scenario::Scenario, seed: u64) -> (history::History, Truth) {
    let history = simulator::simulate(scenario, seed);
    let mut truth = truth::judge(&history, simulator::at_second(scenario.dependency.from));
    truth.is_undecidable = scenario.undecidable.is_some();
    (history, truth)
}

/// Each with its name, in order.
fn toml_files(shell: &Shell, folder: impl AsRef<Path>) -> Result<Vec<(String, PathBuf)>> {
    let named = |file: PathBuf| Some((file.file_name()?.to_str()?.strip_suffix(".toml")?.to_owned(), file));
    Ok(shell.read_dir(folder)?.into_iter().filter_map(named).collect())
}
