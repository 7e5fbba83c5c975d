//! Accepted sockets are told from clients' by the backlog that they inherit. These are those of a listener that has none.

use retry_ebpf::exchange::state;
use retry_ebpf::hash::mix;

use crate::kernel::Slots;

/// By the kernel's address of the socket.
static ACCEPTED: Slots<u64, 4096> = Slots::new(0);

#[inline(always)]
fn place_of(socket: u64) -> &'static mut u64 {
    ACCEPTED.slot(mix(1, socket) >> 32)
}

#[inline(always)]
pub fn is_marked(socket: u64) -> bool {
    *place_of(socket) == socket
}

/// A TCP socket with no backlog, which has not been seen to connect, has changed its state.
#[inline(always)]
pub fn changed(socket: u64, from: u32, to: u32) {
    if (from, to) == (state::SYN_RECV, state::ESTABLISHED) {
        *place_of(socket) = socket;
    } else if to == state::CLOSE && is_marked(socket) {
        *place_of(socket) = 0;
    }
}
