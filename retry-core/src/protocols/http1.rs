//! HTTP/1. A request is its method, URL and body, without their volatile parts. Other headers are left out, since clients stamp the attempt's number
//! there. The input is the first bytes of a message, and may stop anywhere.

use std::sync::Arc;
use std::time::SystemTime;

use memchr::memmem;

use super::{Fingerprinter, headers, in_body, operation, throttling, volatile};
use crate::model::{Body, Caller, Failure, Headers, Request, Span};

const COMMON_METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "PATCH"];
const LONGEST_METHOD: usize = 24;
/// The probes add later segments to a copy that is shorter than this.
const WHOLE_COPY: usize = 768;

struct Message<'a> {
    first_line: &'a [u8],
    /// Whole lines only.
    headers: &'a [u8],
    /// None if the input stops within the headers.
    body: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    fn split(bytes: &'a [u8]) -> Self {
        let (head, body) = match memmem::find(bytes, b"\r\n\r\n") {
            Some(end) => (&bytes[..end + 2], Some(&bytes[end + 4..])),
            None => (bytes, None),
        };
        let (first_line, rest) = head.split_at(memchr::memchr(b'\r', head).unwrap_or(head.len()));
        Self { first_line, headers: &rest[..memchr::memrchr(b'\n', rest).unwrap_or(0)], body }
    }

    /// Each header's name in lower case, and its value.
    fn all_headers(&self) -> impl Iterator<Item = (Vec<u8>, &'a [u8])> {
        self.headers.split(|&byte| byte == b'\n').filter_map(|line| {
            let (name, value) = line.split_at(memchr::memchr(b':', line)?);
            Some((name.to_ascii_lowercase(), value[1..].trim_ascii()))
        })
    }

    /// Of a reply.
    fn status(&self) -> u16 {
        self.first_line.get(9..12).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).unwrap_or(0)
    }

    /// Of a request. Other protocols have commands of the same form, whose argument may be a password.
    fn method_and_target(&self) -> Option<(&'a [u8], &'a [u8])> {
        let mut words = self.first_line.split(|&byte| byte == b' ');
        let (method, target) = (words.next()?, words.next()?);
        let is_common = COMMON_METHODS.iter().any(|common| common.as_bytes() == method);
        (is_common || words.next()?.starts_with(b"HTTP/1.")).then_some((method, target))
    }

    fn header(&self, name: &str) -> Option<&'a str> {
        self.headers.split(|&byte| byte == b'\n').find_map(|line| {
            let (key, value) = line.split_at_checked(name.len())?;
            str::from_utf8(value.strip_prefix(b":").filter(|_| key.eq_ignore_ascii_case(name.as_bytes()))?.trim_ascii())
                .ok()
        })
    }
}

/// `kernel_hash` is the probes' hash of the body, where they took one.
pub fn request(bytes: &[u8], kernel_hash: Option<u64>, fingerprinter: &Fingerprinter) -> Option<Request> {
    let message = Message::split(bytes);
    let (method, target) = message.method_and_target()?;
    let host = message.header("host").unwrap_or_default();

    let length = message.header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
    let whole_body = match message.body {
        Some(body) if message.header("transfer-encoding").is_some() => body.ends_with(b"0\r\n\r\n").then_some(body),
        Some(body) => body.get(..usize::try_from(length).ok()?),
        None => (matches!(method, b"GET" | b"HEAD") && length == 0).then_some(&[][..]),
    };
    let body = match (whole_body, kernel_hash) {
        (Some(body), _) => {
            Body::Read { length, hash: fingerprinter.hash(volatile::lasting_in_body(body, fingerprinter)) }
        }
        // The hash of nothing is zero: the answer came before the body.
        (None, Some(hash @ 1..)) => Body::Hashed { length, hash: fingerprinter.hash([&hash.to_le_bytes()[..]]) },
        (None, _) => Body::Unseen { length },
    };
    request_of(method, host.as_bytes(), target, body, fingerprinter)
}

