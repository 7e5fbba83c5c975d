//! Which peers have been failing, and for whom.

use retry_ebpf::SECOND;
use retry_ebpf::hash::mix;
use retry_ebpf::wire::Peer;

use crate::connection::Connection;
use crate::global::global;
use crate::kernel::{Slots, current_task, offset};
use crate::sites::{self, Reason};
use crate::{callers, clocks, following, hook, neighbours, notes, outstanding};

const TROUBLE_LASTS: u64 = 15 * 60 * SECOND;
/// For how long a peer's failure has attempts on it looked at for their site.
const CURIOUS_FOR: u64 = 60 * SECOND;

/// By peer: when it last failed.
static FAILED_AT: Slots<u64, 4096> = Slots::new(0);
/// By thread: the peer that has failed it, until it asks that again.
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
pub fn has_failed_since(peer: u64, time: u64) -> bool {
    *FAILED_AT.slot(peer) > time
}

#[inline(always)]
pub fn in_trouble(peer: u64, now: u64) -> bool {
    has_failed_within(TROUBLE_LASTS, peer, now)
}

#[inline(always)]
pub fn note(pid: u32, tid: u32, peer: &Peer, at: u64) {
    mark(pid, tid, peer, at);
    hook::want_hook();
    following::follow_process(pid, at);
    outstanding::grant_once(pid, any_replica(peer), at);
}

#[inline(never)]
fn mark(pid: u32, tid: u32, peer: &Peer, at: u64) {
    let hash = hash_of(peer);
    (*FAILED_AT.slot(hash), *FAILED_AT.slot(any_replica(peer)), *FAILED_BY.slot(tid.into())) = (at, at, hash);
    neighbours::note_failure(pid, hash, at);
    clocks::note_failure(tid);
}

impl Connection {
    #[inline(never)]
    fn is_worth_a_look(&self, now: u64) -> bool {
        let (peer, task) = (self.peer_hash(), current_task());
        let failed_by = FAILED_BY.slot(task.get::<u32>(offset!(task_pid)).into());
        let is_retry = if self.exchange.http { self.may_be_a_retry(now) } else { *failed_by == peer };
        if *failed_by == peer && !self.exchange.is_connecting() {
            *failed_by = 0;
        }
        let reason = match is_retry {
            true => Reason::Retry,
            false if has_failed_within(CURIOUS_FOR, peer, now) => Reason::Bystander,
            false => Reason::None,
        };
        // Connects have a ration of their own, so that they leave some for their requests. So has each known stack.
        let stack = if self.caller.followed_since == 0 { 0 } else { self.caller.stack };
        let owner = mix(peer, stack) ^ u64::from(self.exchange.is_connecting());
        sites::is_wanted(reason, task.get(offset!(task_tgid)), owner, now)
    }
}

global! {
    impl Connection {
        /// Notes the site of the connect or the request that the calling thread is making, if that is worth a look.
        pub fn locate(&mut self, now: u64) {
            let is_followed = self.caller.followed_since != 0;
            // A first request need not come from where its connect did. If a helper sends it, the connect says more.
            let is_first_request = is_followed && self.exchange.first && !self.exchange.is_connecting();
            let is_helper = is_first_request && callers::add_interpreter(&mut self.caller, now);
            match notes::site() {
                0 if is_helper && self.site != 0 => {}
                0 if self.is_worth_a_look(now) => {
                    self.site = sites::look(0);
                    // Only a look finds an interpreter.
                    if is_followed && self.caller.stack == 0 {
                        callers::add_interpreter(&mut self.caller, now);
                    }
                }
                site => self.site = site,
            }
        }
    }
}
