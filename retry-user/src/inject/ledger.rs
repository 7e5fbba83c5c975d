//! Every request of one window, by peer, and which of them are made to fail.

use std::sync::Arc;

use foldhash::HashSet;
use retry_core::inject::Progress;
use retry_core::model::Cache;
use retry_core::{Span, Time};

use super::fault::Fault;
use super::patience::Patience;
use super::request::{Destination, Peer, Request};

const MOST_LANES: usize = 256;
/// Of one lane. Later requests are only counted.
const MOST_ENTRIES: usize = 8192;
const MOST_WAITERS: usize = 256;
/// What a hook leaves of a wait, so that the probes still see a timer.
pub const SHORTENED_TO: Span = Span::millis(1);
/// Waits that double for ever would overflow every clock long before the hundredth attempt.
const LONGEST_EPISODE: Span = Span::seconds(12 * 60 * 60);
/// A timer may run out so much sooner than the hook's question says.
const TIMER_SLACK: Span = Span::millis(5);

/// Where faults begin, and how many there are.
#[derive(Clone, Debug)]
pub struct Aim {
    pub peer: Peer,
    /// So many requests to the peer are served first.
    pub place: u64,
    pub fault: Fault,
    pub times: u32,
    /// The name by which the peer is looked up.
    pub hostname: Option<Arc<str>>,
    /// Its test makes one call at a time.
    pub is_sequential: bool,
    pub patience: Patience,
}

impl Aim {
    /// A process has one clock, which concurrent calls would each put forward.
    pub fn shortens_waits(&self) -> bool {
        self.times > 1 && self.is_sequential
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub at: Time,
    pub request: Request,
    /// It is the first on its connection.
    pub is_first: bool,
    pub has_failed: bool,
}

/// The traffic to one peer.
#[derive(Debug)]
pub struct Lane {
    pub peer: Peer,
    pub destination: Destination,
    pub connections: u64,
    pub requests: u64,
    /// Those of them that were made to fail. A refused connect is not among them.
    pub failed: u64,
    pub entries: Vec<Entry>,
    /// How many requests are being delayed, to see whether others come meanwhile.
    pub delayed: u32,
    pub is_concurrent: bool,
}

#[derive(Debug, Default)]
pub struct Ledger {
    pub aim: Option<Aim>,
    pub lanes: Vec<Lane>,
    pub progress: Progress,
    /// When a wait was shortened, and by how much.
    pub skips: Vec<(Time, Span)>,
    /// No more attempts fail, though `times` may not have been reached.
    pub has_ceased: bool,
    /// Failures went on for longer than any caller waits.
    pub has_outlasted: bool,
    /// The responder could not stand between a TLS client and its server.
    pub has_tls_failed: bool,
    /// Its test's own function has returned, and what follows only cleans up.
    pub is_over: bool,
    /// Its test has replaced a function that waits.
    pub has_fake_waits: bool,
    pub is_cut: bool,
    /// How many of the failures were connects that the kernel had refused.
    refused: u32,
    /// For each place that waits: how many attempts had failed as its last wait began, and when that ended.
    waiters: Cache<Box<str>, (u32, Time), MOST_WAITERS>,
    /// The type of the first DNS query that failed, and the ids of all such.
    lookups: Option<(u16, HashSet<u16>)>,
}

impl Ledger {
    pub fn new(aim: Option<Aim>) -> Self {
        Self { aim, ..Self::default() }
    }

    pub fn lane_of(&self, peer: &Peer) -> Option<&Lane> {
        self.lanes.iter().find(|lane| lane.peer == *peer)
    }

    fn passing_lanes(&self) -> usize {
        self.lanes.iter().filter(|lane| lane.destination.is_passing).count()
    }

    /// Its place among the lanes. None if it is not counted.
    pub fn lane(&mut self, destination: &Destination) -> Option<usize> {
        if self.is_over {
            return None;
        }
        if let Some(place) = self.lanes.iter().position(|lane| lane.destination == *destination) {
            return Some(place);
        }
        self.is_cut |= self.lanes.len() == MOST_LANES;
        let peer = match destination.socket().filter(|_| destination.is_passing) {
            Some(socket) => Peer::Passing { address: socket.ip(), nth: self.passing_lanes() },
            None => Peer::Fixed(destination.address.clone()),
        };
        (self.lanes.len() < MOST_LANES).then(|| {
            self.lanes.push(Lane {
                peer,
                destination: destination.clone(),
                connections: 0,
                requests: 0,
                failed: 0,
                entries: Vec::new(),
                delayed: 0,
                is_concurrent: false,
            });
            self.lanes.len() - 1
        })
    }

