//! Who is attempting on a client connection, and what becomes of an attempt once it has ended: a count or an event.
//!
//! While a peer is healthy a request is only copied, never parsed. The copy leaves the kernel if it fails.

use retry_ebpf::context::{CallerEvent, caller};
use retry_ebpf::exchange::{Ending, Exchange};
use retry_ebpf::hash::{BodyHash, mix};
use retry_ebpf::unread::cause;
use retry_ebpf::wire::{
    AttemptEvent, Descriptors, FlowKey, LONG_RANGE, Pauses, Peer, SHORT_RANGE, flag, kind, object, outcome,
};

use crate::callers::{self, Via};
use crate::global::{global, global_on_segment};
use crate::kernel::{Address, current_task, offset};
use crate::ring::{self, WithRanges};
use crate::segment::{Segment, Source};
use crate::trouble::{self, any_replica, hash_of, in_trouble};
use crate::unframed::Brief;
use crate::{census, clocks, descriptors, neighbours, outstanding, processes};

/// Requests with one line and different bodies look alike here, so the retry may be any of the next few.
const SUCCESSES_PER_BODY: u64 = 32;
/// The retry's query may have a new time stamp or signature.
const SUCCESSES_PER_QUERY: u64 = 4;
/// Stands for the request of an attempt that had none, or none that can be read.
pub const ANY_REQUEST: u64 = 0;
/// Stands for any request of a framed protocol that follows a failure.
pub const NEXT_REQUESTS: u64 = 2;
/// Stands for any request after a time-out. How fast the next ones are served shows the capacity behind a backlog.
const AFTER_TIMEOUT: u64 = 1;
/// Stands for any request that a timer leads an event loop to.
const AFTER_TIMER: u64 = 4;
const SUCCESSES_PER_TIMEOUT: u64 = 3;

#[repr(C)]
pub struct Connection {
    /// First, so that it can be read in words.
    pub request: [u8; LONG_RANGE],
    /// What user space knows it by.
    pub id: u64,
    pub exchange: Exchange,
    pub flow: FlowKey,
    pub tid: u32,
    pub born: u64,
    /// Zero if its start was not seen.
    pub opened_at: u64,
    pub pauses: Pauses,
    pub caller: CallerEvent,
    pub descriptors: Descriptors,
    pub site: u64,
    pub body: BodyHash,
    /// When the client last added to `request`.
    pub held_at: u64,
    /// Bytes of the open request: all that were sent, those in `request`, and those of its first segment.
    pub request_bytes: u32,
    pub copied: u32,
    pub lead: u32,
    pub brief: Brief,
    pub hashing_body: bool,
    /// The open attempt came right after a failure elsewhere, or before the last refusal was read.
    pub follows_failure: bool,
    pub overlaps: bool,
    /// It has been counted as served, and may yet fail.
    pub is_counted: bool,
    /// Why the open exchange cannot be read, if it cannot.
    pub unread: u8,
    /// The lengths of the latest segments of its request and of its reply.
    pub sizes: [u32; 2],
    /// Room for an event that is about to be sent, which is too big for the stack of old kernels.
    draft: AttemptEvent,
}

/// The address that the program dialled. A packet's may have been through NAT.
#[inline(always)]
pub fn peer_of(socket: Address) -> Peer {
    const AF_INET: u16 = 2;
    let address = if socket.get::<u16>(offset!(sock_family)) == AF_INET {
        mapped(socket.get(offset!(sock_daddr)))
    } else {
        socket.get(offset!(sock_v6_daddr))
    };
    let net_namespace = socket.follow(offset!(sock_net)).get(offset!(net_inum));
    Peer { address, net_namespace, port: u16::from_be(socket.get(offset!(sock_dport))).into() }
}

#[inline(always)]
pub const fn mapped(ipv4: u32) -> [u32; 4] {
    [0, 0, 0xffff_u32.to_be(), ipv4]
}

impl Connection {
    #[inline(always)]
    pub fn open(&mut self, id: u64, peer: Peer) {
        (self.id, self.flow.peer, self.follows_failure, self.opened_at) = (id, peer, false, 0);
        self.forget_request();
    }

