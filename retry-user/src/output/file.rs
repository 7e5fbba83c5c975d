//! A file that the user named for output. It is opened early, to fail early, and left as it was until it is written.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};

use crate::invoker::Invoker;
use crate::printable::{Escaped, reason};

pub struct OutputFile {
    path: PathBuf,
    file: File,
    /// Nothing has been written, and the file was not there before.
    is_empty_and_new: bool,
    /// Nothing has been written, and what it holds is to be replaced.
    holds_old_content: bool,
}

impl OutputFile {
    /// `-` is stdout. A new file is given to `owner`.
    pub fn open(path: &Path, owner: Option<&Invoker>) -> Result<Self> {
        let is_stdout = names_stdout(path);
        let open = || match is_stdout {
            true => Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), false)),
            false => match File::create_new(path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    Ok((File::options().write(true).open(path)?, false))
                }
                created => Ok((created?, true)),
            },
        };
        let (file, is_new): (File, _) = open().map_err(|error| failure(path, &error))?;
        if let Some(owner) = owner.filter(|_| is_new) {
            // Some file systems have no owners, and the file is of use all the same.
            let _ = fchown(&file, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()));
        }
        let holds_old_content = !is_stdout && file.metadata().is_ok_and(|found| found.is_file());
        Ok(Self { path: path.to_owned(), file, is_empty_and_new: is_new, holds_old_content })
    }

    pub fn open_any(path: &Option<PathBuf>, owner: Option<&Invoker>) -> Result<Option<Self>> {
        path.as_deref().map(|path| Self::open(path, owner)).transpose()
    }

    /// Drops what an earlier run has left in it, so that this cannot pass for a later run's result.
    pub fn clear(&mut self) -> Result<()> {
        match self.holds_old_content {
            true => self.file.set_len(0).map_err(|error| failure(&self.path, &error)),
            false => Ok(()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_stdout(&self) -> bool {
        names_stdout(&self.path)
    }

    /// Whether writing this would overwrite the file at `other`.
    fn is_at(&self, other: &Path) -> bool {
        let both = self.file.metadata().ok().zip(fs::metadata(other).ok());
        both.is_some_and(|(own, other)| own.is_file() && (own.dev(), own.ino()) == (other.dev(), other.ino()))
    }
}

/// Fails if the output that `flag` names would overwrite the other file, or share stdout with it.
pub fn ensure_apart(flag: &str, file: &Option<OutputFile>, other_name: &str, other: Option<&Path>) -> Result<()> {
    let is_at = |(file, other): (&OutputFile, &Path)| file.is_at(other) || (file.is_stdout() && names_stdout(other));
    ensure!(
        !file.as_ref().zip(other).is_some_and(is_at),
        "{flag} would overwrite {other_name}, as they are the same file; give {flag} another"
    );
    Ok(())
}

fn names_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

pub fn failure(path: &Path, error: &io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => "create its folder first",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space",
        _ => "choose a file that you can write",
    };
    anyhow!("cannot write {}: {}; {remedy}", Escaped(&path.to_string_lossy()), reason(error))
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if std::mem::take(&mut self.holds_old_content) {
            self.file.set_len(0)?;
        }
        self.is_empty_and_new = false;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if self.is_empty_and_new {
            let _ = fs::remove_file(&self.path);
        }
    }
}
