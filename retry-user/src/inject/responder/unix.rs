//! Peers on Unix sockets. In a mount namespace that only retryscope and its command share, the responder's socket is mounted
//! over the peer's.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use retry_core::Address;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::mount::{MountPropagationFlags, UnmountFlags};
use rustix::thread::{Gid, Uid, UnshareFlags};
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use super::relayed::RelayedConnection;
use super::{Peers, Upstream};
use crate::inject::request::Destination;
use crate::inject::windows::Windows;
use crate::invoker::Invoker;
use crate::printable::Escaped;

/// Dropping it uncovers the peer's socket.
pub struct SocketMount {
    path: Arc<str>,
    listener: UnixListener,
    original: Arc<Original>,
    _folder: TempDir,
}

/// The peer's own socket.
pub struct Original {
    file: OwnedFd,
    user: Option<Invoker>,
}

/// Gives this thread, and those that it starts from now on, mounts that no other process sees.
pub fn enter_own_mounts() -> io::Result<()> {
    // SAFETY: descriptors stay shared, which is what other threads rely on.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    Ok(rustix::mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

impl SocketMount {
    pub fn mount(path: &Arc<str>, user: Option<Invoker>) -> Result<Self> {
        let mount = || {
            // The command may have put something else there, which must get none of root's rights.
            let file = as_user(user.as_ref(), || {
                Ok(rustix::fs::open(&**path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
            })?;
            ensure!(FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_socket(), "it is no longer a socket");
            // Only its owner can enter this, so the mount is the one way to the socket.
            let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in("/tmp")?;
            let own = folder.path().join("socket");
            let listener = UnixListener::bind(&own)?;
            fs::set_permissions(&own, Permissions::from_mode(0o600))?;
            chown(&own, user.as_ref().map(|it| it.uid.as_raw()), None)?;
            rustix::mount::mount_bind(&own, path_of(&file))?;
            anyhow::Ok(Self { path: path.clone(), listener, original: Original { file, user }.into(), _folder: folder })
        };
        mount().with_context(|| format!("cannot stand in for {}; keep its server running", Escaped(path)))
    }

    pub async fn accept(self, peers: Arc<Peers>, windows: Arc<Mutex<Windows>>, room: Arc<Semaphore>) {
        while let Ok(place) = room.clone().acquire_owned().await
            && let Ok((client, _)) = self.listener.accept().await
        {
            let destination = Destination { address: Address::Unix(self.path.clone()), is_passing: false };
            let (relayed, upstream) =
                (RelayedConnection::begin(windows.clone(), destination), Upstream::Unix(self.original.clone()));
            let peers = peers.clone();
            tokio::spawn(async move { (super::serve(Box::new(client), upstream, &relayed, &peers).await, place) });
        }
    }
}

impl Drop for SocketMount {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(&*self.path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    }
}

impl Original {
    /// A server may ask the kernel who its client is.
    pub async fn dial(self: Arc<Self>) -> io::Result<UnixStream> {
        let stream = tokio::task::spawn_blocking(move || connect(&path_of(&self.file), self.user.as_ref())).await??;
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream)
    }
}

pub fn connect(path: &str, user: Option<&Invoker>) -> io::Result<std::os::unix::net::UnixStream> {
    as_user(user, || std::os::unix::net::UnixStream::connect(path))
}

fn path_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// On a thread that has become the command's user for good.
fn as_user<T: Send>(user: Option<&Invoker>, act: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let act = || {
        if let Some(user) = user {
            let groups: Vec<_> = user.groups.iter().map(|it| Gid::from_raw(it.as_raw())).collect();
            rustix::thread::set_thread_groups(&groups)?;
            rustix::thread::set_thread_gid(Gid::from_raw(user.gid.as_raw()))?;
            rustix::thread::set_thread_uid(Uid::from_raw(user.uid.as_raw()))?;
        }
        act()
    };
    std::thread::scope(|scope| scope.spawn(act).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
