//! Events in the ring, and the map entries that user space reads. Every code is a plain integer, which the reader
//! checks. Times are `CLOCK_MONOTONIC` nanoseconds. Process and thread ids are those of the initial PID namespace.

use crate::streak::Tally;

/// The first byte of every event.
pub mod kind {
    /// An attempt has ended. The record is an [`AttemptEvent`](super::AttemptEvent).
    pub const ATTEMPT: u8 = 1;
    /// A process has been created. This record and the next three are [`ProcessEvent`](super::ProcessEvent)s.
    pub const PROCESS_FORKED: u8 = 2;
    /// A process runs a new program.
    pub const PROCESS_EXECUTED: u8 = 3;
    /// A process has ended, with `status`.
    pub const PROCESS_EXITED: u8 = 4;
    /// It was there before the probes, or was moved into the observed cgroup. It may be told of more than once.
    pub const PROCESS_FOUND: u8 = 5;
    /// Bytes of a tapped connection, or its end. The record is a [`PieceEvent`](super::PieceEvent).
    pub const PIECE: u8 = 6;
    /// A process starts a program. The record is an attempt's, whose result is still to come.
    pub const LAUNCH: u8 = 7;
    /// A client connects or takes a turn. The record is an attempt's: `detail` is the connection, `held` the turn, and the
    /// second range the program's name.
    pub const REACH: u8 = 8;
    /// A [`CallerEvent`](crate::context::CallerEvent). Another record follows it.
    pub const CALLER: u8 = 9;
    /// A request has been read. This record and the next four are [`CallEvent`](crate::context::CallEvent)s.
    pub const INCOMING: u8 = 10;
    /// Its server has begun to reply, or has closed the connection.
    pub const ANSWERED: u8 = 11;
    /// Its caller has left first.
    pub const HUNG_UP: u8 = 12;
    /// A server starts an attempt during a sample.
    pub const SAMPLED: u8 = 13;
    /// A request has lost its place in the table, so its end will not be told.
    pub const DISPLACED: u8 = 14;
    /// A hook has something to say. The record is a [`NoteEvent`](crate::notes::NoteEvent).
    pub const NOTE: u8 = 15;
    /// The name of a Unix socket. The record is an attempt's, whose `peer` stands for that name from now on.
    pub const UNIX_NAME: u8 = 16;
}

/// What an attempt was aimed at, and so what its two byte ranges hold.
pub mod object {
    /// `peer`. For HTTP/1 the ranges are the start of the request and of the reply.
    pub const PEER: u8 = 1;
    /// A file. The first range is a path as the program gave it. Unless that is absolute, the second holds the names
    /// that lead to it, innermost first, each ended by a zero byte.
    pub const FILE: u8 = 2;
    /// A Unix socket, with the ranges of a file. An abstract name starts with a zero byte.
    pub const UNIX: u8 = 3;
    /// `descriptor`, which has no path.
    pub const DESCRIPTOR: u8 = 4;
    /// Nothing but `syscall`.
    pub const CALL: u8 = 5;
    /// A watched function. `syscall` is its number, and `detail` stands for its first argument.
    pub const FUNCTION: u8 = 6;
    /// An executable, with the ranges of a file. `detail` is a hash of its arguments, and with `BODY_HASHED` of its input.
    pub const PROGRAM: u8 = 7;
    /// The address that `bind` was given, in `peer`.
    pub const LISTENER: u8 = 8;
}

/// How an attempt ended, and so what its `code` means.
pub mod outcome {
    /// It was served, or at least showed no failure.
    pub const SUCCESS: u8 = 1;
    /// `code` is the error number.
    pub const ERRNO: u8 = 2;
    /// The peer closed without answering.
    pub const CLOSED: u8 = 3;
    /// The client stopped waiting.
    pub const TIMEOUT: u8 = 4;
    /// A pipe or stream socket was read again at its end.
    pub const END_OF_FILE: u8 = 5;
    /// `code` is an HTTP status of 400 or more.
    pub const STATUS: u8 = 6;
    /// The attempt happened, and its result cannot be known. It is counted and never sent.
    pub const UNKNOWN: u8 = 7;
    /// `code` is the description of a TLS alert.
    pub const ALERT: u8 = 8;
    /// The peer closed after the same short exchange as the last time, in a protocol that is not known.
    pub const DROPPED: u8 = 9;
    /// `descriptor` is what the function returned.
    pub const RETURNED: u8 = 10;
    /// A Go function's `error` was not nil.
    pub const RETURNED_ERROR: u8 = 11;
}

