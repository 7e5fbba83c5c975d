//! The daemon's end of the control socket.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashSet;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::connections::Connections;
use super::shared::{Enquiry, Shared};
use crate::control::{Findings, Question};
use crate::store::history::{Filter, History, State};

const LONGEST_QUESTION: u64 = 4096;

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
        Ok(Question::Findings(filter)) => return reply(stream, move || Ok(findings(filter, &state, &shared))).await,
        Ok(Question::Snapshot) => Enquiry::Snapshot,
        Ok(Question::Detail(focus)) => Enquiry::Detail(focus),
        Ok(Question::Report) => Enquiry::Report,
        Err(_) => {
            return reply(stream, || Err::<(), _>("it did not understand; use one version of retryscope for both"))
                .await;
        }
    };
    let answer = shared.enquire(enquiry).await;
    reply(stream, || answer.ok_or("it is too busy to answer")).await
}

/// An answer may be large or need the disk, so it is made off the thread that serves metrics.
async fn reply<T: Serialize>(
    mut stream: UnixStream,
    make: impl FnOnce() -> Result<T, &'static str> + Send + 'static,
) -> io::Result<()> {
    stream.write_all(&tokio::task::spawn_blocking(|| serde_json::to_vec(&make())).await??).await
}

/// Open and unsaved findings come from memory, so that they are current, and are there even if the disk is not.
pub(super) fn findings(mut filter: Filter, state: &Path, shared: &Shared) -> Findings {
    filter.limit = filter.limit.min(Filter::LARGEST_LIMIT);
    let (mut listed, is_wanted) = (HashSet::default(), filter.test());
    let mut records: Vec<_> =
        shared.records().iter().filter(|it| listed.insert(it.id.clone()) && is_wanted(it)).cloned().collect();
    let (status, mut problems) = (shared.status(), Vec::from_iter(shared.illness()));
    match History::read(state, &Filter { limit: filter.limit + listed.len(), ..filter.clone() }, true) {
        Ok(stored) => {
            records.extend(stored.into_iter().filter(|stored| !listed.contains(&stored.id)));
            problems
                .extend((!status.history_is_up).then(|| "history cannot be written; see the daemon's log".to_owned()));
        }
        Err(error) => problems.push(format!("history cannot be read: {error}")),
    }
    records.sort_by_key(|record| (record.state != State::Open).then_some(Reverse(record.updated)));
    records.truncate(filter.limit + 1);
    Findings { records, watching: Some(shared.watching.clone()), lost_events: Some(status.lost_events), problems }
}
