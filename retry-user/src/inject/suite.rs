//! The commands to run. Their arguments may hold secrets, so each goes by its program or its line.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};

use crate::printable::{Inert, reason};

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
        command
    }

    pub fn program(&self) -> String {
        Path::new(&self.words[0]).file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn name(&self) -> String {
        self.line.map_or_else(|| Inert(&self.program()).to_string(), |line| format!("the command on line {line}"))
    }
}

/// A shell command on each line. Empty lines and comments are passed over.
pub fn read(path: &Path) -> Result<Vec<Case>> {
    let (name, mut bytes) = (Inert(&path.to_string_lossy()).to_string(), Vec::new());
    File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| {
        anyhow!("cannot read {name}: {}; give a file with one command on each line", reason(&error))
    })?;
    ensure!(!bytes.contains(&0), "{name} is not text; give a file with one command on each line");
    let lines = (1..).zip(bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii));
    let case =
        |(line, text)| Case { words: vec!["sh".into(), "-c".into(), OsStr::from_bytes(text).into()], line: Some(line) };
    let cases: Vec<_> = lines.filter(|(_, text)| !matches!(text, [] | [b'#', ..])).map(case).collect();
    ensure!(!cases.is_empty(), "{name} has no commands; write one on each line");
    ensure!(
        bytes.len() as u64 <= MOST_BYTES && cases.len() <= MOST_COMMANDS,
        "{name} is too long; give at most {MOST_COMMANDS} commands in 4 MiB"
    );
    Ok(cases)
}
