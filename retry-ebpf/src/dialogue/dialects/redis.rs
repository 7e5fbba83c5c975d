//! Redis. A unit is one element of a message.

use super::{ANSWER, Dialect, ERROR, Opening, REQUEST};
use crate::dialogue::recognise::{self, starts_with};
use crate::dialogue::{Cursor, Dialogue, HEAD, mark};
use crate::wire::dialect;

const MOST_GREETINGS: u32 = 8;
const LONGEST_FIELD: u32 = 512;

pub struct Redis;

impl Dialect for Redis {
    const NUMBER: u8 = dialect::REDIS;
    const ABANDONS_REQUESTS: bool = true;

    #[inline(always)]
    fn is_spoken(opening: &Opening, _: &mut Dialogue) -> bool {
        matches!(
            opening.head,
            [b'*', b'1'..=b'9', b'\r', b'\n', b'$', ..]
                | [b'*', b'1'..=b'9', b'0'..=b'9', b'\r', b'\n', b'$', ..]
                | [b'*', b'1'..=b'9', b'0'..=b'9', b'0'..=b'9', b'\r', b'\n', b'$', ..]
        )
    }

    #[inline(always)]
    fn is_greeting(opening: &Opening, _: &mut Dialogue) -> bool {
        starts_with(opening.head, b"-ERR max number ") || starts_with(opening.head, b"-DENIED Redis")
    }

    #[inline(always)]
    fn may_be_in_transaction(dialogue: &Dialogue) -> bool {
        dialogue.exec == dialogue.answered
    }

    #[inline(always)]
    fn measure<const PEER: bool>(dialogue: &Dialogue) -> u32 {
        let cursor = &dialogue.cursors[usize::from(PEER)];
        match cursor.line() {
            0 => HEAD as u32,
            line if !cursor.in_line && matches!(cursor.head[0], b'$' | b'=' | b'!') && cursor.head[1] != b'-' => {
                line + cursor.count() + 2
            }
            line => line,
        }
    }

    #[inline(always)]
    fn note<const PEER: bool>(dialogue: &mut Dialogue) -> bool {
        dialogue.redis::<PEER>()
    }
}

/// The first five letters of a word, in either case.
#[inline(always)]
const fn stem(word: [u8; 5]) -> u64 {
    u64::from_le_bytes([word[0], word[1], word[2], word[3], word[4], 0, 0, 0]) & 0xdf_dfdf_dfdf
}

impl Cursor {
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
            if core::mem::replace(&mut cursor.is_second, starts) {
                self.redis_verb();
            } else if starts {
                cursor.wanted = REQUEST;
                self.ask();
            } else if self.is_popping && (cursor.stem(5) == stem(*b"rq:qu") || cursor.stem(5) == stem(*b"bull:")) {
                self.take_for_worker();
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
            // A job's fields come in any order, and its data or stack trace must not hide the count of its attempts.
            let is_left_out = self.is_worker & (cursor.left > LONGEST_FIELD) & (cursor.units > 0);
            cursor.wanted_later = cursor.wanted * u32::from(is_left_out);
            cursor.wanted -= cursor.wanted_later;
            return false;
        }
        // A server that is full says so before it is asked anything.
        let is_answer = (is_awaiting && (kind != b'>' || self.is_last)) || (is_error && !self.has_spoken);
        cursor.wanted = if !is_answer {
            0
        } else if is_error {
            ERROR
        } else if self.is_worker {
            REQUEST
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
        self.is_popping = is(b"BLPOP") || is(b"BLMOV") || is(b"LMOVE") || is(b"LPOP\r") || is(b"EVALS");
        // Celery waits on one list for each of its four priorities.
        if is(b"BRPOP") && self.cursors[0].units > 4 {
            self.take_for_worker();
        }
        // After these the server talks unasked. Verbs of ten letters start a byte later.
        self.is_last |= is(b"SUBSC") || is(b"\nPSUB") || is(b"\nSSUB") || is(b"MONIT") || is(b"PSYNC") || is(b"SYNC\r");
    }

    /// The replies on a job queue's connection show which jobs come again.
    #[inline(always)]
    fn take_for_worker(&mut self) {
        self.cursors[0].marks |= mark::WANTED * u32::from(!self.is_tapped);
        self.is_worker = true;
    }
}
