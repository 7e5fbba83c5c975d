//! HTTP/2. Its header blocks are needed whole, for the compression state.

use super::{Dialect, Opening, REQUEST};
use crate::dialogue::recognise::starts_with;
use crate::dialogue::{Cursor, Dialogue, HEAD, mark};
use crate::wire::dialect;

const PREFACE: u32 = 24;
const HEADERS: u32 = 64 * 1024;
const ERROR_IN_BODY: u32 = 512;
const USUAL_FRAME: u32 = 16 * 1024 + 9;

pub struct Http2;

impl Dialect for Http2 {
    const NUMBER: u8 = dialect::HTTP2;
    const IS_ALWAYS_TAPPED: bool = true;
    const HAS_WRITER: bool = true;

    #[inline(always)]
    fn is_spoken(opening: &Opening, dialogue: &mut Dialogue) -> bool {
        if starts_with(opening.head, b"PRI * HTTP/2.0\r\n") {
            dialogue.cursors[0].left = PREFACE;
            return true;
        }
        // Whole headers on a client's stream.
        !opening.is_first
            && matches!(opening.head, [0, _, _, 1, 4 | 5 | 0x24 | 0x25, 0..=127, _, _, last, ..] if last % 2 == 1)
            && (opening.word(0) >> 8) + 9 <= opening.len
    }

    #[inline(always)]
    fn is_greeting(opening: &Opening, dialogue: &mut Dialogue) -> bool {
        // Some servers send their settings before they are spoken to.
        let &[0, 0, settings, 4, 0, 0, 0, 0, 0, ..] = opening.head else { return false };
        let is_it = settings % 6 == 0 && u32::from(settings) + 9 <= opening.len;
        if is_it {
            dialogue.expect_http2_preface();
        }
        is_it
    }

    #[inline(always)]
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32 {
        let cursor = &dialogue.cursors[usize::from(PEER)];
        cursor.number(0, 3) + 9
    }

    #[inline(always)]
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool {
        dialogue.http2::<PEER>();
        false
    }
}

/// Whether a DATA frame starts as a JSON-RPC reply or a Kubernetes event does.
#[inline(always)]
fn may_hold_error(cursor: &Cursor) -> bool {
    let start = u64::from_le_bytes(cursor.head.as_chunks().0[1]) >> 8;
    let is = |text: &[u8; 8]| start == u64::from_le_bytes(*text);
    is(b"{\"jsonr\0") || is(b"{\"error\0") || is(b"{\"type\"\0")
}

impl Dialogue {
    /// Takes the connection for HTTP/2, whose preface the client has still to send.
    #[inline(always)]
    pub fn expect_http2_preface(&mut self) {
        (self.dialect, self.is_tapped, self.cursors[0].left) = (dialect::HTTP2, true, PREFACE);
    }

    #[inline(always)]
    fn http2<const PEER: bool>(&mut self) {
        let cursor = &mut self.cursors[usize::from(PEER)];
        let (kind, stream) = (cursor.head[3], cursor.number(5, 4));
        let bit = 1 << (stream / 2 % 64);
        cursor.wanted = match kind {
            // Whoever joins midway has only this to tell frames from other bytes.
            _ if self.is_joined
                && (kind > 16 || cursor.left > USUAL_FRAME || (kind < 4) == (stream == 0) && kind < 8 && kind != 5) =>
            {
                cursor.marks |= mark::LOST;
                0
            }
            0 if !PEER && self.bodies & bit != 0 && cursor.left > 9 => {
                self.bodies &= !bit;
                REQUEST
            }
            1 if !PEER => {
                self.bodies |= bit;
                self.asked = self.asked.wrapping_add(1);
                HEADERS
            }
            0 if PEER && may_hold_error(cursor) => ERROR_IN_BODY,
            1 | 5 | 9 => HEADERS,
            3 | 4 | 7 => {
                self.is_parting |= !PEER && kind == 7;
                2 * HEAD as u32
            }
            _ => 0,
        };
    }
}
