//! The file of findings that a team has accepted for now.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use retry_core::judge::{Finding, Severity};
use serde::{Deserialize, Serialize};

use super::fingerprint::file_of;
use super::repository::Repository;
use crate::output::file::OutputFile;
use crate::output::json;
use crate::printable::{Escaped, reason};
use crate::text_file;

const FORMAT: u32 = 1;
const LARGEST: u64 = 16 << 20;
const REMEDY: &str = "make one with --write-baseline";

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    baseline: u32,
    /// By fingerprint, and so in an order that gives small diffs.
    findings: BTreeMap<String, Accepted>,
}

/// Only the severity counts. The rest is for those who review the file.
#[derive(Serialize, Deserialize)]
struct Accepted {
    #[serde(default)]
    kind: String,
    severity: Severity,
    #[serde(default)]
    at: String,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            baseline: u32,
        }
        let name = Escaped(&path.to_string_lossy()).to_string();
        let bytes = text_file::read(path, LARGEST)
            .map_err(|error| anyhow!("cannot read {name}: {}; {REMEDY}", reason(&error)))?
            .ok_or_else(|| anyhow!("{name} is over 16 MiB, which no baseline is; check its name"))?;
        let text = text_file::decode(&bytes)
            .map_err(|line| anyhow!("{name}:{line}: this is not UTF-8; save the file as UTF-8"))?;
        let mistake = |error| anyhow!("{name} is not a baseline: {error}; mend that, or {REMEDY}");
        let Version { baseline } = serde_json::from_str(&text).map_err(mistake)?;
        ensure!(baseline <= FORMAT, "{name} has the newer format {baseline}; upgrade retryscope");
        serde_json::from_str(&text).map_err(mistake)
    }

    pub fn of<'a>(findings: impl Iterator<Item = &'a Finding>, repository: &Repository) -> Self {
        let mut listed = BTreeMap::<_, Accepted>::new();
        for finding in findings {
            let Finding { kind, severity, fingerprint, service, .. } = finding;
            let code = finding.code().next().into_iter().flat_map(|it| [file_of(it, repository), it.function.clone()]);
            let at = code.flatten().reduce(|file, function| format!("{file}: {function}")).or(service.clone());
            let accepted = Accepted { kind: kind.to_string(), severity: *severity, at: at.unwrap_or_default() };
            let known = listed.entry(fingerprint.clone().unwrap_or_default()).or_insert(accepted);
            known.severity = known.severity.max(*severity);
        }
        Self { baseline: FORMAT, findings: listed }
    }

    pub fn write(&self, file: &mut OutputFile) -> Result<()> {
        json::write_value(self, file)
    }

    /// A note that has become a warning is new. Whether a warning is critical depends on the machine's speed.
    pub fn accepts(&self, finding: &Finding) -> bool {
        let known = finding.fingerprint.as_ref().and_then(|it| self.findings.get(it));
        known.is_some_and(|known| known.severity >= finding.severity.min(Severity::Warning))
    }

    pub fn not_among(&self, findings: &[Finding]) -> u64 {
        let met: foldhash::HashSet<_> = findings.iter().filter_map(|it| it.fingerprint.as_ref()).collect();
        self.findings.keys().filter(|it| !met.contains(it)).count() as u64
    }
}
