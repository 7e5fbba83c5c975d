//! Coalescing. A streak is a run of like failures. The first ones are sent singly; while they keep coming faster than
//! anyone could read them, they are only counted. Each failure is either sent or counted, never both or neither.

use crate::{MILLISECOND, add_shared};

/// Fast failures that are sent singly before counting starts. More than a finding needs to see a tight loop.
const SENT_SINGLY: u32 = 32;
/// A failure this long after the last is sent whatever came before, so every real wait is seen as it was.
const SLOW: u64 = MILLISECOND;

plain! {
    /// Running totals of the failures that were counted. They only grow, so reading one twice does no harm.
    pub struct Tally {
        /// How many failures were counted and not sent.
        pub count: u64,
        /// Time spent in the attempts themselves.
        pub busy: u64,
        /// When the last of them ended, in `CLOCK_MONOTONIC` nanoseconds.
        pub last_end: u64,
        /// The thread's sleep total at the last of them.
        pub slept: u64,
    }
}

plain! {
    /// One run of like failures, and how fast they are coming.
    pub struct Streak {
        /// What has been counted, for user space to poll.
        pub tally: Tally,
        last_end: u64,
        error: u32,
        fast_run: u32,
    }
}

/// What is to be done with a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Delivery {
    /// Send it as an event of its own.
    Send,
    /// Send, and tell the reader that the next ones may be counted.
    SendAndCoalesce,
    /// Send nothing: it has been added to the tally.
    Counted,
}

impl Streak {
    /// Whether [`record`](Self::record) would only count this failure. It changes nothing.
    #[inline(always)]
    pub fn would_count(&self, error: u32, end: u64) -> bool {
        error == self.error && end.saturating_sub(self.last_end) < SLOW && self.fast_run >= SENT_SINGLY
    }

    /// Takes a failure, and says whether to send it. `slept` is its thread's sleep total. Times are in nanoseconds.
    #[inline(always)]
    pub fn record(&mut self, error: u32, start: u64, end: u64, slept: u64) -> Delivery {
        let alike = error == self.error && end.saturating_sub(self.last_end) < 100 * SLOW;
        let fast = alike && end.saturating_sub(self.last_end) < SLOW;
        self.last_end = end;
        self.error = error;
        if fast && self.fast_run >= SENT_SINGLY {
            add_shared(&mut self.tally.busy, end.saturating_sub(start));
            self.tally.last_end = end;
            self.tally.slept = slept;
            add_shared(&mut self.tally.count, 1);
            return Delivery::Counted;
        }
        // A short gap leaves the run as it is: a spin that was preempted is still a spin.
        self.fast_run = if alike { self.fast_run + u32::from(fast) } else { 1 };
        if self.fast_run >= SENT_SINGLY { Delivery::SendAndCoalesce } else { Delivery::Send }
    }

    /// Starts over, after a success or an event that was lost. Nothing may be counted that the reader will not poll.
    #[inline(always)]
    pub fn interrupt(&mut self) {
        self.fast_run = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deliveries(streak: &mut Streak, error: u32, times: impl Iterator<Item = u64>) -> Vec<Delivery> {
        times.map(|at| streak.record(error, at, at, 0)).collect()
    }

    #[test]
    fn a_spin_is_sent_at_first_and_then_counted_exactly() {
        let mut streak = Streak::ZERO;
        let seen = deliveries(&mut streak, 11, 0..100_000);
        let sent = seen.iter().take_while(|&&delivery| delivery != Delivery::Counted).count();
        assert_eq!(sent, SENT_SINGLY as usize);
        assert_eq!(seen[sent - 1], Delivery::SendAndCoalesce);
        assert_eq!(streak.tally.count + sent as u64, 100_000);
    }

    #[test]
    fn slow_failures_are_never_counted() {
        let mut streak = Streak::ZERO;
        let seen = deliveries(&mut streak, 11, (0..1000).map(|n| n * SLOW));
        assert!(seen.iter().all(|&delivery| delivery == Delivery::Send));
    }

    #[test]
    fn a_pause_in_a_spin_costs_one_event() {
        let mut streak = Streak::ZERO;
        deliveries(&mut streak, 11, 0..100);
        assert_eq!(deliveries(&mut streak, 11, 5 * SLOW..5 * SLOW + 2), [Delivery::SendAndCoalesce, Delivery::Counted]);
    }

    #[test]
    fn another_error_or_an_interruption_starts_over() {
        let mut streak = Streak::ZERO;
        deliveries(&mut streak, 11, 0..100);
        assert_eq!(streak.record(24, 100, 100, 0), Delivery::Send);
        deliveries(&mut streak, 24, 101..200);
        streak.interrupt();
        assert_eq!(streak.record(24, 200, 200, 0), Delivery::Send);
    }
}
