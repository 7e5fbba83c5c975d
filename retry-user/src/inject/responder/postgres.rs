//! PostgreSQL, in which each statement that is run is an attempt.

use bytes::BytesMut;
use retry_core::model::Cache;

use super::messages::{Dialect, Next, statement};
use crate::inject::request::{Protocol, Request};

/// As a statement it is a syntax error, and as a portal it does not exist. Either aborts the transaction.
const MARK: &[u8] = b"retryscope_injected_fault";
const ERROR: &[u8] = b"SERROR\0VERROR\0C40001\0Mcould not serialize access due to concurrent update\0\0";
const MOST_PREPARED: usize = 4096;
/// The error that names the mark is shorter.
const LONGEST_ERROR: usize = 1024;

#[derive(Default)]
pub struct Postgres {
    /// Until then messages have no type.
    has_started: bool,
    /// Statements and portals, by their kind and name.
    prepared: Cache<(u8, Vec<u8>), Option<Request>, MOST_PREPARED>,
    /// How much of the server's current message is still to be passed.
    passing: usize,
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

/// With the four bytes that give it.
fn length(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.first_chunk()?) as usize)
}

impl Dialect for Postgres {
    fn next(&mut self, bytes: &[u8]) -> Next {
        let typed = usize::from(self.has_started);
        // Such as the start of TLS.
        if typed == 0 && bytes[0] != 0 {
            return Next::Unknown;
        }
        let Some(len) = length(&bytes[typed..]).map(|len| len + typed) else { return Next::Incomplete };
        let Some(body) = bytes.get(typed + 4..len) else {
            return if len < typed + 4 { Next::Unknown } else { Next::Incomplete };
        };
        if !self.has_started {
            self.has_started = body.starts_with(&[0, 3]);
            return Next::Message(len, None);
        }
        let mut strings = body.split(|&byte| byte == 0);
        let [first, second] = [(); 2].map(|()| strings.next().unwrap_or_default());
        let known = |kind, name: &[u8]| self.prepared.get(&(kind, name.to_vec())).cloned().flatten();
        let (kind, request) = match bytes[0] {
            b'Q' => return Next::Message(len, statement(Protocol::Postgres, first)),
            b'E' => return Next::Message(len, known(b'B', first)),
            b'P' => (b'P', statement(Protocol::Postgres, second)),
            b'B' => (
                b'B',
                known(b'P', second).map(|it| Request { identity: it.identity ^ super::relayed::hash(body), ..it }),
            ),
            _ => return Next::Message(len, None),
        };
        self.prepared.insert((kind, first.to_vec()), request);
        Next::Message(len, None)
    }

    fn substitute(&mut self, request: &[u8]) -> Vec<u8> {
        let rows: &[u8] = if request[0] == b'E' { &[0; 4] } else { &[] };
        message(request[0], &[MARK, b"\0", rows].concat())
    }

    fn pass_back(&mut self, bytes: &mut BytesMut) -> Vec<u8> {
        let mut ready = Vec::new();
        loop {
            let len = if self.has_started { self.passing.min(bytes.len()) } else { bytes.len() };
            ready.extend(bytes.split_to(len));
            self.passing = self.passing.saturating_sub(len);
            let Some(len) = bytes.get(1..).and_then(length).map(|len| len + 1) else { return ready };
            if bytes[0] != b'E' || len > LONGEST_ERROR {
                self.passing = len;
            } else if bytes.len() < len {
                return ready;
            } else {
                let error = bytes.split_to(len);
                let is_ours = error.windows(MARK.len()).any(|part| part == MARK);
                ready.extend(if is_ours { message(b'E', ERROR) } else { error.to_vec() });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::messages::tests::operations;
    use super::*;

    #[test]
    fn statements_count_as_they_are_run_and_only_the_marks_error_is_rewritten() {
        let sent = [
            b"\0\0\0\x08\x04\xd2\x16\x2f\0\0\0\x09\0\x03\0\0\0".to_vec(),
            message(b'Q', b"BEGIN\0"),
            message(b'P', b"s1\0update t\0\0\0"),
            message(b'B', b"\0s1\0"),
            message(b'E', b"\0\0\0\0\0"),
            message(b'Q', b"select 1\0"),
        ];
        let mut postgres = Postgres::default();
        assert_eq!(operations(&mut postgres, &sent.concat()), ["UPDATE", "SELECT"]);
        let (row, other) = (message(b'D', MARK), message(b'E', b"C42601\0"));
        let (mut unread, mut passed) = (BytesMut::new(), Vec::new());
        for byte in [&row[..], &message(b'E', MARK), &other].concat() {
            unread.extend([byte]);
            passed.extend(postgres.pass_back(&mut unread));
        }
        assert_eq!(passed, [row, message(b'E', ERROR), other].concat());
    }
}
