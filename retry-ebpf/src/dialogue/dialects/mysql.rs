//! MySQL. Not every answer's end can be told, but the client asks only once it has the last one.

use super::{ANSWER, Dialect, Opening, REQUEST};
use crate::dialogue::{Dialogue, HEAD, mark};
use crate::wire::dialect;

pub struct Mysql;

impl Dialect for Mysql {
    const NUMBER: u8 = dialect::MYSQL;
    const IS_PIPELINED: bool = false;

    #[inline(always)]
    fn is_spoken(opening: &Opening, _: &mut Dialogue) -> bool {
        // A query, a statement to prepare or to run, or a ping.
        !opening.is_first
            && matches!(opening.head, [_, _, _, 0, 0x03 | 0x0e | 0x16 | 0x17, ..])
            && is_one_packet(opening)
    }

    #[inline(always)]
    fn is_greeting(opening: &Opening, dialogue: &mut Dialogue) -> bool {
        // A greeting with its version, or an error from 1000 up in its place.
        let is_it = matches!(opening.head, [_, _, 0, 0, 10, b'1'..=b'9', ..] | [_, _, 0, 0, 0xff, _, 0x03..=0x27, ..])
            && is_one_packet(opening);
        if is_it {
            dialogue.expect_mysql_login();
        }
        is_it
    }

    #[inline(always)]
    fn resume(dialogue: &mut Dialogue) {
        dialogue.expect_mysql_login();
    }

    #[inline(always)]
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32 {
        let cursor = &dialogue.cursors[usize::from(PEER)];
        (cursor.number(0, 3) << 8).swap_bytes() + 4
    }

    #[inline(always)]
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool {
        if PEER {
            return dialogue.mysql_answer();
        }
        dialogue.mysql_request();
        false
    }
}

#[inline(always)]
fn is_one_packet(opening: &Opening) -> bool {
    opening.word(0).swap_bytes().wrapping_add(4) == opening.len
}

impl Dialogue {
    /// Takes the connection for MySQL, with its login as an open request that is no attempt of its own.
    #[inline(always)]
    pub fn expect_mysql_login(&mut self) {
        (self.dialect, self.asked, self.greetings) = (dialect::MYSQL, 1, 1);
        (self.is_logging_in, self.is_negotiating) = (true, true);
    }

    #[inline(always)]
    fn mysql_request(&mut self) {
        const COMPRESS: u8 = 0x20;
        const SSL: u8 = 0x08;
        const ZSTD: u8 = 0x04;
        const QUIT: u8 = 0x01;
        const PREPARE: u8 = 0x16;
        const UNANSWERED: [u8; 2] = [0x18, 0x19];
        const BINLOG_DUMP: [u8; 2] = [0x12, 0x1e];
        let is_first_in_turn = self.asked == self.answered_before_turn;
        let cursor = &mut self.cursors[0];
        let [_, _, _, number, command, second, _, fourth, ..] = cursor.head;
        cursor.wanted = REQUEST;
        if core::mem::take(&mut self.is_negotiating) {
            cursor.marks |= mark::SECURED * u32::from(second & SSL != 0 && cursor.left == 36);
            self.is_last = command & COMPRESS != 0 || fourth & ZSTD != 0;
        } else if number != 0 {
            cursor.wanted = 0;
        } else if command == QUIT {
            self.is_parting = true;
        } else if command != UNANSWERED[0] && command != UNANSWERED[1] {
            (self.is_preparing, self.is_heard, self.has_columns) =
                (command == PREPARE && is_first_in_turn, false, false);
            self.is_last = command == BINLOG_DUMP[0] || command == BINLOG_DUMP[1];
            self.ask();
        }
    }

    #[inline(always)]
    fn mysql_answer(&mut self) -> bool {
        const PROGRESS_REPORT: u32 = 0xff_ffff;
        const CLASSIC_EOF: u32 = 9;
        const FULL_PACKET: u32 = 0xff_ffff + 4;
        let is_awaiting = self.is_awaiting();
        let cursor = &mut self.cursors[1];
        cursor.wanted = 0;
        if !is_awaiting || cursor.number(4, 3) == PROGRESS_REPORT {
            return false;
        }
        let is_end = cursor.head[4] == 0xfe && cursor.left < FULL_PACKET && !self.is_logging_in;
        let ends = match cursor.head[4] {
            0xff => true,
            0 => !self.is_heard,
            // The classic form also ends the list of columns.
            _ => is_end && (cursor.left != CLASSIC_EOF || core::mem::replace(&mut self.has_columns, true)),
        };
        cursor.wanted = 2 * HEAD as u32 * u32::from(ends || is_end);
        cursor.marks |= ANSWER * u32::from(ends);
        self.is_heard = !self.is_logging_in;
        cursor.head[4] == 0xff
    }
}
