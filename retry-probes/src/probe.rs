//! The probes, as users choose them and as reports name them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Recordings store these by position: add to the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    /// TCP connections, DNS, and the errors of protocols in the clear
    Sockets,
    /// Unix sockets, locks, files, spins and sleeps
    Syscalls,
    /// Forks, execs and exits. It is always on
    #[value(skip)]
    Processes,
    /// The errors inside TLS, for OpenSSL, GnuTLS, Go and rustls. Needs sockets
    Tls,
}

impl Probe {
    /// Those that run unless the user lists others. [`Probe::Tls`] is added where the host allows it.
    pub const DEFAULT: [Self; 2] = [Self::Sockets, Self::Syscalls];

    /// What goes unseen without it.
    pub fn sees(self) -> &'static str {
        match self {
            Self::Sockets => "network retries",
            Self::Syscalls => "Unix sockets, local retries, spins and sleeps",
            Self::Processes => "process names and shell loops",
            Self::Tls => "error replies inside TLS",
        }
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Sockets => "sockets",
            Self::Syscalls => "syscalls",
            Self::Processes => "processes",
            Self::Tls => "tls",
        })
    }
}

/// Whether a probe could be attached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeStatus {
    /// Which probe it is.
    pub name: Probe,
    /// Why it is not attached, if it is not.
    pub problem: Option<String>,
}

/// Fails unless some probe can see an attempt.
pub fn check_not_blind(probes: &[ProbeStatus]) -> anyhow::Result<()> {
    let mut seeing = probes.iter().filter(|probe| matches!(probe.name, Probe::Sockets | Probe::Syscalls));
    match seeing.clone().find_map(|probe| Some((probe.name, probe.problem.as_ref()?))) {
        Some((name, problem)) if seeing.all(|probe| probe.problem.is_some()) => {
            anyhow::bail!("the {name} probe cannot load: {problem}")
        }
        _ => Ok(()),
    }
}
