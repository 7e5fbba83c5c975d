//! Other programs' hooks on a cgroup, such as a firewall. Ours run beside them, or not at all.

use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Result, ensure};
use aya::programs::{CgroupSkbAttachType, ProgramError};
use nix::libc;

/// The kernel's `bpf_attach_type`.
#[derive(Clone, Copy)]
pub enum Point {
    Ingress = 0,
    Egress = 1,
    Connect4 = 10,
    Connect6 = 11,
    Receive4 = 19,
    Receive6 = 20,
    PeerName4 = 29,
    PeerName6 = 30,
    OwnName4 = 31,
    OwnName6 = 32,
    SocketRelease = 34,
}

impl From<CgroupSkbAttachType> for Point {
    fn from(direction: CgroupSkbAttachType) -> Self {
        if matches!(direction, CgroupSkbAttachType::Ingress) { Self::Ingress } else { Self::Egress }
    }
}

#[derive(Debug)]
pub struct Occupied;

impl std::fmt::Display for Occupied {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(
            "another program has a hook on this cgroup, or above it, that allows no second one; \
             find it with `bpftool cgroup tree`, and attach it with BPF_F_ALLOW_MULTI",
        )
    }
}

/// After an error the caller unloads its program, since the kernel may have let it take another's place.
pub fn attach_beside<T>(
    cgroup: BorrowedFd,
    point: Point,
    attach: impl FnOnce() -> Result<T, ProgramError>,
) -> Result<T> {
    let others = hooks_in_effect(cgroup, point);
    let result = attach();
    let is_forbidden =
        matches!(&result, Err(ProgramError::SyscallError(it)) if it.io_error.raw_os_error() == Some(libc::EPERM));
    ensure!(others == 0 || !is_forbidden, Occupied);
    let link = result?;
    ensure!(others == 0 || hooks_in_effect(cgroup, point) > others, Occupied);
    Ok(link)
}

fn hooks_in_effect(cgroup: BorrowedFd, point: Point) -> u32 {
    const BPF_PROG_QUERY: libc::c_int = 16;
    const EFFECTIVE: u32 = 1;
    const COUNT: usize = 6;
    let mut query = [0_u32; 16];
    query[..3].copy_from_slice(&[cgroup.as_raw_fd() as u32, point as u32, EFFECTIVE]);
    // SAFETY: the length is the query's, which has room for every answer, and its pointers are null.
    unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, query.as_mut_ptr(), size_of_val(&query)) };
    query[COUNT]
}
