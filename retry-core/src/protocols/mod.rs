//! What the bytes of a request and its reply mean. Bytes go no further than here: what leaves is a keyed hash, a verb,
//! and a path with nothing private in it.

pub mod http1;
mod operation;

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

/// Hashes requests under a random key that is never stored, so that a recording cannot be searched for a known secret.
#[derive(Clone, Copy)]
pub struct Fingerprinter {
    key: [u8; 16],
}

impl Fingerprinter {
    pub fn new(key: [u8; 16]) -> Self {
        Self { key }
    }

    pub fn hash<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
        let mut hasher = SipHasher13::new_with_key(&self.key);
        for part in parts {
            hasher.write(part);
            hasher.write_usize(part.len());
        }
        hasher.finish()
    }
}
