//! What each protocol's bytes mean, however they are split, and that no bytes at all can upset a parser.

use proptest::prelude::*;
use retry_core::protocols::Side::{Client, Peer};
use retry_core::protocols::{Content, End, Fingerprinter, Listener, Piece, Protocol, Side, Turn};
use retry_core::{Failure, Observation, Span, Time};

use crate::{hostile, scene};

#[derive(Clone)]
enum Step {
    Say(Side, Vec<u8>),
    /// A piece that the ring had no room for.
    Lose(Side),
    Close(Failure),
}

fn say(side: Side, bytes: impl AsRef<[u8]>) -> Step {
    Step::Say(side, bytes.as_ref().to_vec())
}

/// Steps are 20 ms apart. `split` is a step and an offset in it.
fn observe(protocol: Protocol, is_joined: bool, steps: &[Step], split: (usize, usize)) -> Vec<Observation> {
    let (mut listener, mut out, mut sequences) = (Listener::new(Fingerprinter::new([1; 16])), Vec::new(), [0; 2]);
    for (number, step) in steps.iter().enumerate() {
        let origin = hostile::origin(scene::millis(20 * number as u64), true);
        let mut take = |sequences, content| {
            listener.take(
                &Piece { connection: 1, protocol, origin: origin.clone(), sequences, is_joined, content },
                &mut out,
            )
        };
        match step {
            Step::Say(side, bytes) => {
                let (first, second) = bytes.split_at(if number == split.0 { split.1 } else { bytes.len() });
                for (bytes, is_aligned) in
                    [(first, true), (second, false)].into_iter().filter(|part| !part.0.is_empty())
                {
                    sequences[*side as usize] += 1;
                    let turn = (sequences == [1, 0]).then(Turn::default);
                    take(sequences, Content::Bytes { side: *side, bytes, is_cut: false, is_aligned, turn });
                }
            }
            Step::Lose(side) => sequences[*side as usize] += 1,
            Step::Close(cause) => {
                take(sequences, Content::End(End { cause: Some(*cause), is_last: true, ..End::default() }))
            }
        }
    }
    listener.tick(Time(0) + Span::seconds(10), &mut out);
    out
}

/// Attempts in order, with a letter for each distinct request, and then how many were only counted.
fn story(observations: &[Observation]) -> String {
    let (mut requests, mut lines, mut served) = (Vec::new(), Vec::new(), 0);
    for observation in observations {
        match observation {
            Observation::Attempt(attempt) => {
                let identity = (&attempt.target, &attempt.request);
                requests.extend((!requests.contains(&identity)).then_some(identity));
                let letter = char::from(b'a' + requests.iter().position(|known| *known == identity).unwrap() as u8);
                let operation = attempt.request.as_ref().map_or("connect", |request| &request.operation);
                lines.push(format!(
                    "{letter} {operation}: {}",
                    attempt.failure.map_or("ok".into(), |it| it.to_string())
                ));
            }
            Observation::Served(counted) => served += counted.count,
            _ => {}
        }
    }
    format!("{}; {served} served", lines.join(", "))
}

#[track_caller]
fn check_with(protocol: Protocol, is_joined: bool, steps: &[Step], expected: &str) {
    for (number, step) in steps.iter().enumerate() {
        let Step::Say(_, bytes) = step else { continue };
        for offset in if protocol == Protocol::DnsDatagrams { bytes.len() } else { 1 }..=bytes.len() {
            assert_eq!(
                story(&observe(protocol, is_joined, steps, (number, offset))),
                expected,
                "step {number} split at {offset}"
            );
        }
    }
}

#[track_caller]
fn check(protocol: Protocol, steps: &[Step], expected: &str) {
    check_with(protocol, false, steps, expected);
}

fn commands(lines: &[&str]) -> Step {
    let bulk = |word: &str| format!("${}\r\n{word}\r\n", word.len());
    let command =
        |line: &&str| format!("*{}\r\n{}", line.split(' ').count(), line.split(' ').map(bulk).collect::<String>());
    say(Client, lines.iter().map(command).collect::<String>())
}

fn redis() -> Vec<Step> {
    vec![
        commands(&["HELLO 3", "GET a", "get b", "EVALSHA 1", "EVAL x"]),
        say(
            Peer,
            "-ERR unknown command\r\n%1\r\n+k\r\n*2\r\n_\r\n$2\r\n\r\n\r\n>1\r\n+push\r\n-LOADING wait\r\n-NOSCRIPT\r\n!7\r\nhunter2\r\n",
        ),
        commands(&["get b"]),
        say(Peer, "$-1\r\n"),
    ]
}

