//! What passes between the observing process and the stack reader: one message each way, the first with open files.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::SystemTime;

use retry_core::Frame;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most that one message can carry.
pub const MOST_FILES: usize = 32;
const LONGEST_MESSAGE: usize = 96 * 1024;

/// A stack sample to be named. The answer is a `Trace` and an `Origin`.
#[derive(Serialize, Deserialize)]
pub struct Question {
    /// What the probes copied.
    pub stack: Stack,
    /// It was taken as a watched function returned, so the site is its caller.
    pub is_returning: bool,
    /// The mappings that the stack points into, the program first.
    pub code: Vec<Code>,
    /// Places among the files.
    pub perf_map: Option<usize>,
    /// Whether the program runs scripts.
    pub is_interpreter: bool,
    /// The script that it was told to run.
    pub script: Option<String>,
    /// False for a program whose debug information has proved too much.
    pub wants_lines: bool,
    /// A script that has changed since then may not be what runs. None if its paths mean other files here.
    pub scripts_as_of: Option<SystemTime>,
}

/// A thread's stack at an attempt.
#[derive(Serialize, Deserialize)]
pub enum Stack {
    /// Bytes from `base` on.
    Raw {
        /// The instruction pointer.
        instruction: u64,
        /// The stack pointer.
        stack: u64,
        /// The frame pointer.
        frame: u64,
        /// The link register, on arm64.
        link: u64,
        /// The address of the first byte.
        base: u64,
        /// A copy of the top of the stack.
        bytes: Vec<u8>,
    },
    /// Return addresses of the running goroutine, and of one that waits for it.
    Go {
        /// The instruction pointer.
        instruction: u64,
        /// Innermost first.
        running: Vec<u64>,
        /// Empty if none waits.
        waiting: Vec<u64>,
    },
    /// Frames that already have their names and lines.
    Interpreted {
        /// Innermost first.
        frames: Vec<Frame>,
        /// They were read as those of this version of Python 3, which one of the files must bear out.
        python: Option<u8>,
    },
}

/// A part of a file that is mapped as code.
#[derive(Serialize, Deserialize)]
pub struct Code {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Where it begins in the file.
    pub offset: u64,
    /// As its process sees it.
    pub path: String,
    /// False for a library.
    pub is_program: bool,
    /// Its place among the files, if it could be opened.
    pub file: Option<usize>,
}

/// `socket` must keep message boundaries.
pub fn send(socket: impl AsFd, message: &impl Serialize, files: &[BorrowedFd]) -> io::Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut beside = SendAncillaryBuffer::new(&mut room);
    beside.push(SendAncillaryMessage::ScmRights(files));
    Ok(sendmsg(socket, &[IoSlice::new(&bytes)], &mut beside, SendFlags::NOSIGNAL).map(drop)?)
}

/// None once the other side has gone.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> Option<(T, Vec<OwnedFd>)> {
    let mut bytes = vec![0; LONGEST_MESSAGE];
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut beside = RecvAncillaryBuffer::new(&mut room);
    let receive = || recvmsg(&socket, &mut [IoSliceMut::new(&mut bytes)], &mut beside, RecvFlags::CMSG_CLOEXEC);
    let len = rustix::io::retry_on_intr(receive).ok()?.bytes;
    let files = beside.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => files.collect(),
        _ => Vec::new(),
    });
    Some((postcard::from_bytes(bytes.get(..len)?).ok()?, files.collect()))
}
