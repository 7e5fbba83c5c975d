//! Loads and aims the hooks that divert connects. They hang on a descriptor, so they end when this process does.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow};
use aya::Ebpf;
use aya::maps::{Array, HashMap, MapData};
use aya::programs::{CgroupAttachMode, CgroupSockAddr};
use retry_ebpf::aim::{Aim, Hits};
use zerocopy::transmute;

use super::coexistence::{Point, attach_beside};
use super::{explain, take_map};
use crate::threads::locked;

const HOOKS: [(&str, Point); 6] = [
    ("restore_peer_v4", Point::PeerName4),
    ("restore_peer_v6", Point::PeerName6),
    ("restore_own_v4", Point::OwnName4),
    ("restore_own_v6", Point::OwnName6),
    ("divert_v4", Point::Connect4),
    ("divert_v6", Point::Connect6),
];

/// Sends a cgroup's chosen connects to another address.
pub struct Diverter {
    aim: Mutex<Array<MapData, [u8; size_of::<Aim>()]>>,
    hits: Mutex<Array<MapData, [u8; size_of::<Hits>()]>>,
    diverted: Mutex<HashMap<MapData, [u32; 6], u32>>,
}

impl Diverter {
    pub(crate) fn attach(ebpf: &mut Ebpf, cgroup: BorrowedFd) -> Result<Self> {
        let mut attach = |(name, point)| {
            let program: &mut CgroupSockAddr =
                ebpf.program_mut(name).context("the probes lack a program")?.try_into()?;
            program.load()?;
            attach_beside(cgroup, point, || program.attach(cgroup, CgroupAttachMode::Single))
        };
        HOOKS.into_iter().try_for_each(&mut attach).map_err(|error| {
            log::debug!("{error:#}");
            anyhow!("cannot inject faults: {}", explain(&error))
        })?;
        Ok(Self {
            aim: Mutex::new(take_map(ebpf, "AIM")?),
            hits: Mutex::new(take_map(ebpf, "HITS")?),
            diverted: Mutex::new(take_map(ebpf, "DIVERTED")?),
        })
    }

    /// Starts to divert, and resets the hits.
    pub fn aim(&self, aim: Aim) -> Result<()> {
        locked(&self.hits).set(0, [0; size_of::<Hits>()], 0)?;
        self.set(aim)
    }

    /// Connections that have been diverted stay so.
    pub fn cease(&self) -> Result<()> {
        self.set(Aim::ZERO)
    }

    fn set(&self, aim: Aim) -> Result<()> {
        let bytes: [u8; size_of::<Aim>()] = transmute!(aim);
        Ok(locked(&self.aim).set(0, bytes, 0)?)
    }

    /// Whether the connection from `client` to the responder's port was diverted there. It says so only once.
    pub fn has_diverted(&self, client: SocketAddr, responder: u16) -> bool {
        let address = match client.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let [a, b, c, d]: [u32; 4] = transmute!(address.octets());
        locked(&self.diverted).remove(&[a, b, c, d, client.port().into(), responder.into()]).is_ok()
    }

    /// What has matched since the last `aim`.
    pub fn hits(&self) -> Hits {
        locked(&self.hits).get(&0, 0).map_or(Hits::ZERO, |bytes| transmute!(bytes))
    }
}
