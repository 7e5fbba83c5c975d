//! Where TLS libraries are looked for.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MemoryMaps};
use retry_symbols::Opened;
use rustix::fs::{Dir, Mode, OFlags, ResolveFlags};

const LIBRARIES: [&str; 2] = ["libssl.so", "libgnutls.so"];
const MOST_ENTRIES: usize = 16_384;
const MOST_WORDS: usize = 256;
const MOST_MAPPINGS: usize = 1024;

pub fn usual_folders() -> Vec<PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let under = |prefix| ["lib", "lib64", &multiarch].map(|folder| Path::new(prefix).join(folder));
    ["/", "/usr", "/usr/local"].into_iter().flat_map(under).collect()
}

/// The TLS libraries in a folder, as a process with this root sees it.
pub fn libraries(root: &File, folder: &Path) -> Vec<Opened> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let listing = rustix::fs::openat2(root, folder, flags, Mode::empty(), ResolveFlags::IN_ROOT).and_then(Dir::new);
    let entries = listing.into_iter().flatten().map_while(Result::ok).take(MOST_ENTRIES);
    entries
        .filter(|entry| LIBRARIES.iter().any(|name| entry.file_name().to_bytes().starts_with(name.as_bytes())))
        .filter_map(|entry| Opened::within(root, &folder.join(OsStr::from_bytes(entry.file_name().to_bytes()))))
        .collect()
}

/// All the code that a process has loaded, even from files that have been deleted since.
pub fn mapped(pid: u32) -> impl Iterator<Item = Opened> {
    let maps = MemoryMaps::from_file(format!("/proc/{pid}/maps")).map(|maps| maps.0).unwrap_or_default();
    let code = maps.into_iter().filter(|map| map.inode != 0 && map.perms.contains(MMPermissions::EXECUTE));
    code.take(MOST_MAPPINGS).filter_map(move |map| {
        Opened::at(format!("/proc/{pid}/map_files/{:x}-{:x}", map.address.0, map.address.1).as_ref())
    })
}

/// The programs that a command line names, also within a shell's script.
pub fn named<'a>(arguments: impl Iterator<Item = &'a OsStr>) -> impl Iterator<Item = PathBuf> {
    let folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let is_program = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    };
    let words = arguments.flat_map(|argument| {
        let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b";&|()`'\"".contains(byte);
        [argument.as_bytes()].into_iter().chain(argument.as_bytes().split(is_separator))
    });
    words.filter(|word| !word.is_empty()).take(MOST_WORDS).filter_map(move |word| {
        let path = Path::new(OsStr::from_bytes(word));
        if word.contains(&b'/') {
            Some(path.to_owned()).filter(is_program)
        } else {
            folders.iter().map(|folder| folder.join(path)).find(is_program)
        }
    })
}
