//! A URL's path as it may be shown: no query, and a `*` for each segment that looks like an id or a token.

use std::sync::Arc;

const MOST_SEGMENTS: usize = 8;
const LONGEST_NAME: usize = 32;
/// Nothing in their shape tells these from a user's name such as `dave7`.
const TERMS: [&str; 13] =
    ["ec2", "h2", "http2", "ipv4", "ipv6", "k8s", "md5", "mp3", "mp4", "oauth1", "oauth2", "s3", "saml2"];

pub(super) fn shown_path(target: &[u8]) -> String {
    let end = target.iter().position(|byte| b"?#".contains(byte)).unwrap_or(target.len());
    let mut path = &target[..end];
    // A proxy is sent the whole URL, which may hold a password.
    if let Some(scheme_end) = memchr::memmem::find(path, b"://").filter(|_| !path.starts_with(b"/")) {
        let rest = &path[scheme_end + 3..];
        path = memchr::memchr(b'/', rest).map_or(b"/", |start| &rest[start..]);
    }
    let Some(path) = path.strip_prefix(b"/") else { return "*".to_owned() };
    let mut shown = String::new();
    for (place, segment) in path.split(|&byte| byte == b'/').enumerate() {
        shown.push('/');
        if place == MOST_SEGMENTS {
            shown.push('…');
            break;
        }
        shown.push_str(str::from_utf8(segment).ok().filter(|segment| is_name(segment)).unwrap_or("*"));
    }
    shown
}

/// The same for a queue's name.
pub(super) fn shown_name(name: &[u8]) -> Arc<str> {
    let is_separator = |byte: &u8| b".:/".contains(byte);
    let shown = |part: &[u8]| {
        let (word, separator) = part.split_at(part.len() - usize::from(part.last().is_some_and(is_separator)));
        let word = str::from_utf8(word).ok().filter(|word| is_name(word)).unwrap_or("*");
        format!("{word}{}", separator.escape_ascii())
    };
    name.split_inclusive(is_separator).take(MOST_SEGMENTS).map(shown).collect::<String>().into()
}

/// Whether it reads like something that a programmer typed: `orders`, `v2`, `index.html`, `getUserById`.
fn is_name(segment: &str) -> bool {
    segment.len() <= LONGEST_NAME && segment.split(['-', '_', '.']).all(is_word)
}

fn is_word(word: &str) -> bool {
    let count = |test: fn(&u8) -> bool| word.bytes().filter(test).count();
    let (digits, capitals) = (count(u8::is_ascii_digit), count(u8::is_ascii_uppercase));
    if count(u8::is_ascii_alphanumeric) != word.len() || word.starts_with(|first: char| first.is_ascii_digit()) {
        return false;
    }
    if digits > 0 {
        let is_version = word.starts_with('v') && word.as_bytes().get(1).is_some_and(u8::is_ascii_digit);
        return TERMS.contains(&word) || (is_version && digits <= 2 && capitals == 0 && word.len() <= 9);
    }
    let vowels = count(|byte| b"aeiouyAEIOUY".contains(byte));
    let is_hex = word.len() >= 8 && count(u8::is_ascii_hexdigit) == word.len();
    let is_jumbled = word.len() >= 6 && capitals * 3 > word.len() && capitals < word.len();
    (word.len() < 8 && !is_jumbled)
        || (!is_hex && capitals * 3 <= word.len() && vowels * 5 >= word.len() && (capitals > 0 || word.len() <= 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_kept() {
        for path in
            ["/", "/orders/", "/api/v1beta1/oauth2/getUserById", "/.well-known/openid-configuration", "/index.html"]
        {
            assert_eq!(shown_path(path.as_bytes()), path);
        }
    }

    #[test]
    fn a_word_is_a_name_up_to_each_limit() {
        let names = [
            "s3",
            "oauth2",
            "v12",
            "v1alpha1x",
            "xkcdqrs",
            "README",
            "GetIt",
            "GetOne",
            "GetTheOne",
            "internationalization",
            "aLongNameWithManyWordsInIt",
        ];
        let others = [
            "abcdef7",
            "dave7",
            "s33",
            "S3",
            "s3x",
            "v123",
            "v1Beta",
            "v1alphabet",
            "x1beta",
            "vx12",
            "xkcdqrst",
            "kQzXpLm",
            "kQzXpL",
            "strength",
            "GetAnIDea",
            "internationalizations",
        ];
        assert_eq!(
            (names.into_iter().find(|it| !is_word(it)), others.into_iter().find(|it| is_word(it))),
            (None, None)
        );
    }

    #[test]
    fn ids_tokens_and_queries_are_not() {
        for (target, shown) in [
            ("/orders/4711/items?key=secret", "/orders/*/items"),
            ("/u/3f2b8c1e-9d4a-4c55-8e7f-0a1b2c3d4e5f", "/u/*"),
            ("/hooks/T024BE7LD/xQzPwKrTmNbVcXsD", "/hooks/*/*"),
            ("/users/dave7", "/users/*"),
            ("/mail/someone@example.com", "/mail/*"),
            ("/cart;jsessionid=abc", "/*"),
            ("/blob/deadbeefcafe", "/blob/*"),
            ("http://user:secret@host/orders?q=/x", "/orders"),
            ("http://user:secret@host?q=/x", "/"),
            ("host:443", "*"),
            ("/\x1b[2J", "/*"),
            ("/a/b/c/d/e/f/g/h/i/j", "/a/b/c/d/e/f/g/h/…"),
        ] {
            assert_eq!(shown_path(target.as_bytes()), shown);
        }
    }
}
