//! Replies that have the status of a bad request, 400 or 403, and mean "not yet".

use memchr::memmem;

/// The codes of AWS, Google Cloud and GitHub for a rate that is too high, and those of OAuth's device flow (RFC 8628).
const CODES: [&str; 13] = [
    "throttling",
    "throttled",
    "throughputexceeded",
    "toomanyrequests",
    "requestlimitexceeded",
    "bandwidthlimitexceeded",
    "ratelimitexceeded",
    "rate_limit_exceeded",
    "rate limit",
    "priorrequestnotcomplete",
    "transactioninprogress",
    "authorization_pending",
    "slow_down",
];

/// How much of a body is looked at.
pub(super) const BODY_ROOM: usize = 512;

pub(super) fn may_be_meant_by(status: u16) -> bool {
    matches!(status, 400 | 403)
}

/// `name` is in lower case.
pub(super) fn is_in_header(name: &[u8], value: &[u8]) -> bool {
    match name {
        b"x-ratelimit-remaining" | b"ratelimit-remaining" | b"x-rate-limit-remaining" => value == b"0",
        b"x-amzn-errortype" => is_in_text(value),
        _ => false,
    }
}

pub(super) fn is_in_text(text: &[u8]) -> bool {
    let text = text[..text.len().min(BODY_ROOM)].to_ascii_lowercase();
    CODES.iter().any(|code| memmem::find(&text, code.as_bytes()).is_some())
}
