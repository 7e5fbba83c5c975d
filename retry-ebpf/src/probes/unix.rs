//! Clients' Unix stream sockets. They have no packets and no states to hook, so they are followed at the system call, and
//! what TCP would have shown is made up from what the program learns.
//!
//! Only a process that holds such a socket pays: a table lookup for each read, write and close.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::BtfTracePointContext;
use retry_ebpf::calls::role;
use retry_ebpf::context::transfer;
use retry_ebpf::dialogue::recognise;
use retry_ebpf::errno::{ECONNRESET, EPIPE};
use retry_ebpf::exchange::{Ending, Transition, state};
use retry_ebpf::wire::{Peer, dialect, outcome};

use crate::call::Call;
use crate::kernel::{Address, Slots, Step, current_task, now, offset, read_user, repeat};
use crate::objects::{self, AF_UNIX};
use crate::segment::{Segment, UserMemory};
use crate::stream::Stream;
use crate::syscalls;
use crate::{hook, incoming, notes, overflow, plaintext, transfers, trouble, unix_names, watch};

/// Sockets with higher descriptors are not followed.
const MOST_DESCRIPTORS: u32 = 1 << 16;
/// Only so many are searched each time that the hook is attached again, since the process has to wait for that.
const SEARCHED_AGAIN: u32 = 1024;
/// The standard streams of a service are often a logger's sockets.
const STANDARD_STREAMS: u32 = 3;
/// A socket whose protocol has not shown after this many writes is left alone: it is D-Bus, X11 or a log.
const MOST_UNKNOWN_WRITES: u32 = 16;

/// What the program has learned or done.
mod news {
    pub const END_OF_FILE: u32 = 0;
    pub const RESET: u32 = 1;
    pub const SHUT_DOWN: u32 = 2;
    pub const CLOSED: u32 = 3;
}

#[repr(C)]
pub struct UnixStream {
    pub stream: Stream,
    /// The kernel's address of the socket, since a descriptor may be replaced unseen.
    socket: u64,
    /// When the hook had been attached, as this was made.
    attached_since: u64,
    /// As TCP's would be.
    state: u32,
    unknown_writes: u32,
    /// One thread has read a reply before another's write of the request had returned.
    is_answered_early: bool,
}

type Stored = [u64; size_of::<UnixStream>().div_ceil(8)];

/// By process and descriptor.
#[map]
static UNIX_STREAMS: HashMap<u64, Stored> = HashMap::with_max_entries(16384, BPF_F_NO_PREALLOC);

static NEW_STREAM: Stored = [0; _];
/// By process: no stream of its has a higher descriptor.
static HIGHEST: Slots<u32, 4096> = Slots::new(0);

#[inline(always)]
fn key_of(pid: u32, descriptor: u32) -> u64 {
    u64::from(pid) << 32 | u64::from(descriptor)
}

#[inline(always)]
pub fn find(key: u64) -> Option<&'static mut UnixStream> {
    // SAFETY: an element's memory outlives any program run that found it, and it was filled with a valid `UnixStream`.
    UNIX_STREAMS.get_ptr_mut(key).map(|stored| unsafe { &mut *stored.cast::<UnixStream>() })
}

/// Whether `unix_call` has anything to do for a call.
#[inline(always)]
pub fn concerns(call: &Call) -> bool {
    let watch = watch::of(call.pid);
    let moves =
        incoming::transfer_of(call) & (transfer::READS | transfer::WRITES | transfer::CLOSES | transfer::SHUTS_DOWN);
    watch.searched != hook::attached_since()
        || is_unix_connect(call)
        || (watch.has_unix_streams() && moves != 0 && find(key_of(call.pid, call.argument(0) as u32)).is_some())
}

#[inline(always)]
fn is_unix_connect(call: &Call) -> bool {
    call.class.role == role::CONNECT && call.result == 0 && read_user::<u16>(call.argument(1)) == AF_UNIX
}

#[btf_tracepoint(function = "sys_exit")]
pub fn unix_call(context: BtfTracePointContext) -> i32 {
    let Some(call) = Call::current() else { return 0 };
    let (watch, is_observed) = (watch::of(call.pid), syscalls::is_observed());
    let attached_since = hook::attached_since();
    if watch.searched != attached_since {
        let is_first = core::mem::replace(&mut watch.searched, attached_since) == 0;
        let most = if is_first { MOST_DESCRIPTORS } else { SEARCHED_AGAIN.max(*HIGHEST.slot(call.pid.into()) + 1) };
        let room: u32 = current_task()
            .address()
            .follow(offset!(task_files))
            .follow(offset!(files_fdt))
            .get(offset!(fdtable_max_fds));
        repeat(room.min(most) * u32::from(is_observed), &mut Search(call.pid));
    }
    if !is_observed {
        return 0;
    }
    let key = key_of(call.pid, call.argument(0) as u32);
    if is_unix_connect(&call) {
        connected(key);
    } else if let Some(unix) = find(key)
        && let Some(program) = unix.take(&call, key)
    {
        transfers::hand_over(&context, program);
    }
    notes::use_up(&call);
    0
}

