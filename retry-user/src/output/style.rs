//! Colours, wrapping and phrases that all text reports share.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use retry_core::judge::Severity;
use retry_core::wording::counted;

use crate::printable::Escaped;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
const WIDTH: usize = 100;
/// Characters of a name in a table.
const LONGEST_CELL: usize = 40;

pub fn of_severity(severity: Severity) -> Style {
    match severity {
        Severity::Critical => AnsiColor::Red.on_default().bold(),
        Severity::Warning => AnsiColor::Yellow.on_default().bold(),
        Severity::Info => AnsiColor::Cyan.on_default(),
    }
}

/// `10.0.0.5:5432 (db.internal)`, `127.0.0.1:80 in net:[4026532008]`
pub fn place(target: &str, hostname: &Option<String>, scope: &Option<String>) -> String {
    let hostname = hostname.as_ref().map(|name| format!(" ({})", cell(name))).unwrap_or_default();
    let scope = scope.as_ref().map(|scope| format!(" in {}", Escaped(scope))).unwrap_or_default();
    format!("{target}{hostname}{scope}")
}

pub fn paragraph(out: &mut String, indent: &str, text: &str) {
    let options = textwrap::Options::new(WIDTH).initial_indent(indent).subsequent_indent(indent).break_words(false);
    let _ = writeln!(out, "{}", textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)));
}

/// Keeps both ends of a long name.
pub fn cell(text: &str) -> String {
    let characters: Vec<char> = Escaped(text).to_string().chars().collect();
    if characters.len() <= LONGEST_CELL {
        return characters.into_iter().collect();
    }
    let (start, end) = (&characters[..LONGEST_CELL / 3], &characters[characters.len() - LONGEST_CELL * 2 / 3..]);
    start.iter().chain(&['…']).chain(end).collect()
}

/// `1 warning`, `2 notes`
pub fn tally(severities: &[Severity]) -> Vec<String> {
    let with = |severity| severities.iter().filter(|&&it| it == severity).count() as u64;
    let nouns = [(Severity::Critical, "critical finding"), (Severity::Warning, "warning"), (Severity::Info, "note")];
    nouns.iter().filter(|noun| with(noun.0) > 0).map(|noun| counted(with(noun.0), noun.1)).collect()
}

pub fn listed(words: &[String]) -> String {
    match words.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => words.concat(),
    }
}
