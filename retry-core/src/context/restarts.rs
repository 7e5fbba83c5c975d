//! A crash loop is a retry too: each run of a command is an attempt of its parent's, at that executable.

use super::processes::Known;
use crate::model::{Attempt, Exit, Failure, Launch, Span, Target, Time};
use crate::thresholds::Stitching;

/// A process that fails as its child did, this soon after it, has only passed that failure on, as `timeout` and `sh -c` do.
const PASSED_ON_WITHIN: Span = Span::millis(100);

/// What has been learned of a process as an attempt.
#[derive(Clone, Debug, Default)]
pub(crate) struct Run {
    pub launch: Option<Box<Launch>>,
    /// It, or a near descendant, has failed at something that is seen, so that is what is being retried.
    pub is_explained: bool,
    pub failed_child: Option<(Time, Target, Failure)>,
}

/// The attempt that a process has turned out to be. None if it was stopped from outside, or says nothing new.
pub(crate) fn attempt(process: &Known, parent: &Known, rules: &Stitching) -> Option<Attempt> {
    let ((end, exit), run) = (process.ended?, &process.run);
    let launch = run.launch.as_ref()?;
    let failure = match exit {
        _ if end - process.started > rules.fails_at_once => None,
        Exit::Code(0) => None,
        _ if run.is_explained => return None,
        Exit::Code(code) => Some(Failure::Exited(code)),
        Exit::Signal(signal) => Some(exit.fault().map(|_| Failure::Killed(signal))?),
    };
    let is_passed_on = |child: Failure| {
        failure == Some(child) || matches!(child, Failure::Killed(signal) if exit == Exit::Code(128 | signal))
    };
    let wrapped =
        run.failed_child.as_ref().filter(|(at, _, child)| end - *at <= PASSED_ON_WITHIN && is_passed_on(*child));
    let program = wrapped.map_or(&launch.program, |(_, program, _)| program).clone();
    Some(Attempt {
        request: Some(launch.request.clone()),
        start: process.started,
        pauses: launch.pauses,
        ..Attempt::bare(parent.pid, program, end, failure)
    })
}
