//! Reads the services' own logs.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::services::Service;

/// nginx's status for a request whose client hung up.
const HUNG_UP: &str = "499";

#[derive(Default)]
pub struct Log {
    pub requests: Vec<Request>,
    pub attempts: Vec<Attempt>,
    /// Each call whose user hung up, and when.
    pub hang_ups: Vec<(String, SystemTime)>,
}

/// One that a service behind the edge received.
pub struct Request {
    pub arrived: SystemTime,
    pub service: Service,
    pub call: String,
}

pub struct Attempt {
    pub ended: SystemTime,
    /// The id of the user's request, which all layers share, or `health` for any health check between services.
    pub call: String,
    pub target: String,
    /// From 1, within the request that the caller was serving.
    pub number: usize,
    /// A 5xx or no answer. A 4xx is an answer.
    pub is_fault: bool,
    pub operation: String,
}

pub fn read(folder: &Path, period: Range<SystemTime>) -> Result<Log> {
    let mut log = Log::default();
    for service in Service::ALL {
        let file = match service {
            Service::Redis | Service::Postgres | Service::Rabbit | Service::Kafka => continue,
            Service::Edge => "edge.access".into(),
            _ => format!("{}.log", service.name()),
        };
        let text = fs::read_to_string(folder.join(&file))?;
        // The last line may still be being written.
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            log.add(service, line, &period).with_context(|| format!("{file} has a malformed line: {line}"))?;
        }
    }
    Ok(log)
}

impl Log {
    /// None if the line is malformed.
    pub fn add(&mut self, service: Service, line: &str, period: &Range<SystemTime>) -> Option<()> {
        let fields: Vec<_> = line.split(if service == Service::Edge { '|' } else { ' ' }).collect();
        let time = SystemTime::UNIX_EPOCH + Duration::try_from_secs_f64(fields[0].parse().ok()?).ok()?;
        if !period.contains(&time) {
            return Some(());
        }
        let attempt = |call: &str, target: &str, number, result: &str, operation: &str| Attempt {
            ended: time,
            call: call.into(),
            target: target.into(),
            number,
            is_fault: result == "error" || result.starts_with('5'),
            operation: operation.into(),
        };
        match (service, &fields[1..]) {
            (Service::Edge, &[call, path, status, targets, results]) => {
                let tried = targets.split(", ").zip(results.split(", ")).filter(|(target, _)| *target != "-");
                let numbered = tried.zip(1..);
                self.attempts.extend(numbered.map(|((to, result), number)| attempt(call, to, number, result, path)));
                self.hang_ups.extend((status == HUNG_UP).then(|| (call.into(), time)));
            }
            (_, &["in", call, _path]) => self.requests.push(Request { arrived: time, service, call: call.into() }),
            (_, &["out", call, target, number, result, operation]) => {
                self.attempts.push(attempt(call, target, number.parse().ok()?, result, operation));
            }
            _ => return None,
        }
        Some(())
    }
}
