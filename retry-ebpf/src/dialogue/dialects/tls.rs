//! TLS, of which only the records are followed.

use super::{Dialect, Opening};
use crate::dialogue::Dialogue;
use crate::wire::dialect;

pub struct Tls;

impl Dialect for Tls {
    const NUMBER: u8 = dialect::TLS;

    #[inline(always)]
    fn is_spoken(opening: &Opening, dialogue: &mut Dialogue) -> bool {
        let is_it = !opening.is_first
            && matches!(opening.head, [23, 3, 3, ..])
            && (opening.word(1) & 0xffff) + 5 <= opening.len;
        if is_it {
            dialogue.records.join();
        }
        is_it
    }

    #[inline(always)]
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32 {
        let cursor = &dialogue.cursors[usize::from(PEER)];
        // Bytes that are not TLS have no length to wait for.
        if cursor.head[1] > 3 || !(20..=23).contains(&cursor.head[0]) { 1 } else { cursor.number(3, 2) + 5 }
    }

    #[inline(always)]
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool {
        dialogue.records.note::<PEER>(&mut dialogue.cursors[usize::from(PEER)]);
        false
    }
}
