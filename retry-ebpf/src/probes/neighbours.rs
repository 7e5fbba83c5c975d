//! How an attempt relates to its process's last failure: as a move to another replica, or as a second caller.

use retry_ebpf::MILLISECOND;

use crate::kernel::{Address, Slots, offset};

/// The engine decides what was a failover, and needs every success that might be one.
const FAILOVER_WITHIN: u64 = 50 * MILLISECOND;
const MOST_UNFOLLOWED: u32 = 64;
/// A refusal that has gone unread for longer than this may never be read.
const READ_WITHIN: u64 = 100 * MILLISECOND;

#[derive(Clone, Copy)]
#[repr(C)]
struct LastFailure {
    pid: u32,
    /// Failures that no attempt on another peer has followed yet.
    unfollowed: u32,
    peer: u64,
    at: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct LastRefusal {
    socket: u64,
    at: u64,
}

/// By process.
static FAILURES: Slots<LastFailure, 4096> = Slots::new(LastFailure { pid: 0, unfollowed: 0, peer: 0, at: 0 });
/// By process and peer.
static REFUSALS: Slots<LastRefusal, 4096> = Slots::new(LastRefusal { socket: 0, at: 0 });

#[inline(always)]
pub fn note_failure(pid: u32, peer: u64, at: u64) {
    let last = FAILURES.slot(pid.into());
    let unfollowed = if last.pid == pid && at.saturating_sub(last.at) < FAILOVER_WITHIN { last.unfollowed } else { 0 };
    *last = LastFailure { pid, unfollowed: (unfollowed + 1).min(MOST_UNFOLLOWED), peer, at };
}

/// Whether an attempt that started at `start` may be taking over from a failure elsewhere. Each has one such follower.
#[inline(always)]
pub fn follows_failure(pid: u32, peer: impl Fn() -> u64, start: u64) -> bool {
    let last = FAILURES.slot(pid.into());
    let follows = last.pid == pid
        && last.unfollowed > 0
        && start.saturating_sub(last.at) < FAILOVER_WITHIN
        && last.peer != peer();
    last.unfollowed = last.unfollowed.saturating_sub(follows.into());
    follows
}

#[inline(always)]
pub fn note_refusal(flow: u64, socket: Address, at: u64) {
    *REFUSALS.slot(flow) = LastRefusal { socket: socket.0, at };
}

/// A refusal on loopback comes at once, so concurrent callers never overlap in time. But the earlier one's socket is
/// still open, with its error unread. If it has been freed, reading it is harmless and almost surely says no.
#[inline(always)]
pub fn has_unread_refusal(flow: u64, socket: Address, now: u64) -> bool {
    let last = *REFUSALS.slot(flow);
    let earlier = Address(last.socket);
    now.saturating_sub(last.at) < READ_WITHIN
        && earlier != socket
        && earlier.get::<u32>(offset!(sock_err)) != 0
        && earlier.get::<u64>(offset!(sock_socket)) != 0
}
