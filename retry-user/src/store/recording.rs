//! Recordings: what the engine was told, so that it can be told again. `docs/data.md` gives the format.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use retry_core::model::{Event, Observation};
use serde::{Deserialize, Serialize};

use crate::analysis::{Beginning, Ending};
use crate::printable::{Escaped, reason};

const MAGIC: &[u8; 12] = b"retryscope\x00\x1a";
const VERSION: u32 = 2;
const LONGEST_ENTRY: usize = u16::MAX as usize;
/// Read after an entry's own bytes, so that fields added since it was written come out as zero or `None`.
const ROOM_FOR_NEW_FIELDS: usize = 64;

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "an event is as large, and only one entry is held at a time")]
enum Entry<B, V, E> {
    Beginning(B),
    /// Only format 1 has these.
    Observation(Observation),
    Ending(E),
    Event(V),
}

pub struct Recorder<W: Write> {
    out: BufWriter<W>,
    scratch: Vec<u8>,
}

impl<W: Write> Recorder<W> {
    pub fn begin(out: W, beginning: &Beginning) -> io::Result<Self> {
        let mut recorder = Self { out: BufWriter::new(out), scratch: vec![0; LONGEST_ENTRY] };
        recorder.out.write_all(MAGIC)?;
        recorder.out.write_all(&VERSION.to_le_bytes())?;
        recorder.write(&Entry::Beginning(beginning))?;
        recorder.out.flush()?;
        Ok(recorder)
    }

    /// They are in the file when this returns, and so survive a kill.
    pub fn record(&mut self, events: &[Event]) -> io::Result<()> {
        events.iter().try_for_each(|event| self.write(&Entry::Event(event)))?;
        self.out.flush()
    }

    /// Takes what [`encode`] has given.
    pub fn record_encoded(&mut self, entry: &[u8]) -> io::Result<()> {
        frame(entry, &mut self.out)
    }

    pub fn end(mut self, ending: &Ending) -> io::Result<()> {
        self.write(&Entry::Ending(ending))?;
        self.out.flush()
    }

    fn write(&mut self, entry: &Entry<&Beginning, &Event, &Ending>) -> io::Result<()> {
        frame(postcard::to_slice(entry, &mut self.scratch).map_err(io::Error::other)?, &mut self.out)
    }
}

/// None for one that is too long for a recording.
pub fn encode(event: &Event) -> Option<Box<[u8]>> {
    let bytes = postcard::to_stdvec(&Entry::<(), _, ()>::Event(event)).ok()?;
    (bytes.len() <= LONGEST_ENTRY).then(|| bytes.into())
}

pub fn frame(entry: &[u8], out: &mut impl Write) -> io::Result<()> {
    out.write_all(&(entry.len() as u16).to_le_bytes())?;
    out.write_all(entry)?;
    out.write_all(&crc32fast::hash(entry).to_le_bytes())
}

/// Yields a recording's events, up to its end or to the first entry that is not whole.
pub struct Playback<R> {
    input: R,
    scratch: Vec<u8>,
    /// Set once the end has been reached, if the recording has one.
    pub ending: Option<Ending>,
}

impl Playback<BufReader<File>> {
    pub fn open(path: &Path) -> Result<(Beginning, Self)> {
        let name = path.to_string_lossy();
        let mut input = File::open(path).map(BufReader::new);
        if let Err(error) = input
            .as_mut()
            .map_err(|error| reason(error))
            .and_then(|input| input.fill_buf().map(drop).map_err(|error| reason(&error)))
        {
            bail!("cannot read {}: {error}; give a file made by `retryscope run --record`", Escaped(&name));
        }
        Self::begin(input?).map_err(|error| anyhow!("{} {error}", Escaped(&name)))
    }
}

impl<R: Read> Playback<R> {
    pub fn begin(input: R) -> Result<(Beginning, Self)> {
        const TOO_SHORT: &str = "was cut off or damaged before its first entry; record it again";
        let mut playback = Self { input, scratch: Vec::new(), ending: None };
        ensure!(
            playback.bytes().as_ref() == Some(MAGIC),
            "is not a retryscope recording; make one with `retryscope run --record FILE`"
        );
        let version = playback.bytes().map(u32::from_le_bytes).ok_or(anyhow!(TOO_SHORT))?;
        ensure!(
            version <= VERSION,
            "is a recording of format {version}, and this retryscope reads up to {VERSION}; upgrade retryscope"
        );
        match playback.entry() {
            Some(Entry::Beginning(beginning)) => Ok((beginning, playback)),
            _ => bail!(TOO_SHORT),
        }
    }

