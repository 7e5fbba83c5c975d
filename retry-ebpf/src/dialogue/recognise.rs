//! Tells a protocol from the first 16 bytes of a segment and the segment's length, whatever the port.

use super::{Dialogue, HEAD};
use crate::wire::dialect;

const HTTP2_PREFACE: u32 = 24;

#[inline(always)]
pub(crate) fn starts_with<const LEN: usize>(head: &[u8; HEAD], prefix: &[u8; LEN]) -> bool {
    let (mut wanted, mut mask) = ([0; HEAD], [0; HEAD]);
    wanted[..LEN].copy_from_slice(prefix);
    mask[..LEN].fill(0xff);
    let half = |bytes: &[u8; HEAD], which: usize| u64::from_le_bytes(bytes.as_chunks().0[which]);
    half(head, 0) & half(&mask, 0) == half(&wanted, 0) && half(head, 1) & half(&mask, 1) == half(&wanted, 1)
}

#[inline(always)]
fn big_endian(bytes: [u8; 4]) -> u32 {
    u32::from_be_bytes(bytes)
}

/// The length of the first line, or zero if it goes on.
#[inline(always)]
pub fn line_len(head: &[u8; HEAD]) -> u32 {
    const ONES: u64 = u64::MAX / 255;
    let within = |word: u64| {
        let word = word ^ (ONES * u64::from(b'\n'));
        let found = word.wrapping_sub(ONES) & !word & (ONES << 7);
        // One bit for each byte up to the first that was found, added up.
        (((found.wrapping_sub(1) ^ found) & ONES).wrapping_mul(ONES) >> 56) as u32 * u32::from(found != 0)
    };
    let (words, _) = head.as_chunks();
    match (within(u64::from_le_bytes(words[0])), within(u64::from_le_bytes(words[1]))) {
        (0, 0) => 0,
        (0, second) => 8 + second,
        (first, _) => first,
    }
}

/// A method, a space and the start of a target. Inline commands of other protocols have no slash there.
#[inline(always)]
pub fn is_http_request(head: &[u8; HEAD]) -> bool {
    let (words, _) = head.as_chunks();
    starts_http_request(u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1])) != 0
}

/// It is global in the probes, so that the verifier checks it only once.
#[cfg_attr(target_arch = "bpf", unsafe(no_mangle))]
#[inline(never)]
extern "C" fn starts_http_request(mut low: u64, mut high: u64) -> u32 {
    const CONNECT: u64 = u64::from_le_bytes(*b"CONNECT ");
    if low == CONNECT {
        // NATS greets with the same word.
        return (high as u8 != b'{').into();
    }
    for len in 0..HEAD {
        let [byte, target @ ..] = (low as u32).to_le_bytes();
        match (byte, target) {
            (b'A'..=b'Z' | b'-', _) => (low, high) = (low >> 8 | high << 56, high >> 8),
            (b' ', [b'/', ..] | [b'*', b' ', _] | [b'h', b't', b't']) => return (len >= 3).into(),
            // The longest methods leave no room for a target.
            _ => return (byte == b' ' && len >= HEAD - 3).into(),
        }
    }
    1
}

/// The status in `HTTP/1.x NNN`, or zero.
#[inline(always)]
pub fn http_status(head: &[u8; HEAD]) -> u16 {
    match *head {
        [.., b' ', a @ b'1'..=b'5', b @ b'0'..=b'9', c @ b'0'..=b'9', _, _, _, _] if starts_with(head, b"HTTP/1.") => {
            u16::from(a - b'0') * 100 + u16::from(b - b'0') * 10 + u16::from(c - b'0')
        }
        _ => 0,
    }
}

/// One question for a recursive resolver, and nothing else but EDNS. Multicast DNS asks for no recursion.
#[inline(always)]
pub fn is_dns_query(header: &[u8]) -> bool {
    matches!(header, [_, _, 0x01, 0 | 0x10 | 0x20 | 0x30, 0, 1, 0, 0, 0, 0, 0, 0 | 1, 0..=63, ..])
}

