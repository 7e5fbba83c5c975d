//! The names that DNS has given to addresses. One name's addresses are replicas of one service.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Address, Target, Time};

const MOST_ADDRESSES: usize = 16_384;
const MOST_REPLICAS: usize = 32;

struct Answer {
    name: Arc<str>,
    /// The service that asked.
    asker: Arc<str>,
    at: Time,
}

#[derive(Default)]
pub(crate) struct Hostnames {
    latest: HashMap<IpAddr, Answer>,
    addresses: HashMap<Arc<str>, Vec<IpAddr>>,
}

impl Hostnames {
    pub fn resolved(&mut self, name: &Arc<str>, addresses: &[IpAddr], asker: &Arc<str>, at: Time) {
        if self.latest.len().max(self.addresses.len()) >= MOST_ADDRESSES {
            self.forget_oldest();
        }
        let known = self.addresses.entry(name.clone()).or_default();
        known.retain(|address| !addresses.contains(address));
        known.extend(addresses.iter().take(MOST_REPLICAS));
        known.drain(..known.len().saturating_sub(MOST_REPLICAS));
        let answer = || Answer { name: name.clone(), asker: asker.clone(), at };
        self.latest.extend(addresses.iter().take(MOST_REPLICAS).map(|&address| (address, answer())));
    }

    fn forget_oldest(&mut self) {
        let mut times: Vec<_> = self.latest.values().map(|answer| answer.at).collect();
        times.sort_unstable();
        let cutoff = times.get(times.len() / 2).copied().unwrap_or_default();
        self.latest.retain(|_, answer| answer.at > cutoff);
        self.addresses.retain(|name, addresses| {
            addresses.iter().any(|it| self.latest.get(it).is_some_and(|it| it.name == *name))
        });
    }

    /// Many things listen on this host's own addresses, so there a name holds only for the service that asked for it.
    pub fn of(&self, target: &Target, service: Option<&str>) -> Option<&Arc<str>> {
        let Address::Peer(peer) = &target.address else { return None };
        let answer = self.latest.get(&peer.ip())?;
        (!target.is_on_this_host() || service == Some(&answer.asker)).then_some(&answer.name)
    }

    /// For a target as reports write it.
    pub fn of_text(&self, target: &str) -> Option<String> {
        self.of(&Target { address: Address::Peer(target.parse().ok()?), scope: None }, None)
            .map(|name| name.to_string())
    }

    /// The same port at its name's other addresses.
    pub fn replicas(&self, target: &Target, service: &str) -> Vec<Target> {
        let (Some(name), Address::Peer(peer)) = (self.of(target, Some(service)), &target.address) else {
            return Vec::new();
        };
        let others = self.addresses.get(name).into_iter().flatten().filter(|&&address| address != peer.ip());
        others
            .map(|&address| Target { address: Address::Peer(SocketAddr::new(address, peer.port())), ..*target })
            .collect()
    }
}
