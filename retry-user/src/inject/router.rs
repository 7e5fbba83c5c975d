//! Tells the kernel which connects go to the responder, and which are refused.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use retry_core::{Address, Time};
use retry_ebpf::aim::Relay;
use retry_probes::Diverter;
use zerocopy::IntoBytes;

use super::fault::Fault;
use super::ledger::Ledger;
use super::network;
use super::request::{Destination, Peer};
use crate::loopback::{ClosedPort, loopback};

/// Dropping it ends all diversion.
pub struct Router {
    diverter: Arc<Diverter>,
    /// With no fault.
    usual: Relay,
    resolver: [u32; 2],
    written: Relay,
    fixed: Vec<SocketAddr>,
    /// Those that the open window has reached.
    passing: Vec<SocketAddr>,
    _closed: (ClosedPort, Option<ClosedPort>),
}

impl Router {
    /// The ports are for IPv4 and IPv6, and zero where there is none.
    pub fn new(diverter: Arc<Diverter>, peers: &[Address], responder: [u32; 2], resolver: [u32; 2]) -> Result<Self> {
        let closed =
            (ClosedPort::reserve(Ipv4Addr::LOCALHOST.into())?, ClosedPort::reserve(Ipv6Addr::LOCALHOST.into()).ok());
        let ports = network::ephemeral_ports();
        let usual = Relay {
            namespace: network::namespace_cookie()?,
            responder,
            closed: [closed.0.port, closed.1.as_ref().map_or(0, |it| it.port)].map(u32::from),
            ports: [*ports.start(), *ports.end()].map(u32::from),
            ..Relay::ZERO
        };
        let fixed =
            peers.iter().filter_map(|it| if let Address::Peer(peer) = it { Some(*peer) } else { None }).collect();
        let router = Self { diverter, usual, resolver, written: usual, fixed, passing: Vec::new(), _closed: closed };
        router.fixed.iter().try_for_each(|&peer| router.add_route(peer))?;
        router.diverter.relay(usual)?;
        Ok(router)
    }

    fn add_route(&self, peer: SocketAddr) -> Result<()> {
        self.diverter.add_route(peer, network::source_for(peer.ip()).unwrap_or(loopback(peer.ip())))
    }

    /// For a new window.
    pub fn reset(&mut self) {
        self.passing.drain(..).for_each(|peer| self.diverter.remove_route(peer));
        warn_of(self.diverter.reset_hits());
    }

    /// Adds the connects that have been refused.
    pub fn read(&mut self, ledger: &mut Ledger) {
        let Some(aim) = ledger.aim.as_ref().filter(|aim| aim.fault == Fault::Refused) else { return };
        let hits = self.diverter.hits();
        if let Peer::Passing { address, .. } = aim.peer
            && hits.diverted > 0
            && hits.port != 0
        {
            let address = Address::Peer(SocketAddr::new(address, hits.port as u16));
            ledger.lane(&Destination { address, is_passing: true });
        }
        ledger.note_refusals(hits.diverted as u32, Time(hits.first_at), Time(hits.last_at));
    }

    pub fn follow(&mut self, ledger: Option<&Ledger>) {
        let mut relay = self.usual;
        if let Some((ledger, aim)) = ledger.and_then(|ledger| Some((ledger, ledger.aim.as_ref()?))) {
            let reached = ledger.lanes.iter().filter(|it| it.destination.is_passing && aim.fault == Fault::Refused);
            for peer in reached.filter_map(|lane| lane.destination.socket()).skip(self.passing.len()) {
                warn_of(self.add_route(peer));
                self.passing.push(peer);
            }
            let known = ledger.lane_of(&aim.peer).map(|lane| lane.destination.address.clone());
            if let (Address::Peer(peer), Fault::Refused) = (known.unwrap_or(aim.peer.target().address), aim.fault) {
                (relay.refused_address, relay.refused_port) = (Diverter::words(peer.ip()), peer.port().into());
                relay.most_refused = ledger.most_refused();
            }
            if ledger.due().is_some_and(|aim| aim.fault == Fault::ServerFailure) {
                relay.resolver = self.resolver;
            }
        }
        if relay.as_bytes() != self.written.as_bytes() {
            self.written = relay;
            warn_of(self.diverter.relay(relay));
        }
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        warn_of(self.diverter.relay(Relay::ZERO));
        self.fixed.iter().chain(&self.passing).for_each(|&peer| self.diverter.remove_route(peer));
    }
}

/// The run then does not meet its fault, and says so.
fn warn_of(result: Result<()>) {
    result.unwrap_or_else(|error| log::warn!("cannot aim a fault: {error:#}"));
}
