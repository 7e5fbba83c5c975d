//! Findings on what the source alone shows.

use std::cmp::Reverse;

use retry_core::judge::{Finding, Kind, Severity, no_delay, unbounded};
use retry_core::{Address, Frame, Target};
use retry_scan::{Outlier, Piece, Scan};

/// Worst first.
pub fn find(scan: &Scan) -> Vec<Finding> {
    let of_pieces = scan.pieces.iter().flat_map(|piece| [unbounded(piece), no_delay(piece)]).flatten();
    let mut all: Vec<_> = of_pieces.chain(scan.outliers.iter().map(inconsistent_policy)).collect();
    all.sort_by_key(|finding| Reverse(finding.severity));
    all
}

fn subject(piece: &Piece) -> String {
    piece
        .library
        .as_ref()
        .map_or("This code retries".to_owned(), |library| format!("As it is set up here, {library} retries"))
}

fn unbounded(piece: &Piece) -> Option<Finding> {
    let (severity, advice) = match piece.is_reconnect {
        true => (Severity::Info, unbounded::RECONNECT_ADVICE),
        false => (Severity::Warning, unbounded::ADVICE),
    };
    let said = format!("{} with no cap on its attempts and no deadline.", subject(piece));
    (piece.cap == Some(false)).then(|| finding(piece, Kind::Unbounded, severity, said, advice))
}

/// Without a cap it is a tight loop for as long as the fault lasts.
fn no_delay(piece: &Piece) -> Option<Finding> {
    let severity = if piece.cap == Some(false) { Severity::Warning } else { Severity::Info };
    let said = format!("{} with no wait between its attempts.", subject(piece));
    (piece.delay == Some(false)).then(|| finding(piece, Kind::NoDelay, severity, said, no_delay::ADVICE))
}

fn inconsistent_policy(Outlier { piece, error, is_retried, retried, places, .. }: &Outlier) -> Finding {
    let here = if *is_retried { "and this is such a loop" } else { "but not here" };
    let said = format!("{error} is retried in {retried} of the {places} retry loops that catch it, {here}.");
    let advice = "Decide whether this error can pass, and treat it alike wherever it is met.";
    finding(piece, Kind::InconsistentPolicy, Severity::Info, said, advice)
}

fn finding(piece: &Piece, kind: Kind, severity: Severity, said: String, advice: &'static str) -> Finding {
    let file = piece.file.to_string_lossy();
    let mut finding = Finding::injected(
        kind,
        severity,
        &Target { address: Address::File((*file).into()), scope: None },
        said,
        advice,
    );
    let (function, line, source) = (piece.function.clone(), Some(piece.line), piece.excerpt.first().cloned());
    finding.call_site = Some(Frame { function, line, source, ..Frame::script(&file) }.into());
    (finding.evidence_level, finding.cleared, finding.accepted) = (None, false, piece.is_accepted);
    finding
}
