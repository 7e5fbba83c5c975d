//! How long each protocol's units are, and what their first bytes mean for the count of requests and answers.

use super::{Cursor, Dialogue, HEAD, mark, recognise};
use crate::wire::dialect;

/// The unit ends the answer to the oldest open request.
pub(super) const ANSWER: u32 = 16;
/// How much of a request is forwarded, and of an error.
const REQUEST: u32 = 4096;
const ERROR: u32 = 256;
/// Header blocks are needed whole, for the compression state.
const HEADERS: u32 = 64 * 1024;
const MOST_GREETINGS: u32 = 8;
const LONGEST_UNIT: u32 = 1 << 30;
const USUAL_FRAME: u32 = 16 * 1024 + 9;

/// The first five letters of a word, in either case.
#[inline(always)]
const fn stem(word: [u8; 5]) -> u64 {
    u64::from_le_bytes([word[0], word[1], word[2], word[3], word[4], 0, 0, 0]) & 0xdf_dfdf_dfdf
}

impl Cursor {
    #[inline(always)]
    pub(super) fn number(&self, at: usize, bytes: usize) -> u32 {
        self.head[at..at + bytes].iter().fold(0, |number, &byte| number << 8 | u32::from(byte))
    }

    #[inline(always)]
    fn stem(&self, at: usize) -> u64 {
        let head = &self.head;
        stem([head[at], head[at + 1], head[at + 2], head[at + 3], head[at + 4]])
    }

    /// The length of the head's first line, or zero if it goes on.
    #[inline(always)]
    fn line(&self) -> u32 {
        recognise::line_len(&self.head.as_chunks().0[0])
    }

    /// The count after a Redis type byte. A null's is zero.
    #[inline(never)]
    fn count(&self) -> u32 {
        let digits = self.head[1..10].iter().take_while(|byte| byte.is_ascii_digit());
        digits.fold(0, |count, byte| count * 10 + u32::from(byte - b'0'))
    }
}

impl Dialogue {
    /// Sets `left` to the unit's length. With too little of the head, that is more than there is of it.
    #[inline(never)]
    pub(super) fn measure<const PEER: bool>(&mut self) {
        let cursor = &mut self.cursors[usize::from(PEER)];
        let first = cursor.head[0];
        cursor.left = match self.dialect {
            dialect::REDIS => match cursor.line() {
                0 => HEAD as u32,
                line if !cursor.in_line && matches!(first, b'$' | b'=' | b'!') && cursor.head[1] != b'-' => {
                    line + cursor.count() + 2
                }
                line => line,
            },
            dialect::POSTGRES if PEER && self.is_negotiating && first != b'E' => 1,
            dialect::POSTGRES if first == 0 => cursor.number(0, 4).max(8),
            dialect::POSTGRES => cursor.number(1, 4).clamp(4, LONGEST_UNIT) + 1,
            dialect::MYSQL => (cursor.number(0, 3) << 8).swap_bytes() + 4,
            dialect::HTTP2 => cursor.number(0, 3) + 9,
            dialect::DNS => cursor.number(0, 2) + 2,
            // Bytes that are not TLS have no length to wait for.
            _ if cursor.head[1] > 3 || !(20..=23).contains(&first) => 1,
            _ => cursor.number(3, 2) + 5,
        };
    }

    /// Takes note of a unit whose head is all there, and says whether it is a suspect answer.
    #[inline(never)]
    pub(super) fn note<const PEER: bool>(&mut self) -> bool {
        match (self.dialect, PEER) {
            (dialect::REDIS, _) => return self.redis::<PEER>(),
            (dialect::POSTGRES, false) => self.postgres_request(),
            (dialect::POSTGRES, true) => return self.postgres_answer(),
            (dialect::MYSQL, false) => self.mysql_request(),
            (dialect::MYSQL, true) => return self.mysql_answer(),
            (dialect::HTTP2, _) => self.http2::<PEER>(),
            (dialect::DNS, _) => self.cursors[usize::from(PEER)].wanted = REQUEST,
            _ => self.records.note::<PEER>(&mut self.cursors[usize::from(PEER)]),
        }
        false
    }

