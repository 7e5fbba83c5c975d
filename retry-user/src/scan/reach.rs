//! Which pieces of retry code some runs have reached.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::Result;
use foldhash::HashMap;
use retry_core::Frame;
use retry_core::reporting::Episode;
use retry_scan::{Language, Mechanism, Piece};
use serde::{Deserialize, Serialize};

use crate::analysis::lines::ReachedLines;
use crate::text_file;

/// A run that has seen more outweighs one that has seen less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    No,
    Called,
    Retried,
}

/// What is needed of a report.
#[derive(Deserialize)]
pub struct Report {
    pub episodes: Vec<Episode>,
    pub reached: Option<ReachedLines>,
}

/// Finds pieces by the files and lines of frames.
pub struct Index<'a> {
    pieces: &'a [Piece],
    /// By the file's name: each piece's whole path, and its place.
    by_name: HashMap<&'a OsStr, Vec<(PathBuf, usize)>>,
}

impl fmt::Display for Reach {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        text_file::read_report(path, "the --json of `run --hooks`, `run --source` or `inject`")
    }
}

impl<'a> Index<'a> {
    pub fn new(pieces: &'a [Piece]) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::default();
        for (place, Piece { file, .. }) in pieces.iter().enumerate() {
            let whole = fs::canonicalize(file).unwrap_or_else(|_| file.clone());
            by_name.entry(file.file_name().unwrap_or_default()).or_default().push((whole, place));
        }
        Self { pieces, by_name }
    }

    /// Innermost first. A run may have been made in another checkout, and Java names a file from its package.
    fn at(&self, file: &str, line: u32) -> Vec<usize> {
        let file = Path::new(file);
        let known = file.file_name().and_then(|name| self.by_name.get(name)).map_or(&[][..], Vec::as_slice);
        let shared = |whole: &Path| whole.iter().rev().zip(file.iter().rev()).take_while(|(a, b)| a == b).count();
        let is_other = |whole: &Path| file.is_absolute() && fs::canonicalize(file).is_ok_and(|real| real != whole);
        let best = known.iter().map(|(whole, _)| shared(whole)).max();
        let holds = |place: usize| (self.pieces[place].lines[0]..=self.pieces[place].lines[1]).contains(&line);
        let found =
            known.iter().filter(|(whole, place)| holds(*place) && Some(shared(whole)) == best && !is_other(whole));
        found.map(|&(_, place)| place).rev().collect()
    }

    /// Those that have made the retries of these frames: the innermost, and each use of it by a caller.
    pub fn retriers<'f>(&self, frames: impl Iterator<Item = &'f Frame>) -> Vec<usize> {
        let places =
            frames.filter_map(|frame| frame.file.as_ref().zip(frame.line)).flat_map(|(file, line)| self.at(file, line));
        let places =
            places.enumerate().filter(|&(nth, place)| nth == 0 || self.pieces[place].mechanism == Mechanism::Library);
        places.map(|(_, place)| place).collect()
    }

    /// One run that cannot say keeps the others' "no" from being the answer.
    pub fn reach_of_all(&self, reports: &[Report]) -> Vec<Option<Reach>> {
        let each = reports.iter().map(|report| self.reach(&report.episodes, report.reached.as_ref()));
        let most = |(a, b): (Option<Reach>, Option<Reach>)| a.max(b).filter(|&it| it != Reach::No || a == b);
        let all = each.reduce(|all, own| all.into_iter().zip(own).map(most).collect());
        all.unwrap_or_else(|| vec![None; self.pieces.len()])
    }

    /// None for a piece of which the run cannot say.
    pub fn reach(&self, episodes: &[Episode], reached: Option<&ReachedLines>) -> Vec<Option<Reach>> {
        let would_show = |piece: &Piece| {
            let needs_hooks = matches!(piece.language, Language::Java | Language::JavaScript);
            reached.is_some_and(|it| !it.cut && (it.hooks || !needs_hooks) && !piece.only_sets_up)
        };
        let mut all: Vec<_> = self.pieces.iter().map(|piece| would_show(piece).then_some(Reach::No)).collect();
        for (file, lines) in reached.iter().flat_map(|it| &it.lines) {
            lines.iter().flat_map(|&line| self.at(file, line)).for_each(|place| all[place] = Some(Reach::Called));
        }
        for episode in episodes.iter().filter(|episode| episode.doubt.is_none()) {
            self.retriers(frames_of(episode)).into_iter().for_each(|place| all[place] = Some(Reach::Retried));
        }
        all
    }
}

/// Innermost first. Only some episodes keep their whole stacks.
pub fn frames_of(episode: &Episode) -> impl Iterator<Item = &Frame> {
    let retrier = episode.retried_by.iter().flat_map(|it| [&it.frame].into_iter().chain(&it.called_from));
    episode.stack.iter().chain(episode.call_site.as_deref()).chain(retrier)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const LOOP: &str = "while (true) { try { post(); break; } catch (e) {} }";

    fn reach(reports: &[serde_json::Value]) -> Vec<Option<Reach>> {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a", "b"] {
            fs::create_dir(folder.path().join(name)).unwrap();
            fs::write(folder.path().join(name).join("shop.js"), LOOP).unwrap();
        }
        fs::write(folder.path().join("client.py"), "from urllib3 import Retry\nRetry(3)").unwrap();
        let report = |reached| serde_json::from_value(json!({ "episodes": [], "reached": reached })).unwrap();
        let pieces = retry_scan::scan(&[folder.path().to_owned()]).pieces;
        Index::new(&pieces).reach_of_all(&reports.iter().map(report).collect::<Vec<_>>())
    }

    #[test]
    fn code_is_only_unreached_if_every_run_would_have_shown_it() {
        let run = |hooks, cut| json!({ "hooks": hooks, "cut": cut, "lines": { "/other/checkout/b/shop.js": [1] } });
        assert_eq!(reach(&[run(true, false)]), [Some(Reach::No), Some(Reach::Called), None]);
        for blind in [run(false, false), run(true, true), json!(null)] {
            assert_eq!(reach(&[run(true, false), blind]), [None, Some(Reach::Called), None]);
        }
    }
}
