//! Episodes for the findings' tests.

use super::*;
use crate::engine::Engine;
use crate::model::{Address, Attempt, Body, Failure, Observation, Pauses, Pid, Request, Span, Target, Time};

pub const REFUSED: Failure = Failure::Errno(111);

/// The findings on one thread's failures, with a sleep of each of `waits` between them. Zero is no sleep.
pub fn findings(
    failure: Failure,
    waits: impl IntoIterator<Item = Span>,
    adjust: impl Fn(&mut Attempt),
) -> Vec<Finding> {
    let mut engine = Engine::new(Settings::default(), Time(0));
    let (mut now, mut slept) = (Time(0), Span::ZERO);
    for wait in [Span::ZERO].into_iter().chain(waits) {
        slept += wait;
        let target = Target { address: Address::Peer(([10, 0, 0, 1], 80).into()), scope: None };
        let mut attempt = Attempt {
            request: Some(Request { operation: "GET /".into(), head: 1, body: Body::Read { length: 0, hash: 0 } }),
            start: now + wait,
            pauses: Pauses { slept, rested: slept, timer_at: Time(0) },
            ..Attempt::bare(Pid(1), target, now + wait + Span::micros(10), Some(failure))
        };
        adjust(&mut attempt);
        now = attempt.end;
        engine.handle(&Observation::Attempt(attempt).into());
    }
    engine.report().findings
}

pub fn severity(kind: Kind, findings: &[Finding]) -> Option<Severity> {
    findings.iter().find(|finding| finding.kind == kind).map(|finding| finding.severity)
}

/// The severity of `kind` for so many attempts at one wait.
pub fn steady(kind: Kind, failure: Failure, attempts: usize, wait: Span) -> Option<Severity> {
    severity(kind, &findings(failure, vec![wait; attempts - 1], |_| {}))
}
