//! The control socket. A client sends one line of JSON, and reads one JSON value up to the end of the stream.

use std::cmp::Reverse;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashSet;
use retry_core::overview::Focus;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::connections::Connections;
use super::shared::{Enquiry, Shared};
use crate::history::{Filter, History, Record, State};

const LONGEST_QUESTION: u64 = 4096;
const LONGEST_ANSWER: u64 = 64 << 20;
/// A live view must not show an old picture as new.
const LIVE_PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Findings(Filter),
    Snapshot,
    Detail(Focus),
    Report,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// One more than the filter's limit, if there are more.
    pub records: Vec<Record>,
    /// What the daemon is watching. None if there is no daemon to ask.
    pub watching: Option<String>,
    pub lost_events: Option<u64>,
    /// Why this may not be all.
    pub problems: Vec<String>,
}

pub fn ask<T: DeserializeOwned>(socket: &Path, question: &Question) -> io::Result<T> {
    let mut stream = std::os::unix::net::UnixStream::connect(socket)?;
    let patience = if matches!(question, Question::Snapshot | Question::Detail(_)) { LIVE_PATIENCE } else { PATIENCE };
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))?;
    stream.write_all(format!("{}\n", serde_json::to_string(question)?).as_bytes())?;
    let mut answer = Vec::new();
    stream.take(LONGEST_ANSWER).read_to_end(&mut answer).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other(format!("it has not answered for {} s", patience.as_secs())),
        _ => error,
    })?;
    serde_json::from_slice::<Result<T, String>>(&answer)?.map_err(io::Error::other)
}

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
