use super::*;

fn frame(side: Side, kind: u8, flags: u8, stream: u8, body: &[u8]) -> Step {
    say(side, [&[0, 0, body.len() as u8, kind, flags, 0, 0, 0, stream], body].concat())
}

/// A field that is added to the table.
fn field(name: &str, value: &str) -> Vec<u8> {
    [&[0x40, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
}

const POST: u8 = 0x83;
const OK: u8 = 0x88;
const NEWEST: u8 = 0xbe;

pub(super) fn sample() -> Vec<Step> {
    let call = |stream| {
        [frame(Client, 1, 4, stream, &[POST, NEWEST + 1, NEWEST]), frame(Client, 0, 9, stream, b"\x02\0\0\0\0\x01x..")]
    };
    let mut steps = vec![
        frame(Client, 1, 0x20, 1, &[&[0, 0, 0, 0, 9, POST][..], &field(":path", "/shop.Orders/Get?key")].concat()),
        frame(Client, 9, 4, 1, &field("content-type", "application/grpc")),
        frame(Client, 0, 1, 1, b"\0\0\0\0\x01x"),
        frame(Peer, 4, 0, 0, b""),
        frame(Peer, 1, 4, 1, &[OK]),
        frame(Peer, 1, 5, 1, &field("grpc-status", "14")),
    ];
    steps.extend([call(3), call(5), call(7), call(9), call(11)].concat());
    steps.extend([
        frame(Peer, 3, 0, 5, &[0, 0, 0, 7]),
        frame(Peer, 1, 5, 3, &[OK, NEWEST]),
        frame(Client, 3, 0, 7, &[0, 0, 0, 8]),
        frame(Peer, 7, 0, 0, &[0, 0, 0, 9, 0, 0, 0, 0]),
        frame(Peer, 1, 5, 9, &[&[OK][..], &field("grpc-status", "0")].concat()),
    ]);
    steps
}

#[test]
fn each_http2_stream_has_its_own_result() {
    let results = ["grpc UNAVAILABLE", "http2 REFUSED_STREAM", "grpc UNAVAILABLE", "timeout", "http2 GOAWAY", "ok"];
    check(
        Protocol::Http2,
        &sample(),
        &format!("{}; 0 served", results.map(|it| format!("a POST /shop.Orders/Get: {it}")).join(", ")),
    );
}

#[test]
fn joined_midway_http2_knows_only_the_entries_that_it_saw_made() {
    let steps = [
        frame(Client, 1, 5, 101, &[POST, NEWEST]),
        frame(Peer, 1, 5, 101, &[NEWEST + 3]),
        frame(Client, 1, 5, 103, &[POST, NEWEST]),
        frame(Peer, 1, 5, 103, &field(":status", "503")),
        frame(Client, 1, 5, 105, &[&[POST][..], &field(":path", "/new")].concat()),
        frame(Peer, 1, 5, 105, &[NEWEST]),
    ];
    check_with(Protocol::Http2, true, &steps, "a unknown: HTTP 503, b POST /new: HTTP 503; 1 served");
}

/// A field that is not added to the table.
fn plain(name: &str, value: &str) -> Vec<u8> {
    [&[0][..], &field(name, value)[1..]].concat()
}

fn post(stream: u8, flags: u8, fields: &[(&str, &str)]) -> Step {
    let fields = [(":path", "/a")].iter().chain(fields).flat_map(|(name, value)| plain(name, value));
    frame(Client, 1, flags, stream, &[POST].into_iter().chain(fields).collect::<Vec<_>>())
}

fn answer(stream: u8, flags: u8, fields: &[(&str, &str)]) -> Step {
    frame(Peer, 1, flags, stream, &fields.iter().flat_map(|(name, value)| plain(name, value)).collect::<Vec<_>>())
}

const BUSY: (&str, &str) = (":status", "503");
const GRPC: (&str, &str) = ("content-type", "application/grpc");

#[test]
fn a_request_is_its_host_and_its_body_if_all_of_that_was_seen() {
    let sent = |fields, frames: &[(u8, &[u8])]| {
        let body = frames.iter().map(|&(flags, bytes)| frame(Client, 0, flags, 1, bytes));
        [post(1, 4, fields)].into_iter().chain(body).chain([answer(1, 5, &[BUSY])]).collect::<Vec<_>>()
    };
    let steps = [
        sent(&[], &[(1, b"x")]),
        sent(&[("content-length", "1")], &[(0, b"x")]),
        sent(&[], &[(9, b"\x03x...")]),
        sent(&[], &[(1, b"y")]),
        sent(&[(":authority", "other")], &[(1, b"x")]),
        sent(&[], &[(0, b"\0\0\0\0\x01x"), (1, b"y")]),
        sent(&[GRPC], &[(0, b"\0\0\0\0\x02x")]),
        sent(&[GRPC], &[(0, b"\0\0\0\0\x01x")]),
        vec![post(1, 5, &[]), answer(1, 5, &[BUSY])],
    ];
    let told =
        ["a", "a", "a", "b", "c", "d", "d", "e", "f"].map(|letter| format!("{letter} POST /a: HTTP 503")).join(", ");
    check(Protocol::Http2, &steps.concat(), &format!("{told}; 0 served"));
}

#[test]
fn an_answer_may_ask_for_a_wait_or_come_after_others() {
    let told =
        |answers: &[Step], expected: &str| check(Protocol::Http2, &[&[post(1, 5, &[])], answers].concat(), expected);
    let dates = [BUSY, ("retry-after", "Thu, 01 Jan 2026 00:00:09 GMT"), ("date", "Thu, 01 Jan 2026 00:00:00 GMT")];
    told(&[answer(1, 5, &dates)], "a POST /a: HTTP 503 for 8 s; 0 served");
    told(
        &[answer(1, 5, &[("grpc-status", "8"), ("grpc-retry-pushback-ms", "250")])],
        "a POST /a: grpc RESOURCE_EXHAUSTED for 250 ms; 0 served",
    );
    let never = format!("a POST /a: grpc UNAVAILABLE for {}; 0 served", retry_core::Attempt::NEVER);
    told(&[answer(1, 5, &[("grpc-status", "14"), ("grpc-retry-pushback-ms", "-1")])], &never);
    let limited = [(":status", "403"), ("x-ratelimit-remaining", "0")];
    let throttled = format!("a POST /a: HTTP 403 for {}; 0 served", Span::ZERO);
    told(&[answer(1, 5, &limited)], &throttled);
    told(&[answer(1, 4, &[(":status", "103")]), answer(1, 5, &[BUSY])], "a POST /a: HTTP 503; 0 served");
    let promise = frame(Peer, 5, 4, 1, &[&[0, 0, 0, 2][..], &field(":status", "502")].concat());
    told(
        &[promise, answer(0, 5, &[BUSY]), frame(Peer, 3, 0, 0, &[0, 0, 0, 2]), frame(Peer, 1, 5, 1, &[NEWEST])],
        "a POST /a: HTTP 502; 0 served",
    );
    told(
        &[answer(1, 5, &[BUSY]), post(3, 5, &[]), answer(3, 4, &[(":status", "200")])],
        "a POST /a: HTTP 503, a POST /a: ok; 0 served",
    );
}

#[test]
fn a_reset_is_a_failure_unless_the_stream_had_been_answered() {
    let told = |steps: &[Step], expected| {
        check(Protocol::Http2, &[&[frame(Peer, 4, 0, 0, b""), post(1, 4, &[GRPC])], steps].concat(), expected)
    };
    let (heard, reset) = (answer(1, 4, &[(":status", "200")]), |side, code| frame(side, 3, 0, 1, &[0, 0, 0, code]));
    told(&[reset(Peer, 0)], "a POST /a: closed; 0 served");
    told(&[heard.clone(), reset(Peer, 0)], "; 1 served");
    told(&[heard.clone(), reset(Client, 8)], "; 1 served");
    told(&[heard.clone(), Step::Close(Failure::Closed)], "; 1 served");
    told(&[heard.clone(), Step::Wait(1999), reset(Peer, 2)], "a POST /a: http2 INTERNAL_ERROR; 0 served");
    told(&[heard.clone(), Step::Wait(2000), reset(Peer, 2)], "a POST /a: http2 INTERNAL_ERROR; 1 served");
    told(&[heard, Step::Wait(2000), answer(1, 5, &[("grpc-status", "0")])], "; 1 served");
}

#[test]
fn a_peer_that_never_sends_its_settings_has_failed() {
    let (hello, settings, closed) =
        (frame(Client, 4, 0, 0, b""), frame(Peer, 4, 0, 0, b""), Step::Close(Failure::Closed));
    check(Protocol::Http2, &[hello.clone(), closed.clone()], "a connect: closed; 0 served");
    check(Protocol::Http2, &[hello, settings, closed], "; 1 served");
}

#[test]
fn what_was_indexed_before_a_loss_is_unknown_after_it() {
    let first = frame(Client, 1, 5, 1, &[&[POST][..], &field(":path", "/a")].concat());
    let steps = [
        first,
        Step::Lose(Client),
        frame(Client, 1, 5, 5, &[POST, NEWEST + 9]),
        answer(5, 4, &[(":status", "200")]),
        answer(5, 5, &[("grpc-status", "14")]),
    ];
    check(Protocol::Http2, &steps, "a unknown: grpc UNAVAILABLE; 1 served");
    let steps = [&steps[..2], &[frame(Client, 1, 5, 5, &[POST, NEWEST]), answer(5, 5, &[BUSY])]].concat();
    check(Protocol::Http2, &steps, "a unknown: HTTP 503; 1 served");
}
