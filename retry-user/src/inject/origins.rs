//! What the engine knows of an episode's code and call, for which `retry_core::inject`'s released types have no room.

use foldhash::HashMap;
use retry_core::judge::Finding;
use retry_core::report::EpisodeReport;
use retry_core::reporting::{Episode, Report};

const MOST_KEPT: usize = 10_000;

/// By an episode's process and start, since it gets a new id in the summary.
#[derive(Default)]
pub struct Origins(HashMap<(u32, u64), Episode>);

impl Origins {
    /// Keeps the episodes that a run's verdict may name: its longest, and those with findings.
    pub fn add(&mut self, report: &Report) {
        let longest = report.episodes.iter().map(|episode| episode.attempts).max();
        let has_finding = |episode: &Episode| report.findings.iter().any(|it| it.episode == Some(episode.id));
        let named = report.episodes.iter().filter(|it| Some(it.attempts) == longest || has_finding(it));
        for episode in named.take(MOST_KEPT.saturating_sub(self.0.len())) {
            self.0.insert(key(episode), episode.clone());
        }
    }

    pub fn of(&self, episode: &EpisodeReport) -> Option<&Episode> {
        self.0.get(&key(episode))
    }

    /// A finding with the code and the call of its episode.
    pub fn whole(&self, finding: &retry_core::findings::Finding, episode: Option<&EpisodeReport>) -> Finding {
        let mut whole = Finding::from(finding.clone());
        if let Some(origin) = episode.and_then(|episode| self.of(episode)) {
            (whole.context, whole.retried_by) = (origin.context.clone(), origin.retried_by.clone());
            whole.exception.clone_from(&origin.exception);
        }
        whole
    }
}

fn key(episode: &EpisodeReport) -> (u32, u64) {
    (episode.process.pid, episode.start_ms.to_bits())
}
