//! The JSON report. A field that has been released stays.

use std::io::{self, Write};

use anyhow::Result;
use retry_core::reporting::Report;
use retry_probes::{Container, ProbeStatus};
use serde::Serialize;

use super::file::{OutputFile, failure};
use crate::analysis::Summary;
use crate::analysis::lines::ReachedLines;
use crate::analysis::live::Subject;
use crate::printable;

pub const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    command: Command<'a>,
    /// False for a recording that was cut off.
    complete: bool,
    duration_ms: f64,
    probes: &'a [ProbeStatus],
    skipped_hook_runs: Option<u64>,
    left_cgroup: Option<u64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    containers: &'a [Container],
    #[serde(skip_serializing_if = "Option::is_none")]
    reached: Option<&'a ReachedLines>,
    #[serde(flatten)]
    report: &'a Report,
}

#[derive(Serialize)]
struct Command<'a> {
    program: &'a str,
    exit_code: Option<u8>,
    stopped_at_duration: bool,
}

pub fn write(summary: &Summary, file: &mut OutputFile) -> Result<()> {
    let ending = summary.ending.as_ref();
    let document = Document {
        schema: SCHEMA,
        command: Command {
            program: &summary.beginning.program,
            exit_code: ending.map(|ending| ending.exit_code),
            stopped_at_duration: ending.is_some_and(|ending| ending.stopped_at_duration),
        },
        complete: ending.is_some(),
        duration_ms: summary.duration.as_millis(),
        probes: &summary.beginning.probes,
        skipped_hook_runs: ending.map(|ending| ending.skipped_hook_runs),
        left_cgroup: ending.map(|ending| ending.left_cgroup),
        containers: ending.map_or(&[], |ending| &ending.containers),
        reached: summary.reached.as_ref(),
        report: &summary.report,
    };
    write_value(&document, file)
}

pub fn write_value(document: &impl Serialize, file: &mut OutputFile) -> Result<()> {
    let text = printable::in_json(&serde_json::to_string_pretty(document)?) + "\n";
    match file.write_all(text.as_bytes()).and_then(|()| file.flush()) {
        // The reader has had enough, as `head` does.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(failure(file.path(), &error)),
        _ => Ok(()),
    }
}

/// What a daemon or `top` has in memory.
#[derive(Serialize)]
pub struct LiveReport {
    schema: u32,
    command: (),
    #[serde(flatten)]
    subject: Subject,
    #[serde(flatten)]
    report: Report,
}

impl LiveReport {
    pub fn new(subject: &Subject, report: Report) -> Self {
        Self { schema: SCHEMA, command: (), subject: subject.clone(), report }
    }
}
