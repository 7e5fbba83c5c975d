//! Prints scores side by side.

use super::score::{Counts, Row, Score};

/// The last column has every row that any has.
pub fn print(columns: &[(&str, &Score)]) {
    let Some((_, all)) = columns.last() else { return };
    let line = |label: &str, cell: &dyn Fn(&str, &Score) -> String| {
        let cells: String = columns.iter().map(|(name, score)| format!("{:>30}", cell(name, score))).collect();
        println!("{label:<28}{cells}");
    };
    line("", &|name, score| format!("{name}, {} runs", score.runs));
    line("", &|_, _| format!("{:>9} {:>9} {:>6}", "true", "precision", "recall"));
    for row in all.rows.keys() {
        line(&label(row), &|_, score| cell(score.rows.get(row).copied().unwrap_or_default()));
    }
    for (title, lines) in [("Wrong runs", &all.mistakes), ("Undecidable, and so not counted", &all.excused)] {
        if !lines.is_empty() {
            println!("\n{title} ({}):", lines.len());
            lines.iter().for_each(|line| println!("  {line}"));
        }
    }
}

fn label(row: &Row) -> String {
    match row {
        Row::Retries => "retries".into(),
        Row::CappedRetries => "retries, up to 100 a target".into(),
        Row::Warning(kind) => kind.clone(),
        Row::Note(kind) => format!("{kind} (note)"),
        Row::AllWarnings => "ALL WARNINGS".into(),
    }
}

fn cell(counts: Counts) -> String {
    let ratio = |ratio: Option<f64>| ratio.map_or("-".into(), |ratio| format!("{ratio:.3}"));
    format!("{:>9.0} {:>9} {:>6}", counts.right + counts.missed, ratio(counts.precision()), ratio(counts.recall()))
}
