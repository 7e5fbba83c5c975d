//! The hooks for Python, Node, the JVM and Go, and how a command's environment loads them.

#![warn(missing_docs)]

pub mod go;

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry, include_dir};
use tempfile::TempDir;

static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/python");
static NODE: Dir = include_dir!("$CARGO_MANIFEST_DIR/node");
static AGENT: &[u8] = include_bytes!("../java/agent.jar");
/// Not `TMPDIR`, which under sudo may be closed to the command's user, and whose name may need quoting.
const PARENT: &str = "/tmp";
/// The variable that names a file with one more authority, which the hooks have every TLS client trust.
pub const AUTHORITY: &str = "RETRYSCOPE_AUTHORITY";

/// Has a command's hooks ask their questions in `folder`: about tests, and with `shortens_waits` about waits too.
pub fn give_control(command: &mut Command, folder: &Path, shortens_waits: bool) {
    command.env("RETRYSCOPE_CONTROL", folder).env("RETRYSCOPE_WAITS", if shortens_waits { "ask" } else { "" });
}

/// The hooks' files, which are deleted when this is dropped.
pub struct Hooks {
    folder: TempDir,
}

impl Hooks {
    /// Writes the files where any user can read them.
    pub fn unpack() -> Result<Self> {
        let unpacked = || {
            let folder = tempfile::Builder::new().prefix("retryscope-hooks-").tempdir_in(PARENT)?;
            write_folder(&PYTHON, &folder.path().join("python"))?;
            write_folder(&NODE, &folder.path().join("node"))?;
            write_file(&folder.path().join("agent.jar"), AGENT)?;
            fs::set_permissions(&folder, Permissions::from_mode(0o755)).map(|()| Self { folder })
        };
        unpacked().with_context(|| format!("the hooks need room in {PARENT}; make some, or run without them"))
    }

    /// Has a command and its descendants load them, beside whatever this process's environment already loads.
    pub fn load_into(&self, command: &mut Command) {
        let folder = self.folder.path().display();
        for (name, ours, separator) in [
            ("PYTHONPATH", format!("{folder}/python"), ":"),
            ("NODE_OPTIONS", format!("--require {folder}/node/hook.cjs"), " "),
            ("JAVA_TOOL_OPTIONS", format!("-javaagent:{folder}/agent.jar"), " "),
        ] {
            // An empty entry of PYTHONPATH would stand for the working directory.
            let parts: Vec<OsString> =
                [ours.into()].into_iter().chain(env::var_os(name).filter(|it| !it.is_empty())).collect();
            command.env(name, parts.join(OsStr::new(separator)));
        }
    }

    /// Leaves the files for processes that live on, since Node and the JVM do not start if a hook is missing.
    pub fn keep(self) {
        let _ = self.folder.keep();
    }
}

/// The modes are set, whatever the umask.
fn write_folder(source: &Dir, root: &Path) -> io::Result<()> {
    fs::create_dir(root.join(source.path()))?;
    fs::set_permissions(root.join(source.path()), Permissions::from_mode(0o755))?;
    source.entries().iter().try_for_each(|entry| match entry {
        DirEntry::Dir(folder) => write_folder(folder, root),
        DirEntry::File(file) => write_file(&root.join(file.path()), file.contents()),
    })
}

fn write_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::write(path, contents)?;
    fs::set_permissions(path, Permissions::from_mode(0o644))
}
