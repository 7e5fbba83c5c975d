//! `retryscope replay`

use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::Result;

use crate::analysis::Analysis;
use crate::config::Config;
use crate::gate::Gate;
use crate::invoker::Invoker;
use crate::output::file::{OutputFile, ensure_apart};
use crate::output::{self, json, text};
use crate::store::recording::Playback;

const BATCH: usize = 256;
const BATCHES_AHEAD: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    /// A file made by `retryscope run --record` or `export`
    #[arg(value_name = "FILE")]
    recording: PathBuf,
    /// Also write the report as JSON; `-` is stdout, and the text then goes to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Thresholds, names and ignore rules
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<u8> {
    let settings = Config::read_or_default(options.config.as_deref())?.settings;
    let (beginning, mut playback) = Playback::open(&options.recording)?;
    let mut json_file = OutputFile::open_any(&options.json, Invoker::find().as_ref())?;
    ensure_apart("--json", &json_file, "the recording", Some(&options.recording))?;

    let mut analysis = Analysis::new(beginning, settings);
    // Decoding goes on beside the engine.
    std::thread::scope(|scope| {
        let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
        let mut events = playback.by_ref().fuse().peekable();
        scope.spawn(
            move || while events.peek().is_some() && sender.send(events.by_ref().take(BATCH).collect()).is_ok() {},
        );
        batches.iter().for_each(|batch: Vec<_>| batch.iter().for_each(|event| analysis.handle(event)));
    });
    let mut summary = analysis.finish(playback.ending);
    Gate::without_files().mark_all(&mut summary.report);
    output::beside(json_file.as_ref(), &text::render(&summary))?;
    json_file.as_mut().map(|file| json::write(&summary, file)).transpose()?;
    Ok(0)
}
