//! The flags that `run` and `inject` share.

use std::path::PathBuf;

use anyhow::Result;
use retry_core::judge::Settings;
use retry_core::judge::Severity;
use retry_probes::Probe;

use super::values;
use crate::config::Config;

pub const FINDINGS_MATCHED: u8 = 3;

#[derive(clap::Args)]
pub struct SessionFlags {
    /// Exit with 3 if there is a finding of this severity or worse
    #[arg(long, value_name = "SEVERITY", value_parser = values::one_of(&Severity::ALL))]
    pub fail_on: Option<Severity>,
    /// What to observe [default: sockets,syscalls, and tls where the host allows it]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub probes: Option<Vec<Probe>>,
    /// Thresholds, names and ignore rules
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Under sudo, run CMD as root and not as you
    #[arg(long)]
    pub as_root: bool,
}

impl SessionFlags {
    pub fn settings(&self) -> Result<Settings> {
        Ok(Config::read_or_default(self.config.as_deref())?.settings)
    }

    pub fn has(&self, probe: Probe) -> bool {
        self.probes.as_deref().unwrap_or(&Probe::DEFAULT).contains(&probe)
    }

    pub fn fails_on(&self, mut found: impl Iterator<Item = Severity>) -> bool {
        self.fail_on.is_some_and(|least| found.any(|severity| severity >= least))
    }
}