    /// The aim, once the point has been reached and while it has failures left.
    pub fn due(&self) -> Option<&Aim> {
        let aim =
            self.aim.as_ref().filter(|aim| !self.has_ceased && !self.is_over && self.progress.failed < aim.times)?;
        let is_reached = match (self.lane_of(&aim.peer), &aim.peer) {
            (Some(lane), _) => lane.requests >= aim.place,
            (None, Peer::Passing { nth, .. }) => aim.place == 0 && self.passing_lanes() == *nth,
            (None, Peer::Fixed(_)) => aim.place == 0,
        };
        is_reached.then_some(aim)
    }

    /// Notes a request, and gives the fault that it is to meet and the place of its entry.
    pub fn take(&mut self, lane: usize, request: Request, is_first: bool, at: Time) -> (Option<Fault>, usize) {
        // A client of HTTP/2 may give up on a stream without a word.
        if self.progress.held > 0
            && self.aim.as_ref().is_some_and(|it| it.is_sequential && it.peer == self.lanes[lane].peer)
        {
            self.progress.timeout.get_or_insert(at - self.progress.first_at);
        }
        let aim = self.due().filter(|aim| aim.peer == self.lanes[lane].peer && request.can_meet(aim.fault));
        // A server that is down has lost the connections that it had.
        let fault = aim.map(|aim| if aim.fault == Fault::Refused { Fault::Reset } else { aim.fault });
        fault.inspect(|_| self.progress.fail(1, at));
        let lane = &mut self.lanes[lane];
        (lane.requests, lane.failed) = (lane.requests + 1, lane.failed + u64::from(fault.is_some()));
        lane.is_concurrent |= lane.delayed > 0;
        let place = lane.entries.len();
        if place < MOST_ENTRIES {
            lane.entries.push(Entry { at, request, is_first, has_failed: fault.is_some() });
        }
        self.is_cut |= place == MOST_ENTRIES;
        (fault, place)
    }

    /// Takes the kernel's count of the connects that it has refused.
    pub fn note_refusals(&mut self, count: u32, first_at: Time, last_at: Time) {
        let is_first = self.progress.failed == 0;
        if count > self.refused {
            self.progress.fail(count - self.refused, last_at);
            self.refused = count;
            if is_first {
                self.progress.first_at = first_at;
            }
        }
    }

    /// How many connects the kernel may refuse in all.
    pub fn most_refused(&self) -> u32 {
        let aim = self.due().filter(|aim| aim.fault == Fault::Refused);
        aim.map_or(0, |aim| aim.times - self.progress.failed + self.refused)
    }

    /// A resolver asks for several types, tries other domains and repeats itself, and all that is one attempt.
    pub fn note_failed_lookup(&mut self, name: &str, kind: u16, id: u16, at: Time) {
        if self.due().and_then(|aim| aim.hostname.as_ref()).is_some_and(|wanted| wanted.eq_ignore_ascii_case(name)) {
            let (counted, ids) = self.lookups.get_or_insert_with(|| (kind, HashSet::default()));
            if kind == *counted && ids.insert(id) {
                self.progress.fail(1, at);
            }
        }
    }

    pub fn skipped_before(&self, time: Time) -> Span {
        self.skips.iter().take_while(|(at, _)| *at < time).fold(Span::ZERO, |sum, (_, skipped)| sum + *skipped)
    }

    /// From one moment to another, as the program's own clocks have it.
    pub fn between(&self, from: Time, to: Time) -> Span {
        to - from + (self.skipped_before(to) - self.skipped_before(from))
    }

    /// Whether a wait that begins now may be shortened. It may if the same place's last wait lay between two failures, which
    /// sets a backoff apart from a heartbeat or a time-out.
    pub fn shortens(&mut self, waiter: &str, asked: Span, now: Time) -> bool {
        let Progress { failed, first_at, last_at, held, .. } = self.progress;
        if !self.aim.as_ref().is_some_and(Aim::shortens_waits) || self.has_ceased || failed == 0 || held > 0 {
            return false;
        }
        let is_backoff = self
            .waiters
            .get(waiter)
            .is_some_and(|&(before, ended)| failed > before && last_at + TIMER_SLACK >= ended && asked > SHORTENED_TO);
        self.waiters.insert(waiter.into(), (failed, now + if is_backoff { SHORTENED_TO } else { asked }));
        if is_backoff {
            // It has made an attempt after that long, so it had no shorter deadline.
            self.has_outlasted = self.between(first_at, last_at) >= LONGEST_EPISODE;
            self.has_ceased = self.has_outlasted;
            self.skips.push((now, asked - SHORTENED_TO));
        }
        is_backoff
    }

