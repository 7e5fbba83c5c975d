//! A line of source. Its strings and comments may hold anything, passwords and queries too, so they are left out.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::binary::Opened;

const MOST_BYTES: u64 = 16 << 20;
const LONGEST_LINE: usize = 160;
/// Debug information can name any file, and only source is read.
const ENDINGS: &str = "c h cc hh cpp hpp cxx hxx c++ C inc inl ipp tcc rs go zig d nim swift m mm js mjs cjs ts py";

pub fn line(path: &Path, number: u32) -> Option<String> {
    path.extension().filter(|&ending| ENDINGS.split(' ').any(|known| ending == known))?;
    let file = Opened::at(path)?;
    let line = BufReader::new(file.file().take(MOST_BYTES)).split(b'\n').nth(number.checked_sub(1)? as usize)?.ok()?;
    let has_lifetimes = path.extension().is_some_and(|ending| ending == "rs");
    Some(without_text(&String::from_utf8_lossy(&line), has_lifetimes)).filter(|line| !line.is_empty())
}

fn without_text(line: &str, has_lifetimes: bool) -> String {
    let (mut shown, mut rest) = (String::new(), line.trim());
    while let Some(next) = rest.chars().next().filter(|_| !rest.starts_with("//") && !rest.starts_with("/*")) {
        rest = &rest[next.len_utf8()..];
        let is_raw = shown.ends_with(['#', 'R']);
        shown.push(if next == '\t' { ' ' } else { next });
        let is_character = rest.starts_with('\\') || rest.chars().nth(1) == Some('\'');
        if matches!(next, '"' | '`') || (next == '\'' && (is_character || !has_lifetimes)) {
            let mut is_escaped = false;
            let end = rest.find(|it| {
                let ends = it == next && !is_escaped;
                is_escaped = it == '\\' && !is_escaped;
                ends
            });
            shown.extend(['…', next]);
            // Where a raw string ends is not plain to see.
            rest = end.filter(|_| !is_raw).map_or("", |end| &rest[end + 1..]);
        }
    }
    shown.trim_end().chars().take(LONGEST_LINE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_and_comments_are_left_out() {
        let shown = |line| without_text(line, true);
        assert_eq!(shown("\tget(\"http://u:pw@h/?k=\\\"v\", 3); // key: abc"), r#"get("…", 3);"#);
        assert_eq!(shown(r#"f::<'a>('"', "secret")"#), r#"f::<'a>('…', "…")"#);
        assert_eq!(shown(r##"post(r#"{"key": "secret"}"#)"##), r##"post(r#"…""##);
        assert_eq!(without_text("get('secret', `secret", false), "get('…', `…`");
    }
}
