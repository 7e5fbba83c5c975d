//! HTTP/1, in which each request is an attempt, whichever connection it comes on. Replies are passed on unread.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadHalf, WriteHalf, copy_buf,
    sink, split,
};
use tokio::sync::{Mutex, oneshot};

use super::relayed::{BodyReader, RelayedConnection};
use super::{Client, PART, Server, Upstream, as_closed, reset, send};
use crate::inject::fault::Fault;
use crate::inject::request::Protocol;

/// A client that forgets to close a reply loses a connection only if there is something to read.
const BODY: &str = "injected by retryscope\n";
const CONTINUE: &[u8] = b"HTTP/1.1 100 ";
const SWITCHING: &[u8] = b"HTTP/1.1 101 ";
const LONGEST_HEAD: u64 = 64 * 1024;
const MOST_HEADERS: usize = 256;

#[derive(Debug, Default, PartialEq, Eq)]
struct Head {
    /// None for a body in chunks.
    length: Option<u64>,
    /// The client sends no body until it is told to.
    is_expecting: bool,
    is_last: bool,
    wants_body: bool,
    /// What follows it is a tunnel's bytes.
    is_connect: bool,
}

impl Head {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(bytes).ok().filter(httparse::Status::is_complete)?;
        let header = |name| {
            let found = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
            Some(String::from_utf8_lossy(found.value).trim().to_ascii_lowercase())
        };
        Some(Self {
            length: match header("transfer-encoding") {
                Some(_) => None,
                None => Some(header("content-length").map_or(Ok(0), |length| length.parse()).ok()?),
            },
            is_expecting: header("expect").is_some(),
            is_last: header("connection").is_some_and(|it| it.contains("close")) || request.version == Some(0),
            wants_body: request.method != Some("HEAD"),
            is_connect: request.method == Some("CONNECT"),
        })
    }
}

/// What the two directions share.
struct Replies<W> {
    writer: Mutex<W>,
    /// A request has been passed on, and nothing has come back.
    is_awaited: AtomicBool,
    /// The next one is to be lost.
    drops_reply: AtomicBool,
    /// The peer has agreed to another protocol.
    has_switched: AtomicBool,
}

impl<W> Replies<W> {
    fn is_idle(&self) -> bool {
        !self.is_awaited.load(Ordering::Relaxed) && !self.has_switched.load(Ordering::Relaxed)
    }
}

