//! Which peers have been failing, and for whom.

use retry_ebpf::SECOND;
use retry_ebpf::hash::mix;
use retry_ebpf::wire::Peer;

use crate::kernel::{Slots, current_task, offset};
use crate::sites::{self, Reason};
use crate::{neighbours, outstanding};

const TROUBLE_LASTS: u64 = 15 * 60 * SECOND;
/// For how long a peer's failure has attempts on it looked at for their site.
const CURIOUS_FOR: u64 = 60 * SECOND;

/// By peer: when it last failed.
static FAILED_AT: Slots<u64, 4096> = Slots::new(0);
/// By thread: the peer that has failed it, until it tries that again.
static FAILED_BY: Slots<u64, 4096> = Slots::new(0);

#[inline(always)]
pub fn hash_of(peer: &Peer) -> u64 {
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let [a, b, c, d] = peer.address;
    mix(mix(mix(1, pair(a, b)), pair(c, d)), pair(peer.net_namespace, peer.port))
}

/// Stands for every peer on a port: a retry may go to another of a name's addresses.
#[inline(always)]
pub fn any_replica(peer: &Peer) -> u64 {
    mix(2, peer.port.into())
}

#[inline(always)]
fn has_failed_within(span: u64, peer: u64, now: u64) -> bool {
    let failed_at = *FAILED_AT.slot(peer);
    failed_at != 0 && now.saturating_sub(failed_at) < span
}

#[inline(always)]
pub fn in_trouble(peer: u64, now: u64) -> bool {
    has_failed_within(TROUBLE_LASTS, peer, now)
}

#[inline(never)]
pub fn note(pid: u32, tid: u32, peer: &Peer, at: u64) {
    let hash = hash_of(peer);
    (*FAILED_AT.slot(hash), *FAILED_AT.slot(any_replica(peer)), *FAILED_BY.slot(tid.into())) = (at, at, hash);
    neighbours::note_failure(pid, hash, at);
    outstanding::grant_once(pid, any_replica(peer), at);
}

/// The site of the attempt on a peer that the calling thread is starting, or zero if it is not worth a look.
#[inline(always)]
pub fn site_of_attempt(peer: &Peer, now: u64) -> u64 {
    if is_worth_a_look(hash_of(peer), now) { sites::look(0) } else { 0 }
}

#[inline(never)]
fn is_worth_a_look(peer: u64, now: u64) -> bool {
    let failed_by = FAILED_BY.slot(current_task().get::<u32>(offset!(task_pid)).into());
    let reason = if *failed_by == peer {
        *failed_by = 0;
        Reason::Retry
    } else if has_failed_within(CURIOUS_FOR, peer, now) {
        Reason::Bystander
    } else {
        Reason::None
    };
    sites::is_wanted(reason, current_task().get(offset!(task_tgid)), peer, now)
}
