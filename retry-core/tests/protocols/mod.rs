//! What each protocol's bytes mean, however they are split, and that no bytes at all can upset a parser.

mod dns;
mod http2;
mod listener;
mod mysql;
mod postgres;
mod redis;

use proptest::prelude::*;
use retry_core::protocols::Side::{Client, Peer};
use retry_core::protocols::{Content, End, Fingerprinter, Listener, Piece, Protocol, Side, Turn};
use retry_core::{Failure, Observation, Span, Time};

use crate::{arbitrary, scene};

#[derive(Clone)]
enum Step {
    Say(Side, Vec<u8>),
    /// A piece that the ring had no room for.
    Lose(Side),
    Close(Failure),
    /// Another connection has the same id.
    Reopen,
    Wait(u64),
    /// The client speaks with nothing open.
    Begin(Turn, Vec<u8>),
    End(End),
    /// Bytes whose last message stops short.
    Cut(Side, Vec<u8>),
}

fn say(side: Side, bytes: impl AsRef<[u8]>) -> Step {
    Step::Say(side, bytes.as_ref().to_vec())
}

/// Steps are 20 ms apart. `split` is a step and an offset in it.
fn observe(protocol: Protocol, is_joined: bool, steps: &[Step], split: (usize, usize)) -> Vec<Observation> {
    let (mut listener, mut out, mut sequences) = (Listener::new(Fingerprinter::new([1; 16])), Vec::new(), [0; 2]);
    let mut now = Time(0);
    for (number, step) in steps.iter().enumerate() {
        now = now + Span::millis(if let Step::Wait(millis) = step { *millis } else { 20 });
        let origin = arbitrary::origin(now, true);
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
            Step::Cut(side, bytes) => {
                sequences[*side as usize] += 1;
                let turn = (sequences == [1, 0]).then(Turn::default);
                take(sequences, Content::Bytes { side: *side, bytes, is_cut: true, is_aligned: true, turn });
            }
            Step::Begin(turn, bytes) => {
                sequences[0] += 1;
                take(
                    sequences,
                    Content::Bytes { side: Client, bytes, is_cut: false, is_aligned: true, turn: Some(*turn) },
                );
            }
            Step::End(end) => take(sequences, Content::End(*end)),
            Step::Reopen => sequences = [0; 2],
            Step::Wait(_) => _ = listener.tick(now, &mut out),
            Step::Lose(side) => sequences[*side as usize] += 1,
            Step::Close(cause) => {
                take(sequences, Content::End(End { cause: Some(*cause), is_last: true, ..End::default() }))
            }
        }
    }
    listener.tick(now + Span::seconds(10), &mut out);
    out
}

fn begin(turn: Turn, step: Step) -> Step {
    let Step::Say(_, bytes) = step else { panic!() };
    Step::Begin(turn, bytes)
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
                let wait = attempt.retry_after.map(|wait| format!(" for {wait}")).unwrap_or_default();
                lines.push(format!(
                    "{letter} {operation}: {}{wait}",
                    attempt.failure.map_or("ok".into(), |it| it.to_string())
                ));
            }
            Observation::Resolved { name, addresses, .. } => lines.push(format!("{name} is {addresses:?}")),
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

#[test]
fn a_connection_whose_id_is_reused_is_a_new_one() {
    let samples = [
        (Protocol::Redis, redis::sample()),
        (Protocol::Postgres, postgres::sample()),
        (Protocol::Mysql, mysql::sample()),
        (Protocol::Http2, http2::sample()),
    ];
    for (protocol, sample) in samples {
        let failures = |steps: &[Step]| {
            let told = observe(protocol, false, steps, (usize::MAX, 0)).into_iter();
            told.filter_map(|it| if let Observation::Attempt(it) = it { Some((it.failure?, it.request)) } else { None })
                .collect::<Vec<_>>()
        };
        for cut in 0..=sample.len() {
            let first = [&sample[..cut], &[Step::Close(Failure::Closed)]].concat();
            let both = [&first[..], &[Step::Reopen], &sample].concat();
            assert_eq!(failures(&both), [failures(&first), failures(&sample)].concat(), "{protocol:?} cut at {cut}");
        }
    }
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
        let mut input: Vec<_> = [redis::sample, postgres::sample, mysql::sample, http2::sample, dns::sample, dns::sample][which]().into_iter().flat_map(piece).collect();
        for (place, byte) in changes {
            *place.get_mut(&mut input) = byte;
        }
        arbitrary::play(protocols[which], &[&input[..], &noise].concat());
        arbitrary::play_http1(&[&b"POST /"[..], &noise].concat());
    }
}
