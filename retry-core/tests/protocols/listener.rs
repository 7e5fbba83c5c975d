//! What holds across connections: which successes are told one by one, what is kept back, and the bounds.

use retry_core::protocols::Origin;
use retry_core::{Address, Attempt, Pid, Target};

use super::redis::commands;
use super::*;
use crate::scene::{millis, peer};

fn listener() -> Listener {
    Listener::new(Fingerprinter::new([1; 16]))
}

/// The first from its side.
pub(super) fn piece(connection: u64, protocol: Protocol, at: Time, side: Side, bytes: &[u8]) -> Piece<'_> {
    let turn = (side == Client).then(Turn::default);
    let content = Content::Bytes { side, bytes, is_cut: false, is_aligned: true, turn };
    let (origin, sequences) = (arbitrary::origin(at, true), [1, u16::from(side == Peer)]);
    Piece { connection, protocol, origin, sequences, is_joined: false, content }
}

fn bytes(step: &Step) -> &[u8] {
    if let Step::Say(_, bytes) = step { bytes } else { panic!() }
}

/// Has a command answered on a new connection, and gives what is told of it at once.
fn exchange(listener: &mut Listener, origin: Origin, command: &str, reply: &str) -> Vec<Observation> {
    let (mut out, command) = (Vec::new(), commands(&[command]));
    for (side, bytes) in [(Client, bytes(&command)), (Peer, reply.as_bytes())] {
        listener.take(
            &Piece { origin: origin.clone(), ..piece(origin.at.0, Protocol::Redis, origin.at, side, bytes) },
            &mut out,
        );
    }
    out
}

#[test]
fn a_refusal_pays_for_its_retry_its_failover_or_its_replica() {
    let replica = Target { address: Address::Peer(([127, 0, 0, 2], 80).into()), scope: None };
    let told = |successes: &[(u32, &Target, u64, bool)]| {
        let mut listener = listener();
        listener.note(&Attempt::bare(Pid(1), peer(80), millis(1000), scene::REFUSED));
        listener.note(&Attempt::bare(Pid(1), peer(82), millis(1000), None));
        let one = |&(pid, target, after, is_first): &(u32, &Target, u64, bool)| {
            let origin =
                Origin { pid: Pid(pid), target: target.clone(), ..arbitrary::origin(millis(1000 + after), is_first) };
            exchange(&mut listener, origin, "GET a", "_\r\n").len()
        };
        successes.iter().map(one).collect::<Vec<_>>()
    };
    let (same, other) = (&peer(80), &peer(81));
    assert_eq!(told(&[(1, same, 1, false), (1, same, 2, true), (1, same, 3, true), (2, same, 4, true)]), [0, 1, 0, 0]);
    assert_eq!(
        told(&[(2, same, 1, false), (2, same, 2, true), (1, same, 3, true)]),
        [0, 1, 1],
        "a shell loop's next run"
    );
    assert_eq!(
        [
            told(&[(1, other, 49, false), (1, other, 48, false)]),
            told(&[(1, other, 50, true), (1, &peer(82), 51, true)])
        ],
        [[1, 0], [0, 0]]
    );
    assert_eq!(told(&[(1, &replica, 500, false), (1, &replica, 501, true), (1, &replica, 502, true)]), [0, 1, 0]);
    assert_eq!(told(&[(1, &replica, 1, true), (1, &replica, 2, true)]), [1, 0], "both at once");
}

#[test]
fn a_failed_request_pays_for_one_success_whatever_else_is_owed() {
    let (mut listener, origin) = (listener(), |at, is_first| arbitrary::origin(millis(at), is_first));
    exchange(&mut listener, origin(1, false), "GET a", "-OOM\r\n");
    listener.note(&Attempt::bare(Pid(1), peer(80), millis(2), Some(Failure::Timeout)));
    assert_eq!([3, 4, 5, 6].map(|at| exchange(&mut listener, origin(at, true), "GET a", "_\r\n").len()), [1, 1, 1, 0]);
    exchange(&mut listener, origin(7, false), "GET a", "-OOM\r\n");
    assert_eq!([8, 9].map(|at| exchange(&mut listener, origin(at, false), "GET a", "_\r\n").len()), [1, 0]);
}

