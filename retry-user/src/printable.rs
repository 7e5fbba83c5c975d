//! Untrusted text and system errors, made fit to print.

use std::fmt::{self, Write as _};
use std::io;

/// Text from an observed program, with whatever could steer a terminal or reorder a line spelled out.
pub struct Inert<'a>(pub &'a str);

impl fmt::Display for Inert<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '\u{61c}'
            | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{fe00}'..='\u{fe0f}'
            | '\u{feff}' => character.escape_unicode().fmt(out),
            _ if character.is_control() => character.escape_default().fmt(out),
            _ => out.write_char(character),
        })
    }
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
        assert_eq!(Inert("a\x1b[2J\n\u{9b}\u{202e}é字").to_string(), r"a\u{1b}[2J\n\u{9b}\u{202e}é字");
    }
}