/// The bits of [`AttemptEvent::flags`].
pub mod flag {
    /// Failures that follow closely will be counted in `streak` and not sent: the reader must poll it.
    pub const COALESCING: u8 = 1;
    /// `detail` is a hash of the request's body, or where the protocol is not known, of the client's first bytes.
    pub const BODY_HASHED: u8 = 2;
    /// The chain of names stops short of the root.
    pub const PATH_CUT: u8 = 4;
    /// `syscall` is set.
    pub const SYSCALL: u8 = 8;
    /// The process had not yet looked at its last refusal by this peer, so this is some other caller.
    pub const OVERLAPS: u8 = 16;
    /// It has been counted in its flow, before it turned out to be a failure.
    pub const COUNTED: u8 = 32;
    /// Its connection has been used before, and was opened before the peer's last failure.
    pub const OLD_CONNECTION: u8 = 64;
}

/// The protocols that the probes follow message by message.
pub mod dialect {
    /// None has been recognised, or it is HTTP/1. Its pieces go on with the reply of an attempt that has failed.
    pub const NONE: u8 = 0;
    /// RESP, the protocol of Redis.
    pub const REDIS: u8 = 1;
    /// PostgreSQL's frontend and backend protocol.
    pub const POSTGRES: u8 = 2;
    /// MySQL's client and server protocol.
    pub const MYSQL: u8 = 3;
    /// HTTP/2, and gRPC over it. It is always tapped.
    pub const HTTP2: u8 = 4;
    /// DNS over TCP. It is always tapped.
    pub const DNS: u8 = 5;
    /// DNS over UDP, with one message in each piece.
    pub const DNS_DATAGRAMS: u8 = 6;
    /// Its pieces are never sent.
    pub const TLS: u8 = 7;
    /// Nothing more on the connection is a request or an answer.
    pub const OVER: u8 = 8;
}

/// The flags of a [`PieceEvent`].
pub mod piece {
    /// The peer sent it. Without this, the client did.
    pub const FROM_PEER: u16 = 1;
    /// Its last message is cut short, and the next piece starts with another.
    pub const CUT: u16 = 2;
    /// Nothing that was asked before it is still open.
    pub const TURN: u16 = 4;
    /// More was asked in this turn than it shows.
    pub const INCOMPLETE: u16 = 8;
    /// The attempt is the one that made the connection.
    pub const FIRST: u16 = 16;
    /// The connection's start was not seen.
    pub const JOINED: u16 = 32;
    /// With an outcome: nothing more will come.
    pub const LAST: u16 = 64;
    /// With an outcome: part of an answer had come.
    pub const HEARD: u16 = 128;
    /// With an outcome: the peer dropped the connection unused.
    pub const TURNED_AWAY: u16 = 256;
    /// It starts with a unit.
    pub const ALIGNED: u16 = 512;
    /// With `TURN`: the turn before it was tapped too.
    pub const UNBROKEN: u16 = 1024;
}

/// In place of a [`Peer`]'s port, for a Unix socket. Its address is then a hash of the socket's name.
pub const UNIX_PORT: u32 = 1 << 16;

/// The size of a value in the `PLAINTEXTS` map, whose keys have the process's id in their high half.
pub const PLAINTEXT_BYTES: usize = 2368;

/// The most bytes in one piece.
pub const PIECE_ROOM: usize = 4096;

/// The room in bytes for each of an attempt's two ranges. An event has none, or a short or a long pair.
pub const SHORT_RANGE: usize = 256;
/// The room in bytes for each range of a long pair.
pub const LONG_RANGE: usize = 1536;

