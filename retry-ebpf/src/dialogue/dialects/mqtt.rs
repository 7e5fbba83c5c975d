//! MQTT 3.1.1 and 5. Only what is acknowledged is forwarded, and a message from the broker is only counted.

use super::{Dialect, ERROR, Opening};
use crate::dialogue::{Dialogue, HEAD, mark};

const CONNECT: u8 = 1;
const CONNACK: u8 = 2;
const PUBLISH: u8 = 3;
const PUBACK: u8 = 4;
const PUBREC: u8 = 5;
const SUBSCRIBE: u8 = 8;
const SUBACK: u8 = 9;
const DISCONNECT: u8 = 14;
const START_OF_MESSAGE: u32 = 768;

pub struct Mqtt;

impl Dialect for Mqtt {
    const NUMBER: u8 = 10;
    const IS_ALWAYS_TAPPED: bool = true;

    #[inline(always)]
    fn is_spoken(opening: &Opening, _: &mut Dialogue) -> bool {
        match opening.head {
            [0x10, _, 0, 4 | 6, b'M', b'Q', b'T' | b'I', ..]
            | [0x10, 0x80..=0xff, _, 0, 4 | 6, b'M', b'Q', b'T' | b'I', ..] => true,
            // A ping is the only packet that cannot be mistaken.
            [0xc0, 0, ..] => !opening.is_first && opening.len == 2,
            _ => false,
        }
    }

    #[inline(always)]
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32 {
        let cursor = &dialogue.cursors[usize::from(PEER)];
        let byte = |at: usize| u32::from(cursor.head[at]);
        // Each is one if the length has that many bytes.
        let (two, three) = (byte(1) >> 7, (byte(1) & byte(2)) >> 7);
        let four = three & byte(3) >> 7;
        let part = |at: usize, is_there: u32| ((byte(at) & 0x7f) * is_there) << (7 * (at - 1));
        2 + two + three + four + part(1, 1) + part(2, two) + part(3, three) + part(4, four)
    }

    #[inline(always)]
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool {
        let cursor = &mut dialogue.cursors[usize::from(PEER)];
        let (kind, has_quality) = (cursor.head[0] >> 4, cursor.head[0] & 6 != 0);
        cursor.marks |= mark::LOST * u32::from(kind == 0);
        cursor.wanted = match (kind, PEER) {
            // The rest of it may be a password.
            (CONNECT, false) => HEAD as u32,
            (PUBLISH, false) => START_OF_MESSAGE * u32::from(has_quality),
            (SUBSCRIBE, false) | (CONNACK | PUBACK | PUBREC | SUBACK | DISCONNECT, true) => ERROR,
            _ => 0,
        };
        if PEER {
            dialogue.served += u32::from(kind == PUBLISH);
        } else {
            dialogue.is_parting |= kind == DISCONNECT;
            dialogue.asked = dialogue.asked.wrapping_add(matches!(kind, PUBLISH | SUBSCRIBE).into());
        }
        false
    }
}
