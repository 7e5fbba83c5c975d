//! HTTP/2 and gRPC, in which each stream is an attempt.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::client::conn::http2::SendRequest;
use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Notify;

use super::relayed::RelayedConnection;
use super::{Client, Upstream, reset};
use crate::inject::fault::Fault;
use crate::inject::request::Protocol;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0";
/// A stream that is to fail may never end its body.
const BODY_WITHIN: Duration = Duration::from_millis(50);

type Body = BoxBody<Bytes, hyper::Error>;

pub async fn serve(client: &mut Client<'_>, upstream: Upstream, relayed: &RelayedConnection) -> io::Result<()> {
    let server = TokioIo::new(upstream.open(relayed).await?);
    let (sender, onward) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), server).await.map_err(io::Error::other)?;
    let resets = Arc::new(Notify::new());
    let service = service_fn(|request| answer(request, sender.clone(), relayed.clone(), resets.clone()));
    let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(client), service));
    let mut onward = tokio::spawn(onward);
    tokio::select! {
        ended = &mut connection => return ended.map_err(io::Error::other),
        () = resets.notified() => return reset(),
        _ = &mut onward => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        ended = connection => ended.map_err(io::Error::other),
        () = resets.notified() => reset(),
    }
}

async fn answer(
    request: Request<Incoming>,
    mut sender: SendRequest<Body>,
    relayed: RelayedConnection,
    resets: Arc<Notify>,
) -> io::Result<Response<Body>> {
    let is_grpc = request.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
    let protocol = if is_grpc { Protocol::Grpc } else { Protocol::Http };
    let declared = request.body().size_hint().lower();
    let (fault, mut reader) = relayed.take_http_turn(protocol, &head_of(&request), declared).await;
    let read = move |frame: Frame<Bytes>| {
        frame.data_ref().into_iter().for_each(|bytes| reader.read(bytes));
        frame
    };
    let mut request = request.map(|body| body.map_frame(read).boxed());
    if fault.is_none_or(|fault| fault == Fault::LostReply) {
        let reply = sender.send_request(request).await.map_err(io::Error::other)?;
        if fault.is_none() {
            return Ok(reply.map(BodyExt::boxed));
        }
    } else {
        let drain = async { while let Some(Ok(_)) = request.body_mut().frame().await {} };
        let _ = tokio::time::timeout(BODY_WITHIN, drain).await;
        drop(request);
    }
    let reply = Response::builder();
    let grpc = |status| Response::builder().header(CONTENT_TYPE, "application/grpc").header("grpc-status", status);
    let reply = match (fault, is_grpc) {
        (Some(Fault::Unavailable), false) => reply.status(503),
        (Some(Fault::Throttled), false) => reply.status(429).header(RETRY_AFTER, 1),
        (Some(Fault::Forbidden), false) => reply.status(403),
        (Some(Fault::Unavailable), true) => grpc(14),
        (Some(Fault::Throttled), true) => grpc(8).header("grpc-retry-pushback-ms", 1000),
        (Some(Fault::Forbidden), true) => grpc(7),
        // hyper drops this future when the client cancels the stream.
        (Some(Fault::Silence), _) => return relayed.hold().until(std::future::pending()).await.and_then(|_| reset()),
        _ => {
            resets.notify_one();
            return std::future::pending().await;
        }
    };
    reply.body(Empty::new().map_err(|never| match never {}).boxed()).map_err(io::Error::other)
}

/// As HTTP/1 would have it.
fn head_of(request: &Request<Incoming>) -> Vec<u8> {
    let target = request.uri().path_and_query().map_or("/", |it| it.as_str());
    let mut head = format!("{} {target} HTTP/1.1\r\n", request.method()).into_bytes();
    for (name, value) in request.headers() {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    [head, b"\r\n".to_vec()].concat()
}
