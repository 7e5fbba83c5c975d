//! The daemon's last events, from which `export` makes a recording.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use foldhash::HashMap;
use retry_core::model::Event;
use retry_core::{Observation, Pid, SiteId, Span, Time};

use super::recording::{self, Recorder};
use crate::analysis::{Beginning, Ending};

const LONGEST: Span = Span::seconds(15 * 60);
/// For the events, and for what older ones have said that those rest on.
const MOST_BYTES: usize = 12 << 20;
const MOST_BACKGROUND_BYTES: usize = 2 << 20;
/// What keeping an entry costs beside its bytes.
const OVERHEAD: usize = 64;
/// The engine needs no more of them to move its clock.
const TICK_EVERY: Span = Span::millis(250);

/// What an event says that later ones do not repeat.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Fork(Pid),
    Program(Pid),
    Name(Pid),
    Script(Pid),
    Site(SiteId),
    /// It ends all that was said of the process.
    Exit(Pid),
}

struct Entry {
    at: Time,
    subject: Option<Subject>,
    bytes: Box<[u8]>,
}

#[derive(Default)]
pub struct Recent {
    entries: VecDeque<Entry>,
    bytes: usize,
    background: Background,
    /// The time of the last event that was dropped, and of the last tick that was kept.
    dropped_until: Time,
    ticked_at: Time,
}

#[derive(Clone, Default)]
struct Background {
    /// In the order in which they came.
    entries: BTreeMap<u64, (Subject, Box<[u8]>)>,
    places: HashMap<Subject, u64>,
    issued: u64,
    bytes: usize,
}

fn subject(event: &Event) -> Option<Subject> {
    Some(match event {
        Event::Observed(Observation::Forked(process)) => Subject::Fork(process.pid),
        Event::Observed(Observation::Executed(process)) => Subject::Program(process.pid),
        Event::Observed(Observation::Named { pid, .. }) => Subject::Name(*pid),
        Event::Observed(Observation::Scripted { pid, .. }) => Subject::Script(*pid),
        Event::Observed(Observation::Exited { pid, .. }) => Subject::Exit(*pid),
        Event::Located { site, .. } => Subject::Site(*site),
        _ => return None,
    })
}

impl Background {
    fn remove(&mut self, subject: Subject) {
        let removed = self.places.remove(&subject).and_then(|place| self.entries.remove(&place));
        self.bytes -= removed.map_or(0, |(_, bytes)| bytes.len() + OVERHEAD);
    }

    fn add(&mut self, entry: &Entry) {
        let Some(subject) = entry.subject else { return };
        if let Subject::Exit(pid) = subject {
            return [Subject::Fork, Subject::Program, Subject::Name, Subject::Script]
                .into_iter()
                .for_each(|it| self.remove(it(pid)));
        }
        self.remove(subject);
        (self.issued, self.bytes) = (self.issued + 1, self.bytes + entry.bytes.len() + OVERHEAD);
        self.places.insert(subject, self.issued);
        self.entries.insert(self.issued, (subject, entry.bytes.clone()));
        while self.bytes > MOST_BACKGROUND_BYTES {
            // Stacks are large, and an attempt is of more use without its line than without its service.
            let subjects = || self.entries.values().map(|(subject, _)| *subject);
            let Some(oldest) = subjects().find(|it| matches!(it, Subject::Site(_))).or(subjects().next()) else {
                return;
            };
            self.remove(oldest);
        }
    }
}

impl Recent {
    pub fn begin(&mut self, at: Time) {
        self.dropped_until = at;
    }

    pub fn add(&mut self, event: &Event) {
        let at = event.at();
        if matches!(event, Event::Observed(Observation::Tick(_))) {
            if at - self.ticked_at < TICK_EVERY {
                return;
            }
            self.ticked_at = at;
        }
        let Some(bytes) = recording::encode(event) else { return };
        self.bytes += bytes.len() + OVERHEAD;
        self.entries.push_back(Entry { at, subject: subject(event), bytes });
        while let Some(oldest) = self.entries.pop_front_if(|it| self.bytes > MOST_BYTES || at - it.at > LONGEST) {
            (self.bytes, self.dropped_until) =
                (self.bytes - oldest.bytes.len() - OVERHEAD, self.dropped_until.max(oldest.at));
            self.background.add(&oldest);
        }
    }

    /// It starts at `beginning`, or as soon after that as events are still kept.
    pub fn export(&self, mut beginning: Beginning, ending: &Ending) -> io::Result<Vec<u8>> {
        beginning.at = beginning.at.max(self.dropped_until);
        let (mut background, mut out) = (self.background.clone(), Vec::new());
        let first = self.entries.iter().position(|it| it.at >= beginning.at).unwrap_or(self.entries.len());
        self.entries.range(..first).for_each(|entry| background.add(entry));
        let mut recorder = Recorder::begin(&mut out, &beginning)?;
        let earlier = background.entries.values().map(|(_, bytes)| bytes);
        earlier
            .chain(self.entries.range(first..).map(|it| &it.bytes))
            .try_for_each(|bytes| recorder.record_encoded(bytes))?;
        recorder.end(ending)?;
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use retry_core::Exit;

    use super::*;
    use crate::store::recording::Playback;

    fn at(second: u64) -> Time {
        Time(0) + Span::seconds(second)
    }

    fn named(second: u64, pid: u32) -> Event {
        Observation::Named { at: at(second), pid: Pid(pid), service: "shop".into() }.into()
    }

    fn export(recent: &Recent, since: u64) -> (Time, Vec<Event>) {
        let bytes =
            recent.export(Beginning::of_export(at(since), "host", &[]), &Ending::of_export(at(9999), 0)).unwrap();
        let (beginning, playback) = Playback::begin(&bytes[..]).unwrap();
        (beginning.at, playback.collect())
    }

    #[test]
    fn an_export_starts_with_what_is_known_of_the_living_processes() {
        let (mut recent, tick) = (Recent::default(), |second| Event::from(Observation::Tick(at(second))));
        let exit = Observation::Exited { at: at(3), pid: Pid(2), exit: Exit::Code(0) }.into();
        [named(1, 1), named(2, 2), exit, tick(4), named(1000, 3), tick(1001), tick(1002)]
            .iter()
            .for_each(|it| recent.add(it));
        assert_eq!(export(&recent, 1002), (at(1002), vec![named(1, 1), named(1000, 3), tick(1002)]));
        assert_eq!(export(&recent, 0).0, at(4));
    }

    #[test]
    fn a_flood_stays_within_the_bound_and_moves_the_start() {
        let mut recent = Recent::default();
        let service: std::sync::Arc<str> = "s".repeat(2000).into();
        let long = |pid| Observation::Named { at: at(u64::from(pid) / 100), pid: Pid(pid), service: service.clone() };
        (0..10_000).for_each(|pid| recent.add(&long(pid).into()));
        assert!(recent.bytes <= MOST_BYTES && recent.dropped_until > at(0));
        assert!(
            recent.background.bytes <= MOST_BACKGROUND_BYTES
                && recent.background.places.len() == recent.background.entries.len()
        );
    }
}