    /// Whether the faults ran out before the retries did.
    pub fn is_spent(&self) -> bool {
        self.has_outlasted || self.aim.as_ref().is_some_and(|aim| self.progress.failed >= aim.times)
    }
}

#[cfg(test)]
pub mod tests {
    use retry_core::Address;

    use super::*;
    use crate::inject::request::Protocol;

    pub fn at(millis: u64) -> Time {
        Time(0) + Span::millis(millis)
    }

    pub fn destination(port: u16) -> Destination {
        Destination { address: Address::Peer(([127, 0, 0, 1], port).into()), is_passing: port > 30_000 }
    }

    pub fn aim(fault: Fault, place: u64, times: u32) -> Aim {
        let peer = Peer::Fixed(destination(80).address);
        Aim { peer, place, fault, times, hostname: None, is_sequential: true, patience: Patience::for_tests() }
    }

    fn ask(ledger: &mut Ledger, port: u16, millis: u64) -> bool {
        let lane = ledger.lane(&destination(port)).unwrap();
        ledger.take(lane, Request::of(Protocol::Http), true, at(millis)).0.is_some()
    }

    #[test]
    fn faults_begin_at_the_point_and_keep_to_its_peer() {
        let mut ledger = Ledger::new(Some(aim(Fault::Unavailable, 1, 2)));
        assert_eq!(
            [80, 81, 80, 81, 80, 80].map(|port| ask(&mut ledger, port, 0)),
            [false, false, true, false, true, false]
        );
    }

    #[test]
    fn a_passing_peer_is_known_by_its_turn() {
        let peer = Peer::Passing { address: [127, 0, 0, 1].into(), nth: 1 };
        let mut ledger = Ledger::new(Some(Aim { peer, ..aim(Fault::Refused, 0, 3) }));
        assert_eq!((ledger.most_refused(), ask(&mut ledger, 40_000, 0), ledger.most_refused()), (0, false, 3));
        assert_eq!((ask(&mut ledger, 50_000, 0), ledger.most_refused()), (true, 2), "a kept connection is reset");
    }

    #[test]
    fn only_a_wait_that_leads_to_the_next_attempt_is_shortened() {
        let (mut ledger, second) = (Ledger::new(Some(aim(Fault::Reset, 0, 100))), Span::seconds(1));
        let mut round = |millis| {
            ask(&mut ledger, 80, millis);
            [("backoff", second), ("time-out", second * 5)]
                .map(|(who, asked)| ledger.shortens(who, asked, at(millis + 1)))
        };
        assert_eq!([round(0), round(1002), round(1005)], [[false, false], [true, false], [true, false]]);
        assert!(!ledger.shortens("backoff", second, at(1008)), "no attempt has followed its last wait");
        assert_eq!(ledger.between(at(0), at(1008)), Span::millis(1008 + 2 * 999));
    }

    #[test]
    fn faults_cease_once_the_waits_add_up_to_half_a_day() {
        let mut ledger = Ledger::new(Some(aim(Fault::Reset, 0, 100)));
        let failures = (0..100).take_while(|&round| {
            let has_failed = ask(&mut ledger, 80, round.min(1) * 1000 + round * 3);
            ledger.shortens("backoff", Span::seconds(1 << round), at(round.min(1) * 1000 + round * 3 + 1));
            has_failed
        });
        assert_eq!((failures.count(), ledger.is_spent()), (17, true));
    }

    #[test]
    fn a_lookup_is_one_attempt_however_many_queries_it_takes() {
        let mut ledger = Ledger::new(Some(Aim { hostname: Some("db".into()), ..aim(Fault::ServerFailure, 0, 9) }));
        for (name, kind, id) in [("db", 1, 7), ("db", 28, 8), ("db", 1, 7), ("db.lan", 1, 9), ("DB", 1, 10)] {
            ledger.note_failed_lookup(name, kind, id, at(0));
        }
        assert_eq!(ledger.progress.failed, 2);
    }
}
