//! Turns the ring's records into events, which wait there to be put in order.

mod calls;
pub mod flows;
mod names;
pub mod notes;
mod pieces;
mod records;
mod spins;
mod unix_names;
pub mod unread;
pub mod unsent;

use std::mem::offset_of;
use std::time::{Duration, SystemTime};

use retry_core::model::{Attempt, Caller, Event, EventQueue, Observation, Time};
use retry_core::protocols::{Fingerprinter, HeldReplies, Listener};
use retry_ebpf::wire::{AttemptEvent, ProcessEvent, dialect, flag, kind, object};

use self::notes::Notes;
use self::records::{Decoded, Decoder};
use self::spins::Spins;
use crate::host::{self, Namespaces};

pub struct EventDecoder {
    pub decoder: Decoder,
    pub spins: Spins,
    pub parsers: Listener,
    pub replies: HeldReplies,
    pub notes: Notes,
    pub queue: EventQueue,
    pub malformed: u64,
}

impl EventDecoder {
    /// `key` is that of the requests' hashes.
    pub fn new(home: Namespaces, key: [u8; 16]) -> Self {
        let fingerprinter = Fingerprinter::new(key).dated(SystemTime::now() - Duration::from_nanos(host::now().0));
        Self {
            decoder: Decoder { home, fingerprinter, functions: Vec::new(), unix_names: Default::default() },
            spins: Spins::default(),
            parsers: Listener::new(fingerprinter),
            replies: HeldReplies::default(),
            notes: Notes::default(),
            queue: EventQueue::default(),
            malformed: 0,
        }
    }

    pub fn push(&mut self, record: &[u8]) {
        let (out, (mut caller, record)) = (&mut self.queue.waiting, calls::split_caller(record));
        let decoded = match *record {
            [kind::PIECE, dialect::NONE, ..] => pieces::rest_of_reply(record)
                .map(|(owner, bytes)| self.replies.more(owner, bytes, SystemTime::now(), out)),
            [kind::PIECE, ..] => {
                pieces::decode(record, &self.decoder).map(|piece| self.parsers.read(&piece, caller, out))
            }
            [kind::NOTE, ..] => self.notes.take(record, out),
            [kind::INCOMING..=kind::DISPLACED, ..] => calls::decode(record, &self.decoder).map(|event| out.push(event)),
            _ => self.decoder.decode(record, &mut caller).map(|decoded| match decoded {
                Decoded::Attempt(attempt, event, ranges) => self.attempt(attempt, caller, &event, ranges),
                Decoded::UnixName(peer, target) => self.decoder.unix_names.add(&peer, target),
                Decoded::Other(observation) => {
                    // The probes say in a spare byte whether the process wrote nothing.
                    let is_silent = record.get(offset_of!(ProcessEvent, reserved)) == Some(&1);
                    if let (Observation::Exited { at, pid, .. }, true) = (&observation, is_silent) {
                        self.queue.waiting.push(Event::Silent { at: *at, pid: *pid });
                    }
                    self.queue.waiting.push(observation.into());
                }
            }),
        };
        self.malformed += u64::from(decoded.is_none());
        self.pass_on_inspected();
    }

    fn pass_on_inspected(&mut self) {
        for (attempt, caller) in self.replies.inspected.drain(..) {
            self.parsers.judged(attempt, caller, &mut self.queue.waiting);
        }
    }

    fn attempt(&mut self, attempt: Attempt, mut caller: Caller, event: &AttemptEvent, ranges: [&[u8]; 2]) {
        let out = &mut self.queue.waiting;
        self.parsers.note(&attempt);
        caller.is_on_old_connection = event.flags & flag::OLD_CONNECTION != 0;
        let recounted = (event.flags & flag::COUNTED != 0).then(|| (attempt.end, attempt.target.clone()));
        let attempt = match event.object {
            object::PEER => self.replies.take(attempt, &mut caller, ranges, SystemTime::now(), out),
            _ => Some(attempt),
        };
        attempt.into_iter().for_each(|attempt| self.spins.attempt(attempt, caller, event, out));
        out.extend(recounted.map(|(at, target)| Event::from(Observation::Recounted { at, target })));
    }

    /// Gives out what the parsers have kept back for long enough, and says up to when they keep no failure back.
    pub fn flush(&mut self, now: Time) -> Time {
        let settled = self.replies.flush(now, SystemTime::now(), &mut self.queue.waiting);
        self.pass_on_inspected();
        self.parsers.flush(now, &mut self.queue.waiting).min(settled)
    }
}