    #[inline(always)]
    pub fn forget_request(&mut self) {
        (self.request_bytes, self.copied, self.lead, self.hashing_body) = (0, 0, 0, false);
        (self.brief, self.is_counted, self.unread) = (Brief::BEGUN, false, cause::NONE);
    }

    /// The current task starts the attempt that makes the connection.
    #[inline(always)]
    pub fn connect(&mut self, now: u64) {
        let task = current_task();
        self.exchange.connect(now);
        self.opened_at = now;
        self.assign(Via::Connect, now);
        self.locate(now);
        if census::is_on() || self.is_success_awaited(now) {
            descriptors::count(&mut self.descriptors);
        }
        self.pauses.timer_at = self.pauses.timer_at.max(clocks::last_sleep_nearby(task));
    }

    #[inline(always)]
    pub fn is_connect(&self) -> bool {
        matches!(self.request, [b'C', b'O', b'N', b'N', ..])
    }

    #[inline(always)]
    pub fn peer_hash(&self) -> u64 {
        hash_of(&self.flow.peer)
    }

    #[inline(always)]
    pub fn flow_hash(&self) -> u64 {
        mix(hash_of(&self.flow.peer), self.flow.pid.into())
    }

    /// Counts the attempt that has ended, or sends it. `reply` is the segment that ended it, where one did.
    #[inline(always)]
    pub fn conclude<S: Source>(&mut self, ending: Ending, reply: &Segment<S>) {
        if !self.exchange.http {
            self.conclude_unread(ending.at, ending.code, ending.outcome);
        } else if self.is_wanted(ending.at, ending.outcome)
            || ending.code != 0
            || !self.count_served(1, ending.at, true)
        {
            self.report(reply, ending.at, u32::from(ending.outcome) << 16 | u32::from(ending.code));
        }
    }

    #[inline(never)]
    fn report_unread(&mut self, at: u64, code: u16, outcome: u8, drops: u64) {
        let ending = Ending { at, code, outcome };
        self.draft = self.event(&ending);
        if drops != 0 {
            (self.draft.flags, self.draft.detail) = (flag::BODY_HASHED, drops);
        }
        self.note_timeout(&ending);
        report_without_request(&mut self.draft, &self.caller);
    }

    /// Whether a success might be wanted, without using anything up.
    #[inline(always)]
    pub fn is_success_awaited(&self, now: u64) -> bool {
        self.follows_failure || in_trouble(self.peer_hash(), now)
    }

    #[inline(always)]
    fn is_first_at_replica(&self, now: u64) -> bool {
        let replicas = any_replica(&self.flow.peer);
        self.exchange.first
            && in_trouble(replicas, now)
            && outstanding::is_owed(self.flow.pid, self.born, replicas, true)
    }

    #[inline(always)]
    fn own_retry(&self) -> Option<u64> {
        let is_event_loop = self.caller.flags & caller::EVENT_LOOP != 0;
        retry_key(&self.caller).filter(|_| !is_event_loop || self.caller.flags & caller::WOKE_ON_TIMER != 0)
    }

    #[inline(always)]
    fn note_timeout(&self, ending: &Ending) {
        if ending.outcome == outcome::TIMEOUT {
            outstanding::grant(self.flow.pid, mix(self.peer_hash(), AFTER_TIMEOUT), SUCCESSES_PER_TIMEOUT, ending.at);
        }
    }

    #[inline(always)]
    fn may_be_a_failover(&self) -> bool {
        // A client that races two addresses gives up on the first only once the second has connected.
        self.follows_failure
            || (self.exchange.first
                && neighbours::follows_failure(self.flow.pid, || hash_of(&self.flow.peer), self.exchange.start))
    }

