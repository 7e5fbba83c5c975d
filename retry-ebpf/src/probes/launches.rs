//! What a process is about to run, and a hash of its input, so that restarting a command can be told from running one tool
//! on many things. Costs one event for each program that is started, and a read of its arguments and environment.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user_str};
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use retry_ebpf::hash::mix;
use retry_ebpf::wire::{AttemptEvent, LONG_RANGE, SHORT_RANGE, flag, kind, object, outcome};

use crate::callers::NOBODY;
use crate::kernel::{Address, Step, Typed, now, offset, opaque, repeat};
use crate::ring::{self, WithRanges};
use crate::{clocks, paths};

const MOST_HASHED: u64 = 16 * 1024;
const MOST_PARTS: u32 = 4096;
const PART: usize = 256;
const FILE_TYPE: u16 = 0o170_000;
const REGULAR: u16 = 0o100_000;
const DEVICE: u16 = 0o020_000;
const PIPE: u16 = 0o010_000;
/// Where bash puts the pipe of `<(…)`.
const PROCESS_SUBSTITUTION: u32 = 63;

#[map]
static WORDS: PerCpuArray<Words> = PerCpuArray::with_max_entries(1, 0);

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
        ring::send_with_ranges::<SHORT_RANGE>(&event, &NOBODY, |record| write_name(name, record));
    } else {
        ring::send_with_ranges::<LONG_RANGE>(&event, &NOBODY, |record| {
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
    // SAFETY: the value is this CPU's, and lives as long as the map. This hook never nests.
    let Some(words) = WORDS.get_ptr_mut(0).map(|words| unsafe { &mut *words }) else { return 0 };
    (words.next, words.end, words.arguments_end) =
        (start, start.wrapping_add(len.min(MOST_HASHED)), start.wrapping_add(arguments));
    (words.word, words.sum) = (0, len);
    repeat(MOST_PARTS, &mut Parts(words));
    words.sum.wrapping_add(words.word)
}

/// Adds up a hash of each word, since bash changes the order of its variables. An argument's takes in its place.
#[repr(C)]
struct Words {
    next: u64,
    end: u64,
    arguments_end: u64,
    word: u64,
    sum: u64,
    /// With room for the zeros that round it up.
    part: [u64; PART / 8 + 1],
}

struct Parts<'a>(&'a mut Words);
struct Hashing<'a>(&'a mut Words);

impl Step for Parts<'_> {
    #[inline(always)]
    fn step(&mut self, _: usize) -> bool {
        let words = &mut *self.0;
        // SAFETY: the length is within the buffer.
        let read =
            unsafe { bpf_probe_read_user_str(words.part.as_mut_ptr().cast(), PART as u32, words.next as *const _) };
        if read <= 0 {
            return false;
        }
        let len = opaque(read as usize - 1) % PART;
        // SAFETY: the buffer has a word to spare.
        unsafe { words.part.as_mut_ptr().cast::<u8>().add(len).cast::<[u8; 8]>().write([0; 8]) };
        if words.next < words.arguments_end {
            words.word = mix(words.word, words.arguments_end - words.next);
        }
        repeat(len.div_ceil(8) as u32, &mut Hashing(words));
        words.next += len as u64;
        if len < PART - 1 {
            (words.sum, words.word, words.next) = (words.sum.wrapping_add(words.word), 0, words.next + 1);
        }
        words.next < words.end
    }
}

impl Step for Hashing<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        self.0.word = mix(self.0.word, self.0.part[opaque(round) % (PART / 8)]);
        true
    }
}
