//! Good input, damaged: it gets further than noise does.

use std::fs;
use std::os::unix::fs::FileExt;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config as Cases, RngSeed, TestRunner};
use retry_ebpf::wire::{AttemptEvent, PieceEvent, ProcessEvent, dialect, kind, object, outcome, piece};
use zerocopy::IntoBytes;

use super::*;

const RECORDING: &[u8] = include_bytes!("../../tests/fixtures/format-1.recording");

fn row(parts: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    parts.into_iter().filter_map(|part| Some([vec![part.len().try_into().ok()?], part].concat())).flatten().collect()
}

/// With `SAVE_SEEDS` naming a folder, the good input is also left there for the fuzz target of this name.
fn damage(name: &str, good: &[u8], cases: u32, play: fn(&[u8])) {
    if let Some(folder) = std::env::var_os("SAVE_SEEDS").map(|all| std::path::Path::new(&all).join(name)) {
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(good.len().to_string()), good)).unwrap();
    }
    let extremes =
        select(vec![&[0_u8][..], &[0xff], &[0xff; 4], &[0xff; 8], &[0; 8], b"9999999999999999999", b"\x1b[2J", b"0"]);
    let bytes = prop_oneof![extremes.prop_map(<[u8]>::to_vec), prop::collection::vec(any::<u8>(), 1..4)];
    let edits = prop::collection::vec((any::<Index>(), bytes, prop::bool::weighted(0.1)), 0..6);
    let mut runner =
        TestRunner::new(Cases { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Cases::default() });
    let result = runner.run(&edits, |edits| {
        let mut input = good.to_vec();
        for (at, bytes, inserts) in edits {
            let at = at.index(good.len());
            input.splice(at..if inserts { at } else { input.len().min(at + bytes.len()) }, bytes);
        }
        play(&input);
        Ok(())
    });
    assert_eq!(result.map_err(|failure| failure.to_string()), Ok(()));
}

#[test]
fn no_record_from_the_ring_upsets_it() {
    let attempt = |n: u64| {
        let (start, end, held) = (n << 28, (n << 28) + 99, n as u32 % 2);
        let event = AttemptEvent {
            kind: kind::ATTEMPT,
            outcome: outcome::ERRNO,
            code: 111,
            start,
            end,
            held,
            ..AttemptEvent::ZERO
        };
        AttemptEvent { object: [object::PEER, object::FILE][n as usize % 5 / 4], flags: 1, ..event }.as_bytes().to_vec()
    };
    let piece = |flags, sequences, bytes: &[u8]| {
        let event = PieceEvent { kind: kind::PIECE, dialect: dialect::REDIS, flags, sequences, ..PieceEvent::ZERO };
        [PieceEvent { len: bytes.len() as u16, ..event }.as_bytes(), bytes].concat()
    };
    let others = [
        piece(piece::TURN | piece::ALIGNED, [1, 0], b"*1\r\n$4\r\nPING\r\n"),
        piece(piece::FROM_PEER | piece::ALIGNED, [1, 1], b"-LOADING\r\n"),
        ProcessEvent { kind: kind::PROCESS_FORKED, ..ProcessEvent::ZERO }.as_bytes().to_vec(),
        ProcessEvent { kind: kind::PROCESS_EXITED, at: 1 << 32, status: 11, ..ProcessEvent::ZERO }.as_bytes().to_vec(),
    ];
    damage("wire", &row((0..10).map(attempt).chain(others)), 1000, wire);
}

#[test]
fn no_recording_upsets_it() {
    let mut rest = &RECORDING[16..];
    let entries = std::iter::from_fn(|| {
        let len = usize::from(u16::from_le_bytes(*rest.first_chunk()?));
        Some(std::mem::take(&mut rest)).map(|entry| {
            rest = &entry[len + 6..];
            entry[2..len + 2].to_vec()
        })
    });
    damage("recording", &row(entries.skip(1).take(150)), 500, recording);
}

#[test]
fn nothing_on_the_control_socket_upsets_it() {
    let question = br#"{"findings":{"since":5,"kinds":["storm"],"service":"a*b","target":"10.0.0.0/8:80","limit":9}}"#;
    damage("control", question, 1000, control);
    let answer = Ok::<_, ()>(Listing { records: vec![Record::sample("1")], ..Listing::default() });
    damage("control", &serde_json::to_vec(&answer).unwrap(), 1000, control);
}

#[test]
fn no_config_upsets_it() {
    let is_example = |line: &&str| line.contains(" = ") || line.starts_with("[[");
    let lines = crate::config::DEFAULTS.lines().map(|line| line.strip_prefix("# ").filter(is_example).unwrap_or(line));
    damage(
        "config",
        lines.filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n").as_bytes(),
        1000,
        config,
    );
    let many = "[[override]]\nservice = 'a'\nfindings = {}\n".repeat(1001);
    assert!(Config::of_bytes(many.as_bytes()).is_err_and(|mistake| mistake.contains("at most 1,000")));
}

#[test]
fn no_btf_upsets_it() {
    damage("btf", &retry_probes::fuzzing::sample_btf(), 2000, btf);
}

/// With symbols and debug information, and small, so that most damage hits those.
fn small_program() -> tempfile::TempPath {
    let program = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/stock.c");
    let mut compile = std::process::Command::new("cc");
    assert!(compile.args(["-g", "-Wl,-z,noseparate-code", source, "-o"]).arg(&program).status().unwrap().success());
    program
}

#[test]
fn no_program_upsets_it() {
    damage("elf", &fs::read(small_program()).unwrap(), 1000, elf);
}

#[test]
fn a_sparse_program_with_a_huge_symbol_table_is_refused() {
    const SYMBOL_TABLE: u8 = 2;
    let program = small_program();
    let bytes = fs::read(&program).unwrap();
    let headers = usize::from_ne_bytes(*bytes[0x28..].first_chunk().unwrap());
    let table = (headers..bytes.len()).step_by(64).find(|&header| bytes[header + 4] == SYMBOL_TABLE).unwrap();
    let count = || Opened::at(&program).unwrap().read(|binary| binary.functions(|_| true).len());
    assert!(count() > Some(0));
    let file = fs::File::options().write(true).open(&program).unwrap();
    file.write_all_at(&(24_u64 << 25).to_ne_bytes(), table as u64 + 32).and_then(|()| file.set_len(1 << 30)).unwrap();
    assert_eq!(count(), None);
}

#[test]
fn counts_that_would_overflow_stop_at_the_top() {
    let one = |second| {
        let target = retry_core::Target { address: retry_core::Address::Peer(([10, 0, 0, 1], 80).into()), scope: None };
        let bare = Attempt::bare(Pid(1), target, Time(0) + Span::seconds(second), Some(Failure::Closed));
        Observation::Attempt(Attempt { count: u64::MAX, ..bare }).into()
    };
    report(&[1, 2, 3].map(one), Config::default());
}
