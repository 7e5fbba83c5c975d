//! The names that the settings give to peers.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;

use super::Peers;

/// Finds a peer's name in one lookup for each kind of pattern in use, however many names there are.
#[derive(Clone, Debug, Default)]
pub struct Names {
    by_peers: HashMap<Peers, Arc<str>>,
    /// Each prefix length that is in use, and whether with a port.
    kinds: BTreeSet<(u8, bool)>,
}

impl Names {
    /// It takes the place of an earlier name for the same peers.
    pub fn insert(&mut self, peers: Peers, name: Arc<str>) {
        self.kinds.insert(peers.narrowness());
        self.by_peers.insert(peers.truncated(), name);
    }

    /// The narrowest that fits.
    pub(crate) fn of(&self, peer: &SocketAddr) -> Option<&Arc<str>> {
        self.kinds.iter().rev().find_map(|&kind| self.by_peers.get(&Peers::around(peer, kind)?))
    }

    /// In the order of their peers.
    pub fn to_vec(&self) -> Vec<(Peers, Arc<str>)> {
        let mut all: Vec<_> = self.by_peers.clone().into_iter().collect();
        all.sort_unstable();
        all
    }
}

impl FromIterator<(Peers, Arc<str>)> for Names {
    fn from_iter<T: IntoIterator<Item = (Peers, Arc<str>)>>(all: T) -> Self {
        let mut names = Self::default();
        all.into_iter().for_each(|(peers, name)| names.insert(peers, name));
        names
    }
}
