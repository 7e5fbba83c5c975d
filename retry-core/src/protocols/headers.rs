//! The request headers that tell calls apart or declare a retry. Only keyed hashes of their values are kept.

use super::Fingerprinter;
use crate::model::Headers;

/// Takes in one header, whose name is in lower case.
pub(super) fn read(headers: &mut Headers, name: &[u8], value: &[u8], fingerprinter: &Fingerprinter) {
    let hash = |bytes| fingerprinter.hash([bytes]);
    let number = |text: &[u8]| str::from_utf8(text).ok()?.trim_ascii().parse::<u32>().ok();
    match name {
        // The rest of it names the span, which is new for each attempt.
        b"traceparent" => headers.trace = value.split(|&byte| byte == b'-').nth(1).map_or(0, hash),
        b"x-request-id" if headers.trace == 0 => headers.trace = hash(value),
        b"idempotency-key"
        | b"x-idempotency-key"
        | b"repeatability-request-id"
        | b"paypal-request-id"
        | b"amz-sdk-invocation-id" => headers.key = hash(value),
        b"x-stainless-retry-count" | b"grpc-previous-rpc-attempts" => headers.is_retry = number(value) > Some(0),
        b"amz-sdk-request" => {
            let mut parts = value.split(|&byte| byte == b';');
            headers.is_retry = parts.find_map(|part| number(part.trim_ascii().strip_prefix(b"attempt=")?)) > Some(1);
        }
        b"x-api-key" => headers.credential = hash(value),
        b"authorization" => {
            // Other schemes sign each request anew, or take several steps.
            let scheme = value.split(|&byte| byte == b' ').next().unwrap_or_default().to_ascii_lowercase();
            if matches!(&scheme[..], b"basic" | b"bearer" | b"token") {
                (headers.credential, headers.is_token) = (hash(value), scheme != b"basic");
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::super::http1;
    use super::*;

    fn of(lines: &str) -> Headers {
        http1::headers(format!("GET / HTTP/1.1\r\n{lines}\r\n\r\n").as_bytes(), &Fingerprinter::new([3; 16]))
    }

    #[test]
    fn a_trace_is_its_id_without_the_span() {
        let trace = |id, span| of(&format!("X-Request-Id: {span}\r\nTraceParent: 00-{id}-{span}-01")).trace;
        assert_eq!(trace("4bf9", "01"), trace("4bf9", "02"));
        assert_ne!(trace("4bf9", "01"), trace("4bfa", "01"));
        assert_ne!(of("x-request-id: 7").trace, 0);
    }

    #[test]
    fn only_an_attempt_after_the_first_is_a_retry() {
        let retries =
            ["amz-sdk-request: ttl=1; attempt=2; max=3", "X-Stainless-Retry-Count: 1", "grpc-previous-rpc-attempts: 1"];
        let firsts = ["amz-sdk-request: attempt=1; max=3", "X-Stainless-Retry-Count: 0", "x-stainless-retry-count: x"];
        assert_eq!([retries, firsts].map(|all| all.map(|line| of(line).is_retry)), [[true; 3], [false; 3]]);
    }

    #[test]
    fn a_signature_is_no_credential_and_a_password_no_token() {
        let (basic, bearer) = (of("Authorization: Basic YTpi"), of("authorization: bearer abc"));
        assert!(basic.credential != 0 && !basic.is_token && bearer.is_token);
        assert_eq!(of("Authorization: AWS4-HMAC-SHA256 Signature=1"), Headers::default());
    }
}
