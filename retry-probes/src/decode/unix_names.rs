//! The names of Unix sockets, for which events carry only a hash.

use std::cell::Cell;

use foldhash::HashMap;
use retry_core::{Address, Target};
use retry_ebpf::wire::Peer;

const MOST_NAMES: usize = 16_384;

#[derive(Default)]
pub struct UnixNames {
    /// With whether each has been used since room was last made.
    names: HashMap<([u32; 4], u32), (Target, Cell<bool>)>,
}

impl UnixNames {
    pub fn add(&mut self, peer: &Peer, target: Target) {
        while self.names.len() >= MOST_NAMES {
            self.names.retain(|_, (_, is_used)| is_used.replace(false));
        }
        self.names.insert((peer.address, peer.net_namespace), (target, Cell::new(false)));
    }

    /// A socket whose name was lost or forgotten is shown without one.
    pub fn target(&self, peer: &Peer) -> Target {
        let known = self.names.get(&(peer.address, peer.net_namespace)).inspect(|(_, is_used)| is_used.set(true));
        known.map_or_else(|| Target { address: Address::Unix("…".into()), scope: None }, |(target, _)| target.clone())
    }
}