    fn bytes<const LEN: usize>(&mut self) -> Option<[u8; LEN]> {
        let mut bytes = [0; LEN];
        self.input.read_exact(&mut bytes).ok().map(|()| bytes)
    }

    fn entry(&mut self) -> Option<Entry<Beginning, Event, Ending>> {
        let len = u16::from_le_bytes(self.bytes()?).into();
        self.scratch.clear();
        self.scratch.resize(len + ROOM_FOR_NEW_FIELDS, 0);
        self.input.read_exact(&mut self.scratch[..len]).ok()?;
        // A crash can leave a file that ends in zeros, and the checksum of nothing is zero.
        let is_whole = len > 0 && u32::from_le_bytes(self.bytes()?) == crc32fast::hash(&self.scratch[..len]);
        postcard::from_bytes(&self.scratch).ok().filter(|_| is_whole)
    }
}

impl<R: Read> Iterator for Playback<R> {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        match self.entry()? {
            Entry::Observation(observation) => return Some(observation.into()),
            Entry::Event(event) => return Some(event),
            Entry::Ending(ending) => self.ending = Some(ending),
            Entry::Beginning(_) => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use retry_core::Time;

    use super::*;

    fn sample() -> (Vec<u8>, Vec<Event>) {
        let events: Vec<_> = (0..5).map(|n| Observation::Tick(Time(n << 30)).into()).collect();
        let mut bytes = Vec::new();
        let beginning = Beginning {
            at: Time(0),
            program: "sh".into(),
            probes: Vec::new(),
            has_hooks: false,
            has_every_site: false,
        };
        let mut recorder = Recorder::begin(&mut bytes, &beginning).unwrap();
        recorder.record(&events).unwrap();
        let ending = Ending {
            at: Time(9),
            exit_code: 7,
            stopped_at_duration: false,
            left_running: 0,
            skipped_hook_runs: 0,
            left_cgroup: 0,
            containers: Vec::new(),
        };
        recorder.end(&ending).unwrap();
        (bytes, events)
    }

    fn play(bytes: &[u8]) -> Option<(Vec<Event>, Option<Ending>)> {
        let (_, mut playback) = Playback::begin(bytes).ok()?;
        Some((playback.by_ref().collect(), playback.ending))
    }

    #[test]
    fn what_was_recorded_is_played() {
        let (bytes, events) = sample();
        let (played, ending) = play(&bytes).unwrap();
        assert_eq!((played, ending.map(|ending| ending.exit_code)), (events, Some(7)));
    }

    /// A disk that fills, or a kill, at each byte of a real recording.
    #[test]
    fn what_was_acknowledged_is_there_wherever_writing_stops() {
        let (beginning, playback) =
            Playback::begin(&include_bytes!("../../tests/fixtures/format-1.recording")[..]).unwrap();
        let events: Vec<_> = playback.take(100).collect();
        for room in 0.. {
            let mut disk = vec![0; room];
            let acknowledged = Recorder::begin(&mut disk[..], &beginning).ok().map(|mut recorder| {
                events.chunks(7).take_while(|batch| recorder.record(batch).is_ok()).flatten().count()
            });
            let played = play(&disk).map(|(played, _)| played);
            assert!(played.as_ref().map(Vec::len) >= acknowledged, "at byte {room}");
            assert!(played.is_none_or(|played| events.starts_with(&played)), "at byte {room}");
            if acknowledged == Some(events.len()) {
                return assert!(room > 1000);
            }
        }
    }

    #[test]
    fn stored_failures_keep_their_meaning() {
        let stored: [(&[u8], &str); 9] = [
            (&[5, 4], "redis LOADING"),
            (&[5, 22], "redis UNBLOCKED"),
            (b"\x0640001", "postgres 40001"),
            (&[7, 0x90, 0x08], "mysql 1040"),
            (&[8, 2], "dns SERVFAIL"),
            (&[9, 14], "grpc UNAVAILABLE"),
            (&[10, 7], "http2 REFUSED_STREAM"),
            (&[11, 48], "tls unknown_ca"),
            (&[12], "closed"),
        ];
        for (bytes, text) in stored {
            assert_eq!(postcard::from_bytes::<retry_core::Failure>(bytes).unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_cut_or_a_flipped_bit_anywhere_gives_a_true_beginning_and_no_ending() {
        let (bytes, events) = sample();
        let mut longest = 0;
        for place in MAGIC.len() + 4..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[place] ^= 0x10;
            for (played, ending) in [play(&bytes[..place]), play(&flipped)].into_iter().flatten() {
                assert!(events.starts_with(&played) && ending.is_none(), "at byte {place}");
                longest = longest.max(played.len());
            }
        }
        assert_eq!(longest, events.len());
    }
}
