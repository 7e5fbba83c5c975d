//! When a window has shown all that it will.

use retry_core::inject::{End, Progress};
use retry_core::{Span, Time};

/// A loop that has been quiet for four times its longest wait, and for this long, has given up.
const QUIET_AT_LEAST: Span = Span::seconds(15);
/// What a command that has given up may take to end.
const TIME_TO_EXIT: Span = Span::seconds(1);

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// What the test or command takes untouched.
    pub usual: Span,
    /// What faults may add to that.
    pub extra: Span,
    /// How long a client that has shown no time-out is left in silence.
    pub silence: Span,
    /// With so many failures, one call must have had enough of them to show no cap.
    pub capless_from: u64,
}

impl Patience {
    /// None while it should go on.
    pub fn end(&self, progress: &Progress, is_spent: bool, began: Time, now: Time) -> Option<End> {
        let Progress { failed, first_at, last_at, held, .. } = *progress;
        let (is_due, is_failing) = (now - began >= self.usual * 2 + self.extra, failed > 0 && !is_spent);
        // One that has overstayed is more likely asleep between two attempts than busy with something else.
        let is_on_time = (now - began) - (last_at - first_at) <= self.usual * 2;
        let is_quiet = now - last_at >= QUIET_AT_LEAST.max(progress.longest_gap * 4);
        if held > 0 && progress.timeout.is_none() && (is_due || now - first_at >= self.silence) {
            Some(End::Waiting)
        } else if is_spent && held == 0 && u64::from(failed) >= self.capless_from {
            // The next attempt shows that the last failure was not at its cap.
            (is_due || now - last_at >= progress.longest_gap * 2 + TIME_TO_EXIT).then_some(End::Capless)
        } else if is_failing && held == 0 && is_on_time && is_quiet {
            Some(End::Quiet)
        } else {
            (is_due || (is_failing && last_at - first_at >= self.extra)).then_some(End::Limit)
        }
    }

    #[cfg(test)]
    pub fn for_tests() -> Self {
        let (usual, extra) = (Span::seconds(1), Span::seconds(40));
        Self { usual, extra, silence: Span::seconds(10), capless_from: 100 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first second at which it ends, and how, if attempts fail at these seconds.
    fn end(usual: u64, failures: impl IntoIterator<Item = u64>, held: u32) -> (u64, End) {
        let patience = Patience { usual: Span::seconds(usual), ..Patience::for_tests() };
        let (mut failures, mut progress) = (failures.into_iter().peekable(), Progress { held, ..Progress::default() });
        let at = |second| Time(0) + Span::seconds(second);
        let step = |second| {
            while let Some(failure) = failures.next_if(|&failure| failure <= second) {
                progress.fail(1, at(failure));
            }
            Some((second, patience.end(&progress, progress.failed >= 100, at(0), at(second))?))
        };
        (1..).find_map(step).unwrap()
    }

    #[test]
    fn it_ends_once_the_verdict_is_known_and_otherwise_at_the_limit() {
        assert_eq!(end(600, [3; 100], 0), (4, End::Capless));
        assert_eq!(end(600, [1, 2, 7], 0), (27, End::Quiet));
        assert_eq!(end(600, [1], 1), (11, End::Waiting));
        assert_eq!(end(600, 1.., 0), (41, End::Limit));
        assert_eq!(end(1, [1, 2], 0), (42, End::Limit), "it may be in a long wait");
    }
}