/// A request's method and path, as they may be shown. None unless the whole path is there, since the start of a token may
/// read like a word.
pub fn operation(bytes: &[u8]) -> Option<Arc<str>> {
    let message = Message::split(bytes);
    let (method, target) = message.method_and_target()?;
    (message.first_line.len() > method.len() + 1 + target.len() || target.contains(&b'?'))
        .then(|| shown(method, target))?
}

fn shown(method: &[u8], target: &[u8]) -> Option<Arc<str>> {
    let is_word =
        method.len() <= LONGEST_METHOD && method.iter().all(|&byte| byte.is_ascii_uppercase() || byte == b'-');
    let method = str::from_utf8(method).ok().filter(|_| is_word)?;
    Some(format!("{method} {}", operation::shown_path(target)).into())
}

/// What a request's headers say of its call.
pub fn headers(bytes: &[u8], fingerprinter: &Fingerprinter) -> Headers {
    let mut found = Headers::default();
    Message::split(bytes)
        .all_headers()
        .for_each(|(name, value)| headers::read(&mut found, &name, value, fingerprinter));
    found
}

/// Fills in what a request says of its call and of itself. `failure` is what became of it.
pub fn describe(bytes: &[u8], failure: Option<Failure>, fingerprinter: &Fingerprinter, caller: &mut Caller) {
    let message = Message::split(bytes);
    let Some((method, target)) = message.method_and_target() else { return };
    let body = message.body.unwrap_or_default();
    caller.headers = headers(bytes, fingerprinter);
    if caller.headers.key == 0 {
        caller.headers.key = volatile::key_in(body).map_or(0, |key| fingerprinter.hash([key]));
    }
    caller.is_write = is_write(method, target, body) && message.header("if-match").is_none();
    let declared: Option<u64> = message.header("content-length").and_then(|length| length.parse().ok());
    // A client that declares a body and has none left waits for a peer that waits for it.
    let is_withheld =
        failure == Some(Failure::Timeout) && bytes.len() < WHOLE_COPY && message.header("expect").is_none();
    caller.content = match (message.body, declared) {
        (Some(b"0\r\n\r\n"), None) => Some(0),
        (Some([]), Some(_)) if is_withheld => Some(0),
        (Some([]), None) if message.header("transfer-encoding").is_some() => None,
        (Some(body), _) if declared.is_none_or(|declared| body.len() as u64 >= declared) => Some(content_of(body)),
        _ => declared,
    };
}

/// Whether a request's 200 may hold an error.
pub(super) fn may_fail_in_body(request: &[u8]) -> bool {
    in_body::is_json_rpc(body(request))
        || Message::split(request).method_and_target().is_some_and(|(_, target)| in_body::is_watch(target))
}

pub(super) fn request_of(
    method: &[u8],
    host: &[u8],
    target: &[u8],
    body: Body,
    fingerprinter: &Fingerprinter,
) -> Option<Request> {
    let head = fingerprinter.hash([method, host].into_iter().chain(volatile::lasting_in_url(target, fingerprinter)));
    Some(Request { operation: shown(method, target)?, head, body })
}

/// Whether doing it twice may do harm. Calls of JSON-RPC and GraphQL are POSTs whether they read or write.
pub(super) fn is_write(method: &[u8], target: &[u8], body: &[u8]) -> bool {
    matches!(method, b"POST" | b"PATCH") && !in_body::is_json_rpc(body) && memmem::find(target, b"graphql").is_none()
}

/// How much content a whole body carries. Of a form with files, only those count.
pub(super) fn content_of(body: &[u8]) -> u64 {
    let parts = volatile::multipart(body).unwrap_or_default().into_iter().map(Message::split);
    let files = parts.filter(|part| memmem::find(part.headers, b"filename=").is_some());
    let lens = files.map(|file| file.body.map_or(0, |content| content.len().saturating_sub(2)));
    lens.reduce(|sum, len| sum + len).unwrap_or(body.len()) as u64
}

