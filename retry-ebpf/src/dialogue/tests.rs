use super::*;
use crate::wire::dialect;

/// A connection as the probes follow it, with what they would send.
struct Wire {
    dialogue: Dialogue,
    tape: Tape,
    served: u32,
    marks: u32,
    is_wanted: bool,
}

#[derive(Default)]
struct Tape {
    segment: Vec<u8>,
    held: Vec<u8>,
    sent: [Vec<u8>; 2],
    answered_before_tap: u32,
}

impl Courier for Tape {
    fn read(&mut self, at: u32, into: &mut [u8; HEAD], len: u32) {
        into[..len as usize].copy_from_slice(&self.segment[at as usize..][..len as usize]);
    }

    fn forward(&mut self, dialogue: &mut Dialogue, side: Side) {
        let cursor = &dialogue.cursors[side as usize];
        assert!(cursor.range_len as usize <= PIECE_ROOM);
        self.sent[side as usize].extend(&self.segment[cursor.range_from as usize..][..cursor.range_len as usize]);
    }

    fn forward_head(&mut self, dialogue: &mut Dialogue, side: Side, len: u32) {
        self.sent[side as usize].extend(&dialogue.cursors[side as usize].head[..len as usize]);
    }

    fn catch_up(&mut self, dialogue: &mut Dialogue) {
        self.sent[0].extend(&self.held);
        self.answered_before_tap = dialogue.answered_in_turn();
    }
}

impl Wire {
    fn new(dialect: u8) -> Self {
        Self {
            dialogue: Dialogue { dialect, ..Dialogue::NONE },
            tape: Tape::default(),
            served: 0,
            marks: 0,
            is_wanted: false,
        }
    }

    fn pass(&mut self, side: Side, segment: &[u8]) {
        if side == Side::Client && self.dialogue.is_between_turns() {
            self.dialogue.begin_turn(self.is_wanted);
            self.tape.held.clear();
        }
        self.tape.held.extend(segment.iter().filter(|_| side == Side::Client));
        self.tape.segment = segment.to_vec();
        self.dialogue.begin_segment(side, segment.len() as u32);
        let step = if side == Side::Peer { Dialogue::step::<true> } else { Dialogue::step::<false> };
        let steps = (0..=segment.len()).take_while(|_| step(&mut self.dialogue, &mut self.tape)).count();
        assert!(steps < segment.len(), "each step must pass a byte");
        self.marks |= self.dialogue.marks(side);
        self.served += std::mem::take(&mut self.dialogue.served);
    }
}

/// Plays a request and its reply, each split at every offset, and checks what is counted and what is sent.
#[track_caller]
fn check(dialect: u8, [request, reply]: [&[u8]; 2], served: u32, sent_of_reply: &[u8]) {
    for (request_cut, reply_cut) in (0..request.len()).map(|cut| (cut, 0)).chain((0..reply.len()).map(|cut| (0, cut))) {
        let mut wire = Wire::new(dialect);
        for (side, bytes, cut) in [(Side::Client, request, request_cut), (Side::Peer, reply, reply_cut)] {
            [&bytes[..cut], &bytes[cut..]]
                .iter()
                .filter(|part| !part.is_empty())
                .for_each(|part| wire.pass(side, part));
        }
        let context = format!("cut at {request_cut} and {reply_cut}");
        assert_eq!(wire.tape.sent[1].escape_ascii().to_string(), sent_of_reply.escape_ascii().to_string(), "{context}");
        assert_eq!(wire.tape.sent[0], if sent_of_reply.is_empty() { &[] } else { request }, "{context}");
        assert_eq!(
            (wire.served, wire.marks & mark::LOST, wire.dialogue.is_between_turns()),
            (served, 0, true),
            "{context}"
        );
    }
}

const GET: &[u8] = b"*2\r\n$3\r\nGET\r\n$1\r\na\r\n";

#[test]
fn healthy_redis_is_counted_and_not_sent() {
    let replies = b"$8\r\n-ERR x\r\n\r\n*3\r\n-ERR within\r\n%1\r\n+a status that is longer than a head\r\n:1\r\n$-1\r\n>2\r\n+push\r\n_\r\n*-1\r\n";
    check(dialect::REDIS, [&GET.repeat(3), replies], 3, b"");
}

#[test]
fn a_redis_error_taps_its_turn_from_the_start() {
    let tail = b"-LOADING the data set is being read\r\n:1\r\n";
    check(dialect::REDIS, [&GET.repeat(3), &[b"+OK\r\n", &tail[..]].concat()], 1, tail);
}

#[test]
fn a_greeting_is_not_counted_and_an_old_servers_error_to_it_is_plainly_fine() {
    let request = [b"*2\r\n$5\r\nhello\r\n$1\r\n3\r\n*2\r\n$6\r\nCLIENT\r\n$7\r\nSETINFO\r\n", GET].concat();
    check(dialect::REDIS, [&request, b"%0\r\n-ERR unknown subcommand\r\n_\r\n"], 1, b"");
}

