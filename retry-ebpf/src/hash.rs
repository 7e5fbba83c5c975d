//! The hashes that the probes use for map keys and request bodies. They resist accidents, not attackers.

/// Folds one more word into a hash. The order of the words matters.
#[inline(always)]
pub const fn mix(state: u64, word: u64) -> u64 {
    let product = (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ (product >> 29)).wrapping_add(0x632b_e59b_d9b4_e019)
}

/// For a slot of a table. One round would not do for words that differ only in their top byte, as ids in text do.
#[inline(always)]
pub const fn spread(word: u64) -> u64 {
    mix(mix(1, word), 0) >> 32
}

plain! {
    /// Hashes what follows an HTTP request's headers, however the request is cut into segments.
    pub struct BodyHash {
        /// The hash so far. Zero until a byte of the body has come.
        pub value: u64,
        last_four: u32,
        in_body: u32,
    }
}

impl BodyHash {
    /// Takes the request's next byte. Those up to the blank line are not hashed.
    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        if self.in_body != 0 {
            self.value = (self.value.rotate_left(5) ^ (u64::from(byte) + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        } else {
            self.last_four = self.last_four << 8 | u32::from(byte);
            self.in_body = u32::from(self.last_four == u32::from_be_bytes(*b"\r\n\r\n"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(request: &[u8]) -> u64 {
        let mut hash = BodyHash::ZERO;
        request.iter().for_each(|&byte| hash.push(byte));
        hash.value
    }

    #[test]
    fn ids_that_count_up_in_text_get_slots_of_their_own() {
        let slot = |last| spread(u64::from_le_bytes([b'k', b'3', b'x', b'0', b'q', b'7', b'a', last])) % 4096;
        let slots = (b'a'..=b'z').map(slot);
        assert!(slots.clone().all(|it| slots.clone().filter(|&other| other == it).count() == 1));
    }

    #[test]
    fn headers_are_left_out_and_the_body_is_not() {
        let first = hash(b"POST / HTTP/1.1\r\nAttempt: 9\r\n\r\n102");
        assert_eq!(first, hash(b"POST / HTTP/1.1\r\nAttempt: 10\r\n\r\n102"));
        assert_ne!(first, hash(b"POST / HTTP/1.1\r\nAttempt: 9\r\n\r\n201"));
    }
}
