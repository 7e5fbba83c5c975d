//! `inet_sock_set_state`: who opens each TCP connection, and how it ends.
//!
//! This hook sees a refusal however the program learns of it, by a blocking `connect`, `SO_ERROR` or io_uring, and
//! needs no system call hook. It runs a few times for each connection on the host, and never for a request.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::trace;
use retry_ebpf::exchange::{Transition, state};

use crate::connection::{self, Reply};
use crate::kernel::{Typed, current_task, current_task_is_observed, now, offset};
use crate::{clocks, neighbours};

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
    } else if let Some(connection) = connection::find(socket)
        && connection.exchange.is_open()
        && let Some(ending) = connection.exchange.changed(&transition(socket, from, to))
    {
        if from == state::SYN_SENT {
            neighbours::note_refusal(connection.flow_hash(), socket.address(), ending.at);
        }
        connection.conclude(ending, &Reply::NONE);
        trace!(
            &context,
            "process {}: TCP state {} to {} ends an attempt with outcome {}",
            connection.flow.pid,
            from,
            to,
            ending.outcome
        );
    }
    0
}

#[inline(always)]
fn connect(socket: Typed) {
    let Some(connection) = connection::create(socket) else { return };
    let (task, now) = (current_task(), now());
    connection.exchange.connect(now);
    connection.assign(task, now);
    connection.overlaps = neighbours::has_unread_refusal(connection.flow_hash(), socket.address(), now);
    connection.pauses.timer_at = connection.pauses.timer_at.max(clocks::last_sleep_nearby(task));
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
        read_to_end: to == state::LAST_ACK && tcp.get::<u32>(offset!(tcp_copied_seq)) == tcp.get(offset!(tcp_rcv_nxt)),
    }
}
