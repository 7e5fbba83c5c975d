//! All that is known of one observed command: the engine's report, and the circumstances that it was made in.

pub mod lines;
pub mod live;

use retry_core::engine::Engine;
use retry_core::judge::Finding;
use retry_core::judge::Settings;
use retry_core::model::Event;
use retry_core::reporting::Report;
use retry_core::{Span, Time};
use retry_probes::{Container, ProbeStatus};
use serde::{Deserialize, Serialize};

use self::lines::ReachedLines;

/// Recordings store this: add fields only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beginning {
    pub at: Time,
    /// The last part of its path. Arguments may hold secrets, and are never kept.
    pub program: String,
    pub probes: Vec<ProbeStatus>,
    pub has_hooks: bool,
    /// The sites of healthy attempts were found too.
    pub has_every_site: bool,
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
    pub containers: Vec<Container>,
}

pub struct Summary {
    pub beginning: Beginning,
    /// None if a recording was cut off.
    pub ending: Option<Ending>,
    pub duration: Span,
    pub report: Report,
    /// None unless every site was found.
    pub reached: Option<ReachedLines>,
}

/// A summary in the making. A live run and a replay feed it the same things.
pub struct Analysis {
    beginning: Beginning,
    engine: Engine,
    latest: Time,
    reached: Option<ReachedLines>,
}

impl Analysis {
    pub fn new(beginning: Beginning, settings: Settings) -> Self {
        let reached = beginning.has_every_site.then(|| ReachedLines::new(beginning.has_hooks));
        Self { engine: Engine::new(settings, beginning.at), latest: beginning.at, reached, beginning }
    }

    pub fn handle(&mut self, event: &Event) {
        log::trace!("{event:?}");
        self.latest = self.latest.max(event.at());
        if let (Some(reached), Event::Located { trace, .. }) = (&mut self.reached, event) {
            reached.add(trace);
        }
        self.engine.handle(event);
    }

    pub fn poll_findings(&mut self) -> Vec<Finding> {
        self.engine.poll_findings()
    }

    pub fn finish(self, ending: Option<Ending>) -> Summary {
        let duration = ending.as_ref().map_or(self.latest, |ending| ending.at) - self.beginning.at;
        let (report, mut reached) = (self.engine.report(), self.reached);
        reached.iter_mut().for_each(|it| it.cut |= report.lost_events > 0 || ending.is_none());
        Summary { report, beginning: self.beginning, ending, duration, reached }
    }
}

impl Ending {
    pub fn of_export(at: Time, skipped_hook_runs: u64) -> Self {
        Self {
            at,
            exit_code: 0,
            stopped_at_duration: false,
            left_running: 0,
            skipped_hook_runs,
            left_cgroup: 0,
            containers: Vec::new(),
        }
    }
}

impl Beginning {
    pub fn of_export(at: Time, watching: &str, probes: &[ProbeStatus]) -> Self {
        Self { at, program: watching.to_owned(), probes: probes.to_vec(), has_hooks: false, has_every_site: false }
    }
}
