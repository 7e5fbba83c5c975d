//! Exchanges whose replies could not be read. They are counted apart, so that nobody takes them for successes.

use crate::MILLISECOND;

/// Why an exchange could not be read.
pub mod cause {
    /// It could, or nothing was said.
    pub const NONE: u8 = 0;
    /// Only its TLS records were seen.
    pub const TLS: u8 = 1;
    /// Its protocol is not known.
    pub const PROTOCOL: u8 = 2;
}

/// A longer gap is a wait, however it was spent.
const SHORTEST_WAIT: u64 = 20 * MILLISECOND;

plain! {
    /// The unread exchanges of one process with one peer. The counts are running totals.
    pub struct Unread {
        /// Those inside TLS.
        pub tls: u64,
        /// Those in an unknown protocol.
        pub protocol: u64,
        /// Those that made a new connection.
        pub connects: u64,
        /// Those that had the sizes of the one before.
        pub alike: u64,
        /// Those that also followed it with no wait.
        pub repeats: u64,
        /// When the first ended.
        pub first_at: u64,
        /// When the last ended.
        pub last_at: u64,
        /// The sizes of the last.
        pub sizes: u64,
        rested: u64,
    }
}

/// One unread exchange.
#[derive(Clone, Copy)]
pub struct Sample {
    /// When it began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// The lengths of its request's and its reply's first segments.
    pub sizes: u64,
    /// Its thread's waiting so far.
    pub rested: u64,
    /// One of [`cause`].
    pub cause: u8,
    /// It made its connection.
    pub is_first: bool,
}

impl Unread {
    /// Counts an exchange.
    #[inline(always)]
    pub fn add(&mut self, sample: Sample) {
        let is_at_once = sample.rested == self.rested && sample.start.saturating_sub(self.last_at) < SHORTEST_WAIT;
        self.repeats += u64::from(is_at_once && sample.sizes == self.sizes);
        self.alike += u64::from(sample.sizes == self.sizes);
        self.connects += u64::from(sample.is_first);
        if self.first_at == 0 {
            self.first_at = sample.end;
        }
        (self.last_at, self.sizes, self.rested) = (sample.end, sample.sizes, sample.rested);
        crate::add_shared(if sample.cause == cause::TLS { &mut self.tls } else { &mut self.protocol }, 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_has_the_same_sizes_and_no_wait() {
        let mut unread = Unread::ZERO;
        let repeats = [(100, 7, 0), (101, 7, 0), (102, 8, 0), (103, 8, 1), (104, 8, 1), (130, 8, 1)].map(
            |(at, sizes, rested)| {
                let (start, end) = (at * MILLISECOND, at * MILLISECOND);
                unread.add(Sample { start, end, sizes, rested, cause: cause::TLS, is_first: false });
                unread.repeats
            },
        );
        assert_eq!((repeats, unread.tls), ([0, 1, 1, 1, 2, 2], 6));
    }
}
