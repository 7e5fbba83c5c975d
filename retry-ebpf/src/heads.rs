//! The heads of HTTP/1 replies that cannot be judged by their status alone: interim ones, those that open a tunnel or
//! change the protocol, and failures, whose headers may say to wait. Each is passed line by line, over any segments.

use crate::dialogue::HEAD;
use crate::dialogue::recognise::{http_status, line_len, starts_with};

/// How much of a failure's head goes to user space.
const LONGEST_FAILURE: u32 = 16 * 1024;
/// Some services throttle with 400 or 403, or fail with 200, and say so only in this much of the body.
const BODY_OF_A_REJECTION: u32 = 512;

/// The kind of head that is passing.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
#[repr(u8)]
pub enum Kind {
    /// None is, or its status says all.
    Plain = 0,
    /// A status under 200, which is not yet the answer.
    Interim,
    /// A proxy grants a `CONNECT`.
    Tunnel,
    /// `101`, to a protocol that is not followed.
    Upgrade,
    /// `101`, to HTTP/2.
    Http2,
    /// `101`, to WebSocket.
    WebSocket,
    /// A status of 400 or more, or a suspect 200.
    Failure,
}

/// A place in the reply to one request.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Heads {
    /// How far the segment has been passed.
    pub at: u32,
    /// Where in the segment the latest head starts.
    pub starts_at: u32,
    len: u32,
    line_len: u32,
    /// Bytes of a failure that user space may still be sent.
    wanted: u32,
    status: u16,
    /// The kind of the latest head.
    pub kind: Kind,
    /// Its blank line has passed.
    pub is_ended: bool,
    /// A 200 is to be passed like a failure, since its body may hold an error.
    pub is_suspect: bool,
}

impl Heads {
    /// No reply has begun.
    pub const NONE: Self = Self {
        at: 0,
        starts_at: 0,
        len: 0,
        line_len: 0,
        wanted: 0,
        status: 0,
        kind: Kind::Plain,
        is_ended: false,
        is_suspect: false,
    };

    /// Whether a reply with this status has to be passed line by line.
    #[inline(always)]
    pub fn is_needed(status: u16, is_connect: bool) -> bool {
        status != 0 && (is_connect || !(200..400).contains(&status))
    }

    /// Call this, and then `step` until it says false.
    #[inline(always)]
    pub fn begin_segment(&mut self, len: u32) {
        (self.at, self.starts_at, self.len) = (0, 0, len);
    }

    /// Passes one line, or 16 bytes of it. `bytes` are those from [`Heads::at`] on, filled up with zeros.
    #[inline(always)]
    pub fn step(&mut self, bytes: &[u8; HEAD], is_connect: bool) -> bool {
        if self.is_ended {
            return false;
        }
        if self.kind == Kind::Plain {
            (self.starts_at, self.status, self.wanted) = (self.at, http_status(bytes), LONGEST_FAILURE);
            self.kind = match self.status {
                101 => Kind::Upgrade,
                100..200 => Kind::Interim,
                200..300 if is_connect => Kind::Tunnel,
                200 if self.is_suspect => Kind::Failure,
                400.. => Kind::Failure,
                _ => return false,
            };
        }
        if self.kind == Kind::Upgrade && self.line_len == 0 {
            let lowered = bytes.map(|byte| byte | 0x20);
            if starts_with(&lowered, b"upgrade: h2c") {
                self.kind = Kind::Http2;
            } else if starts_with(&lowered, b"upgrade: websock") {
                self.kind = Kind::WebSocket;
            }
        }
        let line = line_len(bytes);
        let passed = if line == 0 { self.len.wrapping_sub(self.at).min(HEAD as u32) } else { line };
        let is_blank = line != 0 && self.line_len.wrapping_add(line) <= 2;
        self.line_len = if line == 0 { self.line_len.wrapping_add(passed) } else { 0 };
        self.at = self.at.wrapping_add(passed);
        if is_blank && self.kind == Kind::Interim {
            self.kind = Kind::Plain;
        } else if is_blank {
            self.is_ended = true;
            self.wanted = self.at.wrapping_sub(self.starts_at).min(self.wanted)
                + BODY_OF_A_REJECTION * u32::from(matches!(self.status, 200 | 400 | 403));
        }
        self.at < self.len
    }

    /// How many bytes of a failure are wanted in this segment, from [`Heads::starts_at`] on. Ask once for each segment.
    #[inline(always)]
    pub fn take_wanted(&mut self) -> u32 {
        let taken = self.len.wrapping_sub(self.starts_at).min(self.wanted);
        self.wanted -= taken;
        if self.wanted == 0 {
            *self = Self::NONE;
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(heads: &mut Heads, segment: &str, is_connect: bool) {
        heads.begin_segment(segment.len() as u32);
        let bytes = |at: u32| core::array::from_fn(|n| segment.as_bytes().get(at as usize + n).copied().unwrap_or(0));
        while heads.step(&bytes(heads.at), is_connect) {}
    }

    #[test]
    fn interim_heads_are_passed_however_they_are_cut() {
        let interim = "HTTP/1.1 103 Early Hints\r\nLink: </a/long/name/of/a/style.css>; rel=preload\r\n\r\n";
        for cut in 12..interim.len() {
            let mut heads = Heads::NONE;
            pass(&mut heads, &interim[..cut], false);
            assert_eq!(heads.kind, Kind::Interim);
            let rest = format!("{}HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 None\r\n\r\n", &interim[cut..]);
            pass(&mut heads, &rest, false);
            assert_eq!((heads.kind, &rest[heads.at as usize..][..12]), (Kind::Plain, "HTTP/1.1 204"));
        }
    }

    #[test]
    fn a_tunnel_or_an_upgrade_ends_with_its_head() {
        let switching = |to: &str| format!("HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\n{to}\r\n\r\n");
        for (head, is_connect, kind) in [
            ("HTTP/1.0 200 Connection established\n\n".into(), true, Kind::Tunnel),
            (switching("upgrade: h2c"), false, Kind::Http2),
            (switching("Upgrade: WebSocket"), false, Kind::WebSocket),
            (switching("X-Old-Protocol:_upgrade: h2c"), false, Kind::Upgrade),
        ] {
            let mut heads = Heads::NONE;
            pass(&mut heads, &format!("{head}more\r\n\r\n"), is_connect);
            assert_eq!((heads.kind, heads.is_ended, heads.at as usize), (kind, true, head.len()));
        }
    }

    #[test]
    fn of_a_failure_the_head_is_wanted_and_of_a_rejection_the_start_of_the_body_too() {
        let wanted = |segments: &[&str]| {
            let mut heads = Heads::NONE;
            let take = |segment: &&str| {
                pass(&mut heads, segment, false);
                if heads.kind == Kind::Failure { heads.take_wanted() } else { 0 }
            };
            segments.iter().map(take).collect::<Vec<_>>()
        };
        let long = "a".repeat(20_000);
        assert_eq!(wanted(&["HTTP/1.1 503 No\r\n", "A: b\r\n\r\nbody", "more"]), [17, 8, 0]);
        assert_eq!(wanted(&["HTTP/1.1 400 No\r\n\r\n", "body", &long, "more"]), [19, 4, 508, 0]);
        assert_eq!(wanted(&["HTTP/1.1 503 No\r\n", &long, "more"]), [17, LONGEST_FAILURE - 17, 0]);
    }
}
