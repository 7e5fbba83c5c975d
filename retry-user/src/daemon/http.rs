//! `/metrics` and `/healthz`.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::connections::Connections;
use super::shared::Shared;
use crate::printable::Escaped;

const LONGEST_REQUEST: usize = 16 << 10;
const SENT_BY_PROMETHEUS: &str = "x-prometheus-scrape-timeout-seconds";

pub fn serve(listener: std::net::TcpListener, shared: Arc<Shared>) -> Result<impl Future<Output = ()>> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    Ok(async move {
        let mut connections = Connections::default();
        loop {
            let shared = shared.clone();
            let accepted = listener.accept().await.map(|(stream, peer)| {
                let service =
                    service_fn(move |it| std::future::ready(Ok::<_, Infallible>(respond(&it, peer.ip(), &shared))));
                http1::Builder::new()
                    .keep_alive(false)
                    .half_close(true)
                    .max_buf_size(LONGEST_REQUEST)
                    .serve_connection(TokioIo::new(stream), service)
            });
            connections.serve(accepted).await;
        }
    })
}

fn respond<B>(request: &Request<B>, peer: IpAddr, shared: &Shared) -> Response<Full<Bytes>> {
    let prometheus = request.headers().contains_key(SENT_BY_PROMETHEUS).then_some(peer);
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => (StatusCode::OK, shared.metrics(prometheus)),
        (&Method::GET | &Method::HEAD, "/healthz") => match shared.health_problem() {
            None => (StatusCode::OK, "ok\n".to_owned()),
            Some(health_problem) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", Escaped(&health_problem))),
        },
        (_, "/metrics" | "/healthz") => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, "retryscope serves /metrics and /healthz\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
