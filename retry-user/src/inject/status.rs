//! Progress on stderr: a line for each run, and on a terminal one that counts along until then.

use std::io::{IsTerminal, Write};

use retry_core::Span;

use crate::output::style::DIM;
use crate::output::to_stderr;

const ERASE_LINE: &str = "\r\x1b[K";
/// A line that wraps could not be erased.
const NARROWEST_TERMINAL: usize = 79;

pub struct Status {
    title: String,
    is_live: bool,
}

impl Status {
    /// `is_shared` says that the command writes to stderr too.
    pub fn begin(title: String, is_shared: bool) -> Self {
        Self {
            title,
            is_live: !is_shared
                && std::io::stderr().is_terminal()
                && std::env::var("TERM").is_ok_and(|it| it != "dumb"),
        }
    }

    pub fn show(&self, elapsed: Span, detail: &str) {
        let line = format!("  {}  {:.0} s{detail}", self.title, elapsed.as_seconds());
        self.replace(&line.chars().take(NARROWEST_TERMINAL).collect::<String>());
    }

    pub fn end(self, result: &str, took: Span) {
        self.replace("");
        to_stderr(&format!("  {}  {result} {DIM}({took}){DIM:#}\n", self.title));
    }

    fn replace(&self, line: &str) {
        if self.is_live {
            let _ = write!(std::io::stderr(), "{ERASE_LINE}{line}");
        }
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        self.replace("");
    }
}
