//! What a client makes anew for each attempt at one request: the time, a nonce, a signature, an idempotency key, a
//! JSON-RPC id or a multipart boundary. A request is compared without these.

use std::ops::Range;
use std::time::SystemTime;

use memchr::memmem;

use super::{Fingerprinter, json};

/// Names are compared in lower case, by their letters and digits.
const FRESH_ENDINGS: [&str; 4] = ["nonce", "signature", "cachebust", "cachebuster"];
const FRESH: [&str; 6] = ["sig", "sign", "hmac", "expires", "attempt", "retrycount"];
const KEYS: [&str; 3] = ["idempotencykey", "clienttoken", "clientrequesttoken"];
/// A time under one of these says which thing is meant, even if it is the present.
const POSITION_ENDINGS: [&str; 9] = ["id", "from", "to", "since", "until", "before", "after", "cursor", "offset"];

/// A name, and where its value lies.
type Field<'a> = (&'a [u8], Range<usize>);

fn plain(name: &[u8]) -> String {
    name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

fn is_fresh(name: &[u8], value: &[u8], fingerprinter: &Fingerprinter) -> bool {
    let name = plain(name);
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let is_now = || seconds(value).is_some_and(|seconds| fingerprinter.is_now(seconds));
    ends_in(&FRESH_ENDINGS)
        || FRESH.contains(&&*name)
        || KEYS.contains(&&*name)
        || (!ends_in(&POSITION_ENDINGS) && is_now())
}

/// The seconds since 1970 that a value stands for, in any usual unit or in the form of ISO 8601.
fn seconds(value: &[u8]) -> Option<f64> {
    let text =
        str::from_utf8(value).ok().filter(|text| (10..48).contains(&text.len()) && text.starts_with(['1', '2']))?;
    if let Ok(number) = text.parse::<f64>() {
        let digits = text.find('.').unwrap_or(text.len()) as i32;
        return (digits % 3 == 1).then(|| number / 10_f64.powi(digits - 10));
    }
    let text = text.to_ascii_uppercase().replace("%3A", ":").replace("%2B", "+").replace("%20", "T");
    let digits: String = text.chars().filter(char::is_ascii_digit).take(14).collect();
    let [year, month, day, hour, minute, second] = [0..4, 4..6, 6..8, 8..10, 10..12, 12..14].map(|it| digits.get(it));
    let date = format!("{}-{}-{}T{}:{}:{}Z", year?, month?, day?, hour?, minute?, second?);
    let local = humantime::parse_rfc3339(&date).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs_f64();
    let zone = text.get(14..).and_then(|rest| rest.get(rest.rfind(['+', '-'])?..)).map(|zone| zone.replace(':', ""));
    let zone: i32 =
        zone.and_then(|zone| zone.parse().ok()).filter(|zone: &i32| zone.unsigned_abs() <= 1400).unwrap_or(0);
    Some(local - f64::from(zone / 100 * 3600 + zone % 100 * 60))
}

/// Of a query or a form. One with no name, as in `?1767000000`, is all value.
fn pairs(text: &[u8], from: usize) -> impl Iterator<Item = Field<'_>> {
    text[from..].split(|&byte| byte == b'&').scan(from, |start, pair| {
        let (at, name) = (*start, memchr::memchr(b'=', pair));
        *start += pair.len() + 1;
        Some((&pair[..name.unwrap_or(0)], at + name.map_or(0, |len| len + 1)..at + pair.len()))
    })
}

fn fields(body: &[u8]) -> Vec<Field<'_>> {
    // A length may come first, as a chunk's does.
    if body.iter().take(12).any(|&byte| byte == b'{') {
        let is_rpc = memmem::find(body, b"\"jsonrpc\"").is_some();
        let name = |it: &json::Member| is_rpc && it.depth == 1 && it.name == b"id";
        let scalars = json::members(body).filter(|it| !matches!(it.value, b"{" | b"["));
        scalars.map(|it| (if name(&it) { &b"nonce"[..] } else { it.name }, with_quotes(body, it.place))).collect()
    } else {
        pairs(body, 0).filter(|(name, _)| !name.is_empty()).collect()
    }
}

