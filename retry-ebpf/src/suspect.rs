//! Finds spins among the failures that healthy programs have all day. A call is a spin once it has failed the same way
//! on the same object thousands of times, fast, while its thread neither blocked nor made progress.
//!
//! Finding out what the object is costs far more than the call's own exit, so that waits until a cheap signature has
//! repeated a few times.

use crate::MICROSECOND;

/// Repeats of a signature before its object is looked at.
pub const CHECK_AFTER: u32 = 16;
/// Failures in a row that make a spin.
pub const SPIN_AFTER: u32 = 4096;
/// A slower mean pace than this means that the thread does real work between the failures.
pub const SLOWEST_PACE: u64 = 100 * MICROSECOND;

plain! {
    pub struct Suspect {
        /// Thread, call, error and descriptor.
        signature: u64,
        /// The address of the call's path, as a free hint at whether it is the same path.
        address: u64,
        object: u64,
        activity: u64,
        pub since: u64,
        repeats: u32,
        /// Failures on `object` that nobody has been told of, apart from the current one.
        pub held: u32,
        stage: u64,
    }
}

const SKIMMING: u64 = 0;
const WATCHING: u64 = 1;
const SPINNING: u64 = 2;

impl Suspect {
    /// Notes a failure, and says whether it is time to look at its object.
    #[inline(always)]
    pub fn skim(&mut self, signature: u64, address: u64) -> bool {
        if signature != self.signature {
            self.signature = signature;
            self.acquit();
        } else if self.stage == SKIMMING {
            self.held = if address == self.address { self.held + 1 } else { 0 };
        }
        self.address = address;
        self.repeats += u32::from(self.stage == SKIMMING);
        self.repeats >= CHECK_AFTER
    }

    /// Notes a failure's object, and says whether it is a spin. `activity` changes when the thread blocks or makes
    /// progress. On the first yes, `held` failures have gone unreported.
    #[inline(always)]
    pub fn examine(&mut self, object: u64, activity: u64, now: impl Fn() -> u64) -> bool {
        if self.stage == SKIMMING {
            (self.stage, self.object, self.activity, self.since) = (WATCHING, object, activity, now());
            return false;
        }
        if object != self.object || activity != self.activity {
            self.acquit();
            self.repeats = 1;
            return false;
        }
        if self.stage == SPINNING {
            self.held = 0;
            return true;
        }
        self.held += 1;
        if self.held + 1 < SPIN_AFTER {
            return false;
        }
        if now().saturating_sub(self.since) > SLOWEST_PACE * u64::from(SPIN_AFTER) {
            self.acquit();
            return false;
        }
        self.stage = SPINNING;
        true
    }

    /// Notes the end of a stream, and says whether it has been read before. The first is held back: every stream has one.
    #[inline(always)]
    pub fn end_of_stream(&mut self, signature: u64, object: u64, now: u64) -> bool {
        if (signature, object) != (self.signature, self.object) || self.stage == SKIMMING {
            (self.signature, self.object, self.since, self.stage) = (signature, object, now, WATCHING);
            return false;
        }
        self.held = u32::from(self.stage == WATCHING);
        self.stage = SPINNING;
        true
    }

    #[inline(always)]
    pub fn acquit(&mut self) {
        (self.stage, self.repeats, self.held) = (SKIMMING, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The failures accounted for, of `count` whose object and activity are given by their number.
    fn reported(count: u64, pace: u64, failure: impl Fn(u64) -> (u64, u64)) -> u64 {
        let mut suspect = Suspect::ZERO;
        let mut reported = 0;
        for number in 0..count {
            let (object, activity) = failure(number);
            if suspect.skim(1, object) && suspect.examine(object, activity, || number * pace) {
                reported += 1 + u64::from(suspect.held);
            }
        }
        reported
    }

    #[test]
    fn a_spin_is_counted_from_its_first_failure() {
        assert_eq!(reported(10_000, 1, |_| (7, 0)), 10_000);
        for others in 1..40 {
            assert_eq!(reported(10_000 + others, 1, |n| (n.min(others), 0)), 10_000, "after {others} other objects");
        }
    }

    #[test]
    fn the_threshold_is_exact() {
        assert_eq!(reported(u64::from(SPIN_AFTER) - 1, 1, |_| (7, 0)), 0);
        assert_eq!(reported(u64::from(SPIN_AFTER), 1, |_| (7, 0)), u64::from(SPIN_AFTER));
    }

    #[test]
    fn other_objects_progress_and_slow_work_are_no_spin() {
        assert_eq!(reported(100_000, 1, |n| (n / 1000, 0)), 0);
        assert_eq!(reported(100_000, 1, |n| (7, n / 1000)), 0);
        assert_eq!(reported(100_000, 2 * SLOWEST_PACE, |_| (7, 0)), 0);
    }

    #[test]
    fn only_a_streams_first_end_is_held_back() {
        let mut suspect = Suspect::ZERO;
        assert!(!suspect.end_of_stream(1, 7, 0));
        assert!(!suspect.end_of_stream(1, 8, 1));
        assert!(suspect.end_of_stream(1, 8, 2));
        assert_eq!((suspect.held, suspect.since), (1, 1));
        assert!(suspect.end_of_stream(1, 8, 3));
        assert_eq!(suspect.held, 0);
    }
}
