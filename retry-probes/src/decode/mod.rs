//! Turns the ring's records into events, which wait there to be put in order.

mod calls;
pub mod flows;
mod names;
pub mod notes;
mod pieces;
mod records;
mod spins;
pub mod unsent;

use retry_core::model::{Event, EventQueue, Observation};
use retry_core::protocols::{Fingerprinter, Listener};
use retry_ebpf::wire::{flag, kind};

use self::notes::Notes;
use self::records::{Decoded, Decoder};
use self::spins::Spins;
use crate::host::Namespaces;

pub struct EventDecoder {
    pub decoder: Decoder,
    pub spins: Spins,
    pub parsers: Listener,
    pub notes: Notes,
    pub queue: EventQueue,
    pub malformed: u64,
}

impl EventDecoder {
    /// `key` is that of the requests' hashes.
    pub fn new(home: Namespaces, key: [u8; 16]) -> Self {
        Self {
            decoder: Decoder { home, fingerprinter: Fingerprinter::new(key), functions: Vec::new() },
            spins: Spins::default(),
            parsers: Listener::new(Fingerprinter::new(key)),
            notes: Notes::default(),
            queue: EventQueue::default(),
            malformed: 0,
        }
    }

    pub fn push(&mut self, record: &[u8]) {
        let (out, (mut caller, record)) = (&mut self.queue.waiting, calls::split_caller(record));
        let decoded = match record.first() {
            Some(&kind::PIECE) => {
                pieces::decode(record, &self.decoder).map(|piece| self.parsers.read(&piece, caller, out))
            }
            Some(&kind::NOTE) => self.notes.take(record, out),
            Some(kind::INCOMING..) => calls::decode(record, &self.decoder).map(|event| out.push(event)),
            _ => self.decoder.decode(record, &mut caller.headers).map(|decoded| match decoded {
                Decoded::Attempt(attempt, event) => {
                    self.parsers.note(&attempt);
                    let recounted = (event.flags & flag::COUNTED != 0).then(|| (attempt.end, attempt.target.clone()));
                    self.spins.attempt(attempt, caller, &event, out);
                    out.extend(recounted.map(|(at, target)| Event::from(Observation::Recounted { at, target })));
                }
                Decoded::Other(observation) => out.push(observation.into()),
            }),
        };
        self.malformed += u64::from(decoded.is_none());
    }
}
