//! Source files. Their strings and comments may hold anything, passwords and queries too, so they are left out.

use std::io::Read;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use foldhash::HashMap;

use crate::binary::Opened;

const MOST_BYTES: u64 = 16 << 20;
const MOST_FILES: usize = 32;
const LONGEST_LINE: usize = 160;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Language {
    /// C, C++ and Go.
    C,
    Rust,
    Python,
    JavaScript,
    Java,
}

/// Debug information can name any file. Only those are read whose strings and comments can be told.
const ENDINGS: [(Language, &str); 5] = [
    (Language::C, "c h cc hh cpp hpp cxx hxx c++ C inc inl ipp tcc go"),
    (Language::Rust, "rs"),
    (Language::Python, "py"),
    (Language::JavaScript, "js cjs mjs ts cts mts"),
    (Language::Java, "java"),
];
/// A slash after one of these starts a regular expression.
const BEFORE_PATTERNS: [char; 13] = ['(', ',', '=', ':', '[', '!', '&', '|', '?', '{', ';', '>', '\n'];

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

/// Keeps every line in its place.
fn without_text(source: &str, language: Language) -> String {
    use Language::*;
    let (mut code, mut at) = (String::new(), 0);
    while let Some(next) = source[at..].chars().next() {
        let (before, rest) = source.split_at(at);
        let (len, shown) = match (next, language) {
            ('#', Python) => (rest.find('\n'), ""),
            ('"' | '\'', Python | JavaScript | Java) => match scripts_string_len(before, rest, language) {
                Ok(len) => (len, if next == '"' { "\"…\"" } else { "'…'" }),
                // A quote has been misread, so what was taken for code in this line may be a string.
                Err(rest_of_line) => {
                    code.truncate(code.rfind('\n').map_or(0, |end| end + 1));
                    (Some(rest_of_line), "")
                }
            },
            (_, Python) => (Some(next.len_utf8()), &rest[..next.len_utf8()]),
            ('/', _) if rest.starts_with("//") => (rest.find('\n'), ""),
            ('/', _) if rest.starts_with("/*") => (comment_len(rest, language == Rust), ""),
            ('/', JavaScript) if is_before_pattern(&code) => (pattern_len(rest), "/…/"),
            ('`', JavaScript) => (template_len(rest), "`…`"),
            ('`', _) => (len_through(rest, "`"), "`…`"),
            ('"', _) => (
                raw_end(before, rest, language == Rust).map_or_else(|| quoted_len(rest), |end| len_through(rest, &end)),
                "\"…\"",
            ),
            // Others mark a lifetime, or part the digits of a number.
            ('\'', _) if rest[1..].starts_with('\\') || rest.chars().nth(2) == Some('\'') => (quoted_len(rest), "'…'"),
            _ => (Some(next.len_utf8()), &rest[..next.len_utf8()]),
        };
        let taken = &rest[..len.unwrap_or(rest.len())];
        code.push_str(shown);
        code.extend(taken.matches('\n').filter(|_| taken != shown));
        at += taken.len();
    }
    code
}

/// None if it goes on to the end of the file. An error, with the length up to there, if its line ends first and may not.
fn scripts_string_len(before: &str, text: &str, language: Language) -> Result<Option<usize>, usize> {
    let is_long = language != Language::JavaScript && (text.starts_with("\"\"\"") || text.starts_with("'''"));
    let quote = &text[..if is_long { 3 } else { 1 }];
    // From Python 3.12 the fields of an f-string may hold its own quotes.
    let has_fields =
        language == Language::Python && before.trim_end_matches(['r', 'R']).ends_with(['f', 'F', 't', 'T']);
    let (mut braces, mut inner_quote) = (0, None);
    for (at, byte) in unescaped(text, quote.len()) {
        match byte {
            b'\n' if !is_long => return Err(at),
            _ if inner_quote.is_some() => _ = inner_quote.take_if(|quote| *quote == byte),
            b'"' | b'\'' if braces > 0 => inner_quote = Some(byte),
            b'{' if has_fields => braces += if braces == 1 && text.as_bytes()[at - 1] == b'{' { -1 } else { 1 },
            b'}' if braces > 0 => braces -= 1,
            _ if text.as_bytes()[at..].starts_with(quote.as_bytes()) => return Ok(Some(at + quote.len())),
            _ => {}
        }
    }
    Ok(None)
}

