//! `retryscope export`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::daemon_flags::{DaemonFlags, unanswered};
use super::values;
use crate::control::{self, Question};
use crate::output::{file, to_stderr};
use crate::printable::Escaped;
use crate::store::recording::Playback;
use crate::wall_time::WallTime;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    daemon: DaemonFlags,
    /// From this long ago, such as 5m, or from a time such as 2026-12-25T09:30:00Z [default: all that is kept]
    #[arg(long, value_name = "T", value_parser = values::moment, allow_hyphen_values = true)]
    since: Option<WallTime>,
    /// The recording to write, for `replay` and `top --replay`
    file: PathBuf,
}

pub fn run(options: Options) -> Result<u8> {
    let socket = options.daemon.socket().context("only a running daemon has its last minutes; name its --socket")?;
    let mut out = options.daemon.output("FILE", &Some(options.file))?.context("give a file")?;
    let question = Question::Export(options.since.unwrap_or_default());
    let bytes = control::ask_for_recording(&socket, &question).map_err(|error| unanswered(&socket, &error, ""))?;
    let (beginning, mut playback) = Playback::begin(&bytes[..])?;
    playback.by_ref().for_each(drop);
    let length = playback.ending.context("the daemon's answer was cut off; try again")?.at - beginning.at;
    out.write_all(&bytes).map_err(|error| file::failure(out.path(), &error))?;
    let wanted_ms = options.since.map_or(0, |since| WallTime::now().0.saturating_sub(since.0));
    let remark =
        if length.as_millis() + 2000.0 < wanted_ms as f64 { ", which is all that the daemon has kept" } else { "" };
    to_stderr(&format!("retryscope: {} has the last {length}{remark}.\n", Escaped(&out.path().to_string_lossy())));
    Ok(0)
}
