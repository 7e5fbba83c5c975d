//! What a system call means to the probes. User space maps this architecture's numbers to these classes.

pub const CALL_LIMIT: usize = 512;

plain! {
    pub struct CallClass {
        /// One of [`role`].
        pub role: u8,
        /// One of [`operand`].
        pub operand: u8,
    }
}

pub mod role {
    pub const OTHER: u8 = 0;
    /// Its result is not a result, as with `rt_sigreturn`.
    pub const IGNORED: u8 = 1;
    /// Moves data, and returns zero at end of file.
    pub const READ: u8 = 2;
    /// Moves data or changes a file system, so a success is progress.
    pub const PROGRESS: u8 = 3;
    pub const OPEN: u8 = 4;
    pub const FLOCK: u8 = 5;
    pub const FCNTL: u8 = 6;
    pub const CONNECT: u8 = 7;
    /// `stat`, with which a program accepts that something exists already.
    pub const LOOK: u8 = 8;

    /// This role and those after it can end because a timer ran out.
    pub const FIRST_TIMED: u8 = 9;
    pub const NANOSLEEP: u8 = 9;
    pub const CLOCK_NANOSLEEP: u8 = 10;
    /// `poll`: the third argument is in milliseconds.
    pub const POLL: u8 = 11;
    /// `select` and `ppoll`, which have overwritten their time-out by the time they return.
    pub const SELECT: u8 = 12;
    /// `epoll_wait`: the fourth argument is in milliseconds.
    pub const EPOLL: u8 = 13;
    /// `epoll_pwait2`: the fourth argument points to a `timespec`.
    pub const EPOLL_PRECISE: u8 = 14;
    pub const FUTEX: u8 = 15;
}

/// Where a call names the thing that it works on.
pub mod operand {
    pub const NONE: u8 = 0;
    /// A descriptor comes first.
    pub const DESCRIPTOR: u8 = 1;
    /// A path comes first.
    pub const PATH: u8 = 2;
    /// A directory's descriptor, then a path.
    pub const PATH_AT: u8 = 3;
    /// A descriptor, then a socket address and its length.
    pub const ADDRESS: u8 = 4;
}
