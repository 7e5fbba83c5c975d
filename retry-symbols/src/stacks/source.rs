//! Source files, without their strings and comments.

use std::io::Read;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use foldhash::HashMap;

use super::redact::{Language, without_text};
use crate::binary::Opened;

const MOST_BYTES: u64 = 16 << 20;
const MOST_FILES: usize = 32;
const LONGEST_LINE: usize = 160;

/// Debug information can name any file. Only those are read whose strings and comments can be told.
const ENDINGS: [(Language, &str); 5] = [
    (Language::C, "c h cc hh cpp hpp cxx hxx c++ C inc inl ipp tcc go"),
    (Language::Rust, "rs"),
    (Language::Python, "py"),
    (Language::JavaScript, "js cjs mjs ts cts mts"),
    (Language::Java, "java"),
];

/// A file's code.
pub struct Source(String);

/// The files that have been read lately.
#[derive(Default)]
pub struct Sources(HashMap<(String, SystemTime), Option<Rc<Source>>>);

impl Sources {
    /// None too if the file has changed since the program was built or started.
    pub fn read(&mut self, path: &str, as_of: SystemTime) -> Option<Rc<Source>> {
        if self.0.len() == MOST_FILES {
            self.0.clear();
        }
        self.0
            .entry((path.to_owned(), as_of))
            .or_insert_with(|| Source::read(path.as_ref(), as_of).map(Rc::new))
            .clone()
    }
}

impl Source {
    fn read(path: &Path, as_of: SystemTime) -> Option<Self> {
        let ending = path.extension()?.to_str()?;
        let &(language, _) = ENDINGS.iter().find(|(_, endings)| endings.split(' ').any(|known| ending == known))?;
        let (file, mut bytes) = (Opened::at(path)?, Vec::new());
        file.file().metadata().ok()?.modified().ok().filter(|&changed| changed <= as_of)?;
        file.file().take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        Some(Self(without_text(&String::from_utf8_lossy(&bytes), language)))
    }

    pub fn line(&self, number: u32) -> Option<String> {
        let line = self.0.split('\n').nth(number.checked_sub(1)? as usize)?.trim().replace('\t', " ");
        Some(line.chars().take(LONGEST_LINE).collect()).filter(|_| !line.is_empty())
    }

    /// Whether a line is in a loop of its own function, going by how it is indented.
    pub fn is_in_loop(&self, number: u32) -> bool {
        let lines: Vec<_> = self.0.split('\n').take(number as usize).collect();
        let mut indent = usize::MAX;
        for line in lines.iter().rev().filter(|line| !line.trim().is_empty()) {
            let (code, is_own_line) = (line.trim(), indent == usize::MAX);
            let own_indent = line.len() - line.trim_start().len();
            // The last line of a long header is indented as its first is.
            if own_indent >= indent || (code.starts_with(')') && !is_own_line) {
                continue;
            }
            indent = own_indent;
            let mut words = code.split(|it: char| !it.is_alphanumeric() && it != '_');
            match words.clone().find(|&word| !matches!(word, "" | "async")) {
                // What a loop goes over is worked out once.
                Some("for") if is_own_line && !code.contains(';') => {}
                Some("for") if is_over_items(code) => {}
                Some("for" | "while" | "do" | "loop") => return true,
                _ if is_own_line => {}
                _ if words.any(|word| matches!(word, "def" | "class" | "fn" | "func" | "function")) => return false,
                _ if code.ends_with("=> {") || code.ends_with("-> {") => return false,
                _ => {}
            }
        }
        false
    }
}

/// Whether a `for` goes over a collection, unless that is one of numbers or is named for retrying.
fn is_over_items(header: &str) -> bool {
    let header = header.to_lowercase();
    let has_any = |parts: &str| parts.split('|').any(|part| header.contains(part));
    has_any(" in | of | : |, ") && !has_any(";|range(|count(|..|attempt|retr|tries|delay|wait|backoff")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_in_a_loop_only_within_its_own_function() {
        for (source, is_in_loop) in [
            ("def f():\n  for n in range(9):\n    try:\n\n      ask()", true),
            ("def f():\n  for n in range(9):\n    pass\n  ask()", false),
            ("for n in range(9):\n  def f():\n    ask()", false),
            ("def f():\n  for hook in hooks:\n    ask()", false),
            ("def f():\n  for delay in DELAYS:\n    ask()", true),
            ("def f():\n  while not ask():", true),
            ("def f():\n  for n in ask():", false),
            ("void f() {\n  for (int n = 0; !ask(); n++) {}", true),
            ("for (\n  ;;\n) {\n  if (a) {\n  } else {\n    ask();", true),
            ("for (;;) {\n  later(() => {\n    ask();", false),
        ] {
            assert_eq!(Source(source.into()).is_in_loop(source.lines().count() as u32), is_in_loop, "{source}");
        }
    }
}
