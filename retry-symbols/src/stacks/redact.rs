//! Removes strings and comments from source, since they may hold anything, passwords and queries too.

/// A slash after one of these starts a regular expression.
const BEFORE_PATTERNS: [char; 13] = ['(', ',', '=', ':', '[', '!', '&', '|', '?', '{', ';', '>', '\n'];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// C, C++ and Go.
    C,
    Rust,
    Python,
    JavaScript,
    Java,
}

/// Keeps every line in its place.
pub fn without_text(source: &str, language: Language) -> String {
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
}
