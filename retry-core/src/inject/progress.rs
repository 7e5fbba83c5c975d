//! When a run has shown all that it will.

use serde::Serialize;

use super::Point;
use crate::model::{Span, Time};

/// A loop that has been quiet for four times its longest wait, and for this long, has given up.
const QUIET_AT_LEAST: Span = Span::seconds(15);

/// The faults so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// How many attempts have been made to fail.
    pub failed: u32,
    /// When the first began. It means nothing while `failed` is zero.
    pub first_at: Time,
    /// When the latest began or ended.
    pub last_at: Time,
    /// The longest time between two of them, apart from time in which one was held.
    pub longest_gap: Span,
    /// Attempts that are being met with silence.
    pub held: u32,
    /// How long the client stood the first silence that it left. None if it has left none.
    pub timeout: Option<Span>,
    /// Attempts that began while another was held.
    pub beside: u32,
    /// The real peer could not be reached when it was wanted.
    pub has_lost_peer: bool,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// By itself, with this status.
    Exited(u8),
    /// So many attempts have failed that one call must have made enough of them to show no cap.
    Capless,
    /// It has stopped trying, and gone on to other things.
    Quiet,
    /// It is waiting in silence.
    Waiting,
    /// The time limit came first.
    Limit,
}

/// How long one run may go on.
pub struct Patience {
    /// When the run started.
    pub began: Time,
    /// What the command takes untouched.
    pub usual: Span,
    /// What faults may add to the run.
    pub extra: Span,
    /// How many attempts are to fail.
    pub times: u32,
    /// As many attempts as make an episode unbounded.
    pub capless_from: u64,
}

impl Progress {
    /// Notes that `count` more attempts have been made to fail.
    pub fn fail(&mut self, count: u32, at: Time) {
        if self.failed == 0 {
            self.first_at = at;
        } else if self.held == 0 {
            self.longest_gap = self.longest_gap.max(at - self.last_at);
        }
        (self.failed, self.last_at) = (self.failed + count, at);
    }

    /// For a run with one silence. A client may open its next connection just before it leaves the last.
    pub fn shows_concurrency(&self) -> bool {
        self.beside > u32::from(self.timeout.is_some())
    }
}

impl Patience {
    /// The longest that the run may take: twice `usual`, plus `extra`.
    pub fn limit(&self) -> Span {
        self.usual * 2 + self.extra
    }

    /// None while the run should go on.
    pub fn end(&self, point: &Point, progress: &Progress, now: Time) -> Option<End> {
        let Progress { failed, first_at, last_at, held, .. } = *progress;
        let (is_due, quiet) = (now - self.began >= self.limit(), now - last_at);
        let is_failing = failed > 0 && failed < self.times;
        // A command that has overstayed is more likely asleep between two attempts than busy with something else.
        let is_on_time = (now - self.began) - (last_at - first_at) <= self.usual * 2;
        if held > 0 && progress.timeout.is_none() && (is_due || now - first_at >= self.extra) {
            Some(End::Waiting)
        } else if !is_failing && held == 0 && u64::from(failed) >= self.capless_from * point.remaining {
            Some(End::Capless)
        } else if is_failing && held == 0 && is_on_time && quiet >= QUIET_AT_LEAST.max(progress.longest_gap * 4) {
            Some(End::Quiet)
        } else {
            (is_due || (is_failing && last_at - first_at >= self.extra)).then_some(End::Limit)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inject::{Peer, Program};

    /// The first second at which a run ends, and how, if attempts fail at these seconds.
    fn end(usual: u64, remaining: u64, failures: impl IntoIterator<Item = u64>, held: u32) -> (u64, End) {
        let point = Point {
            program: Program { name: "a".into(), exact: [0; 16] },
            peer: Peer::Fixed(([127, 0, 0, 1], 80).into()),
            call_site: None,
            connection: 0,
            turn: 0,
            operation: None,
            has_requests: true,
            is_unsteady: false,
            is_concurrent: false,
            is_by_request: false,
            other_requests: 0,
            elsewhere: 0,
            attempts: remaining,
            alike: remaining,
            remaining,
        };
        let patience = Patience {
            began: Time(0),
            usual: Span::seconds(usual),
            extra: Span::seconds(40),
            times: 100,
            capless_from: 100,
        };
        let (mut failures, mut progress) = (failures.into_iter().peekable(), Progress { held, ..Progress::default() });
        let at = |second| Time(0) + Span::seconds(second);
        let step = |second| {
            while let Some(failure) = failures.next_if(|&failure| failure <= second) {
                progress.fail(1, at(failure));
            }
            Some((second, patience.end(&point, &progress, at(second))?))
        };
        (1..).find_map(step).unwrap()
    }

    #[test]
    fn a_run_ends_once_its_verdict_is_known() {
        assert_eq!(end(600, 1, [3; 100], 0), (3, End::Capless));
        assert_eq!(end(600, 1, [1, 2, 7], 0), (27, End::Quiet));
        assert_eq!(end(600, 1, [1], 1), (41, End::Waiting));
        assert_eq!(end(600, 1, 1.., 0), (41, End::Limit));
    }

    #[test]
    fn one_connection_beside_a_time_out_is_only_the_next_attempt() {
        let shows = |beside, timeout| Progress { beside, timeout, ..Progress::default() }.shows_concurrency();
        assert_eq!(
            [shows(0, None), shows(1, None), shows(1, Some(Span(1))), shows(2, Some(Span(1)))],
            [false, true, false, true]
        );
    }

    #[test]
    fn time_spent_failing_does_not_make_a_command_late() {
        assert_eq!(end(10, 1, 1..=20, 0), (35, End::Quiet));
    }

    #[test]
    fn what_may_be_several_calls_or_a_long_wait_runs_to_the_limit() {
        assert_eq!(end(10, 50, [3; 100], 0), (60, End::Limit));
        assert_eq!(end(1, 1, [1, 2], 0), (42, End::Limit));
    }
}
