//! All that the screen shows.

use std::time::Duration;

use retry_core::overview::Focus;
use retry_core::reporting::Detail;

use super::lists::{Identity, List, Listed};
use super::source::{Position, Update};
use crate::analysis::live::Snapshot;
use crate::silence::Silence;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tab {
    Findings,
    Episodes,
    Targets,
    #[default]
    Incidents,
}

impl Tab {
    pub const ALL: [Self; 4] = [Self::Findings, Self::Episodes, Self::Targets, Self::Incidents];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    List,
    /// The selected row has the whole screen.
    Zoomed,
    Filtering,
    /// The length and the reason of a silence are being typed.
    Silencing,
    Help,
}

#[derive(Default)]
pub struct State {
    pub snapshot: Snapshot,
    pub has_heard: bool,
    /// The latest answer about a row. It holds None if the row has been forgotten.
    detail: Option<(Focus, Option<Box<Detail>>)>,
    pub tab: Tab,
    pub mode: Mode,
    pub lists: [List; 4],
    pub filter: String,
    /// What a silence is to cover, and what has been typed for it.
    pub silencing: (Vec<Silence>, String),
    pub is_frozen: bool,
    pub position: Option<Position>,
    pub gone: Option<(String, Duration)>,
    /// Shown until the next key.
    pub notice: Option<String>,
    /// How many rows a list has room for.
    pub page: usize,
}

impl State {
    pub fn update(&mut self, update: Update) {
        match update {
            Update::Snapshot(snapshot) => {
                (self.has_heard, self.gone) = (true, None);
                if !self.is_frozen {
                    self.snapshot = *snapshot;
                    let opened = self.list().chosen.clone().filter(|_| self.mode == Mode::Zoomed);
                    self.arrange();
                    if opened.is_some() && opened != self.list().chosen {
                        (self.mode, self.notice) =
                            (Mode::List, Some("The row that was open is no longer there.".into()));
                    }
                }
            }
            Update::Detail(focus, detail) => {
                if !self.is_frozen || self.detail.as_ref().is_none_or(|(shown, _)| *shown != focus) {
                    self.detail = Some((focus, detail));
                }
            }
            Update::Position(position) => self.position = Some(position),
            Update::Gone(why, wait) => self.gone = Some((why, wait)),
            Update::Notice(notice) => self.notice = Some(notice),
            Update::Report(_) => {}
        }
    }

    pub fn arrange(&mut self) {
        let [findings, episodes, targets, incidents] = &mut self.lists;
        incidents.arrange(&self.snapshot.incidents, &self.filter);
        findings.arrange(&self.snapshot.findings, &self.filter);
        episodes.arrange(&self.snapshot.overview.episodes, &self.filter);
        targets.arrange(&self.snapshot.overview.targets, &self.filter);
    }

    pub fn list(&self) -> &List {
        &self.lists[self.tab as usize]
    }

    pub fn list_mut(&mut self) -> &mut List {
        &mut self.lists[self.tab as usize]
    }

    pub fn step(&mut self, by: isize) {
        let list = &mut self.lists[self.tab as usize];
        match self.tab {
            Tab::Incidents => list.step(&self.snapshot.incidents, by),
            Tab::Findings => list.step(&self.snapshot.findings, by),
            Tab::Episodes => list.step(&self.snapshot.overview.episodes, by),
            Tab::Targets => list.step(&self.snapshot.overview.targets, by),
        }
    }

    pub fn fit(&mut self, page: usize) {
        self.page = page;
        self.list_mut().scroll(page);
    }

    /// The episode or target that the selected row is, or is about.
    pub fn focus(&self) -> Option<Focus> {
        let identity = match self.tab {
            Tab::Incidents => return None,
            Tab::Findings => {
                let finding = &self.list().current(&self.snapshot.findings)?.finding;
                let whole = || Focus::Target(finding.target.clone(), finding.scope.clone());
                return Some(finding.episode.map_or_else(whole, Focus::Episode));
            }
            Tab::Episodes => self.list().current(&self.snapshot.overview.episodes)?.identity(),
            Tab::Targets => self.list().current(&self.snapshot.overview.targets)?.identity(),
        };
        if let Identity::Other(focus) = identity { Some(focus) } else { None }
    }

    /// Silences for the selected finding, or for the warnings of the selected incident. They have no reason or end yet.
    pub fn silences_for_selection(&self) -> Vec<Silence> {
        match self.tab {
            Tab::Findings => {
                let found = self.list().current(&self.snapshot.findings).map(|row| &row.finding);
                Vec::from_iter(found.map(|it| Silence::of(it.kind, &it.service, &it.target)))
            }
            Tab::Incidents => {
                self.list().current(&self.snapshot.incidents).map(Silence::of_incident).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    /// None until the source has answered about the selected row.
    pub fn detail(&self) -> Option<Option<&Detail>> {
        let (focus, detail) = self.detail.as_ref()?;
        (Some(focus) == self.focus().as_ref()).then_some(detail.as_deref())
    }
}
