//! The daemon's log on stderr: one line for each event, as text or JSON, at a bounded rate.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use retry_core::model::shares;
use retry_core::reporting::Change;
use retry_core::wording::counted;
use serde_json::json;

use crate::config::LogFormat;
use crate::output::finding;
use crate::output::records::Listed;
use crate::printable::{self, Escaped};
use crate::store::history::Record;
use crate::wall_time::WallTime;

/// One service gets half.
const BURST: usize = 200;
const TELL_EVERY: Duration = Duration::from_secs(10);
const LINE_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Level {
    Info,
    Warning,
}

pub struct Log {
    pub format: LogFormat,
    /// False if the line was dropped.
    out: Box<dyn Fn(&str) -> bool + Send>,
    /// The services of the latest lines, each with when its line ceases to count against the burst.
    recent: VecDeque<(Option<String>, Instant)>,
    suppressed: u64,
    told_at: Instant,
}

impl Log {
    pub fn new(format: LogFormat, out: impl Fn(&str) -> bool + Send + 'static) -> Self {
        Self { format, out: Box::new(out), recent: VecDeque::new(), suppressed: 0, told_at: Instant::now() }
    }

    /// False if the line was dropped.
    pub fn say(&self, level: Level, message: &str) -> bool {
        let (level, prefix) = match level {
            Level::Info => ("info", ""),
            Level::Warning => ("warning", "warning: "),
        };
        self.write(
            &format!("{prefix}{}", Escaped(message)),
            json!({ "event": "message", "level": level, "message": message }),
        )
    }

    /// An escalation is stored and counted, and shows in the line that clears the finding.
    pub fn finding(&mut self, change: Change, record: &Record) {
        let (finding, event) = match change {
            Change::Opened => (&record.finding, "opened"),
            Change::Cleared => (&record.finding, "cleared"),
            Change::Escalated => return,
        };
        if !self.take_allowance(&finding.service) {
            self.suppressed += 1;
            return;
        }
        // Beside a bare target, a service's name would pass for that of the server.
        let role = if finding.process.is_none() { "called by " } else { "" };
        let service = finding.service.as_deref().map(|it| format!("  ({role}{})", Escaped(it))).unwrap_or_default();
        let advice = match &finding.withdrawn {
            Some(why) => format!(" Withdrawn. {}", Escaped(why)),
            None if change == Change::Opened => format!(" {}", finding.advice),
            None => String::new(),
        };
        let line = format!("{event}  {}{service}  {}{advice}", finding::headline(finding), Escaped(&finding.evidence));
        let mut fields = json!(Listed::of(record));
        fields["event"] = event.into();
        self.suppressed += u64::from(!self.write(&line, fields));
    }

    /// Only now and then, so that a flood is not told of line by line.
    pub fn tell_of_suppressed(&mut self, is_last_chance: bool) {
        if self.suppressed > 0 && (is_last_chance || self.told_at.elapsed() >= TELL_EVERY) {
            self.told_at = Instant::now();
            let lines = counted(self.suppressed, "line");
            let text = format!("left {lines} about findings out of this log; `retryscope findings` has them");
            if self.say(Level::Warning, &text) {
                self.suppressed = 0;
            }
        }
    }

    fn take_allowance(&mut self, service: &Option<String>) -> bool {
        let now = Instant::now();
        self.recent.retain(|(_, until)| *until > now);
        let held = self.recent.iter().filter(|(it, _)| it == service).count();
        let has_room = shares::has_room(held, self.recent.len(), BURST);
        let until = self.recent.back().map_or(now, |(_, until)| *until) + LINE_EVERY;
        self.recent.extend(has_room.then(|| (service.clone(), until)));
        has_room
    }

    fn write(&self, line: &str, mut fields: serde_json::Value) -> bool {
        let time = WallTime::now().text();
        (self.out)(&match self.format {
            LogFormat::Text => format!("{time} {line}\n"),
            LogFormat::Json => {
                fields["time"] = time.into();
                printable::in_json(&format!("{fields}\n"))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_flood_of_one_services_findings_leaves_lines_for_the_next() {
        let (sender, lines) = mpsc::channel();
        let mut log = Log::new(LogFormat::Text, move |line| sender.send(line.to_owned()).is_ok());
        for service in std::iter::repeat_n("scanner", 1000).chain(["billing"]) {
            let mut record = Record::sample("1");
            record.finding.service = Some(service.into());
            log.finding(Change::Opened, &record);
        }
        log.tell_of_suppressed(true);
        let lines: Vec<_> = lines.try_iter().collect();
        let [flood @ .., other, last] = &lines[..] else { panic!("{lines:?}") };
        assert!(flood.len() < BURST && other.contains("(called by billing)"));
        assert!(last.contains(&format!("left {} lines", 1000 - flood.len())), "{last}");
    }
}
