//! For how long a flow has had at least one request open. Its count over that time is a rate that its peer can serve.

use crate::wire::Flow;

plain! {
    /// What the probes keep of a flow.
    pub struct TimedFlow {
        /// Its count of requests.
        pub flow: Flow,
        /// The time that they took.
        pub busy: Busy,
    }
}

plain! {
    /// The time that ended requests have covered. It is exact if they end in the order they began, and else too high.
    pub struct Busy {
        /// In all.
        pub total: u64,
        /// The start of the latest stretch without a gap.
        since: u64,
    }
}

impl Busy {
    /// Adds a request. `last_end` is when the one before it ended.
    #[inline(always)]
    pub fn add(&mut self, start: u64, end: u64, last_end: u64) {
        if start >= last_end {
            self.since = start;
        }
        self.total += end.saturating_sub(start.max(last_end)) + self.since.saturating_sub(start);
        self.since = self.since.min(start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn total(requests: &[(u64, u64)]) -> u64 {
        let mut busy = Busy::ZERO;
        requests.iter().fold(0, |last_end, &(start, end)| {
            busy.add(start, end, last_end);
            end
        });
        busy.total
    }

    #[test]
    fn requests_that_queue_count_once_and_gaps_not_at_all() {
        assert_eq!(total(&[(10, 20), (12, 30), (15, 40), (100, 110)]), 40);
    }

    #[test]
    fn a_request_that_is_overtaken_is_never_counted_short() {
        assert_eq!(total(&[(80, 90), (10, 100)]), 90);
        assert_eq!(total(&[(20, 30), (80, 90), (10, 100)]), 100, "the true time is 90");
    }
}
