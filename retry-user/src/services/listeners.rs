//! Finds the sockets that the observed processes listen on. A server that only answers is in no event, and one that is
//! down can no longer be asked, so this looks in /proc every so often.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, TrySendError, sync_channel};
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use procfs_core::net::TcpNetEntries;
use procfs_core::{ExplicitSystemInfo, FromBufReadSI};
use retry_core::{Address, Scope, Target};
use retry_probes::cgroup::CgroupScope;
use retry_probes::host::{self, Namespaces};
use rustix::thread::CapabilitySet;

const LOOK_EVERY: Duration = Duration::from_secs(15);
const MOST_PROCESSES: usize = 32_768;
const MOST_LISTENERS: usize = 4096;
/// Of one namespace's own addresses.
const MOST_ADDRESSES: usize = 8;
/// The state of a TCP socket that listens, and the flags of a Unix one, as /proc writes them.
const TCP_LISTEN: &str = "0A";
const UNIX_LISTEN: &str = "00010000";

/// What clients dial, and a process that listens there.
pub type Listener = (Target, u32);

struct Search {
    cgroup: File,
    home: Namespaces,
    /// By each listening socket's inode. None for one that no observed process holds.
    owners: HashMap<u64, Option<u32>>,
}

/// The thread keeps the right to read other users' descriptors, and ends once nobody receives.
pub fn start(scope: &CgroupScope) -> Result<Receiver<Vec<Listener>>> {
    let mut search =
        Search { cgroup: scope.as_fd().try_clone_to_owned()?.into(), home: scope.home()?, owners: HashMap::default() };
    let (found, received) = sync_channel(1);
    retry_probes::threads::spawn("listeners", move || {
        let is_safe = host::keep_only(CapabilitySet::DAC_READ_SEARCH | CapabilitySet::SYS_PTRACE).is_ok();
        while is_safe && !matches!(found.try_send(search.look()), Err(TrySendError::Disconnected(_))) {
            std::thread::sleep(LOOK_EVERY);
        }
    })?;
    Ok(received)
}

impl Search {
    fn look(&mut self) -> Vec<Listener> {
        let mut by_network = HashMap::<_, Vec<_>>::default();
        for pid in processes(format!("/proc/self/fd/{}", self.cgroup.as_raw_fd()).into()) {
            self.home.scopes_of(pid).inspect(|[network, _]| by_network.entry(*network).or_default().push(pid));
        }
        let (earlier, mut listeners) = (std::mem::take(&mut self.owners), Vec::new());
        for (network, pids) in by_network {
            let (tcp, unix) = (tcp_sockets(pids[0]), unix_sockets(pids[0]));
            let inodes = || tcp.iter().map(|it| it.0).chain(unix.iter().map(|it| it.0));
            let is_current = |owner: &&Option<u32>| owner.is_none_or(|pid| pids.contains(&pid));
            self.owners.extend(inodes().filter_map(|inode| Some((inode, *earlier.get(&inode).filter(is_current)?))));
            if inodes().any(|inode| !self.owners.contains_key(&inode)) {
                self.owners.extend(inodes().map(|inode| (inode, None)));
                // A supervisor that opened the socket, such as systemd, is older than the server that it passed it to.
                for (inode, pid) in pids.iter().flat_map(|&pid| sockets_of(pid).map(move |inode| (inode, pid))) {
                    self.owners.entry(inode).and_modify(|owner| *owner = (*owner).max(Some(pid)));
                }
            }
            let owner = |inode| self.owners.get(inode).copied().flatten();
            let own = own_addresses(pids[0]);
            for (address, pid) in tcp.iter().filter_map(|(inode, address)| Some((address, owner(inode)?))) {
                listeners.extend(tcp_targets(*address, &own, network).map(|target| (target, pid)));
            }
            for (name, pid) in unix.iter().filter_map(|(inode, name)| Some((name, owner(inode)?))) {
                listeners.extend(self.unix_targets(name, pid, network).into_iter().map(|target| (target, pid)));
            }
        }
        listeners.truncate(MOST_LISTENERS);
        listeners
    }

    fn unix_targets(&self, name: &str, pid: u32, network: Option<Scope>) -> Vec<Target> {
        let target = |name: &str, scope| Target { address: Address::Unix(name.into()), scope };
        if name.starts_with('@') {
            return vec![target(name, network)];
        }
        let path = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default().join(name);
        let (path, mounts) = (path.to_string_lossy(), self.home.scopes_of(pid).and_then(|[_, mounts]| mounts));
        // Clients are often in a mount namespace of their own, and /var/run is a link to /run.
        let run = path.strip_prefix("/var").unwrap_or(&path);
        let paths =
            if run.starts_with("/run/") { vec![run.to_owned(), format!("/var{run}")] } else { vec![path.to_string()] };
        paths
            .iter()
            .flat_map(|path| [None].into_iter().chain(mounts.map(Some)).map(|scope| target(path, scope)))
            .collect()
    }
}

