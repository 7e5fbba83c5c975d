//! `inet_sock_set_state`: who opens each TCP connection, and how it ends.
//!
//! This hook sees a refusal however the program learns of it, by a blocking `connect`, `SO_ERROR` or io_uring, and
//! needs no system call hook. It runs a few times for each connection on the host, and never for a request.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use retry_ebpf::exchange::{Transition, state};
use retry_ebpf::wire::{dialect, outcome};

use crate::kernel::{Typed, current_task_is_observed, now, offset};
use crate::segment::Segment;
use crate::stream::{self, Stream};
use crate::{accepted, census, incoming, neighbours, objects, plaintext};

const IPPROTO_TCP: u16 = 6;
const BOTH_DIRECTIONS: u8 = 3;

#[btf_tracepoint(function = "inet_sock_set_state")]
pub fn socket_state(context: BtfTracePointContext) -> i32 {
    let (socket, from, to) = (Typed(context.arg(0)), context.arg::<u32>(1), context.arg::<u32>(2));
    if to == state::SYN_SENT {
        // Only this transition is sure to run in the caller's context.
        if socket.get::<u16>(offset!(sock_protocol)) == IPPROTO_TCP && current_task_is_observed() {
            connect(socket);
        }
        return 0;
    }
    let has_backlog = !stream::is_client(socket);
    let Some(stream) = (if has_backlog { None } else { stream::find(socket) }) else {
        if !has_backlog {
            accepted::changed(socket.number(), from, to);
        }
        incoming::changed(socket, from, to);
        return 0;
    };
    changed(stream, socket, from, to);
    match to {
        state::CLOSE => stream.set_resident(false),
        state::ESTABLISHED | state::CLOSE_WAIT => stream::rest(stream, socket),
        _ => {}
    }
    0
}

#[inline(always)]
fn changed(stream: &mut Stream, socket: Typed, from: u32, to: u32) {
    let alert = plaintext::bound_to(stream).map_or(0, |plaintext| {
        plaintext.is_closed = true;
        plaintext.certificate_alert
    });
    let is_rejected = alert != 0 && stream.dialogue.records.is_unspoken();
    if stream.dialogue.dialect != dialect::OVER
        && let Some((stream, change)) = speaker(stream, socket, from, to)
        && let Some(mut ending) = stream.changed(&change)
    {
        if is_rejected && ending.outcome == outcome::SUCCESS {
            (ending.outcome, ending.code) = (outcome::ALERT, alert.into());
        }
        let connection = &mut stream.connection;
        if from == state::SYN_SENT {
            neighbours::note_refusal(connection.flow_hash(), socket.address(), ending.at);
        }
        connection.conclude(ending, &Segment::EMPTY);
    }
}

/// The stream that judges a change: the socket's own, or that of its plaintext.
#[inline(always)]
fn speaker(stream: &mut Stream, socket: Typed, from: u32, to: u32) -> Option<(&mut Stream, Transition)> {
    let change = transition(socket, from, to);
    let Some(plaintext) = plaintext::of(stream) else { return Some((stream, change)) };
    Some((plaintext, stream.dialogue.records.for_plaintext(&change, &stream.connection.exchange, has_unread(socket))?))
}

#[inline(always)]
fn has_unread(socket: Typed) -> bool {
    socket.address().get::<u32>(offset!(tcp_copied_seq)) != socket.address().get(offset!(tcp_rcv_nxt))
}

#[inline(always)]
fn connect(socket: Typed) {
    let Some(stream) = stream::create(socket) else { return };
    let (connection, now) = (&mut stream.connection, now());
    objects::read_dialled(&mut connection.flow.peer);
    connection.connect(now);
    connection.overlaps = neighbours::has_unread_refusal(connection.flow_hash(), socket.address(), now);
    if census::is_on() {
        census::tell(stream);
    }
}

#[inline(always)]
fn transition(socket: Typed, from: u32, to: u32) -> Transition {
    let tcp = socket.address();
    Transition {
        now: now(),
        from,
        to,
        error: socket.get::<u32>(offset!(sock_err)) as u16,
        soft_error: socket.get::<u32>(offset!(sock_err_soft)) as u16,
        bound: to != state::CLOSE || tcp.get::<u16>(offset!(inet_sport)) != 0,
        // The peer's FIN also shuts reading down, so by CLOSE only the missing owner tells.
        abandoned: match to {
            state::FIN_WAIT1 => tcp.get::<u8>(offset!(sock_shutdown)) & BOTH_DIRECTIONS == BOTH_DIRECTIONS,
            state::CLOSE => tcp.get::<u64>(offset!(sock_socket)) == 0,
            _ => false,
        },
        read_to_end: to == state::LAST_ACK && !has_unread(socket),
    }
}
