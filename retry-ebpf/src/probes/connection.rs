//! What is kept on each client socket, and what becomes of an attempt once it has ended: a count or an event.
//!
//! While a peer is healthy a request is only copied, never parsed or hashed. The copy leaves the kernel if it fails.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_NOEXIST, BPF_SK_STORAGE_GET_F_CREATE};
use aya_ebpf::btf_maps::SkStorage;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::HashMap;
use retry_ebpf::exchange::{Ending, Exchange};
use retry_ebpf::hash::{BodyHash, mix};
use retry_ebpf::wire::{
    AttemptEvent, Flow, FlowKey, LONG_RANGE, Pauses, Peer, SHORT_RANGE, flag, kind, object, outcome,
};
use retry_ebpf::{MILLISECOND, SECOND, add_shared};

use crate::kernel::{Address, Slots, Step, Typed, offset, opaque, repeat};
use crate::ring::{self, WithRanges};
use crate::{clocks, neighbours, outstanding, processes};

/// The most that one segment adds to the copy of a request that it did not start.
pub const LATER_SEGMENT: usize = LONG_RANGE / 2;
/// How much of a request line tells requests apart in the kernel.
const LINE_LIMIT: u32 = 256;
/// Requests with one line and different bodies look alike here, so the retry may be any of the next few.
const SUCCESSES_PER_BODY: u64 = 32;
/// Stands for the request of an attempt that had none, or none that can be read.
const ANY_REQUEST: u64 = 0;
/// A busy flow has its request lines hashed for this many requests, and then at most once in a millisecond.
const ALWAYS_SAMPLED: u64 = 64;
/// Stands for any request after a time-out. How fast the next ones are served shows the capacity behind a backlog.
const AFTER_TIMEOUT: u64 = 1;
const SUCCESSES_PER_TIMEOUT: u64 = 3;
const TROUBLE_LASTS: u64 = 15 * 60 * SECOND;

#[repr(C)]
pub struct Connection {
    pub exchange: Exchange,
    pub flow: FlowKey,
    pub tid: u32,
    pub born: u64,
    pub pauses: Pauses,
    pub body: BodyHash,
    /// The sequence number after the last byte sent, which tells a retransmission.
    pub sent_up_to: u32,
    /// Bytes of the open request: all that were sent, and those in `request`.
    pub request_bytes: u32,
    pub copied: u32,
    pub has_sent: bool,
    pub hashing_body: bool,
    /// The open attempt came right after a failure elsewhere, or before the last refusal was read.
    pub follows_failure: bool,
    pub overlaps: bool,
    pub request: [u8; LONG_RANGE],
}

/// Opaque words, so that the kernel need not understand Rust's description of the type.
type Stored = [u64; size_of::<Connection>().div_ceil(8)];

/// Freed with its socket, so there is never more than one for each live client socket.
#[btf_map]
static CONNECTIONS: SkStorage<Stored> = SkStorage::new();
#[map]
static FLOWS: HashMap<FlowKey, Flow> = HashMap::with_max_entries(8192, 0);
/// By peer: when it last failed.
static TROUBLE: Slots<u64, 4096> = Slots::new(0);

/// The segment that ended an attempt, where one did.
pub struct Reply {
    pub packet: *const c_void,
    pub offset: u32,
    pub len: u32,
}

impl Reply {
    pub const NONE: Self = Self { packet: core::ptr::null(), offset: 0, len: 0 };
}

#[inline(always)]
pub fn find(socket: Typed) -> Option<&'static mut Connection> {
    storage(socket, 0)
}

#[inline(always)]
pub fn create(socket: Typed) -> Option<&'static mut Connection> {
    let Some(connection) = storage(socket, BPF_SK_STORAGE_GET_F_CREATE.into()) else {
        ring::count_lost(1);
        return None;
    };
    connection.flow.peer = peer_of(socket.address());
    (connection.has_sent, connection.copied, connection.hashing_body) = (false, 0, false);
    connection.follows_failure = false;
    Some(connection)
}