#[test]
fn the_oldest_debts_make_room() {
    let mut listener = listener();
    (0..20_000).for_each(|n| listener.note(&Attempt::bare(Pid(1), peer(n), Time(n.into()), scene::REFUSED)));
    let told = [0, 19_999].map(|port| {
        exchange(
            &mut listener,
            Origin { target: peer(port), pid: Pid(2), ..arbitrary::origin(millis(port.into()), true) },
            "GET a",
            "_\r\n",
        )
        .len()
    });
    assert_eq!(told, [0, 1]);
}

#[test]
fn successes_are_added_up_with_a_bit_for_each_request() {
    let (mut listener, mut out) = (listener(), Vec::new());
    for (at, command) in [(1, "GET a"), (2, "GET b"), (3, "GET a")] {
        assert_eq!(exchange(&mut listener, arbitrary::origin(millis(at), false), command, "_\r\n"), []);
    }
    listener.tick(millis(4), &mut out);
    assert!(
        matches!(&out[..], [Observation::Served(it)] if (it.count, it.lines.count_ones(), it.first, it.last) == (3, 2, millis(1), millis(3)))
    );
}

#[test]
fn a_refused_login_holds_time_back_until_it_is_told() {
    let (mut listener, mut out) = (listener(), Vec::new());
    exchange(&mut listener, arbitrary::origin(millis(1000), true), "AUTH a", "-WRONGPASS\r\n");
    assert_eq!(
        [1249, 1250].map(|at| (listener.tick(millis(at), &mut out), out.len())),
        [(millis(1000), 0), (millis(1250), 1)]
    );
    let weights = [3_600_999, 3_601_000].map(|at| (listener.tick(millis(at), &mut out), listener.weight() > 0).1);
    assert_eq!(weights, [true, false], "an idle connection is forgotten");
}

#[test]
fn a_connections_weight_follows_what_it_holds() {
    let weight = |protocol, bytes: &[u8]| {
        let mut listener = listener();
        listener.take(&piece(1, protocol, Time(0), Client, bytes), &mut Vec::new());
        listener.weight()
    };
    let prepared = |one: fn(u32) -> Vec<u8>| (0..400).flat_map(one).collect::<Vec<_>>();
    let frame = |flags| [&[0, 0x27, 0x10, 1, flags, 0, 0, 0, 1][..], &[0x83; 10_000]].concat();
    let cases = [
        (Protocol::Redis, [&b"*1\r\n$99999\r\n"[..], &[0; 10_000]].concat()),
        (Protocol::Redis, bytes(&commands(&["GET a"; 50])).to_vec()),
        (Protocol::Postgres, prepared(|n| format!("P\0\0\0\x09{n:03}\0\0").into())),
        (Protocol::Http2, frame(0)),
        (Protocol::Http2, frame(4)),
    ];
    for (protocol, bytes) in cases {
        let (empty, full) = (weight(protocol, b""), weight(protocol, &bytes));
        assert!(
            (200..3000).contains(&empty) && (10_000..50_000).contains(&(full - empty)),
            "{protocol:?} {empty} {full}"
        );
    }
}

#[test]
fn connections_that_never_end_stay_within_a_bound_and_the_latest_are_kept() {
    for (count, len) in [(12_000, 0), (6000, 10_000)] {
        let (mut listener, mut out) = (listener(), Vec::new());
        let start = [&b"*1\r\n$1\r\nA\r\n*1\r\n$99999\r\n"[..], &vec![0; len]].concat();
        (0..count).for_each(|id| listener.take(&piece(id, Protocol::Redis, Time(id), Client, &start), &mut out));
        assert!(listener.weight() < 40 << 20, "{}", listener.weight());
        let kept = [0, count * 3 / 4].map(|id| {
            let told = &mut Vec::new();
            listener.take(&piece(id, Protocol::Redis, Time(count), Peer, b"-OOM\r\n"), told);
            told.len()
        });
        assert_eq!(kept, [0, 1]);
    }
}
