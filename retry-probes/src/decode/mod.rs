//! Turns the ring's records into observations, which wait there to be put in order.

pub mod flows;
mod names;
mod pieces;
mod records;
mod spins;
pub mod unsent;

use retry_core::protocols::{Fingerprinter, Listener};
use retry_core::{Observation, Sequencer};
use retry_ebpf::wire::{flag, kind};

use self::records::{Decoded, Decoder};
use self::spins::Spins;
use crate::host::Namespaces;

pub struct EventDecoder {
    pub decoder: Decoder,
    pub spins: Spins,
    pub parsers: Listener,
    pub sequencer: Sequencer,
    pub malformed: u64,
}

impl EventDecoder {
    /// `key` is that of the requests' hashes.
    pub fn new(home: Namespaces, key: [u8; 16]) -> Self {
        Self {
            decoder: Decoder { home, fingerprinter: Fingerprinter::new(key), functions: Vec::new() },
            spins: Spins::default(),
            parsers: Listener::new(Fingerprinter::new(key)),
            sequencer: Sequencer::default(),
            malformed: 0,
        }
    }

    pub fn push(&mut self, record: &[u8]) {
        let out = &mut self.sequencer.waiting;
        if record.first() == Some(&kind::PIECE) {
            return match pieces::decode(record, &self.decoder) {
                Some(piece) => self.parsers.take(&piece, out),
                None => self.malformed += 1,
            };
        }
        match self.decoder.decode(record) {
            Some(Decoded::Attempt(attempt, event)) => {
                self.parsers.note(&attempt);
                let recounted = (event.flags & flag::COUNTED != 0).then(|| (attempt.end, attempt.target.clone()));
                self.spins.attempt(attempt, &event, out);
                out.extend(recounted.map(|(at, target)| Observation::Recounted { at, target }));
            }
            Some(Decoded::Other(observation)) => out.push(observation),
            None => self.malformed += 1,
        }
    }
}
