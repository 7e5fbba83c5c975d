//! Ports on loopback, for the peers that retryscope plays itself.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

pub const LOOPBACK_REMEDY: &str = "cannot use loopback; bring it up with `ip link set lo up`";

/// Nothing else can have it, and nothing listens on it.
pub struct ClosedPort {
    pub port: u16,
    _socket: OwnedFd,
}

impl ClosedPort {
    pub fn reserve(address: IpAddr) -> Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        rustix::net::bind(&socket, &SocketAddr::new(address, 0)).context(LOOPBACK_REMEDY)?;
        Ok(Self { port: SocketAddr::try_from(rustix::net::getsockname(&socket)?)?.port(), _socket: socket })
    }
}

pub fn loopback(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}