fn with_quotes(json: &[u8], place: Range<usize>) -> Range<usize> {
    if json.get(place.end) == Some(&b'"') { place.start - 1..place.end + 1 } else { place }
}

fn unquoted(value: &[u8]) -> &[u8] {
    value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value)
}

fn without_fresh<'a>(text: &'a [u8], fields: Vec<Field>, fingerprinter: &Fingerprinter) -> Vec<&'a [u8]> {
    let (mut parts, mut from) = (Vec::new(), 0);
    for (name, value) in fields {
        if value.start >= from && is_fresh(name, unquoted(&text[value.clone()]), fingerprinter) {
            parts.push(&text[from..value.start]);
            from = value.end;
        }
    }
    parts.push(&text[from..]);
    parts
}

/// The parts of a URL that are the same in each attempt.
pub(super) fn lasting_in_url<'a>(url: &'a [u8], fingerprinter: &Fingerprinter) -> Vec<&'a [u8]> {
    let query = memchr::memchr(b'?', url).into_iter().flat_map(|mark| pairs(url, mark + 1));
    without_fresh(url, query.collect(), fingerprinter)
}

/// The same of a body.
pub(super) fn lasting_in_body<'a>(body: &'a [u8], fingerprinter: &Fingerprinter) -> Vec<&'a [u8]> {
    multipart(body).unwrap_or_else(|| without_fresh(body, fields(body), fingerprinter))
}

/// Each part, with its headers.
pub(super) fn multipart(body: &[u8]) -> Option<Vec<&[u8]>> {
    let end = memchr::memchr(b'\r', body).filter(|&end| end > 2 && body.starts_with(b"--"))?;
    let boundaries: Vec<_> = memmem::find_iter(body, &body[..end]).chain([body.len()]).collect();
    Some(boundaries.windows(2).map(|pair| &body[pair[0] + end..pair[1]]).collect())
}

/// An idempotency key that is sent in the body.
pub(super) fn key_in(body: &[u8]) -> Option<&[u8]> {
    fields(body).into_iter().find(|(name, _)| KEYS.contains(&&*plain(name))).map(|(_, value)| &body[value])
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// 2026-12-29T12:00:00Z
    const NOW: u64 = 1_798_545_600;

    fn lasting(text: &str) -> String {
        let fingerprinter = Fingerprinter::new([0; 16]).dated(SystemTime::UNIX_EPOCH + Duration::from_secs(NOW));
        let find = if text.starts_with('/') { lasting_in_url } else { lasting_in_body };
        String::from_utf8(find(text.as_bytes(), &fingerprinter).concat()).unwrap()
    }

    #[test]
    fn the_present_is_left_out_in_any_form() {
        for now in [
            "1798545601",
            "1798545601.25",
            "1798545601250",
            "1798545601250000123",
            "20261229T120005Z",
            "2026-12-29T12%3A00%3A05.120Z",
            "2026-12-29T06:30:05-05:30",
        ] {
            assert_eq!(lasting(&format!("/a?t={now}&page=2")), "/a?t=&page=2");
        }
        assert_eq!(lasting("/a?1798545601250"), "/a?");
        assert_eq!(
            lasting(r#"{"order": 7, "meta": {"sent": "2026-12-29 12:00:01"}}"#),
            r#"{"order": 7, "meta": {"sent": }}"#
        );
    }

    #[test]
    fn another_time_page_or_order_is_kept() {
        for text in [
            "/a?timestamp=1798545000&day=2026-12-29T11:00:00Z",
            "/a?order_id=1798545601250&before=1798545601",
            "/a/1798545601?phone=17985456012",
            r#"{"id":1,"note":"nonce"}"#,
        ] {
            assert_eq!(lasting(text), text);
        }
    }

    #[test]
    fn nonces_signatures_and_keys_are_left_out() {
        assert_eq!(lasting("/o?X-Amz-Signature=ab12&oauth_nonce=x&id=3"), "/o?X-Amz-Signature=&oauth_nonce=&id=3");
        assert_eq!(lasting("item=7&sig=ab&ClientToken=c"), "item=7&sig=&ClientToken=");
        assert_eq!(key_in(br#"{"a":1,"idempotency_key":"k"}"#), Some(&br#""k""#[..]));
    }
}
