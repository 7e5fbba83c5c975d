//! What must be known of this host's network to divert a connection within it.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;

use anyhow::Result;
use foldhash::HashSet;
use nix::libc;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::services::listeners::tcp_sockets;

pub fn is_local(address: IpAddr) -> bool {
    address.is_loopback() || source_for(address) == Some(address)
}

/// Connecting a datagram socket looks up the route, and sends nothing.
pub fn source_for(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, 9)).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

/// Those from which the kernel chooses for a server that asks for any.
pub fn ephemeral_ports() -> RangeInclusive<u16> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut bounds = text.split_whitespace().filter_map(|bound| bound.parse().ok());
    bounds.next().unwrap_or(32_768)..=bounds.next().unwrap_or(60_999)
}

pub fn listening_ports() -> HashSet<u16> {
    tcp_sockets("self").iter().map(|(_, address)| address.port()).collect()
}

pub fn namespace_cookie() -> Result<u64> {
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let (mut cookie, mut len) = (0_u64, size_of::<u64>() as libc::socklen_t);
    // SAFETY: the length is the value's.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_NETNS_COOKIE,
            (&raw mut cookie).cast(),
            &raw mut len,
        )
    };
    nix::errno::Errno::result(result)?;
    Ok(cookie)
}
