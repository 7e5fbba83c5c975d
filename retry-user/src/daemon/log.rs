//! The daemon's log on stderr: one line for each event, as text or JSON, at a bounded rate.

use std::time::{Duration, Instant};

use retry_core::reporting::Change;
use retry_core::wording::counted;
use serde_json::json;

use crate::config::LogFormat;
use crate::output::records::Listed;
use crate::output::text;
use crate::printable::Inert;
use crate::store::history::Record;
use crate::wall_time::WallTime;

const BURST: f64 = 100.0;
const TELL_EVERY: Duration = Duration::from_secs(10);
const LINES_PER_SECOND: f64 = 1.0;

#[derive(Clone, Copy)]
pub enum Level {
    Info,
    Warning,
}

pub struct Log {
    pub format: LogFormat,
    out: Box<dyn Fn(&str) + Send>,
    allowance: f64,
    refilled_at: Instant,
    suppressed: u64,
    told_at: Instant,
}

impl Log {
    pub fn new(format: LogFormat, out: impl Fn(&str) + Send + 'static) -> Self {
        Self {
            format,
            out: Box::new(out),
            allowance: BURST,
            refilled_at: Instant::now(),
            suppressed: 0,
            told_at: Instant::now(),
        }
    }

    pub fn say(&self, level: Level, message: &str) {
        let (level, prefix) = match level {
            Level::Info => ("info", ""),
            Level::Warning => ("warning", "warning: "),
        };
        self.write(
            &format!("{prefix}{}", Inert(message)),
            json!({ "event": "message", "level": level, "message": message }),
        );
    }

    /// An escalation is stored and counted, and shows in the line that clears the finding.
    pub fn finding(&mut self, change: Change, record: &Record) {
        let (finding, event) = match change {
            Change::Opened => (&record.finding, "opened"),
            Change::Cleared => (&record.finding, "cleared"),
            Change::Escalated => return,
        };
        if !self.take_allowance() {
            self.suppressed += 1;
            return;
        }
        let service = Inert(finding.service.as_deref().unwrap_or("unknown"));
        let advice = match &finding.withdrawn {
            Some(why) => format!(" Withdrawn. {}", Inert(why)),
            None if change == Change::Opened => format!(" {}", finding.advice),
            None => String::new(),
        };
        let line = format!("{event}  {}  ({service})  {}{advice}", text::headline(finding), Inert(&finding.evidence));
        let mut fields = json!(Listed::of(record));
        fields["event"] = event.into();
        self.write(&line, fields);
    }

    /// Only now and then, so that a flood is not told of line by line.
    pub fn tell_of_suppressed(&mut self, is_last_chance: bool) {
        if self.suppressed > 0 && (is_last_chance || self.told_at.elapsed() >= TELL_EVERY) {
            self.told_at = Instant::now();
            let lines = counted(std::mem::take(&mut self.suppressed), "line");
            self.say(
                Level::Warning,
                &format!("left {lines} about findings out of this log; `retryscope findings` has them"),
            );
        }
    }

    fn take_allowance(&mut self) -> bool {
        let elapsed = std::mem::replace(&mut self.refilled_at, Instant::now()).elapsed();
        self.allowance = (self.allowance + elapsed.as_secs_f64() * LINES_PER_SECOND).min(BURST);
        let has_enough = self.allowance >= 1.0;
        self.allowance -= f64::from(has_enough);
        has_enough
    }

    fn write(&self, line: &str, mut fields: serde_json::Value) {
        let time = WallTime::now().text();
        (self.out)(&match self.format {
            LogFormat::Text => format!("{time} {line}\n"),
            LogFormat::Json => {
                fields["time"] = time.into();
                format!("{fields}\n")
            }
        });
    }
}
