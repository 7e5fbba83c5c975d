//! Opens the files that a process had mapped, whether or not it is still there, and whatever it had mounted. Only a file
//! with the inode that the kernel saw is taken.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use procfs_core::FromRead;
use procfs_core::process::MountInfos;
use retry_ebpf::samples::{Image, Mapping};
use retry_symbols::Opened;

const MINOR_BITS: u32 = 20;

fn path(image: &Image, mapping: &Mapping, len: u32) -> PathBuf {
    let names = image.names.get(mapping.names_at as usize..).and_then(|names| names.get(..len as usize));
    let names = names.unwrap_or_default().rsplit(|&byte| byte == 0).map(OsStr::from_bytes);
    [OsStr::new("/")].into_iter().chain(names).collect()
}

/// From the root of the mount that it is on, which is mostly the process's root.
pub fn seen_path(image: &Image, mapping: &Mapping) -> PathBuf {
    path(image, mapping, mapping.seen_len)
}

pub fn open(image: &Image, mapping: &Mapping) -> Option<Opened> {
    let is_it = |file: &Opened| file.identity.inode == mapping.inode;
    let (process, seen) = (PathBuf::from(format!("/proc/{}", image.shown_pid)), seen_path(image, mapping));
    // This one works for a file that has been deleted. A layered file system may give it another inode.
    let link = process.join(format!("map_files/{:x}-{:x}", mapping.start, mapping.end));
    let has_its_name = || link.read_link().is_ok_and(|target| target.file_name() == seen.file_name());
    let views = || [process.clone(), "/proc/self".into(), "/proc/1".into()].into_iter();
    let within = |view: &Path, path: &Path| Opened::within(File::open(view.join("root")).ok()?, path).filter(is_it);
    let by_device = |view: PathBuf| {
        let device = format!("{}:{}", mapping.device >> MINOR_BITS, mapping.device % (1 << MINOR_BITS));
        let (mounts, whole) =
            (MountInfos::from_file(view.join("mountinfo")).ok()?, path(image, mapping, mapping.names_len));
        let mut mounts = mounts.into_iter().filter(|mount| mount.majmin == device);
        mounts.find_map(|mount| within(&view, &mount.mount_point.join(whole.strip_prefix(&mount.root).ok()?)))
    };
    Opened::at(&link)
        .filter(|file| is_it(file) || has_its_name())
        .or_else(|| views().find_map(|view| within(&view, &seen)))
        .or_else(|| views().find_map(by_device))
}

/// Where a JIT lists its code. The process chooses what lies there, so no link is followed.
pub fn perf_map(image: &Image, own_mount_namespace: Option<u32>) -> Option<Opened> {
    let is_beside_us = own_mount_namespace == Some(image.mount_namespace);
    let root = File::open(format!("/proc/{}/root", image.shown_pid)).ok();
    let root = root.or_else(|| File::open("/").ok().filter(|_| is_beside_us))?;
    Opened::without_links(root, format!("/tmp/perf-{}.map", image.own_pid).as_ref())
}
