//! What a process is about to run, and a hash of its input, so that restarting a command can be told from running one tool
//! on many things. Costs one event for each program that is started, and a read of its arguments and environment.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use retry_ebpf::hash::mix;
use retry_ebpf::wire::{AttemptEvent, LONG_RANGE, SHORT_RANGE, flag, kind, object, outcome};

use crate::kernel::{Address, Step, Typed, now, offset, read_user, repeat};
use crate::ring::{self, WithRanges};
use crate::{clocks, paths};

const MOST_HASHED: u64 = 16 * 1024;
const FILE_TYPE: u16 = 0o170_000;
const REGULAR: u16 = 0o100_000;
const DEVICE: u16 = 0o020_000;

#[inline(always)]
pub fn tell(task: Typed, binary: Address) {
    let (parent, now) = (task.follow(offset!(task_real_parent)), now());
    let mut pauses = clocks::read(parent.get(offset!(task_tgid)), parent.get(offset!(task_pid)), now);
    pauses.timer_at = pauses.timer_at.max(clocks::last_sleep_nearby(task));
    let folder = task.address().follow(offset!(task_fs)).at(offset!(fs_pwd));
    let input = input(task.address(), parent.address());
    let event = AttemptEvent {
        kind: kind::LAUNCH,
        object: object::PROGRAM,
        outcome: outcome::SUCCESS,
        flags: flag::BODY_HASHED * u8::from(input != 0),
        pid: task.get(offset!(task_tgid)),
        start: now,
        end: now,
        mount_namespace: task
            .address()
            .follow(offset!(task_nsproxy))
            .follow(offset!(nsproxy_mnt_ns))
            .get(offset!(mnt_namespace_inum)),
        detail: mix(mix(words(task.address(), parent.address()), folder.get(offset!(path_dentry))), input),
        pauses,
        ..AttemptEvent::ZERO
    };
    let name = binary.follow(offset!(binprm_filename));
    if name.get::<u8>(0) == b'/' {
        ring::send_with_ranges::<SHORT_RANGE>(&event, |record| write_name(name, record));
    } else {
        ring::send_with_ranges::<LONG_RANGE>(&event, |record| {
            write_name(name, record);
            let (len, whole) = paths::write_chain(folder, &mut record.second);
            record.event.second_len = len as u16;
            record.event.flags |= flag::PATH_CUT * u8::from(!whole);
        });
    }
}

#[inline(always)]
fn write_name<const ROOM: usize>(name: Address, record: &mut WithRanges<ROOM>) {
    // SAFETY: the length is the buffer's.
    let written = unsafe { bpf_probe_read_kernel_str(record.first.as_mut_ptr().cast(), ROOM as u32, name.pointer()) };
    record.event.first_len = (written - 1).max(0) as u16;
}

/// What stands for its standard input. Zero for a pipe of its own, through which anything may come.
#[inline(always)]
fn input(task: Address, parent: Address) -> u64 {
    let of = |task: Address| {
        let file = task.follow(offset!(task_files)).follow(offset!(files_fdt)).follow(offset!(fdtable_fd)).follow(0);
        file.follow(offset!(file_inode))
    };
    let inode = of(task);
    match inode.get::<u16>(offset!(inode_mode)) & FILE_TYPE {
        REGULAR => mix(1, inode.get(offset!(inode_ino))),
        0 | DEVICE => 1,
        _ => (inode == of(parent)).into(),
    }
}

/// A hash of the arguments and the environment, which lie side by side. systemd puts a new id into each environment.
#[inline(always)]
fn words(task: Address, parent: Address) -> u64 {
    let memory = task.follow(offset!(task_mm));
    let is_systemd = parent.get::<u64>(offset!(task_comm)) == u64::from_le_bytes(*b"systemd\0");
    let start: u64 = memory.get(offset!(mm_arg_start));
    let len = memory.get::<u64>(if is_systemd { offset!(mm_arg_end) } else { offset!(mm_env_end) }).wrapping_sub(start);
    let mut words = Words { start, len: len.min(MOST_HASHED), hash: len };
    repeat(words.len.div_ceil(8) as u32, &mut words);
    words.hash
}

struct Words {
    start: u64,
    len: u64,
    hash: u64,
}

impl Step for Words {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let at = 8 * round as u64;
        let unused_bits = (at + 8).saturating_sub(self.len) * 8;
        self.hash = mix(self.hash, read_user::<u64>(self.start.wrapping_add(at)) << (unused_bits % 64));
        true
    }
}
