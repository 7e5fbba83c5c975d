//! DNS over TCP, where each message follows its length.

use super::{Dialect, Opening, REQUEST};
use crate::dialogue::{Dialogue, recognise};
use crate::wire::dialect;

pub struct Dns;

impl Dialect for Dns {
    const NUMBER: u8 = dialect::DNS;
    const IS_ALWAYS_TAPPED: bool = true;

    #[inline(always)]
    fn is_spoken(opening: &Opening, _: &mut Dialogue) -> bool {
        recognise::is_dns_query(&opening.head[2..]) && (17..=opening.len).contains(&((opening.word(0) >> 16) + 2))
    }

    #[inline(always)]
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32 {
        let cursor = &dialogue.cursors[usize::from(PEER)];
        cursor.number(0, 2) + 2
    }

    #[inline(always)]
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool {
        dialogue.cursors[usize::from(PEER)].wanted = REQUEST;
        false
    }
}
