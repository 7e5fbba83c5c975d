//! The keyed hash that stands for a request.

use std::hash::Hasher;
use std::time::{Duration, SystemTime};

use siphasher::sip::SipHasher13;

use crate::model::Time;

/// Hashes requests under a random key that is never stored, so that a recording cannot be searched for a known secret.
#[derive(Clone, Copy)]
pub struct Fingerprinter {
    key: [u8; 16],
    /// The date at `Time(0)`, and when the request at hand was made.
    epoch: Option<SystemTime>,
    at: Time,
}

impl Fingerprinter {
    /// `key` should be random. Hashes compare only under the same key.
    pub fn new(key: [u8; 16]) -> Self {
        Self { key, epoch: None, at: Time(0) }
    }

    /// One that knows the date at `Time(0)`, and so can leave a request's time stamps out.
    pub fn dated(self, epoch: SystemTime) -> Self {
        Self { epoch: Some(epoch), ..self }
    }

    /// For a request that was made at this time.
    pub fn at(self, at: Time) -> Self {
        Self { at, ..self }
    }

    /// SipHash-1-3 of the parts and their lengths, so that where one ends matters.
    pub fn hash<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
        let mut hasher = SipHasher13::new_with_key(&self.key);
        for part in parts {
            hasher.write(part);
            hasher.write_usize(part.len());
        }
        hasher.finish()
    }

    /// Whether this many seconds since 1970 are within a minute of the request.
    pub(super) fn is_now(&self, seconds: f64) -> bool {
        let now = self.epoch.and_then(|epoch| epoch.checked_add(Duration::from_nanos(self.at.0)));
        now.and_then(|now| now.duration_since(SystemTime::UNIX_EPOCH).ok())
            .is_some_and(|now| (now.as_secs_f64() - seconds).abs() <= 60.0)
    }
}
