//! CPython's frames: where each version keeps them, and the form in which a sample holds them.

pub mod lines;

/// The most frames that are walked.
pub const MOST_FRAMES: u32 = 192;
/// The most bytes of a function's name, and of its file's, in a sample.
pub const TEXT_ROOM: usize = 1024;

plain! {
    /// Byte offsets in a 64-bit CPython that has a global interpreter lock. A member that a version lacks is zero.
    pub struct Version {
        /// The 12 of 3.12.
        pub minor: u16,
        /// `PyThreadState.thread_id`
        pub thread_id: u16,
        /// The thread state's innermost frame, or its `cframe`.
        pub thread_frame: u16,
        /// The frame's caller.
        pub frame_previous: u16,
        /// Its code object.
        pub frame_code: u16,
        /// `f_lasti`, or from 3.11 a pointer to the instruction.
        pub frame_instruction: u16,
        /// `owner`, which tells the interpreter's own frames.
        pub frame_owner: u16,
        /// Its first local variable.
        pub frame_locals: u16,
        /// `co_flags`
        pub code_flags: u16,
        /// `co_firstlineno`
        pub code_first_line: u16,
        /// `co_filename`, which `co_name` follows.
        pub code_file: u16,
        /// `co_qualname`, or else `co_name`.
        pub code_name: u16,
        /// The table of lines.
        pub code_lines: u16,
        /// The size of a code object. From 3.11 its instructions follow.
        pub code_size: u16,
        /// Where the characters of an ASCII string start.
        pub ascii_text: u16,
        /// Where those of any other string do.
        pub wide_text: u16,
    }
}

const V3_9: Version = Version {
    minor: 9,
    thread_id: 176,
    thread_frame: 24,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    frame_owner: 0,
    frame_locals: 360,
    code_flags: 36,
    code_first_line: 40,
    code_file: 104,
    code_name: 112,
    code_lines: 120,
    code_size: 176,
    ascii_text: 48,
    wide_text: 72,
};
const V3_10: Version = Version { minor: 10, frame_instruction: 96, frame_locals: 352, ..V3_9 };
const V3_11: Version = Version {
    minor: 11,
    thread_id: 152,
    thread_frame: 56,
    frame_previous: 48,
    frame_instruction: 56,
    frame_owner: 69,
    frame_locals: 72,
    code_flags: 48,
    code_first_line: 72,
    code_file: 112,
    code_name: 128,
    code_lines: 136,
    code_size: 184,
    ..V3_10
};
const V3_12: Version = Version {
    minor: 12,
    thread_id: 136,
    frame_previous: 8,
    frame_code: 0,
    frame_owner: 70,
    code_first_line: 68,
    code_size: 192,
    ascii_text: 40,
    wide_text: 56,
    ..V3_11
};
const V3_13: Version = Version { minor: 13, thread_id: 152, thread_frame: 72, code_size: 200, ..V3_12 };
const V3_14: Version = Version { minor: 14, frame_owner: 74, frame_locals: 80, code_size: 208, ..V3_13 };

/// The versions whose frames can be read, oldest first.
pub static VERSIONS: [Version; 6] = [V3_9, V3_10, V3_11, V3_12, V3_13, V3_14];

plain! {
    /// One frame in a sample. Its function's name follows, then its file's, and then padding to a multiple of 8 bytes.
    pub struct FrameHeader {
        /// Zero if it is not known.
        pub line: u32,
        /// The bytes that each of the two strings takes. A string that could not be read whole takes none.
        pub lens: [u16; 2],
        /// The bytes in one character of each.
        pub widths: [u32; 2],
    }
}
