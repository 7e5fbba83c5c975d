//! What people and their scripts read.

pub mod file;
pub mod json;
pub mod live;
pub mod load;
pub mod records;
pub mod table;
pub mod text;

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};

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

/// Styles are dropped unless a terminal wants them. If nobody is reading any more, there is nobody to tell.
pub fn to_stderr(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

pub fn to_stdout(text: &str) {
    let _ = try_stdout(text);
}

/// For output that is the command's whole result. A reader that has had enough, as `head` does, is no failure.
pub fn try_stdout(text: &str) -> anyhow::Result<()> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(file::failure("stdout".as_ref(), &error)),
        _ => Ok(()),
    }
}

/// Prints a text report to stdout, or to stderr if the JSON is going there.
pub fn beside(json: Option<&file::OutputFile>, text: &str) -> anyhow::Result<()> {
    if json.is_some_and(file::OutputFile::is_stdout) {
        to_stderr(text);
        return Ok(());
    }
    try_stdout(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn observed_text_cannot_steer_a_terminal() {
        assert_eq!(Inert("a\x1b[2J\n\u{9b}\u{202e}é字").to_string(), r"a\u{1b}[2J\n\u{9b}\u{202e}é字");
    }
}