pub async fn serve(client: &mut Client<'_>, upstream: Upstream, relayed: &RelayedConnection) -> io::Result<()> {
    let ((requests, writer), (connected, answers)) = (split(client), oneshot::channel::<ReadHalf<Server>>());
    let replies = Replies {
        writer: Mutex::new(writer),
        is_awaited: false.into(),
        drops_reply: false.into(),
        has_switched: false.into(),
    };
    let pass_back = async {
        let Ok(mut answers) = answers.await else { return std::future::pending().await };
        let mut part = vec![0; PART];
        while let len @ 1.. = answers.read(&mut part).await.or_else(as_closed)? {
            if replies.drops_reply.load(Ordering::Relaxed) && !part.starts_with(CONTINUE) {
                return reset();
            }
            let is_start = replies.is_awaited.swap(false, Ordering::Relaxed);
            replies.has_switched.fetch_or(is_start && part.starts_with(SWITCHING), Ordering::Relaxed);
            send(&mut *replies.writer.lock().await, &part[..len]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = pass_back => ended,
        ended = take_requests(BufReader::new(requests), &replies, (upstream, connected), relayed) => ended.or_else(as_closed),
    }
}

/// The peer is dialled for the first request that is to reach it.
async fn take_requests(
    mut requests: impl AsyncBufRead + Unpin,
    replies: &Replies<impl AsyncWrite + Unpin>,
    upstream: (Upstream, oneshot::Sender<ReadHalf<Server>>),
    relayed: &RelayedConnection,
) -> io::Result<()> {
    let (mut upstream, mut peer, mut close_idle) = (Some(upstream), None::<WriteHalf<Server>>, relayed.close_idle());
    loop {
        tokio::select! {
            biased;
            read = requests.fill_buf() => if read?.is_empty() { break },
            _ = close_idle.changed() => if replies.is_idle() { return Ok(()) } else { continue },
        }
        if let Some(onward) = peer.as_mut().filter(|_| replies.has_switched.load(Ordering::Relaxed)) {
            break pass(&mut requests, u64::MAX, onward, |_| {}).await?;
        }
        let bytes = read_head(&mut requests).await?;
        let head = Head::parse(&bytes);
        let declared = head.as_ref().and_then(|head| head.length).unwrap_or(0);
        let (fault, mut reader) = relayed.take_http_turn(Protocol::Http, &bytes, declared).await;
        close_idle.mark_unchanged();
        if let Some(fault) = fault.filter(|&fault| fault != Fault::LostReply) {
            let head = head.unwrap_or(Head { length: Some(0), is_last: true, ..Head::default() });
            match fail(fault, &head, (&mut requests, reader), &replies.writer, relayed).await? {
                true => continue,
                false => return Ok(()),
            }
        }
        if let Some((upstream, connected)) = upstream.take() {
            let (answers, onward) = split(upstream.open(relayed).await?);
            (peer, _) = (Some(onward), connected.send(answers));
        }
        let Some(onward) = &mut peer else { break };
        replies.drops_reply.store(fault.is_some(), Ordering::Relaxed);
        replies.is_awaited.store(true, Ordering::Relaxed);
        send(onward, &bytes).await?;
        match head.filter(|head| !head.is_connect) {
            Some(head) => pass_body(&head, &mut requests, onward, move |bytes| reader.read(bytes)).await?,
            None => {
                drop(reader);
                pass(&mut requests, u64::MAX, onward, |_| {}).await?
            }
        }
    }
    // The client has closed its half, and may still be owed a reply.
    let Some(mut onward) = peer else { return Ok(()) };
    onward.shutdown().await?;
    std::future::pending().await
}

/// Says whether the connection goes on.
async fn fail(
    fault: Fault,
    head: &Head,
    (requests, mut reader): (&mut (impl AsyncBufRead + Unpin), BodyReader),
    replies: &Mutex<impl AsyncWrite + Unpin>,
    relayed: &RelayedConnection,
) -> io::Result<bool> {
    if !head.is_expecting {
        pass_body(head, requests, &mut sink(), |bytes| reader.read(bytes)).await?;
    }
    drop(reader);
    let status = match fault {
        Fault::Unavailable => "503 Service Unavailable",
        Fault::Throttled => "429 Too Many Requests\r\nRetry-After: 1",
        Fault::Forbidden => "403 Forbidden",
        Fault::Silence => {
            let closes = async {
                let _ = copy_buf(requests, &mut sink()).await;
                true
            };
            return relayed.hold().until(closes).await.map(|has_closed| !has_closed);
        }
        _ => return reset(),
    };
    let closing = if head.is_last || head.is_expecting { "Connection: close\r\n" } else { "" };
    let (len, body) = (BODY.len(), if head.wants_body { BODY } else { "" });
    let reply =
        format!("HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len}\r\n{closing}\r\n{body}");
    send(&mut *replies.lock().await, reply.as_bytes()).await?;
    Ok(closing.is_empty())
}

/// Up to an empty line, or as much as there is.
async fn read_head(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let (mut from, mut head) = (from.take(LONGEST_HEAD), Vec::new());
    while from.read_until(b'\n', &mut head).await? > 2 {}
    Ok(head)
}

/// `see` is shown the content, without the lengths of its chunks.
async fn pass_body(
    head: &Head,
    from: &mut (impl AsyncBufRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    mut see: impl FnMut(&[u8]),
) -> io::Result<()> {
    if let Some(length) = head.length {
        return pass(from, length, to, see).await;
    }
    loop {
        let mut line = Vec::new();
        from.take(LONGEST_HEAD).read_until(b'\n', &mut line).await?;
        to.write_all(&line).await?;
        match httparse::parse_chunk_size(&line) {
            Ok(httparse::Status::Complete((_, 0))) => return send(to, &read_head(from).await?).await,
            Ok(httparse::Status::Complete((_, size))) => pass(from, size, to, &mut see).await?,
            _ => return reset(),
        }
        pass(from, 2, to, |_| {}).await?;
    }
}

async fn pass(
    from: &mut (impl AsyncBufRead + Unpin),
    len: u64,
    to: &mut (impl AsyncWrite + Unpin),
    mut see: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut from = from.take(len);
    while let part @ [_, ..] = from.fill_buf().await? {
        let len = part.len();
        see(part);
        send(to, part).await?;
        from.consume(len);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_ends_where_its_body_does() {
        for request in [
            "PUT / HTTP/1.1\r\ncontent-length: 3\r\n\r\na\nb",
            "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n\r\n\r\n0\r\nA: b\r\n\r\n",
        ] {
            let stream = format!("{request}GET /next");
            let mut rest = stream.as_bytes();
            let mut passed = read_head(&mut rest).await.unwrap();
            let (head, mut content) = (Head::parse(&passed).unwrap(), 0);
            pass_body(&head, &mut rest, &mut passed, |bytes| content += bytes.len()).await.unwrap();
            assert_eq!(content, head.length.unwrap_or(2) as usize);
            assert_eq!((&passed[..], rest), (request.as_bytes(), &b"GET /next"[..]));
        }
    }
}