#[inline(always)]
fn connected(key: u64) {
    let (Some(found), mut peer, now) = (objects::identify(), Peer::ZERO, now()) else { return };
    unix_names::tell(found, &mut peer, now);
    let socket = objects::stream_socket(key as i32);
    end_unix_stream(key, news::CLOSED);
    // Of a datagram socket, all that matters is that its connect ends a run of failures.
    if (socket.0 != 0 || trouble::in_trouble(trouble::hash_of(&peer), now))
        && let Some(unix) = create(key, socket, &peer)
    {
        unix.stream.connection.connect(now);
        unix.stream.connection.exchange.rest(now);
        if socket.0 == 0 {
            end_unix_stream(key, news::CLOSED);
        }
    }
}

#[inline(always)]
fn create(key: u64, socket: Address, peer: &Peer) -> Option<&'static mut UnixStream> {
    if key as u32 >= MOST_DESCRIPTORS || UNIX_STREAMS.insert(key, &NEW_STREAM, BPF_NOEXIST.into()).is_err() {
        overflow::count_lost(1);
        return None;
    }
    let highest = HIGHEST.slot(key >> 32);
    *highest = (*highest).max(key as u32);
    watch::of((key >> 32) as u32).add_unix_streams(1);
    let unix = find(key)?;
    unix.stream.open(*peer);
    (unix.socket, unix.state, unix.attached_since) = (socket.0, state::ESTABLISHED, hook::attached_since());
    Some(unix)
}

impl UnixStream {
    /// Takes a call on this descriptor, and says which program is to read its bytes.
    #[inline(always)]
    fn take(&mut self, call: &Call, key: u64) -> Option<u32> {
        const SHUT_RD: u32 = 0;
        let (how, is_broken) = (incoming::transfer_of(call), call.result == -i64::from(EPIPE));
        let (reads, writes) = (how & transfer::READS != 0, how & transfer::WRITES != 0);
        let (buffer, room) = incoming::bytes_of(call, how);
        let is_gone =
            how & transfer::CLOSES != 0 || self.is_stale() || objects::stream_socket(key as i32).0 != self.socket;
        let news = match call.result {
            _ if is_gone || self.is_done() => news::CLOSED,
            0 if how & transfer::SHUTS_DOWN != 0 && call.argument(1) as u32 != SHUT_RD => news::SHUT_DOWN,
            0 if reads && room > 0 => news::END_OF_FILE,
            result if result == -i64::from(ECONNRESET) => news::RESET,
            result => {
                // A request that could not be written was an attempt all the same.
                let len = if is_broken { room } else { result.max(0) as u64 };
                let first = Segment { source: UserMemory(buffer), offset: 0, len: len.min(room) as u32 };
                if is_broken {
                    self.state = state::CLOSE_WAIT;
                }
                let is_peek = reads && incoming::flags_of(call, how) & incoming::MSG_PEEK != 0;
                let is_wanted = len > 0
                    && !is_peek
                    && if writes { self.is_request(&first) } else { reads && self.is_reply(&first) };
                return is_wanted.then(|| transfers::of_unix(key, call, how, len as u32));
            }
        };
        end_unix_stream(key, news);
        None
    }

    /// Whether the hook has been detached since it was made, so that any of its bytes may have passed unseen.
    #[inline(always)]
    fn is_stale(&self) -> bool {
        self.attached_since != hook::attached_since()
    }

    #[inline(always)]
    fn is_done(&self) -> bool {
        self.stream.dialogue.dialect == dialect::OVER || self.unknown_writes > MOST_UNKNOWN_WRITES
    }

    #[inline(always)]
    fn is_known(&self) -> bool {
        self.stream.connection.exchange.http || self.stream.dialogue.dialect != dialect::NONE
    }

    /// A socket that was there first is taken up only once it shows a known protocol.
    #[inline(always)]
    fn is_request(&mut self, first: &Segment<UserMemory>) -> bool {
        if self.is_known() {
            return true;
        }
        self.unknown_writes += 1;
        let head = first.head();
        if self.stream.connection.flow.pid != 0 || recognise::is_http_request(&head.0) {
            return true;
        }
        recognise::from_client(&mut self.stream.dialogue, &head.0, first.len, false, true);
        self.is_known()
    }

