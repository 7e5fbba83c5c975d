//! AMQP 0-9-1. Methods and messages' properties are forwarded, with the start of each body.

use super::{Dialect, LONGEST_UNIT, Opening, REQUEST};
use crate::dialogue::recognise::starts_with;
use crate::dialogue::{Dialogue, HEAD, mark};

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
const CONNECTION: u32 = 10;
const CHANNEL: u32 = 20;
const CLOSE: u32 = 50;
const START_OF_BODY: u32 = 512;

pub struct Amqp;

impl Dialect for Amqp {
    const NUMBER: u8 = 9;
    const IS_ALWAYS_TAPPED: bool = true;

    #[inline(always)]
    fn is_spoken(opening: &Opening, _: &mut Dialogue) -> bool {
        match opening.head {
            head if starts_with(head, b"AMQP\0\0\x09\x01") => true,
            _ if opening.is_first => false,
            // A heartbeat, or a whole method of the class `basic`.
            [HEARTBEAT, 0, 0, 0, 0, 0, 0, 0xce, ..] => true,
            [METHOD, _, _, 0, 0, 0..=4, _, 0, 60, 0, 10..=120, ..] => opening.word(3) + 8 <= opening.len,
            _ => false,
        }
    }

    #[inline(always)]
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32 {
        let cursor = &dialogue.cursors[usize::from(PEER)];
        if cursor.head[0] == b'A' { 8 } else { cursor.number(3, 4).min(LONGEST_UNIT) + 8 }
    }

    #[inline(always)]
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool {
        let cursor = &mut dialogue.cursors[usize::from(PEER)];
        let (kind, class, method) = (cursor.head[0], cursor.number(7, 2), cursor.number(9, 2));
        let is_close = (class, method) == (CONNECTION, CLOSE);
        let follows_header = core::mem::replace(&mut cursor.is_second, kind == HEADER);
        cursor.wanted = match kind {
            // The rest of these may be a password.
            METHOD if class == CONNECTION && !is_close => HEAD as u32,
            b'A' | METHOD | HEADER => REQUEST,
            BODY => START_OF_BODY * u32::from(follows_header),
            _ => {
                cursor.marks |= mark::LOST * u32::from(kind != HEARTBEAT);
                0
            }
        };
        if !PEER && kind == METHOD {
            dialogue.is_parting |= is_close;
            dialogue.asked = dialogue.asked.wrapping_add((class > CHANNEL).into());
        }
        false
    }
}
