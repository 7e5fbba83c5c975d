//! The members of JSON text that may stop anywhere, which a parser of whole documents would refuse.

use std::ops::Range;

pub(super) struct Member<'a> {
    /// One for the outermost object's.
    pub depth: i32,
    pub name: &'a [u8],
    /// Without its quotes. Of an object or an array, only the opening bracket.
    pub value: &'a [u8],
    pub place: Range<usize>,
}

impl Member<'_> {
    pub fn number<T: std::str::FromStr>(&self) -> Option<T> {
        str::from_utf8(self.value).ok()?.parse().ok()
    }
}

/// Where the string whose text starts at `at` has its closing quote.
fn end_of_string(json: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr2(b'"', b'\\', json.get(at..)?)?;
        if json[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// In the order of the text, at every depth.
pub(super) fn members(json: &[u8]) -> impl Iterator<Item = Member<'_>> {
    let (mut at, mut depth) = (0, 0);
    let after_space = |at: usize| json.len() - json[at..].trim_ascii_start().len();
    std::iter::from_fn(move || {
        loop {
            at += 1;
            match json.get(at - 1)? {
                b'{' => depth += 1,
                b'}' => depth -= 1,
                b'"' => {
                    let name = &json[at..end_of_string(json, at)?];
                    at = after_space(at + name.len() + 1);
                    if json.get(at) != Some(&b':') {
                        continue;
                    }
                    at = after_space(at + 1);
                    let place = match json.get(at)? {
                        b'"' => at + 1..end_of_string(json, at + 1)?,
                        b'{' | b'[' => at..at + 1,
                        _ => at..at + json[at..].iter().position(|byte| b",}] \r\n".contains(byte))?,
                    };
                    return Some(Member { depth, name, value: &json[place.clone()], place });
                }
                _ => {}
            }
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn members_are_found_up_to_where_the_text_stops() {
        let json = br#"[{"a": "x\"y:", "list": ["b", {"c" :-1.5}], "d":{"e":null},"cut":12"#;
        let show = |it: super::Member| format!("{} {} {}", it.depth, it.name.escape_ascii(), it.value.len());
        assert_eq!(
            super::members(json).map(show).collect::<Vec<_>>(),
            ["1 a 5", "1 list 1", "2 c 4", "1 d 1", "2 e 4"]
        );
    }
}
