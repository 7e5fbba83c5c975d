//! Taking a uprobe out waits for the kernel's readers, about a tenth of a second for each. Nobody need wait for that.

use std::fs;
use std::io::PipeWriter;
use std::os::fd::{AsRawFd, RawFd};

use nix::libc;
use nix::unistd::{ForkResult, fork};

/// Has a child hold this process's uprobes until the result is dropped. They are then taken out as the child exits.
pub fn hand_over_uprobes() -> Option<PipeWriter> {
    let (ended, alive) = std::io::pipe().ok()?;
    let all =
        fs::read_dir("/proc/self/fdinfo").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_uprobe = |descriptor: &RawFd| {
        fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}"))
            .is_ok_and(|info| info.contains("link_type:\tperf"))
    };
    let (uprobes, others): (Vec<_>, Vec<_>) = all.filter(|&it| it != ended.as_raw_fd()).partition(is_uprobe);
    // SAFETY: the child makes only system calls, on descriptors that are its own, and never returns.
    unsafe {
        if !uprobes.is_empty() && matches!(fork(), Ok(ForkResult::Child)) {
            others.iter().for_each(|&descriptor| _ = libc::close(descriptor));
            libc::read(ended.as_raw_fd(), [0_u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
    }
    Some(alive)
}
