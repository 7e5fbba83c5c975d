//! Plain HTTP/1, in which each request is an attempt, whichever connection it comes on. Replies are passed on unread.

use std::io;

use retry_core::inject::Fault;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_buf, sink};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, oneshot};

use super::{PART, Visit, reset};

const LONGEST_HEAD: u64 = 64 * 1024;
const MOST_HEADERS: usize = 256;

#[derive(Debug, Default, PartialEq, Eq)]
struct Head {
    /// None for a body in chunks.
    length: Option<u64>,
    /// The client sends no body until it is told to.
    is_expecting: bool,
    is_last: bool,
    /// What follows it, once it is served, is no longer HTTP/1.
    leaves_http: bool,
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
            leaves_http: header("upgrade").is_some() || request.method == Some("CONNECT"),
        })
    }
}

pub async fn serve(client: &mut TcpStream, visit: &mut Visit) -> io::Result<()> {
    let (requests, replies) = client.split();
    let (replies, (connected, answers)) = (Mutex::new(replies), oneshot::channel::<OwnedReadHalf>());
    let pass_back = async {
        let Ok(mut answers) = answers.await else { return std::future::pending().await };
        let mut part = vec![0; PART];
        while let len @ 1.. = answers.read(&mut part).await? {
            replies.lock().await.write_all(&part[..len]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = pass_back => ended,
        ended = take_requests(BufReader::new(requests), &replies, connected, visit) => ended,
    }
}

/// The peer is connected to for the first request that is to reach it.
async fn take_requests(
    mut requests: impl AsyncBufRead + Unpin,
    replies: &Mutex<impl AsyncWrite + Unpin>,
    connected: oneshot::Sender<OwnedReadHalf>,
    visit: &mut Visit,
) -> io::Result<()> {
    let (mut connected, mut peer) = (Some(connected), None::<OwnedWriteHalf>);
    loop {
        let bytes = read_head(&mut requests).await?;
        if bytes.is_empty() {
            break;
        }
        let head = Head::parse(&bytes);
        if let Some(fault) = visit.take_turn() {
            let head = head.unwrap_or(Head { length: Some(0), is_last: true, ..Head::default() });
            match fail(fault, &head, &mut requests, replies, visit).await? {
                true => continue,
                false => return Ok(()),
            }
        }
        let onward = match &mut peer {
            Some(onward) => onward,
            none => {
                let (answers, onward) = visit.reach_peer().await?.into_split();
                connected.take().map(|connected| connected.send(answers));
                none.insert(onward)
            }
        };
        onward.write_all(&bytes).await?;
        match head.filter(|head| !head.leaves_http) {
            Some(head) => pass_body(&head, &mut requests, onward).await?,
            None => _ = copy_buf(&mut requests, onward).await?,
        }
    }
    // The client has closed its half, and may still be owed a reply.
    if peer.take().is_some() { std::future::pending().await } else { Ok(()) }
}

/// Says whether the connection goes on.
async fn fail(
    fault: Fault,
    head: &Head,
    requests: &mut (impl AsyncBufRead + Unpin),
    replies: &Mutex<impl AsyncWrite + Unpin>,
    visit: &Visit,
) -> io::Result<bool> {
    if !head.is_expecting {
        pass_body(head, requests, &mut sink()).await?;
    }
    let status = match fault {
        Fault::Unavailable => "503 Service Unavailable",
        Fault::Throttled => "429 Too Many Requests\r\nRetry-After: 1",
        Fault::Reset | Fault::Refused => return reset().map(|()| false),
        Fault::Silence => {
            let closes = async {
                let _ = copy_buf(requests, &mut sink()).await;
                true
            };
            return Ok(!visit.hold(closes).await);
        }
    };
    let closing = if head.is_last || head.is_expecting { "Connection: close\r\n" } else { "" };
    let reply = format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n{closing}\r\n");
    replies.lock().await.write_all(reply.as_bytes()).await?;
    Ok(closing.is_empty())
}

/// Up to an empty line, or as much as there is.
async fn read_head(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let (mut from, mut head) = (from.take(LONGEST_HEAD), Vec::new());
    while from.read_until(b'\n', &mut head).await? > 2 {}
    Ok(head)
}

async fn pass_body(
    head: &Head,
    from: &mut (impl AsyncBufRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    if let Some(length) = head.length {
        return copy_buf(&mut from.take(length), to).await.map(drop);
    }
    loop {
        let mut line = Vec::new();
        from.take(LONGEST_HEAD).read_until(b'\n', &mut line).await?;
        to.write_all(&line).await?;
        match httparse::parse_chunk_size(&line) {
            Ok(httparse::Status::Complete((_, 0))) => return to.write_all(&read_head(from).await?).await,
            Ok(httparse::Status::Complete((_, size))) => copy_buf(&mut from.take(size.saturating_add(2)), to).await?,
            _ => return reset(),
        };
    }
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
            pass_body(&Head::parse(&passed).unwrap(), &mut rest, &mut passed).await.unwrap();
            assert_eq!((&passed[..], rest), (request.as_bytes(), &b"GET /next"[..]));
        }
    }
}
