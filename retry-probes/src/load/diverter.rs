//! Loads and controls the hooks that divert connects. They hang on a descriptor, so they end when this process does.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use anyhow::{Result, anyhow};
use aya::Ebpf;
use aya::maps::{Array, HashMap, MapData};
use aya::programs::{CgroupAttachMode, CgroupSockAddr};
use retry_ebpf::aim::{Hits, Relay};
use zerocopy::transmute;

use super::coexistence::{Point, attach_beside};
use super::{explain, program_mut, take_map};
use crate::threads::locked;

pub(super) const HOOKS: [(&str, Point); 8] = [
    ("restore_sender_v4", Point::Receive4),
    ("restore_sender_v6", Point::Receive6),
    ("restore_peer_v4", Point::PeerName4),
    ("restore_peer_v6", Point::PeerName6),
    ("restore_own_v4", Point::OwnName4),
    ("restore_own_v6", Point::OwnName6),
    ("divert_v4", Point::Connect4),
    ("divert_v6", Point::Connect6),
];

/// Sends a cgroup's chosen connects to another address.
pub struct Diverter {
    hits: Mutex<Array<MapData, [u8; size_of::<Hits>()]>>,
    diverted: Mutex<HashMap<MapData, [u32; 6], [u32; 9]>>,
    relay: Mutex<Array<MapData, [u8; size_of::<Relay>()]>>,
    routes: Mutex<HashMap<MapData, [u32; 5], [u32; 4]>>,
}

impl Diverter {
    pub(crate) fn attach(ebpf: &mut Ebpf, cgroup: BorrowedFd) -> Result<Self> {
        let mut attach = |(name, point)| {
            let program: &mut CgroupSockAddr = program_mut(ebpf, name)?;
            program.load()?;
            attach_beside(cgroup, point, || program.attach(cgroup, CgroupAttachMode::Single)).map(drop)
        };
        HOOKS.into_iter().try_for_each(&mut attach).map_err(|error| {
            log::debug!("{error:#}");
            anyhow!("cannot inject faults: {}", explain(&error))
        })?;
        Ok(Self {
            hits: Mutex::new(take_map(ebpf, "HITS")?),
            diverted: Mutex::new(take_map(ebpf, "DIVERTED")?),
            relay: Mutex::new(take_map(ebpf, "RELAY")?),
            routes: Mutex::new(take_map(ebpf, "ROUTES")?),
        })
    }

    /// Counts from zero again.
    pub fn reset_hits(&self) -> Result<()> {
        Ok(locked(&self.hits).set(0, [0; size_of::<Hits>()], 0)?)
    }

    /// Diverts connects as `relay` says, until it is given zeros.
    pub fn relay(&self, relay: Relay) -> Result<()> {
        let bytes: [u8; size_of::<Relay>()] = transmute!(relay);
        Ok(locked(&self.relay).set(0, bytes, 0)?)
    }

    /// Has the relay take connects to `peer`, which would have come from `source`.
    pub fn add_route(&self, peer: SocketAddr, source: IpAddr) -> Result<()> {
        Ok(locked(&self.routes).insert(route(peer), Self::words(source), 0)?)
    }

    /// Does nothing if there is none.
    pub fn remove_route(&self, peer: SocketAddr) {
        let _ = locked(&self.routes).remove(&route(peer));
    }

    /// An address as the hooks take it.
    pub fn words(address: IpAddr) -> [u32; 4] {
        match address {
            IpAddr::V4(address) => transmute!(address.to_ipv6_mapped().octets()),
            IpAddr::V6(address) => transmute!(address.octets()),
        }
    }

    /// What the connection from `client` to the responder's port was meant for, if it was diverted. It tells only once.
    pub fn destination(&self, client: SocketAddr, responder: u16) -> Option<SocketAddr> {
        let ([a, b, c, d, port], mut diverted) = (route(client), locked(&self.diverted));
        let key = [a, b, c, d, port, responder.into()];
        let [a, b, c, d, port, ..] = diverted.get(&key, 0).ok()?;
        diverted.remove(&key).ok()?;
        let octets: [u8; 16] = transmute!([a, b, c, d]);
        Some(SocketAddr::new(Ipv6Addr::from(octets).to_canonical(), port as u16))
    }

    /// What has matched since the last reset.
    pub fn hits(&self) -> Hits {
        locked(&self.hits).get(&0, 0).map_or(Hits::ZERO, |bytes| transmute!(bytes))
    }
}

fn route(peer: SocketAddr) -> [u32; 5] {
    let [a, b, c, d] = Diverter::words(peer.ip());
    [a, b, c, d, peer.port().into()]
}
