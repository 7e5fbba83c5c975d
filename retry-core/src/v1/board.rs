//! The open findings as the first release had them. See [`reporting::Board`].

use super::Engine;
use super::findings::Finding;
use crate::model::Time;
use crate::model::report::EpisodeReport;
use crate::reporting;
pub use crate::reporting::Change;

/// Word that a finding holds.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// Its `episodes` are those that have not been sighted with it before.
    pub finding: Finding,
    /// The episode that the finding is from. None for one about a whole target.
    pub episode: Option<EpisodeReport>,
    /// Some episode has it, or has it this badly, for the first time.
    pub is_news: bool,
    /// When it began to hold.
    pub since: Time,
    /// When it was last seen to hold.
    pub seen: Time,
    /// When it will have cleared, if there is no more word.
    pub until: Time,
}

/// An open finding.
#[derive(Clone, Debug)]
pub struct Entry {
    /// It counts up from one.
    pub id: u64,
    /// The worst word of it.
    pub sighting: Sighting,
}

/// The findings that are open. A fault that one episode after another shows is one entry, which opens and clears once.
pub struct Board {
    board: reporting::Board,
    open: Vec<Entry>,
    /// Sightings that found no room.
    pub turned_away: u64,
}

impl Sighting {
    pub(super) fn of(sighting: reporting::Sighting) -> Option<Self> {
        let reporting::Sighting { finding, episode, is_news, since, seen, until } = sighting;
        Some(Self {
            finding: Finding::of(finding)?,
            episode: episode.map(|it| it.summary),
            is_news,
            since,
            seen,
            until,
        })
    }
}

impl Entry {
    fn of(entry: reporting::Entry) -> Option<Self> {
        Some(Self { id: entry.id, sighting: Sighting::of(entry.sighting)? })
    }
}

impl Board {
    /// It holds up to `limit` findings.
    pub fn new(limit: usize) -> Self {
        Self { board: reporting::Board::new(limit), open: Vec::new(), turned_away: 0 }
    }

    /// The findings that stand.
    pub fn open(&self) -> impl Iterator<Item = &Entry> {
        self.open.iter()
    }

    /// Fills in the call sites that have become known since their findings were sighted.
    pub fn locate(&mut self, engine: &Engine) {
        engine.0.locate(&mut self.board);
        self.refresh();
    }

    /// Takes word of findings, and says which have opened, grown worse or cleared.
    pub fn update(&mut self, sightings: Vec<Sighting>, now: Time) -> Vec<(Change, Entry)> {
        let sightings = sightings.into_iter().map(|Sighting { finding, episode, is_news, since, seen, until }| {
            reporting::Sighting {
                finding: finding.into(),
                episode: episode.map(Into::into),
                is_news,
                since,
                seen,
                until,
            }
        });
        let changes = self.board.update(sightings.collect(), now);
        self.refresh();
        changes.into_iter().filter_map(|(change, entry)| Some((change, Entry::of(entry)?))).collect()
    }

    fn refresh(&mut self) {
        self.open = self.board.open().cloned().filter_map(Entry::of).collect();
        self.turned_away += std::mem::take(&mut self.board.turned_away);
    }
}
