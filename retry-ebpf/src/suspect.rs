//! Finds spins among the failures that healthy programs have all day. A call is a spin once it has failed the same way
//! on the same object thousands of times, fast, while its thread hardly blocked and made no progress.
//!
//! Finding out what the object is costs far more than the call's own exit, so that waits until a cheap signature has
//! repeated a few times.

use crate::MICROSECOND;

/// Repeats of a signature before its object is looked at.
const CHECK_AFTER: u32 = 16;
/// Failures in a row that make a spin.
const SPIN_AFTER: u32 = 4096;
/// A slower mean pace than this means that the thread does real work between the failures.
const SLOWEST_PACE: u64 = 100 * MICROSECOND;

/// Even a spin blocks now and then, on a page fault or for a garbage collector. It may once in this many failures.
const FAILURES_PER_BLOCK: u32 = 1024;

plain! {
    /// How often a thread has blocked, and made progress.
    pub struct Activity {
        /// Its voluntary context switches so far.
        pub blocks: u32,
        /// A counter that changes when it makes progress.
        pub progress: u32,
    }
}

plain! {
    /// One thread's repeated failures of one call, which may turn out to be a spin.
    pub struct Suspect {
        /// Thread and call.
        owner: u64,
        /// Those, with the error and the descriptor.
        signature: u64,
        /// The address of the call's path, as a free hint at whether it is the same path.
        address: u64,
        object: u64,
        activity: Activity,
        /// When its object began to be watched, in `CLOCK_MONOTONIC` nanoseconds.
        pub since: u64,
        repeats: u32,
        /// Failures on `object` that nobody has been told of, apart from the current one.
        pub held: u32,
        stage: u32,
        /// Failures that may still be spent on excusing blocks.
        excuse: u32,
    }
}

const SKIMMING: u32 = 0;
const WATCHING: u32 = 1;
const SPINNING: u32 = 2;

impl Suspect {
    /// Whether `owner` is to use this place, of the two that it may. A newcomer takes the one that looks less like a spin,
    /// or else the older, so that a thread which fails now and then cannot keep a spin from being noticed.
    #[inline(always)]
    pub fn is_place_of(&self, owner: u64, other: &Self) -> bool {
        let standing = |it: &Self| (it.repeats.min(CHECK_AFTER), it.since);
        self.owner == owner || (other.owner != owner && standing(self) <= standing(other))
    }

    /// Gives this place to `owner`. Another owner's failures are forgotten.
    #[inline(always)]
    pub fn claim(&mut self, owner: u64) {
        if self.owner != owner {
            self.owner = owner;
            self.acquit();
        }
    }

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

    /// Whether failures with this signature are having their object looked at, and are not yet a spin.
    #[inline(always)]
    pub fn is_watching(&self, signature: u64) -> bool {
        self.stage == WATCHING && self.signature == signature
    }

    /// Notes a failure's object, and says whether it is a spin. On the first yes, `held` failures have gone unreported.
    #[inline(always)]
    pub fn examine(&mut self, object: u64, activity: Activity, now: impl Fn() -> u64) -> bool {
        if self.stage == SKIMMING {
            (self.stage, self.object, self.activity, self.since) = (WATCHING, object, activity, now());
            self.excuse = SPIN_AFTER;
            return false;
        }
        let cost = activity.blocks.wrapping_sub(self.activity.blocks).min(SPIN_AFTER) * FAILURES_PER_BLOCK;
        if object != self.object || activity.progress != self.activity.progress || cost > self.excuse {
            self.acquit();
            self.repeats = 1;
            return false;
        }
        (self.activity, self.excuse) = (activity, (self.excuse - cost + 1).min(SPIN_AFTER));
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
            (self.signature, self.object, self.since) = (signature, object, now);
            (self.stage, self.repeats) = (WATCHING, 0);
            return false;
        }
        self.held = u32::from(self.stage == WATCHING);
        (self.stage, self.repeats) = (SPINNING, CHECK_AFTER);
        true
    }

    #[inline(always)]
    fn acquit(&mut self) {
        (self.stage, self.repeats, self.held) = (SKIMMING, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The failures accounted for, of `count` whose object, progress and blocks are given by their number.
    fn reported(count: u64, pace: u64, failure: impl Fn(u64) -> (u64, u64, u64)) -> u64 {
        let mut suspect = Suspect::ZERO;
        let mut reported = 0;
        for number in 0..count {
            let (object, progress, blocks) = failure(number);
            let activity = Activity { progress: progress as u32, blocks: blocks as u32 };
            if suspect.skim(1, object) && suspect.examine(object, activity, || number * pace) {
                reported += 1 + u64::from(suspect.held);
            }
        }
        reported
    }

    #[test]
    fn a_spin_is_counted_from_its_first_failure() {
        assert_eq!(reported(10_000, 1, |_| (7, 0, 0)), 10_000);
        for others in 1..40 {
            assert_eq!(reported(10_000 + others, 1, |n| (n.min(others), 0, 0)), 10_000, "after {others} other objects");
        }
    }

    #[test]
    fn other_threads_do_not_take_a_spins_place() {
        let mut places = [Suspect::ZERO; 2];
        let mut fail = |owner, now| {
            let place = &mut places[usize::from(!places[0].is_place_of(owner, &places[1]))];
            place.claim(owner);
            let is_spin = place.skim(owner, 0) && place.examine(7, Activity::ZERO, || now);
            if is_spin { 1 + place.held } else { 0 }
        };
        // Each spin leaves its place behind as it ends, and other threads fail all the while.
        for spinner in 1..5 {
            let reported = (0..10_000).map(|n| {
                let now = spinner * 10_000 + n;
                if n % 100 == 99 {
                    assert_eq!(fail(100 + n % 3, now), 0);
                }
                fail(spinner, now)
            });
            assert_eq!(reported.sum::<u32>(), 10_000);
        }
    }

    #[test]
    fn a_rare_block_loses_nothing() {
        assert_eq!(reported(100_000, 1, |n| (7, 0, (n + 900) / 1500)), 100_000);
    }

    #[test]
    fn the_threshold_is_exact() {
        assert_eq!(reported(u64::from(SPIN_AFTER) - 1, 1, |_| (7, 0, 0)), 0);
        assert_eq!(reported(u64::from(SPIN_AFTER), 1, |_| (7, 0, 0)), u64::from(SPIN_AFTER));
    }

    #[test]
    fn other_objects_progress_and_slow_work_are_no_spin() {
        assert_eq!(reported(100_000, 1, |n| (n / 1000, 0, 0)), 0);
        assert_eq!(reported(100_000, 1, |n| (7, n / 1000, 0)), 0);
        assert_eq!(reported(100_000, 1, |n| (7, 0, n / 300)), 0);
        assert_eq!(reported(100_000, 2 * SLOWEST_PACE, |_| (7, 0, 0)), 0);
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