/// How long a reply asks its client to wait: zero if it throttles and names no time. A date counts from the reply's own,
/// so that clocks need not agree.
pub fn retry_after(reply: &[u8], now: SystemTime) -> Option<Span> {
    let message = Message::split(reply);
    let date = message.header("date").map(str::as_bytes);
    let is_throttled = || {
        throttling::may_be_meant_by(message.status())
            && (message.all_headers().any(|(name, value)| throttling::is_in_header(&name, value))
                || message.body.is_some_and(throttling::is_in_text))
    };
    let stated = message.header("retry-after").and_then(|value| wait(value.as_bytes(), date, Some(now)));
    stated.or_else(|| is_throttled().then_some(Span::ZERO))
}

/// Whether no more of a reply can matter.
pub(super) fn says_all(reply: &[u8]) -> bool {
    let message = Message::split(reply);
    let length = message.header("content-length").and_then(|length| length.parse().ok()).unwrap_or(usize::MAX);
    message.body.is_some_and(|body| {
        !(throttling::may_be_meant_by(message.status()) || message.status() == 200)
            || body.len() >= length.min(throttling::BODY_ROOM)
            || body.ends_with(b"0\r\n\r\n")
    })
}

pub(super) fn body(message: &[u8]) -> &[u8] {
    Message::split(message).body.unwrap_or_default()
}

pub(super) fn has_credentials(request: &[u8]) -> bool {
    let message = Message::split(request);
    message.header("authorization").or_else(|| message.header("proxy-authorization")).is_some()
}

/// Whether a reply is a step of a login, and not its verdict: it asks for credentials that were not sent, or it goes on
/// with a scheme that takes several rounds.
pub(super) fn is_challenge(reply: &[u8], has_credentials: bool) -> bool {
    let message = Message::split(reply);
    let asking: &[u8] = match message.status() {
        401 => b"www-authenticate",
        407 => b"proxy-authenticate",
        _ => return false,
    };
    message.all_headers().filter(|(name, _)| name == asking).any(|(_, value)| {
        let value = value.to_ascii_lowercase();
        let goes_on = value.starts_with(b"ntlm ") || value.starts_with(b"negotiate ");
        !has_credentials || goes_on || memmem::find(&value, b"stale=true").is_some()
    })
}

