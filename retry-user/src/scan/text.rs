//! The result of a scan, for people.

use std::fmt::Write;

use retry_core::judge::Finding;
use retry_core::wording::{counted, number};
use retry_scan::{Piece, Scan};

use super::reach::Reach;
use crate::output::finding;
use crate::output::style::{self, BOLD, paragraph};
use crate::output::table::{self, Align};
use crate::printable::Escaped;

const MOST_FINDINGS: usize = 100;
const MOST_ROWS: usize = 200;
const MOST_NAMED: usize = 20;

/// `pay (shop.py:12)`
pub fn place(piece: &Piece) -> String {
    let place = format!("{}:{}", Escaped(&piece.file.to_string_lossy()), piece.line);
    piece.function.as_ref().map_or(place.clone(), |function| format!("{} ({place})", Escaped(function)))
}

pub fn body(finding: &Finding) -> String {
    let mut out = String::new();
    finding::body(&mut out, finding, None, false);
    out
}

fn more(out: &mut String, count: usize, shown: usize) {
    if count > shown {
        let _ = writeln!(out, "  And {} more, which `scan --json` lists.", number((count - shown) as u64));
    }
}

/// `reached` is None without a report.
pub fn render(scan: &Scan, findings: &[Finding], reached: Option<&[Option<Reach>]>) -> String {
    let (mut out, new) = (String::new(), findings.iter().filter(|it| !it.accepted).collect::<Vec<_>>());
    for finding in new.iter().take(MOST_FINDINGS) {
        let _ = write!(out, "\n{}\n{}", finding::headline(finding), body(finding));
    }
    more(&mut out, new.len(), MOST_FINDINGS);
    let has = |part: Option<bool>| part.map_or("unknown", |has| if has { "yes" } else { "no" }).to_owned();
    let row = |(at, piece): (usize, &Piece)| {
        let mechanism = piece.library.as_ref().map_or(piece.mechanism.to_string(), |it| Escaped(it).to_string());
        let reach = reached.map(|all| all[at].map_or("unknown".to_owned(), |it| it.to_string()));
        [place(piece), mechanism, has(piece.cap), has(piece.delay), reach.unwrap_or_default()]
    };
    let rows: Vec<_> = scan.pieces.iter().enumerate().take(MOST_ROWS).map(row).collect();
    if !rows.is_empty() {
        out.push('\n');
        let titles = ["retry code", "by", "cap", "delay", if reached.is_some() { "reached" } else { "" }];
        table::draw(&mut out, titles.map(|title| (title, Align::Left)), &rows);
        more(&mut out, scan.pieces.len(), MOST_ROWS);
    }
    reached.into_iter().for_each(|reached| reach(&mut out, &scan.pieces, reached));
    let mut parts = style::tally(&new.iter().map(|it| it.severity).collect::<Vec<_>>());
    parts.push(format!("{} in {}", counted(scan.pieces.len() as u64, "retry site"), counted(scan.files, "file")));
    let _ = writeln!(out, "\n{BOLD}retryscope: {}.{BOLD:#}", parts.join(", "));
    passed_over(&mut out, scan);
    out
}

/// `Of 19 retry sites, 14 retried; these 5 were never reached:`
pub fn reach(out: &mut String, pieces: &[Piece], reached: &[Option<Reach>]) {
    if pieces.is_empty() {
        return out.push_str("\nNo retry code was found in the source.\n");
    }
    let with = |reach| pieces.iter().zip(reached).filter(|it| *it.1 == reach).map(|it| it.0).collect::<Vec<_>>();
    let [retried, called, never, unknown] =
        [Some(Reach::Retried), Some(Reach::Called), Some(Reach::No), None].map(with);
    let called = Some(format!(", and {} ran without retrying", called.len())).filter(|_| !called.is_empty());
    let ending = match never.len() {
        0 => ".".to_owned(),
        1 => "; this one was never reached:".to_owned(),
        count => format!("; these {count} were never reached:"),
    };
    let all = counted(pieces.len() as u64, "retry site");
    out.push('\n');
    if unknown.len() < pieces.len() {
        let _ = writeln!(out, "Of {all}, {} retried{}{ending}", retried.len(), called.unwrap_or_default());
    }
    never.iter().take(MOST_NAMED).for_each(|piece| _ = writeln!(out, "  {}", place(piece)));
    more(out, never.len(), MOST_NAMED);
    let (set_up, unseen): (Vec<&Piece>, Vec<_>) = unknown.into_iter().partition(|piece| piece.only_sets_up);
    for (pieces, why) in
        [(set_up, "where a library is only set up"), (unseen, "which takes a complete run with --hooks")]
    {
        if !pieces.is_empty() {
            let count = counted(pieces.len() as u64, "retry site");
            paragraph(out, "", &format!("It is not known whether the runs reached {count}, {why}."));
        }
    }
}

pub fn passed_over(out: &mut String, scan: &Scan) {
    for (path, reason) in scan.passed_over.iter().take(MOST_NAMED) {
        let part = if reason.is_partial() { "a part of " } else { "" };
        paragraph(out, "  ", &format!("Passed over {part}{}, since {reason}.", Escaped(&path.to_string_lossy())));
    }
    more(out, scan.passed_over.len(), MOST_NAMED);
}