/// What the client's bytes begin. `is_first` says that they are the connection's first, and `may_join` that its start
/// was not seen.
#[inline(never)]
pub fn from_client(dialogue: &mut Dialogue, head: &[u8; HEAD], len: u32, is_first: bool, may_join: bool) {
    let word = big_endian([head[0], head[1], head[2], head[3]]);
    let after_type = big_endian([head[1], head[2], head[3], head[4]]);
    dialogue.dialect = match *head {
        [22, 3, 0..=4, _, _, 1, 0, _, _, 3, ..] => return dialogue.dialect = dialect::TLS,
        _ if !is_first && !may_join => return,
        [b'*', b'1'..=b'9', b'\r', b'\n', b'$', ..]
        | [b'*', b'1'..=b'9', b'0'..=b'9', b'\r', b'\n', b'$', ..]
        | [b'*', b'1'..=b'9', b'0'..=b'9', b'0'..=b'9', b'\r', b'\n', b'$', ..] => dialect::REDIS,
        // A start-up message, or a request for TLS or GSSAPI.
        [0, 0, _, _, 0, 3, 0, 0..=9, b'_'..=b'z' | b'A'..=b'Z', ..] if word == len => dialect::POSTGRES,
        [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f | 0x30, ..] => dialect::POSTGRES,
        // A request to cancel a query is answered by a close.
        [0, 0, 0, 16, 0x04, 0xd2, 0x16, 0x2e, ..] => dialect::OVER,
        _ if starts_with(head, b"PRI * HTTP/2.0\r\n") => {
            dialogue.cursors[0].left = HTTP2_PREFACE;
            dialect::HTTP2
        }
        _ if is_dns_query(&head[2..]) && (17..=len).contains(&((word >> 16) + 2)) => dialect::DNS,
        _ if is_first => return,
        [b'Q', 0, 0, ..] if after_type + 1 == len => dialect::POSTGRES,
        [b'P' | b'B', 0, 0, ..] if after_type + 6 <= len && after_type >= 8 => dialect::POSTGRES,
        // A query, a statement to prepare or to run, or a ping.
        [_, _, _, 0, 0x03 | 0x0e | 0x16 | 0x17, ..] if word.swap_bytes() + 4 == len => dialect::MYSQL,
        // Whole headers on a client's stream.
        [0, _, _, 1, 4 | 5 | 0x24 | 0x25, 0..=127, _, _, last, ..] if last % 2 == 1 && (word >> 8) + 9 <= len => {
            dialect::HTTP2
        }
        [23, 3, 3, high, low, ..] if big_endian([0, 0, high, low]) + 5 <= len => {
            dialogue.records.join();
            dialect::TLS
        }
        _ => return,
    };
    dialogue.is_joined = !is_first;
}

/// What the peer's bytes begin, if they are the connection's first.
#[inline(never)]
pub fn from_peer(dialogue: &mut Dialogue, head: &[u8; HEAD], len: u32) {
    let is_one_packet = u32::from_le_bytes([head[0], head[1], head[2], head[3]]).wrapping_add(4) == len;
    match *head {
        // A greeting with its version, or an error from 1000 up in its place.
        [_, _, 0, 0, 10, b'1'..=b'9', ..] | [_, _, 0, 0, 0xff, _, 0x03..=0x27, ..] if is_one_packet => {
            dialogue.expect_mysql_login()
        }
        // Some servers send their settings before they are spoken to.
        [0, 0, settings, 4, 0, 0, 0, 0, 0, ..] if settings % 6 == 0 && u32::from(settings) + 9 <= len => {
            dialogue.expect_http2_preface()
        }
        _ if starts_with(head, b"-ERR max number ") || starts_with(head, b"-DENIED Redis") => {
            dialogue.dialect = dialect::REDIS
        }
        _ => {}
    }
}

impl Dialogue {
    /// Takes the connection for HTTP/2, whose preface the client has still to send.
    #[inline(always)]
    pub fn expect_http2_preface(&mut self) {
        (self.dialect, self.is_tapped, self.cursors[0].left) = (dialect::HTTP2, true, HTTP2_PREFACE);
    }

    /// Takes the connection for MySQL, with its login as an open request that is no attempt of its own.
    #[inline(always)]
    pub fn expect_mysql_login(&mut self) {
        (self.dialect, self.asked, self.greetings) = (dialect::MYSQL, 1, 1);
        (self.is_logging_in, self.is_negotiating) = (true, true);
    }
}