#[inline(always)]
fn storage(socket: Typed, flags: u64) -> Option<&'static mut Connection> {
    let map = core::ptr::from_ref(&CONNECTIONS).cast_mut().cast();
    // SAFETY: the storage lives as long as the socket, and starts as zeros, which are a valid `Connection`.
    unsafe {
        helper::bpf_sk_storage_get(map, socket.0.cast_mut().cast(), core::ptr::null_mut(), flags)
            .cast::<Connection>()
            .as_mut()
    }
}

/// The address that the program dialled. A packet's may have been through NAT.
#[inline(always)]
fn peer_of(socket: Address) -> Peer {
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

#[inline(always)]
fn hash_of(peer: &Peer) -> u64 {
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let [a, b, c, d] = peer.address;
    mix(mix(mix(1, pair(a, b)), pair(c, d)), pair(peer.net_namespace, peer.port))
}

#[inline(always)]
fn in_trouble(peer: u64, now: u64) -> bool {
    let failed_at = *TROUBLE.slot(peer);
    failed_at != 0 && now.saturating_sub(failed_at) < TROUBLE_LASTS
}

impl Connection {
    /// Makes `task` the one who is attempting.
    #[inline(always)]
    pub fn assign(&mut self, task: Typed, now: u64) {
        let pid = task.get(offset!(task_tgid));
        if pid != self.flow.pid {
            processes::introduce(task);
            self.flow.pid = pid;
            self.born = task.follow(offset!(task_group_leader)).get(offset!(task_start_time));
        }
        self.tid = task.get(offset!(task_pid));
        self.pauses = clocks::read(pid, self.tid, now);
        self.overlaps = false;
        // A spare connection is assigned twice, and has used up its failure the first time.
        self.follows_failure = (self.follows_failure && self.exchange.first)
            || neighbours::follows_failure(pid, || hash_of(&self.flow.peer), now);
    }

    #[inline(always)]
    pub fn flow_hash(&self) -> u64 {
        mix(hash_of(&self.flow.peer), self.flow.pid.into())
    }

    #[inline(always)]
    pub fn may_have_body(&self) -> bool {
        !matches!(self.request, [b'G', b'E', b'T', ..] | [b'H', b'E', b'A', ..])
    }

    /// Whether a request with this one's line has failed lately, and has not succeeded since.
    #[inline(always)]
    pub fn may_be_a_retry(&self, now: u64) -> bool {
        let peer = hash_of(&self.flow.peer);
        in_trouble(peer, now) && outstanding::is_owed(self.flow.pid, self.born, mix(peer, self.line_hash()), false)
    }

    #[inline(never)]
    fn line_hash(&self) -> u64 {
        let mut line = Line { connection: self, hash: 1 };
        repeat(self.copied.min(LINE_LIMIT), &mut line);
        line.hash
    }

    /// Counts the attempt that has ended, or sends it.
    #[inline(always)]
    pub fn conclude(&self, ending: Ending, reply: &Reply) {
        let wanted = match ending.outcome {
            outcome::SUCCESS => self.ends_an_episode(ending.at) | self.may_be_a_failover(),
            outcome::UNKNOWN => false,
            _ => true,
        };
        if wanted || !self.count_served(ending.at) {
            self.report(&ending, reply);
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
        if !in_trouble(peer, now) {
            return false;
        }
        let owed = |request| outstanding::is_owed(self.flow.pid, self.born, mix(peer, request), true);
        // Only a new connection can be the retry of one that failed before its request.
        (self.exchange.http && owed(self.line_hash()))
            | (self.exchange.first && owed(ANY_REQUEST))
            | owed(AFTER_TIMEOUT)
    }

    /// False if the table is full. The attempt is then sent instead, so that it is not lost.
    #[inline(never)]
    fn count_served(&self, now: u64) -> bool {
        let flow = FLOWS.get_ptr_mut(&self.flow).or_else(|| {
            // Losing the race to insert is as good as winning it.
            let _ = FLOWS.insert(&self.flow, Flow { first_at: now, ..Flow::ZERO }, BPF_NOEXIST.into());
            FLOWS.get_ptr_mut(&self.flow)
        });
        // SAFETY: a preallocated map's memory outlives any program run, and the count is added atomically.
        let Some(flow) = flow.map(|flow| unsafe { &mut *flow }) else { return false };
        if self.exchange.http && (flow.served < ALWAYS_SAMPLED || now.saturating_sub(flow.last_at) > MILLISECOND) {
            flow.lines |= 1 << (self.line_hash() % 64);
        }
        flow.last_at = now;
        add_shared(&mut flow.served, 1);
        true
    }

    #[inline(always)]
    fn report(&self, ending: &Ending, reply: &Reply) {
        let mut event = AttemptEvent {
            kind: kind::ATTEMPT,
            object: object::PEER,
            outcome: ending.outcome,
            flags: (flag::BODY_HASHED * u8::from(self.hashing_body)) | (flag::OVERLAPS * u8::from(self.overlaps)),
            code: ending.code,
            pid: self.flow.pid,
            tid: self.tid,
            start: self.exchange.start,
            end: ending.at,
            peer: self.flow.peer,
            detail: self.body.value,
            pauses: self.pauses,
            ..AttemptEvent::ZERO
        };
        if ending.outcome == outcome::TIMEOUT {
            outstanding::grant(event.pid, mix(hash_of(&event.peer), AFTER_TIMEOUT), SUCCESSES_PER_TIMEOUT, ending.at);
        }
        if !self.exchange.http {
            return report_without_request(&mut event);
        }
        let peer = hash_of(&event.peer);
        if matches!(ending.outcome, outcome::SUCCESS | outcome::UNKNOWN) {
            ring::end_streak(mix(peer, event.pid.into()), &mut event);
        } else {
            *TROUBLE.slot(peer) = ending.at;
            neighbours::note_failure(event.pid, peer, ending.at);
            let successes = if self.may_have_body() { SUCCESSES_PER_BODY } else { 1 };
            outstanding::grant(event.pid, mix(peer, self.line_hash()), successes, ending.at);
        }
        // Of a reply, only the headers of a failure are wanted, for their Retry-After.
        let reply_len = if ending.outcome == outcome::STATUS { reply.len } else { 0 };
        if self.copied.max(reply_len) as usize <= SHORT_RANGE {
            ring::send_with_ranges::<SHORT_RANGE>(&event, |record| self.fill(record, reply, reply_len));
        } else {
            ring::send_with_ranges::<LONG_RANGE>(&event, |record| self.fill(record, reply, reply_len));
        }
    }

    #[inline(always)]
    fn fill<const ROOM: usize>(&self, record: &mut WithRanges<ROOM>, reply: &Reply, reply_len: u32) {
        let request_len = opaque(self.copied as usize).min(ROOM);
        // SAFETY: the length is within both buffers.
        unsafe {
            helper::bpf_probe_read_kernel(
                record.first.as_mut_ptr().cast(),
                request_len as u32,
                self.request.as_ptr().cast(),
            )
        };
        record.event.first_len = request_len as u16;
        if !reply.packet.is_null() {
            record.event.second_len =
                crate::packets::load(reply.packet, reply.offset, &mut record.second, reply_len as usize) as u16;
        }
    }
}

/// Reports an attempt on a peer whose request was never sent or cannot be read. Such attempts can spin.
#[inline(never)]
pub fn report_without_request(event: &mut AttemptEvent) {
    let peer = hash_of(&event.peer);
    // By process, since a runtime may move the loop between threads.
    let streak = mix(peer, event.pid.into());
    if matches!(event.outcome, outcome::SUCCESS | outcome::UNKNOWN) {
        ring::end_streak(streak, event);
        ring::send(event);
        return;
    }
    *TROUBLE.slot(peer) = event.end;
    ring::coalesce(streak, event, |event| {
        outstanding::grant(event.pid, mix(peer, ANY_REQUEST), 1, event.end);
        neighbours::note_failure(event.pid, peer, event.end);
        ring::send(event)
    });
}

struct Line<'a> {
    connection: &'a Connection,
    hash: u64,
}

impl Step for Line<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let byte = self.connection.request[opaque(round) % LINE_LIMIT as usize];
        self.hash = mix(self.hash, byte.into());
        byte != b'\r'
    }
}