/// Each byte after the first `skipped` that no backslash escapes, with its place.
fn unescaped(text: &str, skipped: usize) -> impl Iterator<Item = (usize, u8)> {
    let mut is_escaped = false;
    text.bytes().enumerate().skip(skipped).filter(move |&(_, byte)| {
        let was_escaped = is_escaped;
        is_escaped = byte == b'\\' && !was_escaped;
        !was_escaped
    })
}

fn is_before_pattern(code: &str) -> bool {
    let code = code.trim_end_matches([' ', '\t']);
    code.is_empty() || code.ends_with(BEFORE_PATTERNS) || code.ends_with("return")
}

fn pattern_len(text: &str) -> Option<usize> {
    let mut is_in_class = false;
    unescaped(text, 1).find_map(|(at, byte)| {
        is_in_class = byte == b'[' || (is_in_class && byte != b']');
        (byte == b'\n').then_some(at).or((byte == b'/' && !is_in_class).then_some(at + 1))
    })
}

/// What it interpolates is left out too, since that may hold another.
fn template_len(text: &str) -> Option<usize> {
    let mut braces = 0;
    unescaped(text, 1).find_map(|(at, byte)| {
        braces += i32::from(byte == b'{' && (braces > 0 || text[..at].ends_with('$')))
            - i32::from(byte == b'}' && braces > 0);
        (byte == b'`' && braces == 0).then_some(at + 1)
    })
}

fn len_through(text: &str, end: &str) -> Option<usize> {
    Some(1 + text[1..].find(end)? + end.len())
}

fn quoted_len(text: &str) -> Option<usize> {
    unescaped(text, 1).find(|&(_, byte)| byte == text.as_bytes()[0]).map(|(at, _)| at + 1)
}

/// What ends the string that starts here, if it is a raw one of Rust's or of C++'s.
fn raw_end(before: &str, text: &str, is_rust: bool) -> Option<String> {
    let unmarked = before.trim_end_matches('#');
    match is_rust {
        true => unmarked.ends_with('r').then(|| format!("\"{}", &before[unmarked.len()..])),
        false => Some(format!("){}\"", text[1..].split_once('(').filter(|_| before.ends_with('R'))?.0)),
    }
}

fn comment_len(text: &str, nests: bool) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        match text.as_bytes().get(at..at + 2)? {
            b"*/" => (depth, at) = (depth - 1, at + 2),
            b"/*" if nests => (depth, at) = (depth + 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use super::Language::*;
    use super::*;

    #[test]
    fn strings_and_comments_are_left_out_wherever_they_began() {
        for (language, source, shown) in [
            (C, r#"get("h/?k=\"v", 3); // key"#, r#"get("…", 3); "#),
            (C, "a /* b\nkey */ c(\"d\\\nkey\")", "a \n c(\"…\"\n)"),
            (C, "f(R\"x(a)\"\nkey)x\", 1'000, \"it's key\")", "f(R\"…\"\n, 1'000, \"…\")"),
            (C, r#"f(`a\`, "key", '"', '\'')"#, r#"f(`…`, "…", '…', '…')"#),
            (Rust, r##"f::<'a>(r#"{"key"}"#, r"\") /* /* */ key */"##, r##"f::<'a>(r#"…", r"…") "##),
            (Rust, "f(\"key", "f(\"…\""),
            (
                Python,
                "f('it\\'s', a // 2, \"\"\"\"key\"\n\"\"\") # don't\ng(\"#\")",
                "f('…', a // 2, \"…\"\n) \ng(\"…\")",
            ),
            (JavaScript, r#"f(/['/]`/, a / 2, `k${g(`key`, {})}`, 'key')"#, "f(/…/, a / 2, `…`, '…')"),
            (Python, r#"f(f"{{{a["key"]}", f"{"'".join(b)}", 'key')"#, r#"f(f"…", f"…", '…')"#),
            (JavaScript, "if (a) /'/.test('key')\nf('key')", "\nf('…')"),
            (Java, "f('\"', \"\"\"\n\"key\"\n\"\"\");", "f('…', \"…\"\n\n);"),
        ] {
            assert_eq!(without_text(source, language), shown);
        }
    }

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
