//! What PostgreSQL and MySQL share: a request is a statement with its parameters, and only its verb is shown.

use std::hash::Hash;

use super::Fingerprinter;
use crate::model::{Body, Cache, Request};

const VERBS: [&str; 32] = [
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "MERGE",
    "REPLACE",
    "WITH",
    "CALL",
    "DO",
    "COPY",
    "LOAD",
    "BEGIN",
    "START",
    "COMMIT",
    "END",
    "ROLLBACK",
    "SAVEPOINT",
    "RELEASE",
    "LOCK",
    "CREATE",
    "ALTER",
    "DROP",
    "TRUNCATE",
    "REFRESH",
    "SET",
    "SHOW",
    "USE",
    "FETCH",
    "EXECUTE",
    "GRANT",
    "VACUUM",
    "LISTEN",
];
/// A statement that is cut off still shows this much.
const HEAD_BYTES: usize = 128;
const MOST_PREPARED: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Statement {
    verb: &'static str,
    head: u64,
    /// None if it was cut off.
    text: Option<u64>,
}

#[derive(Clone, Copy, Default)]
enum Transaction {
    #[default]
    Unknown,
    Begun,
    /// With a hash of its first statement.
    Opened(u64),
}

/// One connection's statements. `K` is what a prepared one is known by.
pub(super) struct Session<K: Hash + Eq> {
    pub fingerprinter: Fingerprinter,
    prepared: Cache<K, Statement, MOST_PREPARED>,
    transaction: Transaction,
}

/// Without the comments around it, where tracing libraries put an id that is new with each attempt.
fn uncommented(mut text: &[u8]) -> &[u8] {
    let after = |text: &[u8], end: &[u8]| memchr::memmem::find(text, end).map_or(text.len(), |place| place + end.len());
    loop {
        text = match text.trim_ascii() {
            [b'/', b'*', rest @ ..] => &rest[after(rest, b"*/")..],
            [b'-', b'-', rest @ ..] => &rest[after(rest, b"\n")..],
            [rest @ .., b';' | 0] => rest,
            [rest @ .., b'*', b'/'] => match memchr::memmem::rfind(rest, b"/*") {
                Some(start) => &rest[..start],
                None => return rest,
            },
            bare => return bare,
        };
    }
}

impl<K: Eq + Hash> Session<K> {
    pub fn new(fingerprinter: Fingerprinter) -> Self {
        Self { fingerprinter, prepared: Cache::default(), transaction: Transaction::Unknown }
    }

    pub fn forget(&mut self) {
        *self = Self::new(self.fingerprinter);
    }

    pub fn weight(&self) -> usize {
        self.prepared.capacity() * size_of::<(K, Statement)>()
    }

    pub fn statement(&self, text: &[u8], is_whole: bool) -> Statement {
        let text = uncommented(text);
        let word = text.split(|byte| !byte.is_ascii_alphabetic()).find(|word| !word.is_empty()).unwrap_or_default();
        Statement {
            verb: VERBS.into_iter().find(|verb| verb.as_bytes().eq_ignore_ascii_case(word)).unwrap_or("query"),
            head: self.fingerprinter.hash([&text[..text.len().min(HEAD_BYTES)]]),
            text: is_whole.then(|| self.fingerprinter.hash([text])),
        }
    }

    pub fn prepare(&mut self, key: K, statement: Statement) {
        self.prepared.insert(key, statement);
    }

    pub fn knows(&self, key: &K) -> bool {
        self.prepared.contains_key(key)
    }

    /// One whose text was not seen goes by `name`.
    pub fn prepared(&self, key: &K, name: &[u8]) -> Statement {
        let name = self.fingerprinter.hash([b"prepared", name]);
        self.prepared.get(key).copied().unwrap_or(Statement { verb: "EXECUTE", head: name, text: Some(name) })
    }

    /// The request to run a statement. `parameters` is None if they were cut off.
    pub fn run(&mut self, statement: Statement, parameters: Option<&[u8]>) -> Request {
        let mut hash =
            statement.text.zip(parameters).map(|(text, values)| self.fingerprinter.hash([&text.to_le_bytes(), values]));
        let before = self.transaction;
        self.transaction = match (statement.verb, before) {
            ("BEGIN" | "START" | "COMMIT" | "END" | "ROLLBACK", _) => Transaction::Begun,
            ("SET" | "SAVEPOINT", _) => before,
            (_, Transaction::Begun) => hash.map_or(Transaction::Unknown, Transaction::Opened),
            _ => before,
        };
        // Every COMMIT reads the same, so it takes after the transaction that it ends.
        if matches!(statement.verb, "COMMIT" | "END") {
            hash = if let Transaction::Opened(first) = before { Some(first) } else { None };
        }
        request(statement.verb, statement.head, hash)
    }

    /// The request to prepare a statement, and not to run it yet.
    pub fn preparation(&self, statement: Statement) -> Request {
        request("PREPARE", !statement.head, statement.text)
    }

    pub fn command(&self, operation: &str, identity: &[&[u8]]) -> Request {
        request(
            operation,
            self.fingerprinter.hash([operation.as_bytes()].into_iter().chain(identity.iter().copied())),
            Some(0),
        )
    }
}

fn request(operation: &str, head: u64, hash: Option<u64>) -> Request {
    let body = hash.map_or(Body::Unseen { length: 0 }, |hash| Body::Hashed { length: 0, hash });
    Request { operation: operation.into(), head, body }
}

/// The bytes up to a zero, and those after it.
pub(super) fn until_zero(bytes: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(0, bytes).map_or((bytes, &[][..]), |end| (&bytes[..end], &bytes[end + 1..]))
}