pub(super) fn wait(retry_after: &[u8], date: Option<&[u8]>, now: Option<SystemTime>) -> Option<Span> {
    let value = str::from_utf8(retry_after).ok()?;
    if let Ok(seconds) = value.parse() {
        return Some(Span::seconds(seconds));
    }
    let sent = date.and_then(|date| httpdate::parse_http_date(str::from_utf8(date).ok()?).ok()).or(now)?;
    let wait = httpdate::parse_http_date(value).ok()?.duration_since(sent).ok()?;
    // Dates are cut to whole seconds, so only one second less is sure.
    Some(Span::seconds(wait.as_secs().saturating_sub(1)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Request {
        request(text.as_bytes(), None, &Fingerprinter::new([7; 16])).unwrap()
    }

    fn post(body: &str) -> Request {
        parse(&format!("POST /rpc HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
    }

    fn hash(request: &Request) -> u64 {
        let Body::Read { hash, .. } = request.body else { panic!("not read: {request:?}") };
        hash
    }

    #[test]
    fn a_request_is_its_method_url_and_body() {
        let first = parse("GET /a?page=1 HTTP/1.1\r\nHost: x\r\nAttempt: 1\r\n\r\n");
        assert_eq!(&*first.operation, "GET /a");
        assert_eq!(first, parse("GET /a?page=1 HTTP/1.1\r\nAttempt: 12\r\nhost: x\r\n\r\n"));
        assert_eq!(first, parse("GET /a?page=1 HTTP/1.1\r\nHost: x\r\nCookie: cut off he"));
        assert_ne!(first, parse("GET /a?page=2 HTTP/1.1\r\nHost: x\r\n\r\n"));
        assert_ne!(first, parse("GET /a?page=1 HTTP/1.1\r\nHost: y\r\n\r\n"));
        assert_ne!(post("order=1"), post("order=2"));
    }

    #[test]
    fn any_method_is_shown_but_no_other_protocols_command() {
        assert_eq!(&*parse("VERSION-CONTROL /a HTTP/1.1\r\n\r\n").operation, "VERSION-CONTROL /a");
        assert_eq!(request(b"PASS /secret\r\n", None, &Fingerprinter::new([7; 16])), None);
    }

    #[test]
    fn a_body_that_is_cut_off_is_unseen_or_takes_the_kernels_hash() {
        let cut = b"PUT /a HTTP/1.1\r\nContent-Length: 9000\r\n\r\nabc";
        let body = |kernel_hash| request(cut, kernel_hash, &Fingerprinter::new([7; 16])).unwrap().body;
        assert_eq!(body(None), Body::Unseen { length: 9000 });
        assert!(matches!(body(Some(1)), Body::Hashed { length: 9000, .. }));
        assert_ne!(body(Some(1)), body(Some(2)));
    }

    #[test]
    fn a_body_is_read_only_if_its_end_was_seen() {
        let is_read = |text| matches!(parse(text).body, Body::Read { .. });
        assert!(is_read("PUT /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"));
        assert!(!is_read("PUT /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx"));
        assert!(
            !is_read("PUT /a HTTP/1.1\r\nCookie: cut")
                && !is_read("GET /a HTTP/1.1\r\nContent-Length: 1\r\nCookie: cut")
        );
        assert_eq!(
            ["get /a", "WITHDRAW /a"].map(|line| request(line.as_bytes(), None, &Fingerprinter::new([7; 16]))),
            [None, None]
        );
        let call = |id: u32| hash(&post(&format!(r#"{{"a":"\"{{","id":{id},"jsonrpc":"2.0"}}"#)));
        assert_eq!(call(1), call(2));
        assert_ne!(hash(&post("--\r\na--")), hash(&post("--\r\na")));
        assert_ne!(hash(&post("one\r\nx")), hash(&post("two\r\nx")));
    }

    #[test]
    fn what_changes_with_each_attempt_is_left_out() {
        let call =
            |id: &str, order: u32| hash(&post(&format!(r#"{{"params":{{"id":{order}}},"id": {id},"jsonrpc":"2.0"}}"#)));
        assert_eq!(call("9", 1), call("\"a,b\"", 1));
        assert_ne!(call("9", 1), call("9", 2));
        assert_ne!(hash(&post(r#"{"id":1}"#)), hash(&post(r#"{"id":2}"#)));
        let form =
            |boundary: &str, field: &str| hash(&post(&format!("--{boundary}\r\n\r\n{field}\r\n--{boundary}--\r\n")));
        assert_eq!(form("abc", "x"), form("def", "x"));
        assert_ne!(form("abc", "x"), form("abc", "y"));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait =
            |headers: &str| retry_after(format!("HTTP/1.1 429 Slow\r\n{headers}").as_bytes(), SystemTime::UNIX_EPOCH);
        assert_eq!(wait("retry-after: 120\r\n\r\n"), Some(Span::seconds(120)));
        assert_eq!(wait("Retry-After: 12"), None, "the number may go on");
        assert_eq!(wait("\r\nRetry-After: 5\r\n"), None, "that is the body");
        assert_eq!(wait("Retry-After: Thu, 01 Jan 1970 00:00:30 GMT\r\n"), Some(Span::seconds(29)));
        let dated = "Date: Fri, 25 Dec 2026 10:00:00 GMT\r\nRetry-After: Fri, 25 Dec 2026 10:00:05 GMT\r\n";
        assert_eq!(wait(dated), Some(Span::seconds(4)));
    }

    proptest! {
        #[test]
        fn no_input_shows_its_query(path in "[^? \r]{0,40}", rest in r#"( HTTP/1.1|\r\n|Content-Length: |--|"id":|"jsonrpc"|[0-9{}"\\,]){0,30}"#) {
            let bytes = format!("POST {path}?hunter {rest}");
            let parsed = request(bytes.as_bytes(), None, &Fingerprinter::new([0; 16])).unwrap();
            prop_assert!(!parsed.operation.contains("hunter") && !parsed.operation.contains(char::is_control));
        }
    }
}
