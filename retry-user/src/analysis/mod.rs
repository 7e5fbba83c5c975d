//! All that is known of one observed command: the engine's report, and the circumstances that it was made in.

pub mod live;

use retry_core::engine::Engine;
use retry_core::judge::Finding;
use retry_core::judge::Settings;
use retry_core::model::Event;
use retry_core::reporting::Report;
use retry_core::{Span, Time};
use retry_probes::ProbeStatus;
use serde::{Deserialize, Serialize};

/// Recordings store this: add fields only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beginning {
    pub at: Time,
    /// The last part of its path. Arguments may hold secrets, and are never kept.
    pub program: String,
    pub probes: Vec<ProbeStatus>,
    pub has_hooks: bool,
}

/// Recordings store this: add fields only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub at: Time,
    pub exit_code: u8,
    pub stopped_at_duration: bool,
    /// Descendants that outlived the command.
    pub left_running: u64,
    pub skipped_hook_runs: u64,
    /// Descendants that moved out of the observed cgroup.
    pub left_cgroup: u64,
}

pub struct Summary {
    pub beginning: Beginning,
    /// None if a recording was cut off.
    pub ending: Option<Ending>,
    pub duration: Span,
    pub report: Report,
}

/// A summary in the making. A live run and a replay feed it the same things.
pub struct Analysis {
    beginning: Beginning,
    engine: Engine,
    latest: Time,
}

impl Analysis {
    pub fn new(beginning: Beginning, settings: Settings) -> Self {
        Self { engine: Engine::new(settings, beginning.at), latest: beginning.at, beginning }
    }

    pub fn handle(&mut self, event: &Event) {
        log::trace!("{event:?}");
        self.latest = self.latest.max(event.at());
        self.engine.handle(event);
    }

    pub fn poll_findings(&mut self) -> Vec<Finding> {
        self.engine.poll_findings()
    }

    pub fn finish(self, ending: Option<Ending>) -> Summary {
        let duration = ending.as_ref().map_or(self.latest, |ending| ending.at) - self.beginning.at;
        Summary { report: self.engine.report(), beginning: self.beginning, ending, duration }
    }
}
