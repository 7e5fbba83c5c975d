//! Label values: short, inert, and without ids.

use std::sync::Arc;

use crate::printable::Escaped;

pub const OTHER: &str = "other";
const LONGEST: usize = 120;

pub fn service(name: &str) -> Arc<str> {
    Escaped(name).to_string().chars().take(LONGEST).collect::<String>().into()
}

/// In a path, each word that is a number or looks like a hash becomes `*`.
pub fn target(text: &str) -> Arc<str> {
    if !text.contains(['/', '@']) {
        return service(text);
    }
    let is_id = |word: &str| {
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        (digits == word.len() && digits >= 3)
            || (word.len() >= 4 && digits > 0 && word.bytes().all(|it| it.is_ascii_hexdigit()))
    };
    let words = text.split_inclusive(['/', '-', '_', '.', '@']).map(|part| {
        let word = part.trim_end_matches(['/', '-', '_', '.', '@']);
        if is_id(word) { part.replacen(word, "*", 1) } else { part.to_owned() }
    });
    service(&words.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_has_no_id_and_no_control_character() {
        assert_eq!(&*target("10.0.3.100:5432"), "10.0.3.100:5432");
        assert_eq!(&*target("/run/job-4711/0f3c9a52-e29b/v2.lock"), "/run/job-*/*-*/v2.lock");
        assert_eq!(&*target("unix:@a\x1b\n"), r"unix:@a\u{1b}\n");
    }
}
