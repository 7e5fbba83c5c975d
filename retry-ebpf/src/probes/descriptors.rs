//! How many descriptors the calling process has open. It costs a read for each 64 of them, so it is asked only of a
//! process that may be retrying.

use retry_ebpf::wire::Descriptors;

use crate::kernel::{Address, Step, current_task, offset, repeat};

const MOST_COUNTED: u32 = 64 * 1024;
/// The place of `RLIMIT_NOFILE` among the limits, each of which is a pair.
const NOFILE: usize = 7 * 16;

/// Zeros if there is room for too many to count.
#[inline(never)]
pub fn count(into: &mut Descriptors) {
    let task = current_task().address();
    let table = task.follow(offset!(task_files)).follow(offset!(files_fdt));
    let room: u32 = table.get(offset!(fdtable_max_fds));
    if room <= MOST_COUNTED {
        let mut bits = Bits { words: table.follow(offset!(fdtable_open_fds)), set: 0 };
        repeat(room / 64, &mut bits);
        *into =
            Descriptors { open: bits.set, limit: task.follow(offset!(task_signal)).get(offset!(signal_rlim) + NOFILE) };
    }
}

struct Bits {
    words: Address,
    set: u32,
}

impl Step for Bits {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        self.set = self.set.wrapping_add(self.words.get::<u64>(8 * round).count_ones());
        true
    }
}
