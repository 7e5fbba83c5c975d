//! Stack samples, and the images of the processes that they were taken in. Both stay in the kernel, each in a table
//! whose oldest entry is overwritten, and user space fetches those that a failure names.
//!
//! An id is a hash of the content, with the entry's index in its low bits. It stands at both ends of the entry, so that
//! a reader can tell one that was being overwritten.

/// How many entries the table of samples has.
pub const SAMPLES: u32 = 128;
/// How many entries the table of images has.
pub const IMAGES: u32 = 32;

/// The most bytes of stack in one sample.
pub const STACK_ROOM: usize = 32 * 1024;
/// Return addresses of one goroutine.
pub const CHAIN: usize = 64;
/// The most mappings that an image lists.
pub const MOST_MAPPINGS: usize = 128;
const NAMES_ROOM: usize = 16 * 1024;
/// How many slots [`Image::granules`] has.
pub const GRANULES: usize = 1024;

/// When an attempt's stack is looked at.
pub mod look {
    /// No stack is sampled.
    pub const NEVER: u32 = 0;
    /// Once its target has failed, so that a healthy host pays nothing.
    pub const ON_TROUBLE: u32 = 1;
    /// Also for each process's first attempts on a target, so that a failure with no retry has its site.
    pub const AHEAD: u32 = 2;
    /// For `inject`, which must find every site.
    pub const EVERYWHERE: u32 = 3;
}

/// The bits of [`Sample::flags`].
pub mod sample_flag {
    /// `stack` holds two chains of return addresses, each ended by a zero: the running goroutine's, and that of the one
    /// that waits for it.
    pub const GO: u32 = 1;
    /// It was taken as a watched function returned.
    pub const RETURNING: u32 = 2;
    /// `stack` holds [Python's frames](crate::python::FrameHeader), and `base` the minor version that they were read as.
    pub const PYTHON: u32 = 4;
}

plain! {
    /// The user-space registers from which unwinding starts.
    pub struct Registers {
        /// The program counter.
        pub instruction: u64,
        /// The stack pointer.
        pub stack: u64,
        /// The frame pointer, if the code keeps one.
        pub frame: u64,
        /// Only aarch64 has one.
        pub link: u64,
    }
}

plain! {
    /// A copy of one thread's stack, for user space to unwind.
    pub struct Sample {
        /// See [`id`]. Zero while the entry is empty or being written.
        pub id: u64,
        /// The id of its process's [`Image`].
        pub image: u64,
        /// As they were when it was taken.
        pub registers: Registers,
        /// The address that `stack` was copied from.
        pub base: u64,
        /// How many bytes of stack were copied.
        pub len: u32,
        /// Bits of [`sample_flag`].
        pub flags: u32,
        /// The stack's bytes from `base` upwards, or with [`sample_flag::GO`] return addresses.
        pub stack: [u8; STACK_ROOM],
        /// Equal to `id` unless the entry was being overwritten.
        pub id_again: u64,
    }
}

plain! {
    /// Code that is mapped from a file.
    pub struct Mapping {
        /// Its first address.
        pub start: u64,
        /// The address after its last.
        pub end: u64,
        /// Where in the file it starts, in pages.
        pub first_page: u64,
        /// The file's inode number.
        pub inode: u64,
        /// In the kernel's own encoding.
        pub device: u32,
        /// Where in [`Image::names`] its names start. They lead up to the root of its file system, innermost first,
        /// each ended by a zero byte.
        pub names_at: u32,
        /// How many bytes those names take.
        pub names_len: u32,
        /// How many of those bytes lie within what the process has mounted.
        pub seen_len: u32,
    }
}

plain! {
    /// What a process has loaded. The program itself is the first mapping.
    pub struct Image {
        /// See [`id`].
        pub id: u64,
        /// The process's id in the observer's PID namespace, or zero where it has none.
        pub shown_pid: u32,
        /// The process's id in its own PID namespace.
        pub own_pid: u32,
        /// The inode of its mount namespace.
        pub mount_namespace: u32,
        /// How many of `mappings` are filled in.
        pub count: u32,
        /// The start of its command line, for the name of a script.
        pub arguments: [u8; 512],
        /// Its code that comes from files.
        pub mappings: [Mapping; MOST_MAPPINGS],
        /// The names of those files, which each mapping points into.
        pub names: [u8; NAMES_ROOM],
        /// Which parts of the address space hold code, so that return addresses can be told from data.
        pub granules: [u32; GRANULES],
        /// Equal to `id` unless the entry was being overwritten.
        pub id_again: u64,
    }
}

/// Makes the id of a table's entry. `entries` is a power of two.
#[inline(always)]
pub const fn id(hash: u64, index: u32, entries: u32) -> u64 {
    hash & !(entries as u64 - 1) | 1 << 63 | (index % entries) as u64
}

/// The place of an id's entry in a table of `entries`.
#[inline(always)]
pub const fn index(id: u64, entries: u32) -> u32 {
    id as u32 % entries
}

/// Allows a burst, and then one in each interval.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ration {
    owner: u64,
    /// When all that has been taken will have grown back.
    whole_at: u64,
}

impl Ration {
    /// One from which nothing has been taken.
    pub const FULL: Self = Self { owner: 0, whole_at: 0 };

    /// Takes one if it is allowed now. A new `owner` starts with a whole burst. Times are in nanoseconds.
    #[inline(always)]
    pub fn take(&mut self, owner: u64, now: u64, burst: u64, interval: u64) -> bool {
        let whole_at = if self.owner == owner { self.whole_at.max(now) } else { now } + interval;
        let is_allowed = whole_at - now <= burst * interval;
        if is_allowed {
            *self = Self { owner, whole_at };
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ration_is_a_burst_and_then_a_trickle() {
        let mut ration = Ration::FULL;
        let taken: Vec<_> = (0..300).filter(|&now| ration.take(7, now, 3, 100)).collect();
        assert_eq!(taken, [0, 1, 2, 100, 200]);
        assert!(ration.take(8, 299, 3, 100));
    }
}
