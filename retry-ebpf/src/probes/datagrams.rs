//! DNS over UDP, on any port: each query and answer, and how a socket that has asked ends.
//!
//! Answers are sent even when all is well, since they name addresses. Any other datagram costs a look at its head.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{btf_tracepoint, cgroup_sock, map};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::{BtfTracePointContext, SockContext};
use retry_ebpf::MILLISECOND;
use retry_ebpf::context::CallerEvent;
use retry_ebpf::dialogue::{HEAD, recognise};
use retry_ebpf::hash::mix;
use retry_ebpf::wire::{PieceEvent, dialect, kind, outcome, piece};

use crate::kernel::{Slots, Typed, current_task, now, offset};
use crate::segment::{Packet, Segment, Source};
use crate::sites::{self, Reason};
use crate::{callers, clocks, following, processes, ring};

const QUERY_LENS: core::ops::RangeInclusive<u32> = 17..=512;
const IS_ANSWER: u8 = 0x80;
const RESULT_CODE: u8 = 0xf;
const UDP: u16 = 17;
/// A walk through the search domains is over by then.
const QUICK_SEARCH: u64 = 10 * MILLISECOND;

/// It is too big for the stack of old kernels.
#[map]
static QUERY_CALLER: PerCpuArray<CallerEvent> = PerCpuArray::with_max_entries(1, 0);
/// The cookies of the sockets that have asked, by themselves.
static ASKERS: Slots<u64, 8192> = Slots::new(0);
/// By name: since when it has been asked for in vain.
static UNANSWERED: Slots<u64, 1024> = Slots::new(0);

#[inline(always)]
pub fn sent(datagram: &Segment<Packet>) {
    if !QUERY_LENS.contains(&datagram.len) || !recognise::is_dns_query(&datagram.head().0) {
        return;
    }
    let (socket, task, now) = (cookie(datagram.source.0), current_task(), now());
    let (pid, tid) = (task.get(offset!(task_tgid)), task.get(offset!(task_pid)));
    *ASKERS.slot(socket) = socket;
    processes::introduce(task);
    let mut pauses = clocks::read(pid, tid, now);
    pauses.timer_at = pauses.timer_at.max(clocks::last_sleep_nearby(task));
    let site = if is_worth_a_look(&datagram.head().0, pid, now) { sites::look(0) } else { 0 };
    // SAFETY: the value is this CPU's, and lives as long as the map.
    let Some(caller) = QUERY_CALLER.get_ptr_mut(0).map(|caller| unsafe { &mut *caller }) else { return };
    following::heed_user_space(pid, now);
    callers::note_system_call(caller, pid, now);
    send(datagram, caller, PieceEvent { pid, tid, pauses, site, connection: socket, ..PieceEvent::ZERO });
}

#[inline(always)]
pub fn received(datagram: &Segment<Packet>) {
    let head = datagram.head().0;
    if head[2] & 0xf8 == IS_ANSWER && head[4] == 0 && head[5] <= 1 {
        let socket = cookie(datagram.source.0);
        if *ASKERS.slot(socket) == socket {
            if head[3] & RESULT_CODE == 0 {
                *UNANSWERED.slot(name_of(&head)) = 0;
            }
            send(
                datagram,
                &callers::NOBODY,
                PieceEvent { flags: piece::FROM_PEER, connection: socket, ..PieceEvent::ZERO },
            );
        }
    }
}

/// A hash of the little of a name that a head holds.
#[inline(always)]
fn name_of(head: &[u8; HEAD]) -> u64 {
    mix(1, u32::from_ne_bytes([head[12], head[13], head[14], head[15]]).into())
}

#[inline(never)]
fn is_worth_a_look(head: &[u8; HEAD], pid: u32, now: u64) -> bool {
    let since = UNANSWERED.slot(name_of(head));
    if *since == 0 {
        *since = now;
    }
    let reason = if now.saturating_sub(*since) > QUICK_SEARCH { Reason::Bystander } else { Reason::None };
    sites::is_wanted(reason, pid, UDP.into(), now)
}

/// A resolver that is not there shows as an ICMP error.
#[btf_tracepoint(function = "inet_sk_error_report")]
pub fn socket_error(context: BtfTracePointContext) -> i32 {
    let socket = Typed(context.arg(0));
    let error = socket.get::<u32>(offset!(sock_err)) as u8;
    if error != 0 && socket.get::<u16>(offset!(sock_protocol)) == UDP {
        end(socket.address().get(offset!(sock_cookie)), outcome::ERRNO, error, 0);
    }
    0
}

#[cgroup_sock(sock_release)]
pub fn socket_release(context: SockContext) -> i32 {
    // SAFETY: the context is valid.
    if unsafe { (*context.sock).protocol } == UDP.into() {
        end(cookie(context.sock.cast()), outcome::TIMEOUT, 0, piece::LAST);
    }
    1
}

#[inline(always)]
fn end(socket: u64, outcome: u8, code: u8, flags: u16) {
    if socket != 0 && *ASKERS.slot(socket) == socket {
        send(
            &Segment::EMPTY,
            &callers::NOBODY,
            PieceEvent { flags, outcome, code, connection: socket, ..PieceEvent::ZERO },
        );
    }
}

#[inline(always)]
fn cookie(context: *const c_void) -> u64 {
    // SAFETY: the helper is given the program's context.
    unsafe { helper::bpf_get_socket_cookie(context.cast_mut()) }
}

#[inline(always)]
fn send<S: Source>(bytes: &Segment<S>, caller: &CallerEvent, event: PieceEvent) {
    let (flags, now) = (event.flags | piece::FIRST | piece::ALIGNED, now());
    let event = PieceEvent { kind: kind::PIECE, dialect: dialect::DNS_DATAGRAMS, flags, start: now, at: now, ..event };
    ring::send_piece(event.pid, caller, bytes, |place| *place = event);
}