plain! {
    /// The far end of a socket.
    pub struct Peer {
        /// IPv6, with IPv4 mapped, in network byte order.
        pub address: [u32; 4],
        /// The inode of the network namespace that the socket is in.
        pub net_namespace: u32,
        /// In host byte order.
        pub port: u32,
    }
}

plain! {
    /// A thread's waiting so far, read as an attempt starts. The first two are running totals.
    pub struct Pauses {
        /// Time in sleep calls.
        pub slept: u64,
        /// Time in sleep calls and in other waits that this thread saw out to their time-out.
        pub rested: u64,
        /// When a timer last ran out anywhere in the process, or in a `sleep` that a near ancestor started.
        pub timer_at: u64,
    }
}

plain! {
    /// How many descriptors a process has open, and may have. Zeros where they were not counted.
    pub struct Descriptors {
        /// How many are open.
        pub open: u32,
        /// Its `RLIMIT_NOFILE`.
        pub limit: u32,
    }
}

plain! {
    /// One attempt, at its end. The rest of the record is two byte ranges of equal room.
    pub struct AttemptEvent {
        /// [`kind::ATTEMPT`], or another kind that borrows this record.
        pub kind: u8,
        /// One of [`object`].
        pub object: u8,
        /// One of [`outcome`].
        pub outcome: u8,
        /// Bits of [`flag`].
        pub flags: u8,
        /// The error number, status or alert that goes with `outcome`, or zero.
        pub code: u16,
        /// This architecture's number of the call, with [`flag::SYSCALL`]. For a watched function, its number.
        pub syscall: u16,
        /// The process that made it.
        pub pid: u32,
        /// The thread that made it.
        pub tid: u32,
        /// When it began.
        pub start: u64,
        /// When its result came.
        pub end: u64,
        /// For [`object::PEER`]. An attempt on a local object sets only its `net_namespace`.
        pub peer: Peer,
        /// The inode of the mount namespace in which a path is meant.
        pub mount_namespace: u32,
        /// For [`object::DESCRIPTOR`], its number. With [`outcome::RETURNED`], the result.
        pub descriptor: i32,
        /// How many bytes of the first range are used.
        pub first_len: u16,
        /// How many bytes of the second range are used.
        pub second_len: u16,
        /// Like failures that were held back before this one.
        pub held: u32,
        /// When the first of those came. It means nothing where `held` is zero.
        pub held_since: u64,
        /// What sets this request apart: a hash of a lock's range, or of an HTTP body.
        pub detail: u64,
        /// Its thread's waiting so far.
        pub pauses: Pauses,
        /// Its process's open descriptors.
        pub descriptors: Descriptors,
        /// The id of a sample of the stack that made it, or zero.
        pub site: u64,
        /// The key of the streak that this attempt belongs to, or zero.
        pub streak: u64,
        /// What that streak had counted by then.
        pub tally: Tally,
    }
}

plain! {
    /// Bytes that one side of a connection sent, or with an `outcome`, how it ended. The bytes are the rest of the record.
    pub struct PieceEvent {
        /// Always [`kind::PIECE`].
        pub kind: u8,
        /// One of [`dialect`].
        pub dialect: u8,
        /// Bits of [`piece`].
        pub flags: u16,
        /// How many bytes it carries, up to [`PIECE_ROOM`].
        pub len: u16,
        /// Zero for bytes, or else one of [`outcome`].
        pub outcome: u8,
        /// The error number that goes with `outcome`, or zero.
        pub code: u8,
        /// The client's process.
        pub pid: u32,
        /// The client's thread.
        pub tid: u32,
        /// How many pieces the client and the peer have had, with this one. It shows one that was lost.
        pub sequences: [u16; 2],
        /// With `TURN`: how many of its requests have been answered, and counted.
        pub answered: u32,
        /// An id that all pieces of one connection share.
        pub connection: u64,
        /// When the client's latest attempt started.
        pub start: u64,
        /// When these bytes passed, or the connection ended.
        pub at: u64,
        /// The far end of the connection.
        pub peer: Peer,
        /// The thread's waiting so far, as that attempt started.
        pub pauses: Pauses,
        /// The process's open descriptors then.
        pub descriptors: Descriptors,
        /// The id of a sample of the stack that made that attempt, or zero.
        pub site: u64,
    }
}