    #[inline(always)]
    fn ends_an_episode(&self, now: u64) -> bool {
        let peer = hash_of(&self.flow.peer);
        let is_at_replica = self.is_first_at_replica(now);
        if !in_trouble(peer, now) {
            return is_at_replica;
        }
        let owed = |request| outstanding::is_owed(self.flow.pid, self.born, mix(peer, request), true);
        // Only a new connection can be the retry of one that failed before its request.
        (self.exchange.http && {
            let (line, path) = (self.line_hash(), self.hash_of_line(b'?'));
            owed(line) | (path != line && owed(path))
        }) | (self.exchange.first && owed(ANY_REQUEST))
            | owed(AFTER_TIMEOUT)
            | self.own_retry().is_some_and(owed)
            | is_at_replica
    }

    #[inline(always)]
    pub fn event(&self, ending: &Ending) -> AttemptEvent {
        AttemptEvent {
            kind: kind::ATTEMPT,
            object: object::PEER,
            outcome: ending.outcome,
            flags: (flag::BODY_HASHED * u8::from(self.hashing_body))
                | (flag::OVERLAPS * u8::from(self.overlaps))
                | (flag::COUNTED * u8::from(self.is_counted && ending.outcome != outcome::SUCCESS)),
            code: ending.code,
            pid: self.flow.pid,
            tid: self.tid,
            start: self.exchange.start,
            end: ending.at,
            peer: self.flow.peer,
            detail: self.body.value,
            pauses: self.pauses,
            descriptors: self.descriptors,
            site: self.site,
            ..AttemptEvent::ZERO
        }
    }

    #[inline(always)]
    fn fill<const ROOM: usize>(&self, record: &mut WithRanges<ROOM>, reply: &Segment<impl Source>) {
        record.event.first_len = Segment::of(&self.request, self.copied).load(&mut record.first) as u16;
        record.event.second_len = reply.load(&mut record.second) as u16;
    }
}

global_on_segment! {
    impl Connection {
        fn report<S: Source>(&mut self, reply: &Segment<S>, at: u64, outcome_and_code: u32) {
            let ending = &Ending { at, code: outcome_and_code as u16, outcome: (outcome_and_code >> 16) as u8 };
            self.draft = self.event(ending);
            self.note_timeout(ending);
            let (peer, pid) = (self.peer_hash(), self.flow.pid);
            let is_old = !self.exchange.first & trouble::has_failed_since(peer, self.opened_at);
            self.draft.flags |= flag::OLD_CONNECTION * u8::from(is_old);
            if matches!(ending.outcome, outcome::SUCCESS | outcome::UNKNOWN) {
                ring::end_streak(mix(peer, callers::streak_owner(&self.caller, pid, self.tid)), &mut self.draft);
            } else {
                self.note_trouble(ending.at);
                let successes = if self.may_have_body() { SUCCESSES_PER_BODY } else { 1 };
                let (line, path) = (self.line_hash(), self.hash_of_line(b'?'));
                outstanding::grant(pid, mix(peer, line), successes, ending.at);
                if path != line {
                    outstanding::grant(pid, mix(peer, path), SUCCESSES_PER_QUERY, ending.at);
                }
            }
            // Of a reply, only the start of a failure or of a suspect success is wanted.
            let reply = reply.part(0, if matches!(ending.outcome, outcome::STATUS | outcome::SUCCESS) && ending.code != 0 { reply.len } else { 0 });
            if self.copied.max(reply.len) as usize <= SHORT_RANGE {
                ring::send_with_ranges::<SHORT_RANGE>(&self.draft, &self.caller, |record| self.fill(record, &reply));
            } else {
                ring::send_with_ranges::<LONG_RANGE>(&self.draft, &self.caller, |record| self.fill(record, &reply));
            }
        }
    }
}

