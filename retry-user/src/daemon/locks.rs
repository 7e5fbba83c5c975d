//! The daemon's claim on its state folder and its socket. The kernel lets go of both however it dies.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Group;

use crate::printable::reason;

/// `findings` holds the lock for an instant, to see whether it is free.
fn lock(file: &File) -> bool {
    (0..10).any(|_| file.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(10))).is_ok())
}

/// The folder itself is locked, which works on a full disk too.
pub struct StateLock {
    pub folder: PathBuf,
    file: File,
}

impl StateLock {
    pub fn take(folder: &Path) -> Result<Self> {
        let opened = DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| File::open(folder));
        let file = opened.map_err(|error| {
            anyhow!("cannot use {}: {}; choose another --state-dir", folder.display(), reason(&error))
        })?;
        ensure!(lock(&file), "another daemon is using {}; stop it, or choose another --state-dir", folder.display());
        Ok(Self { folder: folder.to_owned(), file })
    }

    /// Makes the folder again, and locks that, if it has been deleted or replaced.
    pub fn renew(&mut self) -> Result<()> {
        let identity = |found: Metadata| (found.dev(), found.ino());
        if self.folder.metadata().ok().map(identity) != Some(identity(self.file.metadata()?)) {
            *self = Self::take(&self.folder)?;
        }
        Ok(())
    }
}

pub fn is_state_locked(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|file| file.try_lock_shared().is_err())
}

pub struct ControlSocket {
    path: PathBuf,
    listener: UnixListener,
}

impl ControlSocket {
    /// Only its owner, and `group`, can open it.
    pub fn bind(path: &Path, group: Option<&str>) -> Result<Self> {
        let failure =
            |error| anyhow!("cannot make the socket {}: {}; choose another --socket", path.display(), reason(&error));
        let group = group.map(|name| {
            let id = name.parse().ok().or_else(|| Some(Group::from_name(name).ok()??.gid.as_raw()));
            id.with_context(|| format!("there is no group {name}; create it, or change socket_group"))
        });
        let group = group.transpose()?;
        DirBuilder::new().recursive(true).mode(0o755).create(folder_of(path)).map_err(failure)?;
        // Held while a stale socket is replaced. It may be the state folder, whose lock we have.
        let _turn = File::open(folder_of(path)).ok().filter(lock);
        if let Ok(found) = fs::symlink_metadata(path) {
            ensure!(
                found.file_type().is_socket(),
                "{} is there and is no socket; choose another --socket",
                path.display()
            );
            let is_stale =
                UnixStream::connect(path).is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused);
            ensure!(is_stale, "another daemon is using {}; stop it, or choose another --socket", path.display());
            fs::remove_file(path).map_err(failure)?;
        }
        // This also keeps the history private.
        umask(Mode::from_bits_truncate(0o077));
        let socket = Self { listener: UnixListener::bind(path).map_err(failure)?, path: path.to_owned() };
        chown(path, None, group)
            .context("cannot give the socket to socket_group; join that group, or grant CAP_CHOWN")?;
        fs::set_permissions(path, Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }))
            .map_err(failure)?;
        Ok(socket)
    }

    pub fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    pub fn listener(&self) -> std::io::Result<UnixListener> {
        self.listener.try_clone()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