/// In this cgroup and all below it.
fn processes(top: PathBuf) -> Vec<u32> {
    let (mut folders, mut pids) = (vec![top], Vec::new());
    while let Some(folder) = folders.pop().filter(|_| pids.len() < MOST_PROCESSES) {
        let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        pids.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()));
    }
    pids
}

fn lines(pid: &dyn Display, table: &str) -> impl Iterator<Item = String> + use<> {
    let file = File::open(format!("/proc/{pid}/net/{table}")).ok();
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.map(|line| String::from_utf8_lossy(&line).into_owned())
}

/// The kernel lists those that listen first, so a busy host's other sockets are not read.
pub fn tcp_sockets(pid: impl Display) -> Vec<(u64, SocketAddr)> {
    let host = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: 0,
        page_size: 0,
        is_little_endian: cfg!(target_endian = "little"),
    };
    let of_table = |table| {
        let is_wanted = |line: &String| line.split_whitespace().nth(3).is_some_and(|it| it == TCP_LISTEN || it == "st");
        let text: String = lines(&pid, table).take_while(is_wanted).take(MOST_LISTENERS).map(|it| it + "\n").collect();
        TcpNetEntries::from_buf_read(text.as_bytes(), &host).map(|it| it.0).unwrap_or_default()
    };
    ["tcp", "tcp6"].into_iter().flat_map(of_table).map(|it| (it.inode, it.local_address)).collect()
}

/// procfs-core's parser drops the flags that say which of them listen.
fn unix_sockets(pid: u32) -> Vec<(u64, String)> {
    let listener = |line: String| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, _, _, UNIX_LISTEN, _, _, inode, name] = fields[..] else { return None };
        Some((inode.parse().ok()?, name.to_owned()))
    };
    lines(&pid, "unix").filter_map(listener).take(MOST_LISTENERS).collect()
}

fn sockets_of(pid: u32) -> impl Iterator<Item = u64> {
    let inode = |link: &Path| link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.filter_map(move |entry| inode(&fs::read_link(entry.path()).ok()?))
}

/// The routing table has each on a line, with `/32 host LOCAL` on the next.
fn own_addresses(pid: u32) -> Vec<IpAddr> {
    let (mut last, mut own) = (None, vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    for line in lines(&pid, "fib_trie").take(MOST_LISTENERS) {
        own.extend(
            last.filter(|it| line.contains("/32 host LOCAL") && !own.contains(it) && own.len() < MOST_ADDRESSES),
        );
        last = line.rsplit(' ').next().and_then(|it| it.parse::<IpAddr>().ok()).or(last);
    }
    own
}

fn tcp_targets(bound: SocketAddr, own: &[IpAddr], network: Option<Scope>) -> impl Iterator<Item = Target> {
    let ip = bound.ip().to_canonical();
    let dialled = if ip.is_unspecified() {
        own.iter().copied().filter(|it| it.is_ipv4() || ip.is_ipv6()).collect()
    } else {
        vec![ip]
    };
    dialled.into_iter().map(move |ip| {
        let target = Target { address: Address::Peer((ip, bound.port()).into()), scope: None };
        Target { scope: network.filter(|_| target.is_on_this_host()), ..target }
    })
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_process_has_the_sockets_that_it_listens_on() {
        let (folder, pid) = (tempfile::tempdir().unwrap(), std::process::id());
        let path = folder.path().join("socket");
        let (tcp, _unix) = (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(&path).unwrap());
        let by_tcp = tcp_sockets(pid).into_iter().find(|it| it.1 == tcp.local_addr().unwrap()).unwrap();
        let by_unix = unix_sockets(pid).into_iter().find(|it| Path::new(&it.1) == path).unwrap();
        assert_eq!(sockets_of(pid).filter(|inode| [by_tcp.0, by_unix.0].contains(inode)).count(), 2);
    }

    #[test]
    fn a_wildcard_stands_for_each_own_address_and_only_loopback_has_a_scope() {
        let own = ["127.0.0.1", "::1", "10.0.0.7"].map(|it| it.parse().unwrap());
        let targets = tcp_targets("0.0.0.0:80".parse().unwrap(), &own, Some(Scope::Net(9)));
        let targets: Vec<_> = targets.map(|it| (it.address.to_string(), it.scope)).collect();
        assert_eq!(targets, [("127.0.0.1:80".into(), Some(Scope::Net(9))), ("10.0.0.7:80".into(), None)]);
    }
}
