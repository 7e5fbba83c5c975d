//! The system call that is returning: its class, its arguments, and what a retry of it would have in common with it.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_task_pt_regs;
use retry_ebpf::calls::{CALL_LIMIT, CallClass, operand, role};
use retry_ebpf::dialogue::HEAD;
use retry_ebpf::errno::EPIPE;
use retry_ebpf::hash::mix;

use crate::incoming;
use crate::kernel::{Step, Typed, current_task, offset, opaque, read_user, repeat, setting};
use crate::objects::Object;
use crate::segment::{Segment, UserMemory};

#[unsafe(no_mangle)]
static CALLS: [CallClass; CALL_LIMIT] = [CallClass::ZERO; CALL_LIMIT];

pub struct Call {
    registers: Typed,
    pub result: i64,
    pub pid: u32,
    pub tid: u32,
    pub number: u32,
    pub class: CallClass,
}

#[inline(always)]
pub fn class_of(number: u32) -> Option<CallClass> {
    // Linux 6.1 forgets the bound of a number that was put on the stack before it was checked.
    ((number as usize) < CALL_LIMIT).then(|| setting(&CALLS[opaque(number as usize) % CALL_LIMIT]))
}

impl Call {
    /// The call that is returning, for a function that cannot be handed the program's context.
    #[inline(always)]
    pub fn current() -> Option<Self> {
        // SAFETY: the helper is given a task.
        let registers = Typed(unsafe { bpf_task_pt_regs(current_task().0.cast_mut().cast()) } as *const u8);
        Self::of(registers, registers.get(offset!(regs_result)), bpf_get_current_pid_tgid())
    }

    #[inline(always)]
    pub fn of(registers: Typed, result: i64, ids: u64) -> Option<Self> {
        let number = registers.get(offset!(regs_number));
        Some(Self { registers, result, pid: (ids >> 32) as u32, tid: ids as u32, number, class: class_of(number)? })
    }

    #[inline(always)]
    pub fn argument(&self, index: usize) -> u64 {
        self.registers.get(offset!(regs_arguments[index]))
    }

    /// What a retry of this call would have in common with it.
    #[inline(always)]
    pub fn aim(&self, found: &Object) -> u64 {
        mix(mix(found.identity, found.request), self.number.into())
    }

    /// What sets this call apart from housekeeping on the same object, such as an unlock or a look at a lock file.
    #[inline(always)]
    pub fn request(&self) -> u64 {
        const LOCK_NB: u64 = 4;
        const O_EXCL: u64 = 0o200;
        const SET_LOCK: [u64; 4] = [6, 7, 37, 38];
        match self.class.role {
            // A logger whose reader has gone writes other lines, and a retry the same.
            role::PROGRESS if self.result == -i64::from(EPIPE) => {
                let (buffer, len) = incoming::bytes_of(self, incoming::transfer_of(self));
                hash_written(buffer, len)
            }
            role::FLOCK => self.argument(1) & 0xf & !LOCK_NB,
            role::OPEN if self.class.operand == operand::PATH => self.argument(1) & O_EXCL,
            role::OPEN => self.argument(2) & O_EXCL,
            role::FCNTL => match self.argument(1) as u32 as u64 {
                command if SET_LOCK.contains(&command) => {
                    let [kind, start, len] = read_user::<[u64; 3]>(self.argument(2));
                    mix(mix(mix(1, kind & 0xffff_ffff), start), len)
                }
                command => command,
            },
            _ => 0,
        }
    }
}

/// A hash of the length of a write and of its start.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_written(buffer: u64, len: u64) -> u64 {
    const HASHED: u64 = 256;
    let bytes = Segment { source: UserMemory(buffer), offset: 0, len: len.min(HASHED) as u32 };
    let mut written = Written { bytes, hash: mix(1, len) };
    repeat(bytes.len.div_ceil(HEAD as u32), &mut written);
    written.hash
}

struct Written {
    bytes: Segment<UserMemory>,
    hash: u64,
}

impl Step for Written {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let at = (round * HEAD) as u32;
        let head = self.bytes.part(at, self.bytes.len.saturating_sub(at)).head();
        self.hash = head.0.as_chunks().0.iter().fold(self.hash, |hash, &word| mix(hash, u64::from_ne_bytes(word)));
        true
    }
}
