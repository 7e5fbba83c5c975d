//! The control socket's messages, and its client. That sends one line of JSON, and reads one JSON value up to the end of
//! the stream.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use retry_core::overview::Focus;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::silence::{Silence, SilenceOrder};
use crate::store::history::{Filter, Period};
use crate::wall_time::WallTime;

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
    Incidents(Period),
    Policies,
    Silence(SilenceOrder),
    /// Its answer is a recording, unless it is an error.
    Export(WallTime),
}

#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct Listing<T> {
    /// One more than the filter's limit, if there are more.
    pub records: Vec<T>,
    /// What the daemon is watching. None if there is no daemon to ask.
    pub watching: Option<String>,
    pub lost_events: Option<u64>,
    /// Why this may not be all.
    pub problems: Vec<String>,
    pub silences: Vec<Silence>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { records: Vec::new(), watching: None, lost_events: None, problems: Vec::new(), silences: Vec::new() }
    }
}

pub fn ask<T: DeserializeOwned>(socket: &Path, question: &Question) -> io::Result<T> {
    serde_json::from_slice::<Result<T, String>>(&exchange(socket, question)?)?.map_err(io::Error::other)
}

pub fn ask_for_recording(socket: &Path, question: &Question) -> io::Result<Vec<u8>> {
    let answer = exchange(socket, question)?;
    match serde_json::from_slice::<Result<(), String>>(&answer) {
        Ok(Err(refusal)) => Err(io::Error::other(refusal)),
        _ => Ok(answer),
    }
}

fn exchange(socket: &Path, question: &Question) -> io::Result<Vec<u8>> {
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
    Ok(answer)
}