plain! {
    /// A process has forked, run a program, ended or been found.
    pub struct ProcessEvent {
        /// One of the `PROCESS_` codes of [`kind`].
        pub kind: u8,
        /// For an exit, the first is one if the process has written nothing at all. The rest is padding.
        pub reserved: [u8; 3],
        /// The process's id, which is that of its thread group.
        pub pid: u32,
        /// Its real parent's id.
        pub parent: u32,
        /// The id in the observer's PID namespace, or zero where it has none.
        pub shown_pid: u32,
        /// For an exit, the status as `wait` gives it.
        pub status: u64,
        /// When it happened.
        pub at: u64,
        /// The last part of its cgroup's path in the v2 hierarchy, ended by a zero byte.
        pub cgroup: [u8; 96],
        /// The kernel's `comm`, padded with zeros.
        pub name: [u8; 16],
    }
}

plain! {
    /// One process's traffic to one peer.
    pub struct FlowKey {
        /// Where the traffic goes.
        pub peer: Peer,
        /// The process that sends it.
        pub pid: u32,
    }
}

plain! {
    /// The attempts of a flow that did not fail and were not sent as events.
    pub struct Flow {
        /// How many there have been.
        pub served: u64,
        /// When the first of them ended.
        pub first_at: u64,
        /// When the last of them ended.
        pub last_at: u64,
        /// A bit for each HTTP request line, by its hash, from a sample of them. Few bits mean few different requests.
        pub lines: u64,
    }
}

plain! {
    /// Events of one process that found no room in the ring. With an `outcome`, they are like attempts on `peer`.
    pub struct Unsent {
        /// How many found no room.
        pub count: u64,
        /// The time of the first.
        pub first_at: u64,
        /// The time of the last.
        pub last_at: u64,
        /// What the attempts were made on. It means nothing without an `outcome`.
        pub peer: Peer,
        /// The process whose events they were.
        pub pid: u32,
        /// One of [`outcome`], or zero for events that are simply lost.
        pub outcome: u16,
        /// The error number, status or alert that goes with `outcome`, or zero.
        pub code: u16,
    }
}

plain! {
    /// A process in which to look for TLS libraries.
    pub struct Sighting {
        /// In the observer's PID namespace.
        pub pid: u32,
        /// Zero if it has only just started its program.
        pub speaks_tls: u32,
    }
}

/// What a probed TLS function is: the bits of its attachment's cookie.
pub mod tls_call {
    /// It gives the program plaintext from the peer.
    pub const READS: u64 = 1;
    /// It takes plaintext for the peer.
    pub const WRITES: u64 = 2;
    /// It puts the count of bytes where its fourth argument points.
    pub const COUNTS_APART: u64 = 4;
    /// It follows Go's calling convention.
    pub const GO: u64 = 8;
    /// It returns the library's verdict on the peer's certificate.
    pub const VERIFIES: u64 = 16;
    /// It is a method of the `CommonState` of rustls, and is probed only at its entry.
    pub const RUSTLS: u64 = 32;
    /// The bits above these number the attachments.
    pub const BITS: u32 = 8;
    /// The bits from here on say how far the stack has grown since the function's entry.
    pub const DEPTH_SHIFT: u32 = 48;
}

/// Indexes into the per-CPU `COUNTERS` map.
pub mod counter {
    /// Events that found no room, and that are held against no process.
    pub const LOST: u32 = 0;
    /// Those of new processes that were too many for the ration that they share.
    pub const LOST_BY_NEWCOMERS: u32 = 1;
    /// Not a counter: how many entries the map has.
    pub const COUNT: u32 = 2;
}

/// Indexes into the per-CPU `TLS_TRAPS` map, which counts how often the TLS probes have run.
pub mod trap {
    /// In an observed process.
    pub const OBSERVED: u32 = 0;
    /// In any other.
    pub const OUTSIDE: u32 = 1;
}

/// The programs in the `STREAM_PROGRAMS` map, by their index. The system call probe hands over to them.
pub const STREAM_PROGRAMS: [&str; 3] = ["unix_call", "stream_sent", "stream_received"];