    #[inline(always)]
    fn ask(&mut self) {
        self.asked = self.asked.wrapping_add(1);
    }

    #[inline(always)]
    fn redis<const PEER: bool>(&mut self) -> bool {
        let (is_awaiting, is_unused) = (self.is_awaiting(), self.is_unused());
        let cursor = &mut self.cursors[usize::from(PEER)];
        let (kind, was_in_line) = (cursor.head[0], cursor.in_line);
        cursor.in_line = cursor.line() == 0;
        if was_in_line {
            return false;
        }
        let starts = cursor.units == 0;
        let inner = match kind {
            b'*' | b'~' | b'>' => cursor.count(),
            b'%' => cursor.count() * 2,
            b'|' => cursor.count() * 2 + 1,
            b'$' | b'=' | b'!' | b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(' => 0,
            _ => {
                cursor.marks |= mark::LOST;
                0
            }
        };
        cursor.units = cursor.units.saturating_sub(1).wrapping_add(inner);
        if !PEER {
            if core::mem::replace(&mut cursor.before_verb, starts) {
                self.redis_verb();
            } else if starts {
                cursor.wanted = REQUEST;
                self.ask();
            }
            return false;
        }
        let is_error = matches!(kind, b'-' | b'!');
        // A transaction's results are the elements of its reply. It is answered by the first error or else the last of
        // them, and only its first line and the start of that element are forwarded.
        if starts {
            self.is_in_exec = is_awaiting && self.answered.wrapping_add(1) == self.exec && matches!(kind, b'*' | b'_');
        }
        if self.is_in_exec {
            let is_aborted = starts && (kind == b'_' || cursor.head[1] == b'-');
            self.is_in_exec = !is_error && cursor.units > 0;
            cursor.wanted = cursor.left.min(HEAD as u32) * u32::from(starts || !self.is_in_exec);
            cursor.marks |= ANSWER * u32::from(!self.is_in_exec);
            return is_error || is_aborted;
        }
        if !starts {
            return false;
        }
        // A server that is full says so before it is asked anything.
        let is_answer = (is_awaiting && (kind != b'>' || self.is_last)) || (is_error && !self.has_spoken);
        cursor.wanted = if !is_answer {
            0
        } else if is_error {
            ERROR
        } else {
            2 * HEAD as u32
        };
        cursor.marks |= ANSWER * u32::from(is_answer && is_awaiting);
        // Clients greet with commands that old servers do not know, and carry on.
        let is_old_server = (is_unused || self.answered < self.greetings) && cursor.stem(5) == stem(*b"UNKNO");
        is_answer && is_error && !is_old_server
    }

    #[inline(always)]
    fn redis_verb(&mut self) {
        let verb = self.cursors[0].stem(4);
        let is = |word: &[u8; 5]| verb == stem(*word);
        if is(b"HELLO") || is(b"AUTH\r") || is(b"SELEC") || is(b"CLIEN") || is(b"READO") || is(b"INFO\r") {
            self.greetings +=
                u32::from(self.asked == self.greetings + 1 && self.asked <= MOST_GREETINGS && !self.is_joined);
        }
        if is(b"EXEC\r") {
            self.exec = self.asked;
        }
        // After these the server talks unasked. Verbs of ten letters start a byte later.
        self.is_last |= is(b"SUBSC") || is(b"\nPSUB") || is(b"\nSSUB") || is(b"MONIT") || is(b"PSYNC") || is(b"SYNC\r");
    }

    #[inline(always)]
    fn postgres_request(&mut self) {
        let is_first_in_turn = self.asked == self.answered_before_turn;
        let cursor = &mut self.cursors[0];
        cursor.wanted = REQUEST;
        match cursor.head[0] {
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
            1 | 5 | 9 => HEADERS,
            3 | 4 | 7 => {
                self.is_parting |= !PEER && kind == 7;
                2 * HEAD as u32
            }
            _ => 0,
        };
    }
}
