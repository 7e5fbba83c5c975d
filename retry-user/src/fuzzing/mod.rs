//! Gives any bytes to each reader of outside input. The property tests and the fuzz targets share this.

#[cfg(test)]
mod tests;

use std::io::Write;

use retry_core::model::Event;
use retry_core::{Address, Attempt, Failure, Observation, Pid, Span, Target, Time};
use retry_symbols::Opened;

use crate::analysis::live::{LiveEngine, Snapshot, Subject};
use crate::analysis::{Analysis, Beginning};
use crate::config::Config;
use crate::control::{Listing, Question};
use crate::metrics::{self, Registry, Status};
use crate::output::{records, text};
use crate::store::history::Record;
use crate::store::recording::{self, Playback, Recorder};

fn beginning() -> Beginning {
    Beginning { at: Time(0), program: "sh".into(), probes: Vec::new(), has_hooks: false, has_every_site: false }
}

/// The input is a row of parts, each after a byte with its length.
fn parts(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&len, rest) = input.split_first()?;
        let part;
        (part, input) = rest.split_at(rest.len().min(len.into()));
        Some(part)
    })
}

fn assert_inert(text: &str) {
    // Only colours are ours.
    let (mut pieces, is_parameter) = (text.split("\x1b["), |it: char| it.is_ascii_digit() || it == ';');
    let first = pieces.next();
    let uncoloured = pieces.map(|piece| piece.trim_start_matches(is_parameter).strip_prefix('m').unwrap_or("\x1b"));
    let plain: String = first.into_iter().chain(uncoloured).collect();
    assert!(!plain.contains(|it: char| it.is_control() && it != '\n'), "{plain:?}");
}

/// Through every output, as `run` and as the daemon.
fn report(events: &[Event], config: Config) {
    let mut analysis = Analysis::new(beginning(), config.settings.clone());
    let (mut live, mut registry) = (LiveEngine::new(config.settings, Time(0)), Registry::new(config.metrics));
    for event in events {
        analysis.handle(event);
        live.engine.handle(event);
        if live.is_review_due() {
            let ((readings, changes), now) = (live.review(), live.engine.now());
            registry.add(&readings, now);
            changes.iter().for_each(|(change, entry)| registry.note(*change, entry, now));
        }
    }
    assert_inert(&text::render(&analysis.finish(None)));
    assert_inert(&metrics::encode(&metrics::families(registry, Status::default())));
    assert!(serde_json::to_vec(&live.snapshot(&Subject::default())).is_ok());
}

/// Records from the ring. Each is filled up with zeros, or few would be long enough.
pub fn wire(input: &[u8]) {
    let records = parts(input).flat_map(|part| [part.to_vec(), [part, &[0; 256][part.len()..]].concat()]);
    report(&retry_probes::fuzzing::decode(records), Config::default());
}

/// As it is, and as entries with the right checksums.
pub fn recording(input: &[u8]) {
    let mut framed = Vec::new();
    drop(Recorder::begin(&mut framed, &beginning()));
    parts(input).try_for_each(|entry| recording::frame(entry, &mut framed)).unwrap();
    for (_, playback) in [input, &framed].into_iter().flat_map(Playback::begin) {
        report(&playback.collect::<Vec<_>>(), Config::default());
    }
}

/// What either end of the control socket may be sent.
pub fn control(input: &[u8]) {
    if let Ok(Question::Findings(filter)) = serde_json::from_slice(input) {
        filter.test()(&Record::sample("1"));
    }
    if let Ok(Ok::<Listing<Record>, String>(found)) = serde_json::from_slice(input) {
        assert_inert(&records::render(&found, false, false));
        assert!(serde_json::to_vec(&records::document(&found, false)).is_ok());
    }
    drop(serde_json::from_slice::<Result<Snapshot, String>>(input));
}

/// Settings that are accepted are also run with.
pub fn config(input: &[u8]) {
    let one = |n: u64| {
        let target = Target { address: Address::Peer(([10, 0, 0, 1], 80 + n as u16 % 2).into()), scope: None };
        let failure = (n % 30 != 29).then_some(Failure::Http(503));
        Observation::Attempt(Attempt::bare(Pid(n as u32 % 3), target, Time(0) + Span::millis(n * n), failure)).into()
    };
    match Config::of_bytes(input) {
        Ok(config) => report(&(0..90).map(one).collect::<Vec<_>>(), config),
        Err(mistake) => assert!(mistake.starts_with(|it: char| it.is_ascii_digit()), "{mistake}"),
    }
}

/// All that is read with privileges. Call sites are read in a process that can be lost.
pub fn elf(input: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    Opened::at(file.path()).unwrap().read(|binary| {
        retry_probes::fuzzing::tls_points(binary);
        for function in binary.functions(|_| true).iter().rev().take(3) {
            retry_symbols::demangled(function.name.as_bytes());
            binary.instructions(function);
            binary.go_signature(function);
        }
    });
}

/// The kernel's description of its types.
pub fn btf(input: &[u8]) {
    retry_probes::fuzzing::btf(input);
}
