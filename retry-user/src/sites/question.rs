//! What passes between the worker and the reader: one message each way, the first with open files.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const MOST_FILES: usize = 32;
const LONGEST_MESSAGE: usize = 96 * 1024;

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub stack: Stack,
    /// It was taken as a watched function returned, so the site is its caller.
    pub is_returning: bool,
    pub code: Vec<Code>,
    /// Places among the files.
    pub perf_map: Option<usize>,
    pub is_interpreter: bool,
    pub script: Option<String>,
    /// False for a program whose debug information has proved too much.
    pub wants_lines: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Stack {
    /// Bytes from `base` on.
    Raw { instruction: u64, stack: u64, frame: u64, link: u64, base: u64, bytes: Vec<u8> },
    /// Return addresses of the running goroutine, and of one that waits for it.
    Go { instruction: u64, running: Vec<u64>, waiting: Vec<u64> },
}

/// A part of a file that is mapped as code.
#[derive(Serialize, Deserialize)]
pub struct Code {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// As its process sees it.
    pub path: String,
    pub is_program: bool,
    /// Its place among the files, if it could be opened.
    pub file: Option<usize>,
}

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
