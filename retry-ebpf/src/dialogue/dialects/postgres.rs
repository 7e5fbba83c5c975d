//! PostgreSQL. A request ends with a simple query or a Sync, and its answer with ReadyForQuery.

use super::{ANSWER, Dialect, ERROR, LONGEST_UNIT, Opening, REQUEST};
use crate::dialogue::{Dialogue, mark};
use crate::wire::dialect;

/// The last byte of the code of a request to cancel a query.
const CANCEL: u8 = 0x2e;

pub struct Postgres;

impl Dialect for Postgres {
    const NUMBER: u8 = dialect::POSTGRES;

    #[inline(always)]
    fn is_spoken(opening: &Opening, _: &mut Dialogue) -> bool {
        let (len, after_type) = (opening.len, opening.word(1));
        match opening.head {
            // A start-up message, or a request for TLS or GSSAPI.
            [0, 0, _, _, 0, 3, 0, 0..=9, b'_'..=b'z' | b'A'..=b'Z', ..] => opening.word(0) == len,
            [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f | 0x30, ..] | [0, 0, 0, 16, 0x04, 0xd2, 0x16, CANCEL, ..] => true,
            _ if opening.is_first => false,
            [b'Q', 0, 0, ..] => after_type + 1 == len,
            [b'P' | b'B', 0, 0, ..] => after_type + 6 <= len && after_type >= 8,
            _ => false,
        }
    }

    #[inline(always)]
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32 {
        let cursor = &dialogue.cursors[usize::from(PEER)];
        match cursor.head[0] {
            first if PEER && dialogue.is_negotiating && first != b'E' => 1,
            0 => cursor.number(0, 4).max(8),
            _ => cursor.number(1, 4).clamp(4, LONGEST_UNIT) + 1,
        }
    }

    #[inline(always)]
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool {
        if PEER {
            return dialogue.postgres_answer();
        }
        dialogue.postgres_request();
        false
    }
}

impl Dialogue {
    #[inline(always)]
    fn postgres_request(&mut self) {
        let is_first_in_turn = self.asked == self.answered_before_turn;
        let cursor = &mut self.cursors[0];
        cursor.wanted = REQUEST;
        match cursor.head[0] {
            // It is answered by a close.
            0 if cursor.head[7] == CANCEL && cursor.left == 16 => {
                (cursor.wanted, cursor.marks) = (0, cursor.marks | mark::OVER)
            }
            0 => {
                (self.is_negotiating, self.is_logging_in) = (cursor.left == 8, true);
                self.greetings += 1;
                self.ask();
            }
            b'Q' | b'F' => {
                (self.is_extended, self.is_preparing, self.is_asking) = (false, false, false);
                self.ask();
            }
            b'P' => (self.is_asking, self.is_preparing) = (true, is_first_in_turn),
            b'B' | b'E' => (self.is_asking, self.is_preparing) = (true, false),
            b'D' | b'C' | b'H' => {}
            b'S' => {
                (self.is_extended, self.is_asking) = (true, false);
                self.ask();
            }
            b'X' => self.is_parting = true,
            b'p' | b'd' | b'c' | b'f' => cursor.wanted = 0,
            _ => cursor.marks |= mark::LOST,
        }
    }

    #[inline(always)]
    fn postgres_answer(&mut self) -> bool {
        let is_awaiting = self.is_awaiting();
        let cursor = &mut self.cursors[1];
        cursor.wanted = 0;
        match (core::mem::take(&mut self.is_negotiating), cursor.head[0]) {
            (_, b'E') if is_awaiting => {
                cursor.wanted = ERROR;
                return true;
            }
            (true, b'N') => cursor.marks |= ANSWER,
            (true, _) => cursor.marks |= mark::SECURED,
            (_, b'Z') if self.asked != self.answered => (cursor.wanted, cursor.marks) = (ERROR, cursor.marks | ANSWER),
            // During such a COPY the server ignores a Sync, so the counts would be out of step.
            (_, b'G') if self.is_extended => cursor.marks |= mark::LOST,
            (_, b'W') => cursor.marks |= mark::OVER,
            (_, b'1'..=b'3' | b'A'..=b'Z' | b'a'..=b'z') => self.is_heard = is_awaiting && !self.is_logging_in,
            _ => cursor.marks |= mark::LOST,
        }
        false
    }
}
