//! The flags that `run` and `inject` share.

use std::path::PathBuf;

use anyhow::Result;
use retry_core::judge::Settings;
use retry_core::judge::Severity;
use retry_probes::Probe;

use super::values;
use crate::config::Config;
use crate::gate::{Gate, GateFlags};
use crate::invoker::Invoker;

pub const FINDINGS_MATCHED: u8 = 3;

#[derive(clap::Args)]
pub struct SessionFlags {
    /// Exit with 3 if there is a new finding of this severity or worse
    #[arg(long, value_name = "SEVERITY", value_parser = values::one_of(&Severity::ALL))]
    pub fail_on: Option<Severity>,
    #[command(flatten)]
    gate: GateFlags,
    /// What to observe [default: sockets,syscalls, and tls where the host allows it]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub probes: Option<Vec<Probe>>,
    /// Also observe this cgroup v2 subtree, such as a service or a container that is running already
    #[arg(long = "cgroup", value_name = "PATH")]
    pub cgroups: Vec<PathBuf>,
    /// Thresholds, names and ignore rules
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Find the retry code in this file or folder, and say which of it was reached
    #[arg(long, value_name = "PATH")]
    pub source: Vec<PathBuf>,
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

    /// `others` are the command's other files, with their flags.
    pub fn gate(&self, owner: Option<&Invoker>, others: [(&str, &Option<PathBuf>); 2]) -> Result<Gate> {
        Gate::open(&self.gate, self.fail_on, owner, &[others[0], others[1], ("--config", &self.config)])
    }
}
