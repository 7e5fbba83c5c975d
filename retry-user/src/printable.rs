//! Untrusted text and system errors, made fit to print.

use std::fmt::{self, Write as _};
use std::io;

/// Text from an observed program, with whatever could steer a terminal or reorder a line spelled out.
pub struct Escaped<'a>(pub &'a str);

/// Whether it can steer a terminal, reorder or hide text, or make XML ill-formed.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}'
            | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{fe00}'..='\u{fe0f}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}')
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match is_active(character) {
            true => character.escape_default().fmt(out),
            false => out.write_char(character),
        })
    }
}

/// A JSON document, with the same values, that is safe to print. Only its strings can hold what is escaped.
pub fn in_json(document: &str) -> String {
    escape_lines(document, |character| format!("\\u{:04x}", u32::from(character)))
}

/// The same for XML, which has no way to write some of them. They are spelled out, as in a report.
pub fn in_xml(document: &str) -> String {
    escape_lines(document, |character| character.escape_default().to_string())
}

fn escape_lines(document: &str, escape: fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(document.len());
    for character in document.chars() {
        match is_active(character) && character != '\n' {
            true => escaped += &escape(character),
            false => escaped.push(character),
        }
    }
    escaped
}

/// `no such file or directory`, without the number.
pub fn reason(error: &io::Error) -> String {
    error
        .raw_os_error()
        .map_or_else(|| error.to_string(), |code| nix::errno::Errno::from_raw(code).desc().to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn observed_text_cannot_steer_a_terminal() {
        assert_eq!(Escaped("a\x1b[2J\n\u{9b}\u{202e}é字").to_string(), r"a\u{1b}[2J\n\u{9b}\u{202e}é字");
    }

    #[test]
    fn json_keeps_its_values_and_xml_stays_well_formed() {
        let name = "a\u{9b}\u{202e}\u{7f}\u{ffff}\\é";
        let json = in_json(&serde_json::to_string_pretty(&[name]).unwrap());
        assert_eq!(json, "[\n  \"a\\u009b\\u202e\\u007f\\uffff\\\\é\"\n]");
        assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [name]);
        assert_eq!(in_xml("<a>\u{fffe}\u{ffff}</a>\n"), "<a>\\u{fffe}\\u{ffff}</a>\n");
    }
}
