//! Recordings of real programs, each with its truth in a file beside it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use xshell::{Shell, cmd};

use super::score::Score;
use super::truth::{Claim, Truth};
use super::{Options, toml_files};

pub const FOLDER: &str = "xtask/accuracy/recordings";

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Labels {
    pub targets: BTreeMap<String, TargetLabels>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct TargetLabels {
    pub attempts: u64,
    pub retries: u64,
    pub warnings: Vec<String>,
}

pub fn score(shell: &Shell, options: &Options) -> Result<Score> {
    let mut total = Score::default();
    let mut files = if shell.path_exists(FOLDER) { toml_files(shell, FOLDER)? } else { Vec::new() };
    files.iter_mut().for_each(|(name, _)| name.insert_str(0, "recorded "));
    files.retain(|(run, _)| options.picks(run));
    if files.is_empty() {
        return Ok(total);
    }
    let binary = match &options.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => std::env::current_exe()?.with_file_name("retryscope"),
    };
    for (run, file) in files {
        let labels = toml::from_str(&shell.read_file(&file)?).with_context(|| format!("in {}", file.display()))?;
        let recording = file.with_extension("recording");
        let report = cmd!(shell, "{binary} replay {recording} --json -").quiet().ignore_stderr().read()?;
        total.absorb(options.score(&run, &truth(labels), &serde_json::from_str(&report)?));
    }
    Ok(total)
}

fn truth(labels: Labels) -> Truth {
    let (mut truth, mut warnings) = (Truth::default(), BTreeSet::new());
    for (target, labels) in labels.targets {
        warnings.extend(labels.warnings.iter().map(|kind| Claim::new(true, kind, &target)));
        truth.attempts.insert(target.clone(), labels.attempts);
        truth.retries.insert(target, labels.retries);
    }
    Truth { required: warnings.clone(), allowed: warnings, ..truth }
}
