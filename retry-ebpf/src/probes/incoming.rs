//! The requests that a followed process serves: which task reads each, and when it is answered or its caller hangs up.
//!
//! They are seen at the system call, since only there is the reader known. That works alike for TCP and Unix sockets, and
//! costs a few kernel reads for each read or write, and two events for each request.

use retry_ebpf::calls::CALL_LIMIT;
use retry_ebpf::context::{CallEvent, HEAD_ROOM, transfer};
use retry_ebpf::dialogue::recognise;
use retry_ebpf::errno::EAGAIN;
use retry_ebpf::exchange::state;
use retry_ebpf::hash::{mix, spread};
use retry_ebpf::wire::kind;

use crate::call::Call;
use crate::following::{self, CONTEXT};
use crate::kernel::{Address, Slots, Typed, current_task, now, offset, opaque, read_user, setting};
use crate::segment::{Segment, UserMemory};
use crate::{accepted, clocks, goroutines, hook, objects, processes, ring};

const AF_UNIX: u16 = 1;
pub const MSG_PEEK: u64 = 2;
const RECEIVE_SHUT_DOWN: u8 = 1;

#[unsafe(no_mangle)]
static TRANSFERS: [u8; CALL_LIMIT] = [0; CALL_LIMIT];

/// By the kernel's address of an accepted socket.
static REQUESTS: Slots<Request, 16384> =
    Slots::new(Request { socket: 0, call: 0, at: 0, pid: 0, state: 0, is_http: 0 });
/// By thread or goroutine.
static READERS: Slots<Reader, 8192> = Slots::new(Reader::NONE);
/// By the id that a hook has given to a request, which stands in for the task.
static NAMED: Slots<Reader, 4096> = Slots::new(Reader::NONE);

/// The states of a request.
const ANSWERED: u16 = 0;
const AWAITED: u16 = 1;
const ABANDONED: u16 = 2;

/// A connection's latest request.
#[derive(Clone, Copy)]
#[repr(C)]
struct Request {
    socket: u64,
    call: u64,
    at: u64,
    pid: u32,
    state: u16,
    is_http: u16,
}

/// The latest request that a task has read.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Reader {
    task: u64,
    socket: u64,
    pub call: u64,
    pub at: u64,
    pub is_event_loop: u64,
}

/// Goroutines are numbered within their process.
#[inline(always)]
pub fn goroutine_key(pid: u32, goroutine: u64) -> u64 {
    mix(pid.into(), 0).wrapping_add(goroutine) | 1 << 63
}

#[inline(always)]
pub fn reader(task: u64) -> Option<&'static mut Reader> {
    Some(READERS.slot(task)).filter(|reader| reader.task == task)
}

#[inline(always)]
pub fn name_call(tid: u32, id: u64) {
    if let Some(reader) = reader(tid.into()) {
        *NAMED.slot(spread(id)) = Reader { task: id, ..*reader };
    }
}

#[inline(always)]
pub fn named_call(id: u64) -> Option<&'static mut Reader> {
    Some(NAMED.slot(spread(id))).filter(|reader| reader.task == id)
}

#[inline(always)]
pub fn transfer_of(call: &Call) -> u8 {
    setting(&TRANSFERS[opaque(call.number as usize) % CALL_LIMIT])
}

#[inline(always)]
fn place_of(socket: u64) -> &'static mut Request {
    REQUESTS.slot(mix(1, socket) >> 32)
}

#[inline(always)]
fn request_on(socket: u64) -> Option<&'static mut Request> {
    Some(place_of(socket)).filter(|request| request.socket == socket)
}

impl Reader {
    const NONE: Self = Self { task: 0, socket: 0, call: 0, at: 0, is_event_loop: 0 };

