//! Kafka. Errors lie deep in its replies, so the start of each is forwarded, with that of its request.

use super::{Dialect, Opening, REQUEST};
use crate::dialogue::{Dialogue, HEAD, mark};

const FETCH: u8 = 1;
const SASL_HANDSHAKE: u8 = 17;
const API_VERSIONS: u8 = 18;
const SASL_AUTHENTICATE: u8 = 36;
const LAST_KEY: u8 = 100;
const LONGEST_MESSAGE: u32 = 1 << 28;
const LONGEST_WITHOUT_RECORDS: u32 = 8192;
const START_OF_MESSAGE: u32 = 896;

pub struct Kafka;

impl Dialect for Kafka {
    const NUMBER: u8 = 12;
    const IS_ALWAYS_TAPPED: bool = true;

    #[inline(always)]
    fn is_spoken(opening: &Opening, _: &mut Dialogue) -> bool {
        let &[0, _, _, _, 0, key @ 0..=LAST_KEY, 0, 0..=24, _, _, _, _, 0, name_len, letter, _] = opening.head else {
            return false;
        };
        let len = opening.word(0) + 4;
        // Other protocols start with a length and small numbers too, but not with a client's name after those.
        let is_named = name_len > 0 && letter.is_ascii_graphic() && len >= 14 + u32::from(name_len);
        (is_named || (key == API_VERSIONS && opening.is_first))
            && (len == opening.len || (is_named && opening.len >= 512))
    }

    #[inline(always)]
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32 {
        let cursor = &dialogue.cursors[usize::from(PEER)];
        cursor.number(0, 4).min(LONGEST_MESSAGE) + 4
    }

    #[inline(always)]
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool {
        let cursor = &mut dialogue.cursors[usize::from(PEER)];
        let key = cursor.head[5];
        let is_sound = cursor.left <= LONGEST_MESSAGE;
        cursor.marks |= mark::LOST * u32::from(!is_sound);
        cursor.wanted = u32::from(is_sound)
            * match key {
                _ if PEER && cursor.left <= LONGEST_WITHOUT_RECORDS => REQUEST,
                // One holds a password, and nothing in the other tells it from the next.
                SASL_AUTHENTICATE | FETCH if !PEER => HEAD as u32,
                _ => START_OF_MESSAGE,
            };
        if !PEER && !matches!(key, SASL_HANDSHAKE | API_VERSIONS | SASL_AUTHENTICATE) {
            dialogue.ask();
        }
        false
    }
}
