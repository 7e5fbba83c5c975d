//! What the hooks in Python, Node and the JVM tell the probes. `retry-hooks/README.md` gives the format.

/// How the path of every note starts. Its letter follows.
pub const PREFIX: &[u8; 23] = b"/dev/null/retryscope/1/";
/// The most bytes of a note that are sent, from its letter on.
pub const NOTE_ROOM: usize = 4000;
/// The id that stands for none. Any other id is its 8 characters, taken as a little-endian number.
pub const NO_ID: u64 = u64::from_le_bytes(*b"00000000");

/// How a write starts with which the JVM's hook shows plaintext. Eight bytes of a session's id follow, then one of
/// [`plaintext`], and then the bytes.
pub const PLAINTEXT_MARK: u64 = u64::from_le_bytes(*b"\0rscope1");

/// What the bytes after [`PLAINTEXT_MARK`] are.
pub mod plaintext {
    /// None: the thread is about to send this session's records.
    pub const CALL: u8 = b'c';
    /// The start of the session's ClientHello, which some thread will send.
    pub const HELLO: u8 = b'h';
    /// What the program sends.
    pub const WRITTEN: u8 = b'w';
    /// What it has received.
    pub const READ: u8 = b'r';
}

/// The kinds of note.
pub mod letter {
    /// Describes the thread's next attempt.
    pub const ATTEMPT: u8 = b'a';
    /// Gives an id to the request that the thread read last.
    pub const CALL: u8 = b'c';
    /// Defines a site.
    pub const SITE: u8 = b's';
    /// The thread runs a test, or no longer does.
    pub const TEST: u8 = b't';
    /// An exception has ended something.
    pub const EXCEPTION: u8 = b'x';
}

plain! {
    /// A note that is for user space. The rest of the record is the note, from its letter on.
    pub struct NoteEvent {
        /// [`NOTE`](crate::wire::kind::NOTE)
        pub kind: u8,
        /// Padding.
        pub reserved: [u8; 3],
        /// How many bytes of the note follow.
        pub len: u32,
        /// The process that made it.
        pub pid: u32,
        /// The thread that made it.
        pub tid: u32,
        /// When.
        pub at: u64,
    }
}
