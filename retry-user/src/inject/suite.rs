//! The commands to run. Their arguments may hold secrets, so each goes by its program or its line.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};

use crate::printable::{Escaped, reason};
use crate::text_file;

const MOST_BYTES: u64 = 4 << 20;
const MOST_COMMANDS: usize = 10_000;

pub struct Case {
    words: Vec<OsString>,
    /// Its place in the file of commands, from one.
    pub line: Option<usize>,
}

impl Case {
    pub fn single(words: Vec<OsString>) -> Self {
        Self { words, line: None }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        // A result from Go's cache would reach no peer.
        if self.runs_go_tests() {
            command.env("GOFLAGS", std::env::var("GOFLAGS").unwrap_or_default() + " -count=1");
        }
        command
    }

    /// Whether its words say that it runs Go's tests.
    pub fn runs_go_tests(&self) -> bool {
        let text = self.words.join(" ".as_ref()).to_string_lossy().into_owned();
        let words: Vec<_> = text.split_whitespace().filter_map(|word| word.rsplit('/').next()).collect();
        words.windows(2).any(|pair| pair == ["go", "test"])
    }

    pub fn program(&self) -> String {
        Path::new(&self.words[0]).file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn name(&self) -> String {
        self.line.map_or_else(|| Escaped(&self.program()).to_string(), |line| format!("the command on line {line}"))
    }
}

/// A shell command on each line. Empty lines and comments are passed over.
pub fn read(path: &Path) -> Result<Vec<Case>> {
    const REMEDY: &str = "give a file with one command on each line";
    let name = Escaped(&path.to_string_lossy()).to_string();
    let too_long = || anyhow!("{name} is too long; give at most {MOST_COMMANDS} commands in 4 MiB");
    let bytes = text_file::read(path, MOST_BYTES)
        .map_err(|error| anyhow!("cannot read {name}: {}; {REMEDY}", reason(&error)))?
        .ok_or_else(too_long)?;
    let text = text_file::decode(&bytes)
        .map_err(|line| anyhow!("{name} is not text in UTF-8, from line {line}; save it as UTF-8"))?;
    ensure!(!text.contains('\0'), "{name} is not text; {REMEDY}");
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, text)| !text.is_empty() && !text.starts_with('#'));
    let case = |(line, text): (_, &str)| Case { words: ["sh", "-c", text].map(Into::into).into(), line: Some(line) };
    let cases: Vec<_> = lines.map(case).collect();
    ensure!(!cases.is_empty(), "{name} has no commands; write one on each line");
    ensure!(cases.len() <= MOST_COMMANDS, too_long());
    Ok(cases)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_byte_order_mark_is_no_part_of_the_first_line() {
        let text = "\u{feff}# tests\r\npytest é\r\n";
        for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            let cases = super::read(file.path()).unwrap();
            assert_eq!((cases.len(), cases[0].line, cases[0].words[2].to_str()), (1, Some(2), Some("pytest é")));
        }
    }
}
