//! MongoDB. A head is only a message's header, so each command and the start of each reply are forwarded.

use super::{Dialect, Opening, REQUEST};
use crate::dialogue::{Dialogue, HEAD, mark};

const REPLY: u32 = 1;
const QUERY: u32 = 2004;
const MESSAGE: u32 = 2013;
const LONGEST_MESSAGE: u32 = 64 << 20;
const START_OF_REPLY: u32 = 896;

pub struct Mongodb;

impl Dialect for Mongodb {
    const NUMBER: u8 = 11;
    const IS_ALWAYS_TAPPED: bool = true;

    #[inline(always)]
    fn is_spoken(opening: &Opening, _: &mut Dialogue) -> bool {
        let (len, operation) = (opening.word(0).swap_bytes(), opening.word(12).swap_bytes());
        matches!(operation, MESSAGE | QUERY) && opening.word(8) == 0 && (opening.len..LONGEST_MESSAGE).contains(&len)
    }

    #[inline(always)]
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32 {
        let cursor = &dialogue.cursors[usize::from(PEER)];
        cursor.number(0, 4).swap_bytes().clamp(HEAD as u32, LONGEST_MESSAGE)
    }

    #[inline(always)]
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool {
        let cursor = &mut dialogue.cursors[usize::from(PEER)];
        let operation = cursor.number(12, 4).swap_bytes();
        // A connection that is compressed goes on as one whose replies are not read.
        let is_read = matches!(operation, MESSAGE | QUERY | REPLY);
        cursor.marks |= mark::LOST * u32::from(!is_read);
        cursor.wanted = u32::from(is_read) * if PEER { START_OF_REPLY } else { REQUEST };
        if !PEER && operation == MESSAGE {
            dialogue.ask();
        }
        false
    }
}
