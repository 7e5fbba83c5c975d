//! What a client says to a proxy before it speaks to its origin: SOCKS 4 and 5 (RFC 1928, RFC 1929), and the header of
//! HAProxy's PROXY protocol. All of it is part of the connection's first attempt.

use crate::dialogue::HEAD;
use crate::dialogue::recognise::starts_with;
use crate::errno::*;

/// How far a SOCKS handshake has come.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
#[repr(u8)]
pub enum Socks {
    /// None is under way.
    None = 0,
    /// A request of version 4 is out.
    Four,
    /// The client has offered its ways to log in.
    Offered,
    /// The proxy has chosen one.
    Chosen,
}

/// What a proxy's segment means.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Reply {
    /// The handshake goes on.
    Step,
    /// The origin is connected, and speaks after this many bytes.
    Granted(u32),
    /// The proxy refuses, for the reason that this error number stands for.
    Refused(u16),
    /// It is not SOCKS after all.
    Other,
}

impl Socks {
    /// What a connection's first segment begins.
    #[inline(always)]
    pub fn offered(head: &[u8; HEAD], len: u32) -> Self {
        match *head {
            [5, methods @ 1..=255, ..] if len == 2 + u32::from(methods) => Self::Offered,
            [4, 1, ..] if len >= 9 => Self::Four,
            _ => Self::None,
        }
    }

    /// Takes the proxy's next segment.
    #[inline(always)]
    pub fn replied(&mut self, head: &[u8; HEAD], len: u32) -> Reply {
        let reply = match (*self, *head) {
            (Self::Four, [0, 0x5a, ..]) if len >= 8 => Reply::Granted(8),
            (Self::Four, [0, 0x5b, ..]) if len == 8 => Reply::Refused(ECONNREFUSED),
            (Self::Four, [0, 0x5c | 0x5d, ..]) if len == 8 => Reply::Refused(EACCES),
            (Self::Offered, [5, 0xff, ..]) if len == 2 => Reply::Refused(EACCES),
            (Self::Offered, [5, ..]) | (Self::Chosen, [1, 0, ..]) if len == 2 => Reply::Step,
            (Self::Chosen, [1, ..]) if len == 2 => Reply::Refused(EACCES),
            (Self::Chosen, [5, 0, 0, 1, ..]) => Reply::Granted(10),
            (Self::Chosen, [5, 0, 0, 3, name, ..]) => Reply::Granted(7 + u32::from(name)),
            (Self::Chosen, [5, 0, 0, 4, ..]) => Reply::Granted(22),
            (Self::Chosen, [5, code @ 1..=8, 0, ..]) => Reply::Refused(match code {
                2 => EACCES,
                3 => ENETUNREACH,
                4 => EHOSTUNREACH,
                6 => ETIMEDOUT,
                _ => ECONNREFUSED,
            }),
            _ => Reply::Other,
        };
        *self = if reply == Reply::Step { Self::Chosen } else { Self::None };
        reply
    }
}

/// Whether a connection starts with the PROXY protocol's line of text.
#[inline(always)]
pub fn is_proxy_line(head: &[u8; HEAD]) -> bool {
    starts_with(head, b"PROXY TCP") || starts_with(head, b"PROXY UNKNOWN")
}

/// The length of the PROXY protocol's binary header, or zero.
#[inline(always)]
pub fn proxy_header_len(head: &[u8; HEAD]) -> u32 {
    let len = 16 + u32::from(u16::from_be_bytes([head[14], head[15]]));
    len * u32::from(starts_with(head, b"\r\n\r\n\0\r\nQUIT\n"))
}

#[cfg(test)]
mod tests {
    use super::Reply::*;
    use super::*;

    fn head(bytes: &[u8]) -> [u8; HEAD] {
        core::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0))
    }

    fn replies(offer: &[u8], answers: &[&[u8]]) -> Vec<Reply> {
        let mut socks = Socks::offered(&head(offer), offer.len() as u32);
        let replies = answers.iter().map(|bytes| socks.replied(&head(bytes), bytes.len() as u32)).collect();
        assert_eq!(socks, Socks::None);
        replies
    }

    #[test]
    fn socks_grants_or_gives_its_reason() {
        let (five, four) = (b"\x05\x02\0\x02", b"\x04\x01\0\x50\x7f\0\0\x01\0");
        assert_eq!(replies(five, &[b"\x05\x02", b"\x01\0", b"\x05\0\0\x03\x02db\0\x50"]), [Step, Step, Granted(9)]);
        assert_eq!(replies(five, &[b"\x05\x02", b"\x01\x01"]), [Step, Refused(EACCES)]);
        assert_eq!(replies(five, &[b"\x05\0", b"\x05\x04\0\x01\0\0\0\0\0\0"]), [Step, Refused(EHOSTUNREACH)]);
        assert_eq!(replies(four, &[b"\0\x5a\0\0\0\0\0\x00220 ready"]), [Granted(8)]);
        assert_eq!(replies(four, &[b"\0\x5b\0\0\0\0\0\0"]), [Refused(ECONNREFUSED)]);
        assert_eq!(replies(four, &[b"\x04\x01\0\x25 of another protocol"]), [Other]);
    }

    #[test]
    fn a_binary_header_gives_its_length() {
        assert_eq!(proxy_header_len(&head(b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c")), 28);
        assert_eq!(proxy_header_len(&head(b"GET / HTTP/1.1\r\n")), 0);
    }
}