    #[inline(always)]
    fn is_reply(&mut self, first: &Segment<UserMemory>) -> bool {
        let stream = &self.stream;
        if stream.dialogue.dialect == dialect::NONE && !stream.connection.exchange.is_awaiting() {
            self.is_answered_early |= recognise::http_status(&first.head().0) != 0;
        }
        !self.is_answered_early && stream.connection.flow.pid != 0 && stream.is_listening()
    }

    /// A request whose reply has passed unseen must not be left to time out.
    #[inline(always)]
    pub fn after_request(&mut self) {
        if self.is_known() {
            hook::note_unix_use(now());
            self.stream.connection.look_for_container();
        }
        if core::mem::take(&mut self.is_answered_early) {
            self.stream.connection.exchange.hear(now());
        }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn end_unix_stream(key: u64, news: u32) -> u32 {
    forget_if_stale(key);
    let Some(unix) = find(key) else { return 0 };
    let (from, is_known, now) = (unix.state, unix.is_known(), now());
    let to = match (news, from) {
        (news::RESET, _) | (news::END_OF_FILE | news::CLOSED, state::FIN_WAIT2) => state::CLOSE,
        (news::END_OF_FILE, _) | (_, state::CLOSE_WAIT) => state::LAST_ACK,
        _ => state::FIN_WAIT1,
    };
    let (error, abandoned) = (ECONNRESET * u16::from(news == news::RESET), news == news::CLOSED);
    let change = Transition { now, from, to, error, soft_error: 0, bound: true, abandoned, read_to_end: true };
    let (stream, change) = match plaintext::of(&unix.stream) {
        Some(plaintext) => {
            let Stream { dialogue, connection, .. } = &mut unix.stream;
            (plaintext, dialogue.records.for_plaintext(&change, &connection.exchange, false).unwrap_or(change))
        }
        None => (&mut unix.stream, change),
    };
    if let Some(ending) = stream.changed(&change) {
        // Most that is said on a Unix socket in an unknown protocol expects no answer.
        let is_unknown = !is_known && ending.outcome == outcome::TIMEOUT;
        let outcome = if is_unknown { outcome::UNKNOWN } else { ending.outcome };
        stream.connection.conclude(Ending { outcome, ..ending }, &Segment::EMPTY);
    }
    if news == news::SHUT_DOWN {
        unix.state = state::FIN_WAIT2;
    } else {
        forget(key);
    }
    0
}

#[inline(always)]
fn forget(key: u64) {
    if UNIX_STREAMS.remove(key).is_ok() {
        watch::of((key >> 32) as u32).add_unix_streams(-1);
    }
}

#[inline(always)]
fn forget_if_stale(key: u64) {
    if watch::of((key >> 32) as u32).has_unix_streams() && find(key).is_some_and(|unix| unix.is_stale()) {
        forget(key);
    }
}

/// A child holds its parent's sockets.
#[inline(always)]
pub fn forked(parent: u32, child: u32) {
    if watch::of(parent).has_unix_streams() {
        watch::of(child).searched = 0;
    }
}

/// An exit closes descriptors with no system call.
#[inline(always)]
pub fn exited(pid: u32) {
    repeat((*HIGHEST.slot(pid.into())).min(MOST_DESCRIPTORS) + 1, &mut Closing(pid));
}

struct Closing(u32);

impl Step for Closing {
    #[inline(always)]
    fn step(&mut self, descriptor: usize) -> bool {
        let has_streams = watch::of(self.0).has_unix_streams();
        if has_streams {
            end_unix_stream(key_of(self.0, descriptor as u32), news::CLOSED);
        }
        has_streams
    }
}

/// Looks for the sockets that a process had before it was first seen.
struct Search(u32);

impl Step for Search {
    #[inline(always)]
    fn step(&mut self, descriptor: usize) -> bool {
        adopt_unix_stream(key_of(self.0, descriptor as u32));
        true
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn adopt_unix_stream(key: u64) -> u32 {
    forget_if_stale(key);
    let (socket, mut peer) = (objects::stream_socket(key as i32), Peer::ZERO);
    if key as u32 >= STANDARD_STREAMS
        && socket.0 != 0
        && socket.get::<u16>(offset!(sock_family)) == AF_UNIX
        && !incoming::is_accepted(socket)
        && find(key).is_none()
        && unix_names::tell_of_peer(socket, &mut peer)
        && let Some(unix) = create(key, socket, &peer)
    {
        unix.stream.connection.exchange.adopt();
    }
    0
}
