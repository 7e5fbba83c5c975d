//! What a system call means to the probes. User space maps this architecture's numbers to these classes.

/// The length of the tables that are indexed by system call number.
pub const CALL_LIMIT: usize = 512;

plain! {
    /// How the probes treat one system call. Zeros are an ordinary call that names nothing.
    pub struct CallClass {
        /// One of [`role`].
        pub role: u8,
        /// One of [`operand`].
        pub operand: u8,
    }
}

/// What a call does, as far as retries and waits go.
pub mod role {
    /// Any call with no role of its own.
    pub const OTHER: u8 = 0;
    /// Its result is not a result, as with `rt_sigreturn`.
    pub const IGNORED: u8 = 1;
    /// Moves data, and returns zero at end of file.
    pub const READ: u8 = 2;
    /// Moves data or changes a file system, so a success is progress.
    pub const PROGRESS: u8 = 3;
    /// `open` and `openat`, which take a lock when they have `O_EXCL`.
    pub const OPEN: u8 = 4;
    /// `flock`, whose `EAGAIN` is a contended lock.
    pub const FLOCK: u8 = 5;
    /// `fcntl`, whose lock commands can be contended too.
    pub const FCNTL: u8 = 6;
    /// `connect`, for Unix sockets and for failures that come before any packet.
    pub const CONNECT: u8 = 7;
    /// `stat`, with which a program accepts that something exists already.
    pub const LOOK: u8 = 8;

    /// This role and those after it can end because a timer ran out.
    pub const FIRST_TIMED: u8 = 9;
    /// `nanosleep`: the first argument points to a `timespec`.
    pub const NANOSLEEP: u8 = 9;
    /// `clock_nanosleep`: the third argument points to a `timespec`, which may be a deadline.
    pub const CLOCK_NANOSLEEP: u8 = 10;
    /// `poll`: the third argument is in milliseconds.
    pub const POLL: u8 = 11;
    /// `select` and `ppoll`, which have overwritten their time-out by the time they return.
    pub const SELECT: u8 = 12;
    /// `epoll_wait`: the fourth argument is in milliseconds.
    pub const EPOLL: u8 = 13;
    /// `epoll_pwait2`: the fourth argument points to a `timespec`.
    pub const EPOLL_PRECISE: u8 = 14;
    /// `futex`, whose errors are never failures, and whose waits may time out.
    pub const FUTEX: u8 = 15;
}

/// Where a call names the thing that it works on.
pub mod operand {
    /// It names nothing.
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
