//! The table through which the probes and user space agree on when the system call hook is attached.

/// Since when it has been attached without a break, or zero. User space writes this.
pub const ATTACHED_SINCE: u32 = 0;
/// When a client last spoke a known protocol on a Unix socket, to within a tenth of a second.
pub const UNIX_USED_AT: u32 = 1;
/// Not zero once the probes have asked for the hook. User space clears this as it detaches.
pub const IS_WANTED: u32 = 2;
/// How many entries there are.
pub const ENTRIES: u32 = 3;
