//! `--source`: what the code itself adds to the report of a run.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use retry_core::judge::unbounded::NO_CAP_OBSERVED;
use retry_core::judge::{Finding, Kind, Severity};
use retry_core::reporting::Episode;
use retry_scan::Scan;

use super::reach::{Index, Reach, frames_of};
use super::text;
use crate::analysis::lines::ReachedLines;
use crate::output::finding::episode_of;
use crate::output::style::{DIM, paragraph};
use crate::printable::Escaped;

const MOST_SHOWN: usize = 20;

pub struct Source(Scan);

impl Source {
    pub fn read_any(paths: &[PathBuf]) -> Result<Option<Self>> {
        (!paths.is_empty()).then(|| super::read(paths).map(Self)).transpose()
    }

    /// The place of the piece that has made a finding's retries.
    fn retrier(index: &Index, finding: &Finding, episode: Option<&Episode>) -> Option<usize> {
        index.retriers(episode.into_iter().flat_map(frames_of).chain(finding.code())).first().copied()
    }

    /// A run cannot tell a high cap from none, and the source may.
    pub fn explain(&self, finding: &mut Finding, episode: Option<&Episode>) {
        if finding.kind == Kind::Unbounded
            && Self::retrier(&Index::new(&self.0.pieces), finding, episode)
                .is_some_and(|it| self.0.pieces[it].cap == Some(false))
            && let Some((before, rest)) = finding.evidence.split_once(NO_CAP_OBSERVED)
        {
            finding.evidence = format!("{before}It has no cap.{}", rest.split_once('.').map_or("", |(_, after)| after));
        }
    }

    /// The code behind each warning, and then what was reached.
    pub fn conclusion(&self, findings: &[Finding], episodes: &[Episode], reached: Option<&ReachedLines>) -> String {
        let (mut out, index, mut shown) = (String::new(), Index::new(&self.0.pieces), BTreeSet::new());
        for finding in findings.iter().filter(|it| it.severity > Severity::Info && !it.accepted).take(MOST_SHOWN) {
            let episode = episode_of(finding, episodes);
            let Some(place) = Self::retrier(&index, finding, episode).filter(|&it| shown.insert(it)) else { continue };
            let piece = &self.0.pieces[place];
            let _ = writeln!(out, "\nThe retry code behind {}, at {}:", finding.kind, text::place(piece));
            for (line, source) in (piece.line..).zip(&piece.excerpt) {
                let _ = writeln!(out, "  {DIM}{line:5} |{DIM:#} {}", Escaped(source));
            }
        }
        let reach = index.reach(episodes, reached);
        text::reach(&mut out, &self.0.pieces, &reach);
        if reach.contains(&Some(Reach::No)) && reached.is_some_and(|it| it.has_library_threads) {
            let remark = "Some attempts were made on a library's own thread, so code that waited for those may have been reached after all.";
            paragraph(&mut out, "", remark);
        }
        text::passed_over(&mut out, &self.0);
        out
    }
}