global! {
    impl Connection {
        /// Makes the current task the one who is attempting.
        pub fn assign(&mut self, via: Via, now: u64) {
            let task = current_task();
            let pid = task.get(offset!(task_tgid));
            if pid != self.flow.pid {
                processes::introduce(task);
                self.flow.pid = pid;
                self.born = task.follow(offset!(task_group_leader)).get(offset!(task_start_time));
            }
            self.tid = task.get(offset!(task_pid));
            self.pauses = clocks::read(pid, self.tid, now);
            self.caller.sequence = 0;
            callers::note(&mut self.caller, pid, via, now);
            callers::sample(&self.caller, pid, &self.flow.peer, now);
            (self.overlaps, self.descriptors) = (false, Descriptors::ZERO);
            // A spare connection is assigned twice, and has used up its failure the first time.
            self.follows_failure = (self.follows_failure && self.exchange.first)
                || neighbours::follows_failure(pid, || hash_of(&self.flow.peer), now);
        }

        /// For an attempt whose request cannot be read.
        pub fn conclude_unread(&mut self, at: u64, code: u16, outcome: u8) {
            if self.unread != cause::NONE && matches!(outcome, outcome::SUCCESS | outcome::UNKNOWN) {
                self.count_unread(at);
            }
            let drops = if outcome == outcome::SUCCESS { self.end_drops(at) } else { 0 };
            if drops != 0 || self.is_wanted(at, outcome) || !self.count_served(1, at, false) {
                self.report_unread(at, code, outcome, drops);
            }
        }

        fn is_wanted(&self, at: u64, outcome: u8) -> bool {
            match outcome {
                outcome::SUCCESS => self.ends_an_episode(at) | self.may_be_a_failover(),
                outcome::UNKNOWN => false,
                _ => true,
            }
        }

        /// Whether user space needs to see how a turn of a framed protocol goes.
        pub fn is_turn_wanted(&self, now: u64) -> bool {
            let peer = self.peer_hash();
            let owed = |request| outstanding::is_owed(self.flow.pid, self.born, mix(peer, request), true);
            self.follows_failure
                | self.is_first_at_replica(now)
                | (in_trouble(peer, now)
                    && owed(self.lead_hash())
                        | owed(NEXT_REQUESTS)
                        | owed(AFTER_TIMEOUT)
                        | self.own_retry().is_some_and(owed)
                        | (self.exchange.first && owed(ANY_REQUEST)))
        }

        pub fn note_trouble(&self, at: u64) {
            trouble::note(self.flow.pid, self.tid, &self.flow.peer, at);
            await_own_retry(self.flow.pid, self.peer_hash(), &self.caller, at);
        }

        /// Whether a request with this one's line has failed lately, and has not succeeded since.
        pub fn may_be_a_retry(&self, now: u64) -> bool {
            let peer = hash_of(&self.flow.peer);
            in_trouble(peer, now) && outstanding::is_owed(self.flow.pid, self.born, mix(peer, self.line_hash()), false)
        }
    }
}

/// Reports an attempt on a peer whose request was never sent or cannot be read. Such attempts can spin.
#[inline(never)]
pub fn report_without_request(event: &mut AttemptEvent, caller: &CallerEvent) {
    let peer = hash_of(&event.peer);
    let streak = mix(peer, callers::streak_owner(caller, event.pid, event.tid));
    if matches!(event.outcome, outcome::SUCCESS | outcome::UNKNOWN) {
        ring::end_streak(streak, event);
        ring::send(event, caller);
        return;
    }
    ring::coalesce(streak, caller.stack as u32, event, |event| {
        outstanding::grant(event.pid, mix(peer, ANY_REQUEST), 1, event.end);
        trouble::note(event.pid, event.tid, &event.peer, event.end);
        await_own_retry(event.pid, peer, caller, event.end);
        ring::send(event, caller)
    });
}

/// In a busy server, the next success of a like request is as likely another call's. So a failure also waits for a success
/// of its own call, or in an event loop for one that a timer leads to.
#[inline(always)]
fn retry_key(caller: &CallerEvent) -> Option<u64> {
    let key = if caller.flags & caller::EVENT_LOOP == 0 { caller.call } else { AFTER_TIMER };
    (caller.followed_since != 0 && key != 0).then_some(key)
}

#[inline(always)]
fn await_own_retry(pid: u32, peer: u64, caller: &CallerEvent, at: u64) {
    if let Some(key) = retry_key(caller) {
        outstanding::grant_own(pid, mix(peer, key), at);
    }
}
