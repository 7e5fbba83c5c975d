//! Where in their programs attempts are made. An attempt names its site by an id, and what that stands for is told
//! apart, often later, so reports are filled in as it becomes known.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::findings::Finding;
use crate::report::EpisodeReport;

/// An observer must be ready to tell of a site again once it has told of this many others.
pub const REMEMBERED_SITES: usize = 4096;
const MOST_TRACES: usize = 512;

/// Zero where it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteId(pub u64);

/// Recordings hold lists of these, so a new field needs a new format.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The text of that line, without its strings.
    pub source: Option<String>,
    /// The executable or library, and the address that its symbols would give.
    pub binary: Option<String>,
    pub build_id: Option<String>,
    pub offset: Option<u64>,
    /// It is the program's own code, and not a library's or the runtime's.
    pub own: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trace {
    pub call_site: Option<Arc<Frame>>,
    /// Innermost first.
    pub stack: Arc<[Frame]>,
}

#[derive(Default)]
pub(crate) struct Sites {
    by_id: HashMap<SiteId, Trace>,
    order: VecDeque<SiteId>,
    /// Each process of a program has ids of its own for the same traces, which are kept once.
    distinct: HashSet<Trace>,
}

impl SiteId {
    pub fn is_known(self) -> bool {
        self.0 != 0
    }
}

impl Frame {
    pub fn script(file: &str) -> Self {
        Self { file: Some(file.to_owned()), own: true, ..Self::default() }
    }

    pub fn is_script(&self) -> bool {
        self.file.is_some() && self.line.is_none()
    }
}

/// `connect_db (src/db.c:41)`, or as much of that as is known.
impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = self.binary.as_deref().map_or("?", |path| path.rsplit('/').next().unwrap_or(path));
        let place = match (&self.file, self.line, self.offset) {
            (Some(file), Some(line), _) => format!("{file}:{line}"),
            (Some(file), None, _) => file.clone(),
            (None, _, Some(offset)) => format!("{binary}+{offset:#x}"),
            (None, _, None) => binary.to_owned(),
        };
        match (&self.function, &self.build_id) {
            (Some(function), _) if self.file.is_none() && self.binary.is_none() => out.write_str(function),
            (Some(function), _) => write!(out, "{function} ({place})"),
            (None, Some(build_id)) if self.file.is_none() => write!(out, "{place} (build id {build_id})"),
            (None, _) => out.write_str(&place),
        }
    }
}

impl Sites {
    pub fn located(&mut self, id: SiteId, trace: &Trace) {
        if self.distinct.len() == MOST_TRACES && !self.distinct.contains(trace) {
            // Those that no episode holds make way.
            let mut holders: HashMap<*const [Frame], usize> = HashMap::default();
            self.by_id.values().for_each(|known| *holders.entry(Arc::as_ptr(&known.stack)).or_default() += 1);
            self.distinct.retain(|known| {
                Arc::strong_count(&known.stack) > 1 + holders.get(&Arc::as_ptr(&known.stack)).unwrap_or(&0)
            });
            self.by_id.retain(|_, known| self.distinct.contains(known));
        }
        if self.distinct.len() < MOST_TRACES {
            self.distinct.insert(trace.clone());
        }
        let Some(trace) = self.distinct.get(trace) else { return };
        if self.by_id.insert(id, trace.clone()).is_none() {
            self.order.push_back(id);
        }
        if self.order.len() > REMEMBERED_SITES {
            self.order.pop_front().map(|oldest| self.by_id.remove(&oldest));
        }
    }

    /// The first that has a call site, or else the first that is known at all.
    pub fn trace(&self, ids: &[SiteId]) -> Option<&Trace> {
        ids.iter().filter_map(|id| self.by_id.get(id)).min_by_key(|trace| trace.call_site.is_none())
    }

    pub fn fill(&self, episode: &mut EpisodeReport, findings: &mut [Finding]) {
        if episode.call_site.is_none()
            && let Some(trace) = self.trace(&episode.sites)
        {
            (episode.call_site, episode.stack) = (trace.call_site.clone(), trace.stack.clone());
        }
        findings.iter_mut().for_each(|finding| finding.call_site.clone_from(&episode.call_site));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(line: u32) -> Trace {
        let frame = Frame { line: Some(line), ..Frame::script("a.c") };
        Trace { call_site: Some(frame.clone().into()), stack: [frame].into() }
    }

    #[test]
    fn a_frame_shows_as_much_as_is_known() {
        let text = |text: &str| Some(text.to_owned());
        let (named, stripped) = (
            Frame { function: text("f"), ..Frame::default() },
            Frame { binary: text("/bin/a"), build_id: text("77"), offset: Some(16), ..Frame::default() },
        );
        let frames = [
            named.clone(),
            Frame { file: text("a.c"), ..named.clone() },
            Frame { binary: text("/bin/a"), ..named },
            Frame { file: text("a.c"), ..stripped.clone() },
            stripped,
        ];
        assert_eq!(frames.map(|frame| frame.to_string()), ["f", "f (a.c)", "f (a)", "a.c", "a+0x10 (build id 77)"]);
        assert!(Frame::script("a.sh").own && !SiteId(0).is_known());
    }

    #[test]
    fn the_oldest_id_is_forgotten() {
        let mut sites = Sites::default();
        (0..=REMEMBERED_SITES as u64).for_each(|id| sites.located(SiteId(id), &trace(id as u32 % 2)));
        assert_eq!([0, 1].map(|id| sites.trace(&[SiteId(id)]).is_some()), [false, true]);
    }

    #[test]
    fn a_full_table_keeps_what_episodes_hold_and_takes_new_sites() {
        let mut sites = Sites::default();
        sites.located(SiteId(1), &trace(1));
        let _held = sites.trace(&[SiteId(1)]).cloned();
        (2..3000).for_each(|line| sites.located(SiteId(line.into()), &trace(line)));
        assert_eq!([1, 2, 2999].map(|id| sites.trace(&[SiteId(id)]).is_some()), [true, false, true]);
        assert!(sites.distinct.len() <= MOST_TRACES);
    }
}
