//! The control socket's messages, and its client. That sends one line of JSON, and reads one JSON value up to the end of
//! the stream.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use retry_core::overview::Focus;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::history::{Filter, Record};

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