#[test]
fn redis_pairs_replies_with_pipelined_commands() {
    check(Protocol::Redis, &redis(), "a GET: redis LOADING, b EVAL: redis ERR, a GET: ok; 2 served");
}

#[test]
fn a_handshake_and_its_first_request_are_one_attempt() {
    let refused =
        [commands(&["AUTH secret", "GET a"]), say(Peer, "-WRONGPASS\r\n-NOAUTH\r\n"), Step::Close(Failure::Timeout)];
    check(Protocol::Redis, &refused, "a AUTH: redis WRONGPASS; 0 served");
    let carried_on = [
        commands(&["AUTH secret"]),
        say(Peer, "-ERR no password is set\r\n"),
        commands(&["GET a"]),
        say(Peer, "_\r\n"),
    ];
    check(Protocol::Redis, &carried_on, "; 1 served");
    check(Protocol::Redis, &[commands(&["AUTH a", "GET a"]), Step::Close(Failure::Closed)], "a GET: closed; 0 served");
    check(Protocol::Redis, &[commands(&["BLPOP a 0"]), Step::Close(Failure::Timeout)], "; 1 served");
}

#[test]
fn after_a_lost_piece_nothing_is_guessed() {
    check(Protocol::Redis, &[commands(&["GET a", "GET b"]), Step::Lose(Peer), say(Peer, "-LOADING\r\n")], "; 2 served");
}