    #[inline(always)]
    fn awaited(&self) -> Option<&'static mut Request> {
        request_on(self.socket).filter(|request| request.call == self.call && request.state == AWAITED)
    }

    /// No hook tells when the peer of a Unix socket leaves, so the socket is asked.
    #[inline(always)]
    pub fn check_for_hang_up(&self, now: u64) {
        if self.awaited().is_some() && Address(self.socket).get::<u8>(offset!(sock_shutdown)) & RECEIVE_SHUT_DOWN != 0 {
            end_request(self.socket, kind::HUNG_UP.into(), now);
        }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn end_request(socket: u64, how: u32, now: u64) -> u32 {
    let state = if how == kind::HUNG_UP.into() { ABANDONED } else { ANSWERED };
    if let Some(request) = request_on(socket).filter(|request| request.state != ANSWERED && request.state != state) {
        request.state = state;
        ring::send_call(request.pid, |event| (event.kind, event.at, event.call) = (how as u8, now, request.call));
    }
    0
}

/// An accepted TCP socket has changed its state.
#[inline(always)]
pub fn changed(socket: Typed, from: u32, to: u32) {
    if (from == state::ESTABLISHED || to == state::CLOSE)
        && let socket = socket.number()
        && let Some(request) = request_on(socket)
    {
        // Its answer may have passed while the hook was detached.
        let is_known = (1..=request.at).contains(&hook::attached_since());
        if from == state::ESTABLISHED && is_known {
            end_request(socket, if to == state::FIN_WAIT1 { kind::ANSWERED } else { kind::HUNG_UP }.into(), now());
        }
        // The next socket at this address must not answer for it.
        if to == state::CLOSE {
            (request.socket, request.state) = (0, ANSWERED);
        }
    }
}

/// A thread that polls for events while it holds a request does other work meanwhile.
#[inline(always)]
pub fn polled(tid: u32) {
    if let Some(reader) = reader(tid.into()).filter(|reader| reader.is_event_loop == 0) {
        reader.is_event_loop = (reader.at >= hook::attached_since() && reader.awaited().is_some()).into();
    }
}

#[inline(always)]
pub fn on_exit(call: &Call) {
    let how = transfer_of(call);
    if how & (transfer::READS | transfer::WRITES | transfer::RESULT) == 0 || call.result == -i64::from(EAGAIN) {
        return;
    }
    if call.result > 0 {
        transferred(call, how);
    } else if how & transfer::WRITES == 0 {
        clocks::note_read(call.tid, now());
    }
}

#[inline(never)]
fn transferred(call: &Call, how: u8) {
    let now = now();
    let Some(following) = following::transfer(call.pid, now) else { return };
    let socket = objects::stream_socket(call.argument(0) as i32);
    if socket.0 == 0 {
        return;
    }
    if how & transfer::READS != 0 {
        clocks::note_read(call.tid, now);
    }
    if !is_accepted(socket) {
        return;
    }
    let (buffer, len) = bytes_of(call, how);
    if how & transfer::WRITES != 0 {
        // A status under 200 is not yet the answer.
        if read_user::<u64>(buffer) != u64::from_ne_bytes(*b"HTTP/1.1") || read_user::<u8>(buffer + 9) != b'1' {
            end_request(socket.0, kind::ANSWERED.into(), now);
        }
    } else if flags_of(call, how) & MSG_PEEK == 0 {
        let lens = (call.result as u64) << 32 | len.min(call.result as u64);
        if request_read(socket.0, buffer, lens, following.since(), now) != 0 {
            following.request_read();
        }
    }
}

#[inline(always)]
pub fn is_accepted(socket: Address) -> bool {
    if socket.get::<u16>(offset!(sock_family)) != AF_UNIX {
        return socket.get::<u32>(offset!(sock_max_ack_backlog)) != 0 || accepted::is_marked(socket.0);
    }
    // It has its listener's address, and its client has none.
    let (address, peer) = (setting(&CONTEXT.unix_address) as usize, setting(&CONTEXT.unix_peer) as usize);
    address != 0 && socket.follow(address).0 != 0 && socket.follow(peer).follow(address).0 == 0
}

/// The first buffer, and its room.
#[inline(always)]
pub fn bytes_of(call: &Call, how: u8) -> (u64, u64) {
    const VECTOR_OF_MESSAGE: u64 = 16;
    let mut at = call.argument(1);
    if how & transfer::MESSAGE != 0 {
        at = read_user(at.wrapping_add(VECTOR_OF_MESSAGE));
    }
    if how & (transfer::VECTOR | transfer::MESSAGE) == 0 {
        return (at, call.argument(2));
    }
    (read_user(at), read_user(at.wrapping_add(8)))
}

#[inline(always)]
pub fn flags_of(call: &Call, how: u8) -> u64 {
    match how & (transfer::MESSAGE | transfer::FLAGS) {
        0 => 0,
        transfer::MESSAGE => call.argument(2),
        _ => call.argument(3),
    }
}

/// Says whether the bytes start a request. The high half of `lens` is how many were read, and the low half how many of
/// those are in `buffer`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn request_read(socket: u64, buffer: u64, lens: u64, since: u64, now: u64) -> u32 {
    let bytes = Segment { source: UserMemory(buffer), offset: 0, len: lens as u32 };
    let is_http = recognise::is_http_request(&bytes.head().0);
    let task = current_task();
    let (pid, tid): (u32, u32) = (task.get(offset!(task_tgid)), task.get(offset!(task_pid)));
    // In any other protocol, a request is what a server reads after it has written.
    let is_more =
        |last: &mut Request| last.pid == pid && last.at >= since && (last.state != ANSWERED || last.is_http != 0);
    if !is_http && request_on(socket).is_some_and(is_more) {
        return 0;
    }
    let key = match goroutines::running() {
        0 => tid.into(),
        goroutine => goroutine_key(pid, goroutines::id(goroutine)),
    };
    let is_event_loop = reader(key).is_some_and(|last| {
        last.is_event_loop != 0 || (last.socket != socket && last.at >= since && last.awaited().is_some())
    });
    let call = mix(mix(1, socket), now) | 1;
    *READERS.slot(key) = Reader { task: key, socket, call, at: now, is_event_loop: is_event_loop.into() };
    // The request that makes way must not be waited for in vain.
    end_request(place_of(socket).socket, kind::DISPLACED.into(), now);
    *place_of(socket) = Request { socket, call, at: now, pid, state: AWAITED, is_http: is_http.into() };

    processes::introduce(task);
    let socket = Address(socket);
    let describe = |event: &mut CallEvent| {
        (event.kind, event.at, event.call, event.followed_since) = (kind::INCOMING, now, call, since);
        if socket.get::<u16>(offset!(sock_family)) != AF_UNIX {
            event.sequence = socket.get::<u32>(offset!(tcp_copied_seq)).wrapping_sub((lens >> 32) as u32).into();
        }
    };
    ring::send_call_with::<HEAD_ROOM>(pid, &bytes.part(0, bytes.len * u32::from(is_http)), describe);
    if socket.get::<u8>(offset!(sock_shutdown)) & RECEIVE_SHUT_DOWN != 0 {
        end_request(socket.0, kind::HUNG_UP.into(), now);
    }
    1
}
