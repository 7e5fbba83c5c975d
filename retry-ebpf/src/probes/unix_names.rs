//! A Unix socket as a peer. Events carry a hash of its name, and the name itself is told apart, now and then.

use retry_ebpf::SECOND;
use retry_ebpf::wire::{AttemptEvent, LONG_RANGE, Peer, UNIX_PORT, kind, object};

use crate::callers::NOBODY;
use crate::following::CONTEXT;
use crate::kernel::{Address, Slots, now, setting};
use crate::objects::{self, Object};
use crate::{ring, trouble};

/// User space has room for only so many names.
const TOLD_AGAIN_AFTER: u64 = 10 * SECOND;

const UNIX_NAME_ROOM: usize = 128;

/// By peer: its hash, and when its name was told.
static TOLD: Slots<(u64, u64), 1024> = Slots::new((0, 0));

/// Makes `peer` stand for the socket that has just been identified.
#[inline(never)]
pub fn tell(found: &Object, peer: &mut Peer, now: u64) {
    static BLANK: AttemptEvent = AttemptEvent::ZERO;
    let address = [found.identity as u32, (found.identity >> 32) as u32, objects::mount_namespace(), 0];
    *peer = Peer { address, net_namespace: objects::net_namespace(), port: UNIX_PORT };
    let hash = trouble::hash_of(peer);
    let told = TOLD.slot(hash);
    if told.0 == hash && now.saturating_sub(told.1) < TOLD_AGAIN_AFTER {
        return;
    }
    let describe = |event: &mut AttemptEvent| {
        (event.kind, event.object, event.peer) = (kind::UNIX_NAME, object::UNIX, *peer);
        event.mount_namespace = peer.address[2];
    };
    // Only a relative name needs room for the folders that lead to it.
    let is_sent = match found.is_relative() {
        true => ring::send_with_ranges::<LONG_RANGE>(&BLANK, &NOBODY, |record| {
            describe(&mut record.event);
            objects::write_name(found, record);
        }),
        false => ring::send_with_ranges::<UNIX_NAME_ROOM>(&BLANK, &NOBODY, |record| {
            describe(&mut record.event);
            record.event.first_len = objects::copy_name(found, &mut record.first);
        }),
    };
    *told = (hash, now * u64::from(is_sent));
}

/// The same for a socket whose connect was not seen, by the name that its server has bound. False if there is none.
#[inline(always)]
pub fn tell_of_peer(socket: Address, peer: &mut Peer) -> bool {
    let at = |member: &'static u32| setting(member) as usize;
    let (bound, mut found) = (socket.follow(at(&CONTEXT.unix_peer)).follow(at(&CONTEXT.unix_address)), Object::NONE);
    if at(&CONTEXT.unix_name) == 0 || bound.0 == 0 {
        return false;
    }
    objects::identify_bound(bound.at(at(&CONTEXT.unix_name)), bound.get(at(&CONTEXT.unix_name_len)), &mut found);
    tell(&found, peer, now());
    true
}
