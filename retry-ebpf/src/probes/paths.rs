//! The names from a file up to its process's root, across mounts.

use aya_ebpf::helpers::generated as helper;
use retry_ebpf::wire::LONG_RANGE;

use crate::kernel::{Address, Step, current_task, offset, opaque, repeat};

const MOST_STEPS: u32 = 64;
const COMPONENT_ROOM: usize = 256;

struct Walk<'a> {
    chain: &'a mut [u8; LONG_RANGE],
    len: usize,
    dentry: Address,
    mount: Address,
    root_dentry: Address,
    root_mount: Address,
    whole: u64,
}

/// Writes the names of the `struct path` at `path`, innermost first. Gives their length, and whether they reach the root.
#[inline(always)]
pub fn write_chain(path: Address, chain: &mut [u8; LONG_RANGE]) -> (usize, bool) {
    let root = current_task().address().follow(offset!(task_fs)).at(offset!(fs_root));
    let mut walk = Walk {
        chain,
        len: 0,
        dentry: path.follow(offset!(path_dentry)),
        mount: path.follow(offset!(path_mnt)),
        root_dentry: root.follow(offset!(path_dentry)),
        root_mount: root.follow(offset!(path_mnt)),
        whole: 0,
    };
    repeat(MOST_STEPS, &mut walk);
    (walk.len, walk.whole != 0)
}

impl Step for Walk<'_> {
    #[inline(always)]
    fn step(&mut self, _round: usize) -> bool {
        if (self.dentry, self.mount) == (self.root_dentry, self.root_mount) {
            self.whole = 1;
            return false;
        }
        if self.dentry == self.mount.follow(offset!(vfsmount_root)) {
            let mount = Address(self.mount.0.wrapping_sub(offset!(mount_mnt) as u64));
            let parent = mount.follow(offset!(mount_parent));
            self.whole = (parent == mount).into();
            (self.dentry, self.mount) = (mount.follow(offset!(mount_mountpoint)), parent.at(offset!(mount_mnt)));
            return parent != mount;
        }
        // Read back through a helper, the length is any number to the verifier, and its rounds soon look alike.
        let len = Address(&raw const self.len as u64).get::<usize>(0);
        let Some(room) = self.chain.get_mut(opaque(len)..).and_then(<[u8]>::first_chunk_mut::<COMPONENT_ROOM>) else {
            return false;
        };
        let name = self.dentry.follow(offset!(dentry_name));
        // SAFETY: the length is the buffer's.
        let written = unsafe {
            helper::bpf_probe_read_kernel_str(room.as_mut_ptr().cast(), COMPONENT_ROOM as u32, name.pointer())
        };
        let parent = self.dentry.follow(offset!(dentry_parent));
        if written <= 0 || parent == self.dentry {
            return false;
        }
        (self.len, self.dentry) = (len + written as usize, parent);
        true
    }
}
