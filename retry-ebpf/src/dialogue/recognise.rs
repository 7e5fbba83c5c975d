//! Tells a protocol from the first 16 bytes of a segment and the segment's length, whatever the port.

use super::dialects::Opening;
use super::{Dialogue, HEAD};
use crate::wire::dialect;

#[inline(always)]
pub(crate) fn starts_with<const LEN: usize>(head: &[u8; HEAD], prefix: &[u8; LEN]) -> bool {
    let (mut wanted, mut mask) = ([0; HEAD], [0; HEAD]);
    wanted[..LEN].copy_from_slice(prefix);
    mask[..LEN].fill(0xff);
    let half = |bytes: &[u8; HEAD], which: usize| u64::from_le_bytes(bytes.as_chunks().0[which]);
    half(head, 0) & half(&mask, 0) == half(&wanted, 0) && half(head, 1) & half(&mask, 1) == half(&wanted, 1)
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
    const HTTP2_PREFACE: u64 = u64::from_le_bytes(*b"PRI * HT");
    if low == HTTP2_PREFACE {
        return 0;
    }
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
    // A ClientHello may come at any point, after a protocol's own request for TLS.
    if matches!(head, [22, 3, 0..=4, _, _, 1, 0, _, _, 3, ..]) {
        dialogue.dialect = dialect::TLS;
    } else if (is_first || may_join) && dialogue.hear_client(&Opening { head, len, is_first }) {
        dialogue.is_joined = !is_first;
    }
}

/// What the peer's bytes begin, if they are the connection's first.
#[inline(never)]
pub fn from_peer(dialogue: &mut Dialogue, head: &[u8; HEAD], len: u32) {
    dialogue.hear_peer(&Opening { head, len, is_first: true });
}