#[test]
fn a_jobs_long_field_is_left_out_so_that_the_next_is_seen() {
    let job = |trace: &str| format!("*4\r\n$5\r\ntrace\r\n${}\r\n{trace}\r\n$3\r\natm\r\n$1\r\n7\r\n", trace.len());
    let reply = job(&"x".repeat(5000));
    for cut in 1..reply.len() {
        let mut wire = Wire::new(dialect::REDIS);
        wire.dialogue.is_worker = true;
        wire.pass(Side::Client, GET);
        [&reply[..cut], &reply[cut..]].iter().for_each(|part| wire.pass(Side::Peer, part.as_bytes()));
        assert_eq!(String::from_utf8_lossy(&wire.tape.sent[1]), job(""), "cut at {cut}");
    }
}

fn postgres(messages: &[(u8, &[u8])]) -> Vec<u8> {
    messages
        .iter()
        .flat_map(|(kind, body)| [&[*kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat())
        .collect()
}

#[test]
fn a_postgres_error_is_found_amid_rows() {
    let request = postgres(&[(b'P', b"\0select 1\0\0\0"), (b'B', b"\0\0\0\0"), (b'E', b"\0"), (b'S', b"")]);
    let rows = postgres(&[(b'1', b""), (b'T', b"columns"), (b'D', b"E\0\0\0\x04 is no error here")]);
    check(dialect::POSTGRES, [&request, &[&rows[..], &postgres(&[(b'Z', b"I")])].concat()], 1, b"");
    let tail = postgres(&[(b'E', b"SERROR\0C40001\0\0"), (b'Z', b"I")]);
    check(dialect::POSTGRES, [&request, &[rows, tail.clone()].concat()], 0, &tail);
}

#[test]
fn a_mysql_error_is_found_amid_rows() {
    let packets = |bodies: &[&[u8]]| -> Vec<u8> {
        bodies.iter().flat_map(|body| [&[body.len() as u8, 0, 0, 1], *body].concat()).collect()
    };
    let (request, end, error) = (b"\x09\0\0\0\x03select 1", b"\xfe\0\0\x02\0", b"\xff\xbd\x04#40001");
    check(dialect::MYSQL, [request, &packets(&[b"\x01", b"\x03def", end, b"\0a binary row", end])], 1, b"");
    check(dialect::MYSQL, [request, &packets(&[b"\x01", b"\x03def", end, b"\0row", error])], 0, &packets(&[error]));
}

#[test]
fn of_http2_only_headers_and_each_requests_first_data_are_sent() {
    let frame = |kind: u8, body: &[u8]| [&[0, 0, body.len() as u8, kind, 0, 0, 0, 0, 1], body].concat();
    let (headers, data, update) = (frame(1, &[7; 40]), frame(0, &[8; 30]), frame(8, &[0; 4]));
    let stream = [&headers[..], &update, &data, &data, &headers].concat();
    for cut in 1..stream.len() {
        let mut wire = Wire::new(dialect::HTTP2);
        for side in [Side::Client, Side::Peer] {
            [&stream[..cut], &stream[cut..]].iter().for_each(|part| wire.pass(side, part));
        }
        assert_eq!(wire.tape.sent, [[&headers[..], &data, &headers].concat(), headers.repeat(2)], "cut at {cut}");
    }
}

#[test]
fn of_a_broker_only_what_tells_of_a_failure_is_sent_and_no_password() {
    let check = |name, client: &[u8], sent: &[u8]| {
        for cut in 1..client.len() {
            let mut wire = Wire::new(dialects::ALL.iter().find(|it| it.1 == name).unwrap().0);
            [&client[..cut], &client[cut..]].iter().for_each(|part| wire.pass(Side::Client, part));
            let sent_here = &wire.tape.sent[0];
            assert!(!sent_here.windows(6).any(|it| it == b"secret"), "{name} cut at {cut}");
            assert!(sent_here.ends_with(sent) && wire.marks & mark::LOST == 0, "{name} cut at {cut}");
        }
    };
    let padded = |start: &[u8], end: &[u8]| [start, &[0; 2 * HEAD], b"secret", end].concat();
    let publish = b"\x32\x06\0\x01t\0\x01x";
    let unacknowledged = [&b"\x30\x80\x01"[..], &[7; 128]].concat();
    check("mqtt", &[&padded(b"\x10\x26", b"")[..], publish, &unacknowledged].concat(), publish);
    let ack = b"\x01\0\x01\0\0\0\x04\0\x3c\0\x50\xce";
    let heartbeat = b"\x08\0\0\0\0\0\0\xce";
    check("amqp", &[&padded(b"\x01\0\0\0\0\0\x2a\0\x0a\0\x0b", b"\xce")[..], ack, heartbeat].concat(), ack);
    let metadata = b"\0\0\0\x0e\0\x03\0\0\0\0\0\x01\0\x04kafk";
    check("kafka", &[&padded(b"\0\0\0\x28\0\x24", b"")[..], metadata].concat(), metadata);
}

#[test]
fn a_redis_connection_is_tapped_once_it_takes_a_job() {
    let is_wanted = |command: &[u8]| {
        let mut wire = Wire::new(dialect::REDIS);
        wire.pass(Side::Client, command);
        wire.marks & mark::WANTED != 0
    };
    assert!(is_wanted(b"*3\r\n$5\r\nBLPOP\r\n$13\r\nrq:queue:mail\r\n$1\r\n5\r\n"));
    assert!(!is_wanted(b"*3\r\n$5\r\nRPUSH\r\n$13\r\nrq:queue:mail\r\n$1\r\n5\r\n"));
    assert!(!is_wanted(b"*3\r\n$5\r\nBRPOP\r\n$13\r\nother:list:12\r\n$1\r\n5\r\n"));
}

#[test]
fn a_tap_closes_on_a_pipeline_that_never_pauses() {
    let mut wire = Wire::new(dialect::REDIS);
    wire.pass(Side::Client, &GET.repeat(1001));
    wire.pass(Side::Peer, &[&b":1\r\n"[..], b"-OOM\r\n", &b":1\r\n".repeat(999)].concat());
    let sent = wire.tape.sent[1].iter().filter(|&&byte| byte == b'\n').count() as u32;
    assert_eq!((wire.tape.answered_before_tap, sent, sent + wire.served), (1, PATIENCE - 1, 1001));
}

#[test]
fn any_bytes_are_walked_to_their_end() {
    let mut state = 1;
    let mut next = move || {
        state = crate::hash::mix(state, 1);
        state >> 20
    };
    let alphabet = b"\0\0\0\x01\x03\x04\x17\xff\xfe*$-|%19\r\nEZQS";
    for round in 0..20_000 {
        let mut wire =
            Wire { is_wanted: round % 2 == 0, ..Wire::new(dialects::ALL[round / 2 % dialects::ALL.len()].0) };
        while wire.marks & (mark::LOST | mark::SECURED | mark::OVER) == 0 && next() % 8 > 0 {
            let segment: Vec<_> = (0..=next() % 40).map(|_| alphabet[next() as usize % alphabet.len()]).collect();
            wire.pass(if next() % 2 == 0 { Side::Client } else { Side::Peer }, &segment);
        }
    }
}

#[test]
fn protocols_are_told_by_their_content() {
    let told = |bytes: &[u8], is_first: bool| {
        let (mut dialogue, mut head) = (Dialogue::NONE, [0; HEAD]);
        head.iter_mut().zip(bytes).for_each(|(place, byte)| *place = *byte);
        recognise::from_client(&mut dialogue, &head, bytes.len() as u32, is_first, !is_first);
        dialogue.dialect
    };
    let query = postgres(&[(b'Q', b"select 1\0")]);
    assert_eq!(told(GET, true), dialect::REDIS);
    assert_eq!(told(b"\0\0\0\x12\0\x03\0\0user\0app\0\0", true), dialect::POSTGRES);
    assert_eq!(told(b"\0\x13ab\x01\0\0\x01\0\0\0\0\0\0\x01a\0\0\x01\0\x01", true), dialect::DNS);
    assert_eq!([told(&query, true), told(&query, false)], [dialect::NONE, dialect::POSTGRES]);
    assert_eq!(told(b"\x09\0\0\0\x03select 1", false), dialect::MYSQL);
    let named = |name| dialects::ALL.iter().find(|it| it.1 == name).unwrap().0;
    assert_eq!(told(b"AMQP\0\0\x09\x01", true), named("amqp"));
    assert_eq!(told(b"\x08\0\0\0\0\0\0\xce", false), named("amqp"));
    assert_eq!(told(b"\x10\x90\x01\0\x04MQTT", true), named("mqtt"));
    assert_eq!(told(b"\x20\0\0\0\x07\0\0\0\0\0\0\0\xdd\x07\0\0", false), named("mongodb"));
    assert_eq!(told(b"\0\0\0\x0e\0\x03\0\0\0\0\0\x01\0\x04kafk", true), named("kafka"));
    // The last two are AMQP 1.0 and ZooKeeper.
    for other in
        [&b"SSH-2.0-OpenSSH\r\n"[..], b"get key\r\n", b"AMQP\0\x01\0\0", b"\0\0\0\x0e\0\0\0\x03\0\0\0\x04\0\0\0\x01/\0"]
    {
        assert_eq!([told(other, true), told(other, false)], [dialect::NONE; 2], "{}", other.escape_ascii());
    }
}

#[test]
fn any_method_starts_http_but_the_preface_of_http2_does_not() {
    let heads = [b"PURGE /a HTTP/1.", b"OPTIONS * HTTP/1", b"PRI * HTTP/2.0\r\n", b"CONNECT {\"name\":"];
    assert_eq!(heads.map(recognise::is_http_request), [true, true, false, false]);
}
