//! What a process is about to run, and a hash of its input, so that restarting a command can be told from running one tool
//! on many things. Costs one event for each program that is started, and a read of its arguments and environment.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use retry_ebpf::hash::mix;
use retry_ebpf::wire::{AttemptEvent, LONG_RANGE, SHORT_RANGE, flag, kind, object, outcome};

use crate::kernel::{Address, Step, Typed, now, offset, opaque, read_user, repeat};
use crate::ring::{self, WithRanges};
use crate::{clocks, paths};

const MOST_HASHED: u64 = 16 * 1024;
const FILE_TYPE: u16 = 0o170_000;
const REGULAR: u16 = 0o100_000;
const DEVICE: u16 = 0o020_000;
const PIPE: u16 = 0o010_000;
/// Where bash puts the pipe of `<(…)`.
const PROCESS_SUBSTITUTION: u32 = 63;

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

/// What stands for its input. Zero for a pipe of its own, through which anything may come.
#[inline(always)]
fn input(task: Address, parent: Address) -> u64 {
    let inode_of = |task: Address, descriptor: u32| {
        let table = task.follow(offset!(task_files)).follow(offset!(files_fdt));
        let file = table.follow(offset!(fdtable_fd)).follow(8 * descriptor as usize);
        if descriptor < table.get(offset!(fdtable_max_fds)) { file.follow(offset!(file_inode)) } else { Address(0) }
    };
    let kind_of = |inode: Address| inode.get::<u16>(offset!(inode_mode)) & FILE_TYPE;
    let inode = inode_of(task, 0);
    match kind_of(inode) {
        _ if kind_of(inode_of(task, PROCESS_SUBSTITUTION)) == PIPE => 0,
        // A temporary file often gets the number of the one before it.
        REGULAR => {
            let file = mix(mix(1, inode.get(offset!(inode_ino))), inode.get(offset!(inode_size)));
            mix(file, inode.get::<u32>(offset!(inode_generation)).into())
        }
        0 | DEVICE => 1,
        _ => (inode == inode_of(parent, 0)).into(),
    }
}

/// A hash of the arguments and the environment, which lie side by side. systemd puts a new id into each environment.
#[inline(always)]
fn words(task: Address, parent: Address) -> u64 {
    let memory = task.follow(offset!(task_mm));
    let is_systemd = parent.get::<u64>(offset!(task_comm)) == u64::from_le_bytes(*b"systemd\0");
    let start: u64 = memory.get(offset!(mm_arg_start));
    let arguments = memory.get::<u64>(offset!(mm_arg_end)).wrapping_sub(start);
    let len = if is_systemd { arguments } else { memory.get::<u64>(offset!(mm_env_end)).wrapping_sub(start) };
    let mut words = Words { start, arguments, len: len.min(MOST_HASHED), word: 0, sum: len };
    repeat(words.len.div_ceil(8) as u32, &mut words);
    words.sum.wrapping_add(words.word)
}

/// Adds up a hash of each word, since bash changes the order of its variables. An argument's takes in its place.
struct Words {
    start: u64,
    arguments: u64,
    len: u64,
    word: u64,
    sum: u64,
}

impl Step for Words {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let at = 8 * round as u64;
        let unused_bits = ((at + 8).saturating_sub(self.len) * 8) % 64;
        let bytes = read_user::<u64>(self.start.wrapping_add(at)) & (u64::MAX >> unused_bits);
        if at + 8 < self.arguments {
            self.word ^= at + 1;
        }
        for byte in bytes.to_le_bytes().map(u64::from) {
            // Without a branch, of which the verifier would follow every combination.
            let is_end = opaque(byte.wrapping_sub(1) as usize) as u64 >> 63;
            self.sum = self.sum.wrapping_add(self.word * is_end);
            self.word = mix(self.word, byte) * (1 - is_end);
        }
        true
    }
}
