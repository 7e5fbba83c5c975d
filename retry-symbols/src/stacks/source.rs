//! A line of source. Its strings and comments may hold anything, passwords and queries too, so they are left out.

use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

use crate::binary::Opened;

const MOST_BYTES: u64 = 16 << 20;
const LONGEST_LINE: usize = 160;
/// Debug information can name any file. Only those are read whose strings and comments can be told.
const ENDINGS: &str = "c h cc hh cpp hpp cxx hxx c++ C inc inl ipp tcc rs go";

/// None too if the file has changed since the program was built.
pub fn line(path: &Path, number: u32, built: SystemTime) -> Option<String> {
    let ending = path.extension()?.to_str().filter(|&ending| ENDINGS.split(' ').any(|known| ending == known))?;
    let (file, mut bytes) = (Opened::at(path)?, Vec::new());
    file.file().metadata().ok()?.modified().ok().filter(|&changed| changed <= built)?;
    file.file().take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    let code = without_text(&String::from_utf8_lossy(&bytes), ending == "rs");
    let line = code.split('\n').nth(number.checked_sub(1)? as usize)?.trim().replace('\t', " ");
    Some(line.chars().take(LONGEST_LINE).collect()).filter(|_| !line.is_empty())
}

/// Keeps every line in its place.
fn without_text(source: &str, is_rust: bool) -> String {
    let (mut code, mut at) = (String::new(), 0);
    while let Some(next) = source[at..].chars().next() {
        let (before, rest) = source.split_at(at);
        let (len, shown) = match next {
            '/' if rest.starts_with("//") => (rest.find('\n'), ""),
            '/' if rest.starts_with("/*") => (comment_len(rest, is_rust), ""),
            '`' => (len_through(rest, "`"), "`…`"),
            '"' => (
                raw_end(before, rest, is_rust).map_or_else(|| quoted_len(rest), |end| len_through(rest, &end)),
                "\"…\"",
            ),
            // Others mark a lifetime, or part the digits of a number.
            '\'' if rest[1..].starts_with('\\') || rest.chars().nth(2) == Some('\'') => (quoted_len(rest), "'…'"),
            _ => (Some(next.len_utf8()), &rest[..next.len_utf8()]),
        };
        let taken = &rest[..len.unwrap_or(rest.len())];
        code.push_str(shown);
        code.extend(taken.matches('\n').filter(|_| taken != shown));
        at += taken.len();
    }
    code
}

fn len_through(text: &str, end: &str) -> Option<usize> {
    Some(1 + text[1..].find(end)? + end.len())
}

fn quoted_len(text: &str) -> Option<usize> {
    let (quote, mut is_escaped) = (text.as_bytes()[0], false);
    let is_end = |byte: u8| {
        let ends = byte == quote && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        ends
    };
    Some(text.bytes().skip(1).position(is_end)? + 2)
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
    use super::*;

    #[test]
    fn strings_and_comments_are_left_out_wherever_they_began() {
        for (is_rust, source, shown) in [
            (false, r#"get("h/?k=\"v", 3); // key"#, r#"get("…", 3); "#),
            (false, "a /* b\nkey */ c(\"d\\\nkey\")", "a \n c(\"…\"\n)"),
            (false, "f(R\"x(a)\"\nkey)x\", 1'000, \"it's key\")", "f(R\"…\"\n, 1'000, \"…\")"),
            (false, r#"f(`a\`, "key", '"', '\'')"#, r#"f(`…`, "…", '…', '…')"#),
            (true, r##"f::<'a>(r#"{"key"}"#, r"\") /* /* */ key */"##, r##"f::<'a>(r#"…", r"…") "##),
            (true, "f(\"key", "f(\"…\""),
        ] {
            assert_eq!(without_text(source, is_rust), shown);
        }
    }
}
