//! What people and their scripts read.

pub mod caveats;
pub mod code;
pub mod file;
pub mod finding;
pub mod incident;
pub mod json;
pub mod live;
pub mod load;
pub mod policies;
pub mod records;
pub mod stderr;
pub mod style;
pub mod table;
pub mod text;
pub mod unread;

use std::io::{self, Write as _};

pub use self::stderr::to_stderr;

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
