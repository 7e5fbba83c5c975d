//! The daemon's end of the control socket.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::answers;
use super::connections::Connections;
use super::shared::{Answer, EngineQuery, Shared};
use crate::control::Question;

const LONGEST_QUESTION: u64 = 4096;
const BUSY: &str = "it is too busy to answer";

pub fn serve(
    listener: std::os::unix::net::UnixListener,
    state: PathBuf,
    shared: Arc<Shared>,
) -> Result<impl Future<Output = ()>> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    Ok(async move {
        let mut connections = Connections::default();
        loop {
            let accepted = listener.accept().await;
            connections.serve(accepted.map(|(stream, _)| converse(stream, state.clone(), shared.clone()))).await;
        }
    })
}

async fn converse(mut stream: UnixStream, state: PathBuf, shared: Arc<Shared>) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut stream).take(LONGEST_QUESTION)).read_until(b'\n', &mut line).await?;
    let enquiry = match serde_json::from_slice(&line) {
        Ok(Question::Findings(filter)) => {
            return reply(stream, move || Ok(answers::findings(filter, &state, &shared))).await;
        }
        Ok(Question::Incidents(period)) => {
            return reply(stream, move || Ok(answers::incidents(period, &state, &shared))).await;
        }
        Ok(Question::Silence(order)) => return reply(stream, move || answers::silence(order, &state, &shared)).await,
        Ok(Question::Policies) => {
            let Some(Answer::Policies(seen)) = shared.query_engine(EngineQuery::Policies).await else {
                return refuse(stream, BUSY).await;
            };
            return reply(stream, move || Ok(answers::policies(seen, &state, &shared))).await;
        }
        Ok(Question::Export(since)) => {
            return stream
                .write_all(&tokio::task::spawn_blocking(move || answers::export(since, &shared)).await??)
                .await;
        }
        Ok(Question::Snapshot) => EngineQuery::Snapshot,
        Ok(Question::Detail(focus)) => EngineQuery::Detail(focus),
        Ok(Question::Report) => EngineQuery::Report,
        Err(_) => return refuse(stream, "it did not understand; use one version of retryscope for both").await,
    };
    let answer = shared.query_engine(enquiry).await;
    reply(stream, || answer.context(BUSY)).await
}

async fn refuse(stream: UnixStream, why: &'static str) -> io::Result<()> {
    reply::<()>(stream, move || Err(anyhow!(why))).await
}

/// An answer may be large or need the disk, so it is made off the thread that serves metrics.
async fn reply<T: Serialize>(
    mut stream: UnixStream,
    make: impl FnOnce() -> Result<T> + Send + 'static,
) -> io::Result<()> {
    stream
        .write_all(
            &tokio::task::spawn_blocking(|| serde_json::to_vec(&make().map_err(|error| error.to_string()))).await??,
        )
        .await
}