fn messages(side: Side, all: &[(u8, &str)]) -> Step {
    let one =
        |(kind, body): &(u8, &str)| [&[*kind][..], &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat();
    say(side, all.iter().flat_map(one).collect::<Vec<_>>())
}

fn postgres() -> Vec<Step> {
    let (ready, deadlock) = ((b'Z', "I"), (b'E', "SERROR\0VERROR\0C40P01\0Mdeadlock\0\0"));
    let run = |value| messages(Client, &[(b'B', value), (b'E', "\0"), (b'S', "")]);
    vec![
        say(Client, b"\0\0\0\x08\x04\xd2\x16\x2f"),
        say(Peer, "N"),
        say(Client, b"\0\0\0\x12\0\x03\0\0user\0app\0\0"),
        messages(Peer, &[(b'R', "\0\0\0\0"), ready]),
        messages(Client, &[(b'P', "s1\0/* trace 1 */ update t set n = $1\0\0\0")]),
        run("\0s1\0seven"),
        messages(Peer, &[(b'1', ""), (b'2', ""), deadlock, ready]),
        run("\0s1\0eight"),
        messages(Peer, &[(b'C', "UPDATE 1\0"), ready]),
        messages(Client, &[(b'P', "\0update t set n = $1 /* trace 2 */;\0\0\0")]),
        run("\0\0seven"),
        messages(Peer, &[(b'C', "UPDATE 1\0"), ready]),
    ]
}

#[test]
fn a_postgres_request_is_its_statement_and_parameters_whatever_it_is_named() {
    check(Protocol::Postgres, &postgres(), "a UPDATE: postgres 40P01, a UPDATE: ok; 1 served");
}

#[test]
fn a_commit_takes_after_its_transaction() {
    let transaction = |query, answer: &[(u8, &str)]| {
        let ask = messages(Client, &[(b'Q', "BEGIN\0"), (b'Q', query), (b'Q', "COMMIT\0")]);
        [ask, messages(Peer, &[&[(b'Z', "T"); 2], answer, &[(b'Z', "I")]].concat())]
    };
    let conflict = [(b'E', "C40001\0\0")];
    let steps =
        [transaction("select 1\0", &conflict), transaction("select 2\0", &conflict), transaction("select 1\0", &[])];
    check(
        Protocol::Postgres,
        steps.as_flattened(),
        "a COMMIT: postgres 40001, b COMMIT: postgres 40001, a COMMIT: ok; 6 served",
    );
}

fn packets(side: Side, first: u8, all: &[&[u8]]) -> Step {
    say(
        side,
        all.iter()
            .zip(first..)
            .flat_map(|(body, number)| [&[body.len() as u8, 0, 0, number], *body].concat())
            .collect::<Vec<_>>(),
    )
}

fn mysql() -> Vec<Step> {
    let (ok, end): (&[u8], &[u8]) = (b"\0\0\0\x02\0\0\0", b"\xfe\0\0\x02\0");
    let prepared = |id: u8| {
        [packets(Client, 0, &[b"\x16select ? for update"]), packets(Peer, 1, &[&[0, id, 0, 0, 0], b"\x03def", end])]
    };
    let run = |id: u8, last| {
        [
            packets(Client, 0, &[&[0x17, id, 0, 0, 0, 7]]),
            packets(Peer, 1, &[b"\xff\xff\xff\x01", b"\x01", b"\x03def", end, b"\0row", last]),
        ]
    };
    let login = [packets(Client, 1, &[&[&[0; 32][..], b"app\0\x01x"].concat()]), packets(Peer, 2, &[b"\x01\x03", ok])];
    [login, prepared(1), run(1, b"\xff\xbd\x04#40001deadlock"), prepared(2), run(2, end)].concat()
}

#[test]
fn a_mysql_error_may_come_amid_rows_or_in_place_of_the_greeting() {
    check(Protocol::Mysql, &mysql(), "a SELECT: mysql 1213, a SELECT: ok; 2 served");
    check(
        Protocol::Mysql,
        &[packets(Peer, 0, &[b"\xff\x10\x04Too many"]), Step::Close(Failure::Closed)],
        "a connect: mysql 1040; 0 served",
    );
}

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

fn grpc() -> Vec<Step> {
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
        &grpc(),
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

fn lookups(all: &[(&str, u8, u8)]) -> Vec<Step> {
    let exchange = |(id, &(name, kind, code)): (usize, &(&str, u8, u8))| {
        let labels: Vec<_> =
            name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).collect();
        let message = |flags: [u8; 2]| {
            [&[0, id as u8, flags[0], flags[1], 0, 1, 0, 0, 0, 0, 0, 0][..], &labels, &[0, 0, kind, 0, 1]].concat()
        };
        [say(Client, message([1, 0])), say(Peer, message([0x81, 0x80 | code]))]
    };
    all.iter().enumerate().flat_map(exchange).collect()
}

fn dns() -> Vec<Step> {
    lookups(&[
        ("db.a.test", 1, 3),
        ("db.b.test", 1, 3),
        ("DB", 1, 3),
        ("x.arpa", 12, 3),
        ("api", 1, 2),
        ("api", 28, 2),
        ("db.a.test", 1, 0),
    ])
}

#[test]
fn a_search_through_domains_is_one_attempt_at_the_name_that_was_asked_for() {
    let expected = "a A: dns NXDOMAIN, b A: dns SERVFAIL, c AAAA: dns SERVFAIL, a A: ok; 1 served";
    check(Protocol::DnsDatagrams, &dns(), expected);
    let with_length = |step| match step {
        Step::Say(side, message) => say(side, [&[0, message.len() as u8], &message[..]].concat()),
        other => other,
    };
    check(Protocol::Dns, &dns().into_iter().map(with_length).collect::<Vec<_>>(), expected);
    check(Protocol::DnsDatagrams, &lookups(&[("db.a.test", 1, 3), ("db.test", 1, 0)]), "; 1 served");
}

#[test]
fn connections_that_never_end_stay_within_a_bound() {
    let (mut listener, bytes) =
        (Listener::new(Fingerprinter::new([1; 16])), [&b"*1\r\n$99999\r\n"[..], &[0; 4000]].concat());
    for connection in 0..50_000 {
        let content = Content::Bytes {
            side: Client,
            bytes: &bytes,
            is_cut: false,
            is_aligned: true,
            turn: Some(Turn::default()),
        };
        let origin = hostile::origin(Time(connection), true);
        listener.take(
            &Piece { connection, protocol: Protocol::Redis, origin, sequences: [1, 0], is_joined: false, content },
            &mut Vec::new(),
        );
    }
    assert!((1 << 20..40 << 20).contains(&listener.weight()), "{}", listener.weight());
}

proptest! {
    #![proptest_config(scene::seeded(3000))]

    /// Sound conversations with some bytes changed reach deeper than random bytes do.
    #[test]
    fn no_bytes_upset_a_parser(
        which in 0..6_usize,
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..12),
        noise in prop::collection::vec(any::<u8>(), 0..200),
    ) {
        let protocols = [Protocol::Redis, Protocol::Postgres, Protocol::Mysql, Protocol::Http2, Protocol::Dns, Protocol::DnsDatagrams];
        let piece = |step| if let Step::Say(side, bytes) = step { [vec![side as u8 | 8, bytes.len() as u8], bytes].concat() } else { Vec::new() };
        let mut input: Vec<_> = [redis, postgres, mysql, grpc, dns, dns][which]().into_iter().flat_map(piece).collect();
        for (place, byte) in changes {
            *place.get_mut(&mut input) = byte;
        }
        hostile::play(protocols[which], &[&input[..], &noise].concat());
        hostile::play_http1(&[&b"POST /"[..], &noise].concat());
    }
}
