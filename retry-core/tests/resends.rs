//! What a retry sends: a body that is lost, and a write that is made twice.

use retry_core::judge::Kind;
use retry_core::model::{Caller, Event};
use retry_core::protocols::{Fingerprinter, http1};
use retry_core::{Attempt, Failure, Pauses, Span};

use crate::calls::{caller, find, report};
use crate::scene::{REFUSED, UNAVAILABLE, assert_golden, attempt, millis};

const CLOSED: Option<Failure> = Some(Failure::Closed);

/// The thread sleeps between its attempts.
fn finding(kind: Kind, attempts: &[(&str, Option<Failure>)]) -> Option<String> {
    let one = |(round, &(text, failure)): (u32, &(&str, _))| {
        let (fingerprinter, slept) = (Fingerprinter::new([1; 16]), Span::millis(99 * u64::from(round)));
        let mut caller: Caller = caller(|it| it.exchanges = round);
        http1::describe(text.as_bytes(), failure, &fingerprinter, &mut caller);
        let made =
            attempt(millis(100 * u64::from(round)), http1::request(text.as_bytes(), None, &fingerprinter), failure);
        Event::Attempt(Attempt { pauses: Pauses { slept, rested: slept, ..Pauses::default() }, ..made }, caller)
    };
    find(&report((0..).zip(attempts).map(one)), kind).map(|finding| finding.evidence.clone())
}

fn sized(start: &str, declared: usize, body: &str) -> String {
    format!("{start} HTTP/1.1\r\nContent-Length: {declared}\r\n\r\n{body}")
}

fn with(start: &str, body: &str) -> String {
    sized(start, body.len(), body)
}

fn changed(first: &str, second: &str) -> Option<String> {
    finding(Kind::ChangedBody, &[(first, UNAVAILABLE), (second, None)])
}

#[test]
fn a_retry_that_is_empty_has_lost_its_body() {
    let (upload, chunked) = (sized("POST /a", 5120, "cut"), "POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");
    let form = |file| {
        with("POST /a", &format!("--b\r\nContent-Disposition: form-data; filename=f\r\n\r\n{file}\r\n--b--\r\n"))
    };
    assert!(changed(&format!("{chunked}3\r\nabc\r\n0\r\n\r\n"), &format!("{chunked}0\r\n\r\n")).is_some());
    assert!(changed(&form("text"), &form("")).is_some());
    let withheld = sized("POST /a", 5120, "");
    assert!(finding(Kind::ChangedBody, &[(&upload, UNAVAILABLE), (&withheld, Some(Failure::Timeout))]).is_some());
    // The last was answered before its body was sent.
    assert_eq!(
        [changed(&upload, &upload), changed(&upload, &with("POST /b", "")), changed(&upload, &withheld)],
        [None, None, None]
    );

    let order = with("POST /a", "7");
    let unsafe_retry = finding(Kind::UnsafeRetry, &[(&order, CLOSED), (&order, None)]).unwrap();
    assert_golden("resends", &format!("    {}\n    {unsafe_retry}\n", changed(&upload, &with("POST /a", "")).unwrap()));
}

#[test]
fn a_shorter_body_is_a_retry_only_of_a_put_and_not_the_next_batch() {
    let shorter = |start, len| changed(&sized(start, 5120, "cut"), &sized(start, len, "cut")).is_some();
    assert_eq!([shorter("PUT /a", 1000), shorter("PUT /a", 4000), shorter("POST /a", 1000)], [true, false, false]);
}

#[test]
fn a_write_is_unsafe_to_repeat_if_its_reply_was_lost_and_its_key_is_not_the_same() {
    let is_unsafe = |first: &str, failure, second: &str| {
        finding(Kind::UnsafeRetry, &[(first, failure), ("", REFUSED), (second, None)]).is_some()
    };
    let (order, keyed) = (with("POST /a", "7"), |key| format!("POST /a HTTP/1.1\r\nIdempotency-Key: {key}\r\n\r\n"));
    let (put, rpc) = (with("PUT /a", "7"), with("POST /a", r#"{"jsonrpc":"2.0"}"#));
    assert!(is_unsafe(&order, CLOSED, &order) && is_unsafe(&keyed(1), Some(Failure::Timeout), &keyed(2)));
    assert!(!is_unsafe(&order, UNAVAILABLE, &order) && !is_unsafe(&keyed(1), CLOSED, &keyed(1)));
    assert!(!is_unsafe(&put, CLOSED, &put) && !is_unsafe(&rpc, CLOSED, &rpc));
}
