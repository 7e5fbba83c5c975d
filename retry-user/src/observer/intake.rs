//! Turns the ring's records into observations, which wait there to be put in order.

use retry_core::protocols::{Fingerprinter, Listener};
use retry_core::{Observation, Sequencer};
use retry_ebpf::wire::{flag, kind};

use super::decode::{Decoded, Decoder};
use super::pieces;
use super::spins::Spins;
use crate::host::Namespaces;

pub struct Intake {
    pub(super) decoder: Decoder,
    pub(super) spins: Spins,
    pub listener: Listener,
    pub sequencer: Sequencer,
    pub malformed: u64,
}

impl Intake {
    /// `key` is that of the requests' hashes.
    pub fn new(home: Namespaces, key: [u8; 16]) -> Self {
        Self {
            decoder: Decoder { home, fingerprinter: Fingerprinter::new(key), functions: Vec::new() },
            spins: Spins::default(),
            listener: Listener::new(Fingerprinter::new(key)),
            sequencer: Sequencer::default(),
            malformed: 0,
        }
    }

    pub fn take(&mut self, record: &[u8]) {
        let out = &mut self.sequencer.waiting;
        if record.first() == Some(&kind::PIECE) {
            return match pieces::decode(record, &self.decoder) {
                Some(piece) => self.listener.take(&piece, out),
                None => self.malformed += 1,
            };
        }
        match self.decoder.decode(record) {
            Some(Decoded::Attempt(attempt, event)) => {
                self.listener.note(&attempt);
                let recounted = (event.flags & flag::COUNTED != 0).then(|| (attempt.end, attempt.target.clone()));
                self.spins.attempt(attempt, &event, out);
                out.extend(recounted.map(|(at, target)| Observation::Recounted { at, target }));
            }
            Some(Decoded::Other(observation)) => out.push(observation),
            None => self.malformed += 1,
        }
    }
}
