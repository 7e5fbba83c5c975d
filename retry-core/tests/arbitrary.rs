//! Plays any bytes to a parser, as pieces with any flags. The property tests and the fuzz targets share this.

use retry_core::model::{Caller, Event, QueueEvent};
use retry_core::protocols::{
    Content, Definition, End, Fingerprinter, HeldReplies, Listener, Origin, Side, Tapped, Turn, http1,
};
use retry_core::{Address, Attempt, Failure, Pauses, Pid, Request, Span, Target, Tid, Time};

const MOST_BYTES_PER_CONNECTION: usize = 2 << 20;

pub fn origin(at: Time, is_first: bool) -> Origin {
    let target = Target { address: Address::Peer(([127, 0, 0, 1], 80).into()), scope: None };
    Origin {
        pid: Pid(1),
        tid: Tid(1),
        target,
        start: at,
        at,
        pauses: Pauses::default(),
        descriptors: Default::default(),
        site: Default::default(),
        is_first,
    }
}

pub fn named(protocol: &str) -> &'static Definition {
    Definition::ALL.iter().find(|it| it.name == protocol).unwrap()
}

fn fingerprinter() -> Fingerprinter {
    Fingerprinter::new([1; 16]).dated(std::time::SystemTime::UNIX_EPOCH)
}

fn check(request: &Request) {
    let operation = &request.operation;
    assert!(operation.len() < 400 && !operation.contains(|it: char| it.is_control() || it == '?'), "{operation:?}");
}

/// The input is a row of pieces: a byte of flags, a length, and that many bytes.
pub fn play(protocol: &str, mut input: &[u8]) {
    let protocol = named(protocol);
    let (mut listener, mut out) = (Listener::new(fingerprinter()), Vec::new());
    let (mut sequences, mut now) = ([0_u16; 2], Time(0));
    while let [flags, len, rest @ ..] = input {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min((*len).into()));
        let has = |bit: u8| flags >> bit & 1 != 0;
        let side = if has(0) { Side::Peer } else { Side::Client };
        let content = if *flags >= 0xf0 {
            let cause = [None, Some(Failure::Timeout), Some(Failure::Closed)][usize::from(len % 3)];
            Content::End(End { cause, is_last: has(0), was_quiet: has(1), is_heard: has(2), is_turned_away: has(3) })
        } else {
            sequences[side as usize] = sequences[side as usize].wrapping_add(1 + u16::from(*flags >= 0xe8));
            let turn = Turn { answered: has(4).into(), is_incomplete: has(1), is_unbroken: has(5) };
            Content::Bytes { side, bytes, is_cut: has(1), is_aligned: true, turn: (has(2) && !has(0)).then_some(turn) }
        };
        now = now + Span::millis(if has(6) { 700 } else { 1 });
        listener.read(
            &Tapped { connection: 1, protocol, origin: origin(now, has(3)), sequences, is_joined: false, content },
            Caller::default(),
            &mut out,
        );
        assert!(listener.flush(now, &mut out) <= now && listener.weight() < MOST_BYTES_PER_CONNECTION);
    }
    for event in out {
        if let Event::Queue(QueueEvent::Delivered(delivery)) = &event {
            assert!(delivery.queue.len() < 400 && delivery.queue.bytes().all(|byte| byte.is_ascii_graphic()));
        }
        if let Some(attempt) = event.attempt() {
            assert!(attempt.start <= attempt.end && attempt.failure.is_none_or(|it| it.to_string().is_ascii()));
            attempt.request.iter().for_each(check);
        }
    }
}

pub fn play_http1(input: &[u8]) {
    http1::request(input, None, &Fingerprinter::new([1; 16])).iter().for_each(check);
    http1::operation(input);
    let served = Attempt::bare(Pid(1), origin(Time(0), true).target, Time(0), None);
    let (ranges, today) = ([b"POST / HTTP/1.1\r\n\r\n\"jsonrpc\"", input], std::time::SystemTime::UNIX_EPOCH);
    let mut replies = HeldReplies::default();
    replies.take(served, &mut Caller::default(), ranges, today, &mut Vec::new());
    replies.flush(Time(u64::MAX), today, &mut Vec::new());
    http1::describe(input, Some(Failure::Timeout), &fingerprinter(), &mut Caller::default());
    http1::retry_after(input, std::time::SystemTime::UNIX_EPOCH);
}
