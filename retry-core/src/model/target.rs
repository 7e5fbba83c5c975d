//! What is being tried.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What an attempt is made on. One address in two scopes is two targets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    /// What the program named.
    pub address: Address,
    /// Set where the address means something else in each namespace, and this is not the observer's own.
    pub scope: Option<Scope>,
}

/// The kinds of thing that can be tried, each with what identifies it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Address {
    /// An IP address and port.
    Peer(SocketAddr),
    /// A path, or `@` and an abstract name.
    Unix(Arc<str>),
    /// A file, by its path. For `bind`, the address that it was given.
    File(Arc<str>),
    /// A descriptor that has no path, by its number.
    Descriptor(i32),
    /// A system call that names nothing, such as a `socket` that finds no descriptor free.
    Call(Arc<str>),
    /// Peers that the settings give a name.
    Named {
        /// The name from the settings.
        name: Arc<str>,
        /// The peers are loopback or link-local, so the name is shown after `local:`.
        on_this_host: bool,
    },
    /// A name that is being looked up.
    Dns(Arc<str>),
    /// A watched function, by its name.
    Function(Arc<str>),
    /// An executable that is being run.
    Program(Arc<str>),
}

/// A namespace, by its inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Scope {
    /// A network namespace, as for a loopback address.
    Net(u32),
    /// A mount namespace, as for a path.
    Mount(u32),
}

/// Services that the C library and logging libraries offer a request to, and do without when nobody listens.
const OPTIONAL_SOCKETS: [&str; 10] = [
    "/run/nscd/",
    "/run/systemd/journal/",
    "/run/systemd/resolve/",
    "/run/systemd/userdb/",
    "/run/samba/winbindd/",
    "/run/nslcd/",
    "/run/uuidd/",
    "/run/avahi-daemon/",
    "/lib/sss/pipes/",
    "/dev/log",
];

impl Target {
    /// Whether only the system call probe sees attempts on it.
    pub fn needs_system_calls(&self) -> bool {
        matches!(self.address, Address::Unix(_) | Address::File(_) | Address::Descriptor(_) | Address::Call(_))
    }

    /// Whether attempts on it are calls within this host, as opposed to exchanges over the network.
    pub fn is_local(&self) -> bool {
        !matches!(self.address, Address::Peer(_) | Address::Named { .. } | Address::Dns(_))
    }

    /// Whether attempts on it are exchanges, over the network or a Unix socket, whose successes are counted too.
    pub fn is_peer(&self) -> bool {
        !self.is_local() || self.is_unix()
    }

    pub(crate) fn is_shown_as(&self, address: &str, scope: &Option<String>) -> bool {
        self.address.to_string() == address && self.scope.map(|it| it.to_string()) == *scope
    }

    pub(crate) fn is_unix(&self) -> bool {
        matches!(self.address, Address::Unix(_))
    }

    /// Whether another target could stand in for it.
    pub(crate) fn is_socket(&self) -> bool {
        self.port().is_some() || self.is_unix()
    }

    pub(crate) fn is_program(&self) -> bool {
        matches!(self.address, Address::Program(_))
    }

    pub(crate) fn port(&self) -> Option<u16> {
        if let Address::Peer(peer) = &self.address { Some(peer.port()) } else { None }
    }

    /// Whether the same text means something else on another host, or in another namespace.
    pub fn is_on_this_host(&self) -> bool {
        match &self.address {
            Address::Peer(peer) => match peer.ip() {
                IpAddr::V4(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_link_local(),
                IpAddr::V6(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_unicast_link_local(),
            },
            Address::Named { on_this_host, .. } => *on_this_host,
            Address::Dns(_) => false,
            _ => true,
        }
    }

    /// Whether it is one that libraries probe and do without.
    pub fn is_optional_service(&self) -> bool {
        let Address::Unix(path) = &self.address else { return false };
        let path = path.strip_prefix("/var").unwrap_or(path);
        OPTIONAL_SOCKETS.iter().any(|&known| path == known || (known.ends_with('/') && path.starts_with(known)))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Peer(peer) => peer.fmt(out),
            Self::Unix(path) => write!(out, "unix:{path}"),
            Self::File(path) | Self::Program(path) => out.write_str(path),
            Self::Descriptor(number) => write!(out, "fd:{number}"),
            Self::Named { name, on_this_host } => write!(out, "{}{name}", if *on_this_host { "local:" } else { "" }),
            Self::Dns(name) => write!(out, "dns:{name}"),
            Self::Function(name) => write!(out, "fn:{name}"),
            Self::Call(name) => write!(out, "syscall:{name}"),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Net(inode) => write!(out, "net:[{inode}]"),
            Self::Mount(inode) => write!(out, "mnt:[{inode}]"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(address: Address) -> Target {
        Target { address, scope: None }
    }

    #[test]
    fn some_addresses_mean_something_else_on_each_host() {
        let peers = [
            "127.0.0.9:1",
            "0.0.0.0:1",
            "169.254.0.1:1",
            "[::1]:1",
            "[::]:1",
            "[fe80::1]:1",
            "10.0.0.1:1",
            "[fd00::1]:1",
        ];
        let own = peers.map(|peer| target(Address::Peer(peer.parse().unwrap())).is_on_this_host());
        assert_eq!(own, [true, true, true, true, true, true, false, false]);
        let others = [
            Address::Named { name: "db".into(), on_this_host: false },
            Address::Dns("db".into()),
            Address::Descriptor(3),
        ];
        assert_eq!(others.map(|address| target(address).is_on_this_host()), [false, false, true]);
        assert_eq!([Scope::Net(1), Scope::Mount(2)].map(|scope| scope.to_string()), ["net:[1]", "mnt:[2]"]);
    }

    #[test]
    fn optional_services_are_known_by_their_folder_or_their_whole_path() {
        let paths = ["/var/run/nscd/socket", "/run/uuidd/request", "/dev/log", "/dev/logger", "/run/db.sock"];
        assert_eq!(
            paths.map(|path| target(Address::Unix(path.into())).is_optional_service()),
            [true, true, true, false, false]
        );
    }
}
