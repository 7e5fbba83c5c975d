//! What the probes tell of calls: the requests that a process serves, and who makes each of its attempts.

use crate::wire::Peer;

/// When a process is followed, which means that its reads and writes are looked at.
pub mod follow {
    /// The system call probe is not loaded.
    pub const NEVER: u32 = 0;
    /// After it has met a failure, and for a short sample now and then.
    pub const ON_FAILURE: u32 = 1;
    /// From its start.
    pub const ALWAYS: u32 = 2;
}

/// How a system call moves bytes on a socket. User space maps this architecture's numbers to these bits.
pub mod transfer {
    /// It receives.
    pub const READS: u8 = 1;
    /// It sends.
    pub const WRITES: u8 = 2;
    /// Its second argument is an `iovec`.
    pub const VECTOR: u8 = 4;
    /// Its second argument is a `msghdr`, and its third holds flags.
    pub const MESSAGE: u8 = 8;
    /// Its fourth argument holds flags.
    pub const FLAGS: u8 = 16;
    /// It moves nothing, but tells how a connect has ended.
    pub const RESULT: u8 = 32;
    /// It closes its descriptor.
    pub const CLOSES: u8 = 64;
    /// It shuts a socket down, in the directions that its second argument names.
    pub const SHUTS_DOWN: u8 = 128;
}

/// The flags of a [`CallerEvent`].
pub mod caller {
    /// The attempt is a goroutine's, which `task` names unless it is zero.
    pub const GO: u8 = 1;
    /// The task works on several requests at once.
    pub const EVENT_LOOP: u8 = 2;
    /// The thread has blocked since it last read from a socket or started an attempt.
    pub const HAS_BLOCKED: u8 = 4;
    /// Its last timer ran out after its last read from a socket.
    pub const WOKE_ON_TIMER: u8 = 8;
    /// A hook has followed `call` to the attempt.
    pub const CALL_IS_KNOWN: u8 = 16;
    /// `task` is its goroutine, and that is all that is known, since its process need not be followed.
    pub const ONLY_GOROUTINE: u8 = 32;
}

/// The most bytes of an incoming request that are sent, for its name and its trace id.
pub const HEAD_ROOM: usize = 1024;
/// The entries of the `FOLLOW_WANTED` map, which is indexed by the low bits of a process id.
pub const WANTED_SLOTS: u32 = 4096;

plain! {
    /// How the probes follow calls, and the byte offsets of the kernel's members that this takes. An offset is zero where
    /// the kernel has no such member.
    pub struct Context {
        /// One of [`follow`].
        pub follows: u32,
        /// `task_struct.se.sum_exec_runtime`
        pub task_on_cpu: u32,
        /// `task_struct.sched_info.run_delay`
        pub task_queued: u32,
        /// `unix_sock.addr`
        pub unix_address: u32,
        /// `unix_sock.peer`
        pub unix_peer: u32,
        /// `unix_address.len`
        pub unix_name_len: u32,
        /// `unix_address.name`
        pub unix_name: u32,
        /// `task_struct.ioac.wchar`
        pub task_written: u32,
        /// Where `task_struct` has the thread pointer of user space.
        pub task_thread_pointer: u32,
    }
}

plain! {
    /// Who makes an attempt. It stands before the record of that attempt, or of a piece of it.
    pub struct CallerEvent {
        /// [`CALLER`](crate::wire::kind::CALLER)
        pub kind: u8,
        /// Bits of [`caller`].
        pub flags: u8,
        /// Padding.
        pub reserved: u16,
        /// How many attempts the process has started while it was followed.
        pub exchanges: u32,
        /// The TCP sequence number of an HTTP/1 request's first byte.
        pub sequence: u32,
        /// How deep the stack is, in bytes or in frames.
        pub depth: u32,
        /// Zero if the process is not followed. Of the other fields, only `sequence` is then valid.
        pub followed_since: u64,
        /// The id of the goroutine that waits for the result, or of the task that a hook has named. Zero for the thread.
        pub task: u64,
        /// The request that the task read last, or zero.
        pub call: u64,
        /// A hash of the places in the program that lead to the attempt, or zero.
        pub stack: u64,
        /// The id of the test that is running, or zero.
        pub test: u64,
        /// The id of a sample of the stack on which the thread slept after its last failure, or zero.
        pub wait_site: u64,
        /// The thread's total time on a processor.
        pub on_cpu: u64,
        /// Its total time in the run queue.
        pub queued: u64,
        /// When a wait of its own last ran to its time-out.
        pub timer_at: u64,
    }
}

plain! {
    /// A request is read or ends, or a sampled attempt starts. The rest of the record is the start of an HTTP/1 request.
    pub struct CallEvent {
        /// One of the [kinds](crate::wire::kind) from `INCOMING` on.
        pub kind: u8,
        /// Padding.
        pub reserved: u8,
        /// How many bytes of the request follow.
        pub len: u16,
        /// The server.
        pub pid: u32,
        /// When it happened.
        pub at: u64,
        /// The request's id.
        pub call: u64,
        /// Since when the server has been followed.
        pub followed_since: u64,
        /// For a sampled attempt.
        pub peer: Peer,
        /// The TCP sequence number of the request's first byte.
        pub sequence: u64,
    }
}
