//! Protocols other than HTTP. A database's error is made by giving the server something harmless in a request's place, so
//! that the order of the answers and the state of the transaction stay the server's own.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use bytes::BytesMut;
use retry_probes::threads::locked;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadHalf, split};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::mysql::Mysql;
use super::postgres::Postgres;
use super::redis::Redis;
use super::relayed::{RelayedConnection, hash};
use super::{Client, PART, SPEAKS_WITHIN, Server, Upstream, as_closed, reset, send};
use crate::inject::fault::Fault;
use crate::inject::request::{Protocol, Request};

/// What a client sends into silence after this long is another attempt.
const PAUSE: Duration = Duration::from_millis(100);
/// After a longer message, the connection's protocol counts as unknown.
const LONGEST_MESSAGE: usize = 4 << 20;
/// Statements that set up a session or a transaction, and ask for nothing.
const CONTROL: [&str; 12] = [
    "BEGIN",
    "START",
    "COMMIT",
    "END",
    "ROLLBACK",
    "SAVEPOINT",
    "RELEASE",
    "SET",
    "SHOW",
    "USE",
    "DISCARD",
    "DEALLOCATE",
];

/// How the client's bytes begin.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// With a message of this length, which may be a request.
    Message(usize, Option<Request>),
    Incomplete,
    Unknown,
}

pub trait Dialect: Send {
    fn next(&mut self, bytes: &[u8]) -> Next;

    /// What the server gets in place of a request that is to meet this protocol's error.
    fn substitute(&mut self, request: &[u8]) -> Vec<u8> {
        request.to_vec()
    }

    /// Takes what is ready of the server's bytes, and gives what the client gets.
    fn pass_back(&mut self, bytes: &mut BytesMut) -> Vec<u8> {
        bytes.split().to_vec()
    }

    /// The client has spoken again, after a silence.
    fn note_pause(&mut self) {}
}

/// An attempt begins with the connection, and then whenever the client speaks after its peer has.
#[derive(Default)]
struct Unknown {
    has_turn: bool,
}

impl Dialect for Unknown {
    fn next(&mut self, bytes: &[u8]) -> Next {
        let is_new = !std::mem::replace(&mut self.has_turn, true);
        Next::Message(bytes.len(), is_new.then(|| Request::of(Protocol::Unknown)))
    }

    fn pass_back(&mut self, bytes: &mut BytesMut) -> Vec<u8> {
        self.has_turn = false;
        bytes.split().to_vec()
    }

    fn note_pause(&mut self) {
        self.has_turn = false;
    }
}

/// By the first bytes of the client, or of the server if that has spoken first.
pub fn recognise(first: &[u8], greeting: &[u8]) -> Box<dyn Dialect> {
    match first {
        [b'*', b'1'..=b'9', ..] => Box::new(Redis),
        [0, 0, _, _, 0, 3, 0, _, ..] | [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f | 0x30] => Box::new(Postgres::default()),
        [] if matches!(greeting, [_, _, 0, 0, 10, b'0'..=b'9', ..]) => Box::new(Mysql::default()),
        _ => Box::new(Unknown::default()),
    }
}

/// None for one that asks for nothing. Only its first word is shown.
pub fn statement(protocol: Protocol, sql: &[u8]) -> Option<Request> {
    let text = String::from_utf8_lossy(&sql[..sql.len().min(1024)]);
    let mut text = text.trim_start();
    while let Some((_, rest)) = (text.strip_prefix("/*").and_then(|it| it.split_once("*/")))
        .or_else(|| text.strip_prefix("--").and_then(|it| it.split_once('\n')))
    {
        text = rest.trim_start();
    }
    let verb = text.split(|it: char| !it.is_ascii_alphabetic()).next()?.to_ascii_uppercase();
    let is_request = (1..=16).contains(&verb.len()) && !CONTROL.contains(&verb.as_str());
    is_request.then(|| Request { operation: Some(verb.into()), identity: hash(sql), ..Request::of(protocol) })
}

pub async fn serve(
    client: &mut Client<'_>,
    upstream: Upstream,
    dialect: Box<dyn Dialect>,
    relayed: &RelayedConnection,
) -> io::Result<()> {
    let is_greeted = matches!(upstream, Upstream::Open(_));
    let ((mut requests, mut replies), dialect) = (split(client), Mutex::new(dialect));
    let (connected, answers) = oneshot::channel::<ReadHalf<Server>>();
    let pass_back = async {
        let Ok(mut answers) = answers.await else { return std::future::pending().await };
        let mut bytes = BytesMut::new();
        while read_more(&mut answers, &mut bytes).await? > 0 {
            let ready = locked(&dialect).pass_back(&mut bytes);
            send(&mut replies, &ready).await?;
        }
        Ok(())
    };
    let pass_on = async {
        let (mut unread, mut ready) = (BytesMut::new(), Vec::new());
        let mut is_open =
            is_greeted || take_requests(&mut requests, &mut unread, &mut ready, &dialect, relayed).await?;
        if !is_open && relayed.is_used() {
            return Ok(());
        }
        let (answers, mut onward) = split(upstream.open(relayed).await?);
        let _ = connected.send(answers);
        while is_open {
            send(&mut onward, &std::mem::take(&mut ready)).await?;
            is_open = take_requests(&mut requests, &mut unread, &mut ready, &dialect, relayed).await?;
        }
        onward.shutdown().await?;
        std::future::pending().await
    };
    tokio::select! {
        ended = pass_back => ended,
        ended = pass_on => ended,
    }
}

