//! When a daemon has the system call hook attached. Every process on the host pays for that hook, so it needs a reason:
//! a failure, a client on a Unix socket, or one of the short looks that find local loops and spins.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use retry_core::model::{Attempt, Cache, Failure, Span, Time};

/// It catches any loop that tries twice a second.
const LOOK: Span = Span::millis(500);
/// The shortest rest between looks, and how much longer one may be. Chance keeps a periodic program from hiding.
const REST: (Span, Span) = (Span::millis(4500), Span::seconds(2));
/// A long look shows the pace of servers' health checks, and the fan-out of their rarer requests.
const LONG_LOOK: Span = Span::seconds(12);
const FIRST_LONG_LOOK_AFTER: Span = Span::seconds(120);
const LONG_LOOK_EVERY: Span = Span::seconds(600);
/// After a fault, a repeated failure or a request on a Unix socket. It outlasts most backoffs.
const HOLD: Span = Span::seconds(30);
/// After any other failure on a peer, such as a 404, to see whether it is retried.
const BRIEF_HOLD: Span = Span::seconds(2);
/// Healthy programs meet lone local failures all day, so those make a look only this long.
const LONGEST_LOOK: Span = Span::millis(1200);
const FAILURES_KEPT_FOR: Span = Span::seconds(90);
const MOST_FAILURES: usize = 4096;

pub struct Schedule {
    until: Time,
    looked_at: Time,
    next_look: Time,
    next_long_look: Time,
    /// By a hash of what failed and how: when it last did.
    failures: Cache<u64, Time, MOST_FAILURES>,
    hasher: RandomState,
}

impl Schedule {
    pub fn new(now: Time) -> Self {
        let hasher = RandomState::default();
        Self {
            until: Time(0),
            looked_at: Time(0),
            next_look: now + Span(hasher.hash_one(now) % (LOOK + REST.0 + REST.1 / 2).0),
            next_long_look: now + FIRST_LONG_LOOK_AFTER,
            failures: Cache::default(),
            hasher,
        }
    }

    fn hold_until(&mut self, time: Time) {
        self.until = self.until.max(time);
    }

    /// The probes have seen a failure on a peer, which has yet to be decoded.
    pub fn peer_failed(&mut self, now: Time) {
        self.hold_until(now + BRIEF_HOLD);
    }

    /// Only the hook sees a Unix socket's requests, and they are to be counted exactly.
    pub fn unix_socket_used(&mut self, at: Time) {
        self.hold_until(at + HOLD);
    }

    pub fn failed(&mut self, attempt: &Attempt, failure: Failure) {
        let (at, is_local) = (attempt.end, attempt.target.needs_system_calls());
        if failure.is_fault() && !is_local {
            return self.hold_until(at + HOLD);
        }
        let key = self.hasher.hash_one((&attempt.target, failure, attempt.request.as_ref().map(|it| it.head)));
        let is_repeated = self.failures.insert(key, at).is_some_and(|last| at - last < FAILURES_KEPT_FOR);
        self.hold_until(match (is_repeated || attempt.count > 1, is_local) {
            (true, _) => at + HOLD,
            (false, false) => at + BRIEF_HOLD,
            (false, true) => self.looked_at + LONGEST_LOOK,
        });
    }

    /// Whether the hook is wanted now, and when that may next change of itself.
    pub fn review(&mut self, now: Time) -> (bool, Time) {
        if now >= self.next_look {
            let is_long = now >= self.next_long_look;
            if is_long {
                self.next_long_look = now + LONG_LOOK_EVERY;
            }
            self.hold_until(now + if is_long { LONG_LOOK } else { LOOK });
            let rest = REST.0 + Span(self.hasher.hash_one(now) % REST.1.0);
            (self.looked_at, self.next_look) = (now, now + LOOK + rest);
        }
        if now < self.until { (true, self.until) } else { (false, self.next_look) }
    }
}

#[cfg(test)]
mod tests {
    use retry_core::model::{Address, Pid, Request, Target};

    use super::*;

    const START: Time = Time(1_000_000_000_000);
    const STEP: Span = Span::millis(10);

    fn failure(address: Address, at: Time, failure: Failure, head: u64) -> Attempt {
        let request = Request { operation: "GET /".into(), head, body: retry_core::Body::Unseen { length: 0 } };
        let attempt = Attempt::bare(Pid(1), Target { address, scope: None }, at, Some(failure));
        Attempt { request: Some(request), ..attempt }
    }

    fn peer() -> Address {
        Address::Peer("10.0.0.1:80".parse().unwrap())
    }

    /// Whether the hook is attached at each step. `meet` gives a step's failure, given whether it is.
    fn course(seconds: u64, mut meet: impl FnMut(u64, Time, bool) -> Option<Attempt>) -> Vec<bool> {
        let mut schedule = Schedule::new(START);
        let step = |n| {
            let now = START + STEP * n;
            let is_attached = schedule.review(now).0;
            meet(n, now, is_attached).inspect(|it| schedule.failed(it, it.failure.unwrap()));
            is_attached
        };
        (0..seconds * 100).map(step).collect()
    }

    fn share(course: &[bool]) -> f64 {
        course.iter().filter(|&&it| it).count() as f64 / course.len() as f64
    }

    #[test]
    fn a_healthy_host_has_it_for_a_tenth_of_the_time_and_never_lacks_it_for_seven_seconds() {
        let course = course(3600, |_, _, _| None);
        assert!((0.09..0.11).contains(&share(&course)), "{}", share(&course));
        assert!(course.split(|&it| it).all(|rest| rest.len() < 700));
    }

    #[test]
    fn a_local_loop_that_tries_twice_a_second_is_found_and_then_held() {
        let lock = |n: u64, now, is_seen: bool| {
            (n.is_multiple_of(50) && is_seen)
                .then(|| failure(Address::File("/lock".into()), now, Failure::Errno(11), 0))
        };
        assert_eq!(share(&course(100, lock)[700..]), 1.0);
    }

    #[test]
    fn lone_local_failures_only_lengthen_a_look() {
        let lone = |n: u64, now, is_seen: bool| {
            is_seen.then(|| failure(Address::File(format!("/tmp/{n}").into()), now, Failure::Errno(17), 0))
        };
        assert!(share(&course(110, lone)) < 0.25);
    }

    #[test]
    fn a_fault_holds_it_and_a_missing_page_does_so_only_if_it_is_asked_for_again() {
        let is_held = |status, heads: [u64; 2]| {
            let meet = |n: u64, now, _| {
                [0, 100].iter().position(|&at| at == n).map(|it| failure(peer(), now, Failure::Http(status), heads[it]))
            };
            let course = course(60, meet);
            assert!(share(&course[1..300]) == 1.0 && share(&course[3200..]) < 0.2);
            share(&course[1..3000]) == 1.0
        };
        assert_eq!([is_held(503, [1, 2]), is_held(404, [1, 2]), is_held(404, [1, 1])], [true, false, true]);
    }
}
