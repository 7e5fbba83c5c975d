//! What each protocol's bytes mean, however they are split, and that no bytes at all can upset a parser.

mod amqp;
mod dns;
mod http2;
mod jobs;
mod kafka;
mod listener;
mod mongodb;
mod mqtt;
mod mysql;
mod postgres;
mod redis;

use proptest::prelude::*;
use retry_core::model::{Caller, Event, QueueEvent};
use retry_core::protocols::Side::{Client, Peer};
use retry_core::protocols::{Content, Definition, End, Fingerprinter, Listener, Piece, Protocol, Side, Tapped, Turn};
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
fn observe(protocol: impl Into<Spoken>, is_joined: bool, steps: &[Step], split: (usize, usize)) -> Vec<Observation> {
    events(protocol.into(), is_joined, steps, split).into_iter().filter_map(Event::into_observation).collect()
}

type Spoken = &'static Definition;

/// Each delivery that is told: its queue, a letter for the message, and what that says of its past.
fn deliveries(protocol: &str, steps: &[Step]) -> Vec<String> {
    let mut messages = Vec::new();
    let told = events(arbitrary::named(protocol), false, steps, (usize::MAX, 0)).into_iter();
    told.filter_map(|event| match event {
        Event::Queue(QueueEvent::Delivered(it)) => {
            messages.extend((!messages.contains(&it.message)).then_some(it.message));
            let letter = char::from(b'a' + messages.iter().position(|known| *known == it.message)? as u8);
            let past = (it.past.is_redelivered, it.past.count, it.past.retries_left, it.past.limit);
            Some(format!("{} {letter} {past:?}", it.queue))
        }
        Event::Queue(QueueEvent::Limited { queue, limit, .. }) => Some(format!("{queue} allows {limit}")),
        _ => None,
    })
    .collect()
}

fn events(protocol: Spoken, is_joined: bool, steps: &[Step], split: (usize, usize)) -> Vec<Event> {
    let (mut listener, mut out, mut sequences) = (Listener::new(Fingerprinter::new([1; 16])), Vec::new(), [0; 2]);
    let mut now = Time(0);
    for (number, step) in steps.iter().enumerate() {
        now = now + Span::millis(if let Step::Wait(millis) = step { *millis } else { 20 });
        let origin = arbitrary::origin(now, true);
        let mut take = |sequences, content| {
            listener.read(
                &Tapped { connection: 1, protocol, origin: origin.clone(), sequences, is_joined, content },
                Caller::default(),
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
            Step::Wait(_) => _ = listener.flush(now, &mut out),
            Step::Lose(side) => sequences[*side as usize] += 1,
            Step::Close(cause) => {
                take(sequences, Content::End(End { cause: Some(*cause), is_last: true, ..End::default() }))
            }
        }
    }
    listener.flush(now + Span::seconds(10), &mut out);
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
fn check_with(protocol: impl Into<Spoken>, is_joined: bool, steps: &[Step], expected: &str) {
    let protocol = protocol.into();
    for (number, step) in steps.iter().enumerate() {
        let Step::Say(_, bytes) = step else { continue };
        for offset in if protocol.name == "dns_datagrams" { bytes.len() } else { 1 }..=bytes.len() {
            assert_eq!(
                story(&observe(protocol, is_joined, steps, (number, offset))),
                expected,
                "step {number} split at {offset}"
            );
        }
    }
}

#[track_caller]
fn check(protocol: impl Into<Spoken>, steps: &[Step], expected: &str) {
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

type Sample = fn() -> Vec<Step>;

const SAMPLES: [(&str, Sample); 11] = [
    ("redis", redis::sample),
    ("redis", jobs::sample),
    ("postgres", postgres::sample),
    ("mysql", mysql::sample),
    ("http2", http2::sample),
    ("dns", dns::sample),
    ("dns_datagrams", dns::sample),
    ("amqp", amqp::sample),
    ("mqtt", mqtt::sample),
    ("mongodb", mongodb::sample),
    ("kafka", kafka::sample),
];

/// In the form that `arbitrary::play` takes.
fn as_input(steps: Vec<Step>) -> Vec<u8> {
    let pieces = |step| match step {
        Step::Say(side, bytes) => {
            bytes.chunks(255).flat_map(|it| [&[side as u8 | 8, it.len() as u8], it].concat()).collect()
        }
        _ => Vec::new(),
    };
    steps.into_iter().flat_map(pieces).collect()
}

/// With `SAVE_SEEDS` naming a folder, each is also left there for its fuzz target.
#[test]
fn each_protocol_has_a_sample_and_a_fuzz_target() {
    for protocol in Definition::ALL {
        assert!(SAMPLES.iter().any(|(name, _)| *name == protocol.name), "{protocol:?}");
        let target = format!("{}/../fuzz/fuzz_targets/{protocol:?}.rs", env!("CARGO_MANIFEST_DIR"));
        assert!(std::fs::exists(target).unwrap(), "{protocol:?}");
    }
    for (place, (name, sample)) in SAMPLES.iter().enumerate() {
        if let Some(folder) = std::env::var_os("SAVE_SEEDS").map(|all| std::path::Path::new(&all).join(name)) {
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join(format!("sample-{place}")), as_input(sample())).unwrap();
        }
    }
}

proptest! {
    #![proptest_config(scene::seeded(5000))]

    /// Sound conversations with some bytes changed reach deeper than random bytes do.
    #[test]
    fn no_bytes_upset_a_parser(
        which in 0..SAMPLES.len(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..12),
        noise in prop::collection::vec(any::<u8>(), 0..200),
    ) {
        let (protocol, sample) = SAMPLES[which];
        let mut input = as_input(sample());
        for (place, byte) in changes {
            *place.get_mut(&mut input) = byte;
        }
        arbitrary::play(protocol, &[&input[..], &noise].concat());
        arbitrary::play_http1(&[&b"POST /"[..], &noise].concat());
    }
}
