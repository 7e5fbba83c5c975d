//! What must be known of this host's network to divert a connection within it.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;

use anyhow::Result;
use foldhash::HashSet;
use nix::libc;
use retry_core::inject::{Peer, Point};
use retry_ebpf::aim::Aim;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use zerocopy::transmute;

use crate::loopback::loopback;

pub fn is_local(address: IpAddr) -> bool {
    address.is_loopback() || source_for(address) == Some(address)
}

/// Connecting a datagram socket looks up the route, and sends nothing.
fn source_for(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, 9)).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

/// Those from which the kernel chooses for a server that asks for any.
pub fn chosen_ports() -> RangeInclusive<u16> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut bounds = text.split_whitespace().filter_map(|bound| bound.parse().ok());
    bounds.next().unwrap_or(32_768)..=bounds.next().unwrap_or(60_999)
}

pub fn listening_ports() -> HashSet<u16> {
    const LISTEN: &str = "0A";
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default());
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, own, _, LISTEN, ..] => u16::from_str_radix(own.rsplit_once(':')?.1, 16).ok(),
        _ => None,
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}

fn namespace_cookie() -> Result<u64> {
    const SO_NETNS_COOKIE: i32 = 71;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let (mut cookie, mut len) = (0_u64, size_of::<u64>() as libc::socklen_t);
    // SAFETY: the length is the value's.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_NETNS_COOKIE, (&raw mut cookie).cast(), &raw mut len)
    };
    nix::errno::Errno::result(result)?;
    Ok(cookie)
}

pub fn aim(point: &Point, run: u32, spared: u32, most: u32, responder: u16) -> Result<Aim> {
    let words = |address| match address {
        IpAddr::V4(address) => transmute!(Ipv4Addr::to_ipv6_mapped(&address).octets()),
        IpAddr::V6(address) => transmute!(Ipv6Addr::octets(&address)),
    };
    let (address, ports) = (point.peer.address(), chosen_ports());
    let (port, nth_port) = match point.peer {
        Peer::Fixed(peer) => (peer.port().into(), 0),
        Peer::Passing { nth, .. } => (0, nth),
    };
    Ok(Aim {
        run,
        port,
        nth_port,
        ports: [*ports.start(), *ports.end()].map(u32::from),
        spared,
        most,
        responder: responder.into(),
        namespace: namespace_cookie()?,
        program: transmute!(point.program.exact),
        address: words(address),
        source: words(source_for(address).unwrap_or(loopback(address))),
    })
}