/// Reads until something is `ready` for the server, and says whether the client is still there. A client that asks again on
/// a silent connection gets all its answers in the end, as from a peer that had stalled.
async fn take_requests(
    client: &mut (impl AsyncRead + Unpin),
    unread: &mut BytesMut,
    ready: &mut Vec<u8>,
    dialect: &Mutex<Box<dyn Dialect>>,
    relayed: &RelayedConnection,
) -> io::Result<bool> {
    loop {
        let next = if unread.is_empty() { Next::Incomplete } else { locked(dialect).next(unread) };
        let (message, request) = match next {
            Next::Message(len, request) => (unread.split_to(len), request),
            Next::Incomplete if !ready.is_empty() => return Ok(true),
            Next::Incomplete if unread.len() < LONGEST_MESSAGE => match read_more(client, unread).await? {
                0 => return Ok(false),
                _ => continue,
            },
            Next::Incomplete | Next::Unknown => {
                *locked(dialect) = Box::new(Unknown::default());
                continue;
            }
        };
        let fault = match request {
            Some(request) => relayed.take_turn(request).await.fault,
            None => None,
        };
        match fault {
            None => ready.extend(message),
            Some(Fault::Reset) => return reset(),
            Some(Fault::Silence) => {
                ready.extend(message);
                if relayed.hold().until(closes(client, unread, ready)).await? {
                    return Ok(false);
                }
                locked(dialect).note_pause();
            }
            Some(_) => ready.extend(locked(dialect).substitute(&message)),
        }
    }
}

/// Waits until the client closes, or speaks again after a pause. What it sends before then joins the `withheld` bytes.
async fn closes(client: &mut (impl AsyncRead + Unpin), unread: &mut BytesMut, withheld: &mut Vec<u8>) -> bool {
    loop {
        withheld.extend(unread.split());
        if withheld.len() >= LONGEST_MESSAGE {
            std::future::pending::<()>().await;
        }
        let since = Instant::now();
        match read_more(client, unread).await {
            Ok(1..) if since.elapsed() < PAUSE => {}
            Ok(1..) => break,
            _ => return true,
        }
    }
    // A client's last words, such as a TLS alert, are no attempt.
    let ends = async { while unread.len() < LONGEST_MESSAGE && matches!(read_more(client, unread).await, Ok(1..)) {} };
    timeout(SPEAKS_WITHIN, ends).await.is_ok()
}

async fn read_more(from: &mut (impl AsyncRead + Unpin), into: &mut BytesMut) -> io::Result<usize> {
    into.reserve(PART);
    from.read_buf(into).await.or_else(as_closed)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The operation of each request in a client's bytes.
    pub fn operations(dialect: &mut dyn Dialect, mut bytes: &[u8]) -> Vec<String> {
        let mut found = Vec::new();
        while !bytes.is_empty() {
            assert_eq!(dialect.next(&bytes[..1]), Next::Incomplete);
            let Next::Message(len, request) = dialect.next(bytes) else { panic!("no message in {bytes:?}") };
            found.extend(request.and_then(|it| it.operation).as_deref().map(str::to_owned));
            bytes = &bytes[len..];
        }
        found
    }

    #[test]
    fn a_statement_is_known_by_its_first_word_after_any_comments() {
        let verb = |sql: &str| statement(Protocol::Postgres, sql.as_bytes()).and_then(|it| it.operation);
        assert_eq!(verb(" /* app */ -- name: x\n update t set a = 'secret'").as_deref(), Some("UPDATE"));
        assert_eq!([verb("begin;"), verb(""), verb("-- ping")], [None, None, None]);
    }

    proptest::proptest! {
        #[test]
        fn no_bytes_make_a_dialect_panic_or_stall(start in 0..4_usize, rest: Vec<u8>) {
            let firsts: [&[u8]; 4] = [b"*1\r\n$1\r\na\r\n", b"\0\0\0\x09\0\x03\0\0\0", b"", b"?"];
            let (mut dialect, bytes) = (recognise(firsts[start], b"\x09\0\0\0\x0a8.0"), [firsts[start], &rest].concat());
            let mut unread = &bytes[..];
            while !unread.is_empty() && let Next::Message(len, request) = dialect.next(unread) {
                assert!(len > 0);
                request.inspect(|_| drop(dialect.substitute(&unread[..len])));
                unread = &unread[len..];
            }
            dialect.pass_back(&mut BytesMut::from(&rest[..]));
        }
    }
}
