//! `cgroup_skb`: who speaks last on a client socket, and the first bytes of HTTP/1 requests and replies.
//!
//! These hooks run only for sockets of the observed cgroup, whichever way the program sends and receives. A server's
//! packets leave after one member is read. A client's request costs a copy, and its reply a counter.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use retry_ebpf::exchange::Sent;
use retry_ebpf::hash::BodyHash;
use retry_ebpf::wire::LONG_RANGE;

use crate::connection::{self, Connection, LATER_SEGMENT, Reply};
use crate::kernel::{Step, Typed, current_task, now, offset, opaque, repeat};

/// Any other verdict would drop the packet.
const PASS: i32 = 1;
/// How much of a retried request is hashed. Its length tells longer ones apart.
const HASH_LIMIT: u32 = 32 * 1024;
const HASH_CHUNK: usize = 16;

#[cgroup_skb]
pub fn packet_out(context: SkBuffContext) -> i32 {
    on_sent(&context);
    PASS
}

#[cgroup_skb]
pub fn packet_in(context: SkBuffContext) -> i32 {
    on_received(&context);
    PASS
}

/// A TCP segment with a payload.
struct Segment {
    packet: *const c_void,
    offset: u32,
    len: u32,
    sequence: u32,
}

#[inline(always)]
fn on_sent(context: &SkBuffContext) -> Option<()> {
    let socket = client_socket(context)?;
    let mut segment = Segment::of(context)?;
    // Only the caller holds a socket's lock. Without it, this is a timer or an interrupt on some other task.
    let in_caller = socket.get::<u32>(offset!(sock_lock_owned)) != 0;
    let connection = match connection::find(socket) {
        Some(connection) => connection,
        None if in_caller => {
            let connection = connection::create(socket)?;
            connection.exchange.adopt();
            connection
        }
        None => return None,
    };
    segment.skip_retransmitted(connection)?;

    let now = now();
    let starts_http = connection.exchange.may_start_http() && segment.starts_request();
    let sent = connection.exchange.sent(now, starts_http);
    if sent == Sent::NewAttempt && in_caller {
        connection.assign(current_task(), now);
    }
    if starts_http {
        connection.copied = load(segment.packet, segment.offset, &mut connection.request, segment.len as usize) as u32;
        connection.request_bytes = 0;
        connection.body = BodyHash::ZERO;
        connection.hashing_body = connection.may_have_body() && connection.may_be_a_retry(now);
    } else if sent == Sent::MoreOfRequest && connection.exchange.http {
        segment.append_to(connection);
    } else {
        return None;
    }
    if connection.hashing_body {
        segment.hash_into(connection);
    }
    connection.request_bytes = connection.request_bytes.saturating_add(segment.len);
    Some(())
}

#[inline(always)]
fn on_received(context: &SkBuffContext) -> Option<()> {
    let socket = client_socket(context)?;
    let connection = connection::find(socket).filter(|connection| connection.exchange.is_open())?;
    let segment = Segment::of(context)?;
    let already_had = socket.get::<u32>(offset!(tcp_rcv_nxt)).wrapping_sub(segment.sequence) as i32;
    let status = if connection.exchange.http { segment.status() } else { 0 };
    // An old segment sent again answers nothing, and one that has overtaken the status line must wait for it.
    if already_had > 0 || (already_had < 0 && status == 0 && connection.exchange.http) {
        return None;
    }
    let ending = connection.exchange.received(now(), status)?;
    connection.conclude(ending, &Reply { packet: segment.packet, offset: segment.offset, len: segment.len });
    Some(())
}

#[inline(always)]
fn client_socket(context: &SkBuffContext) -> Option<Typed> {
    // SAFETY: the context is valid, and the helper is given a socket that is not null.
    let socket = unsafe {
        let socket = (*context.skb.skb).__bindgen_anon_2.sk;
        if socket.is_null() {
            return None;
        }
        helper::bpf_skc_to_tcp_sock(socket.cast())
    };
    let socket = Typed(socket.cast_const().cast());
    // An accepted socket inherits its listener's backlog.
    (!socket.0.is_null() && socket.get::<u32>(offset!(sock_max_ack_backlog)) == 0).then_some(socket)
}

/// Copies up to `len` bytes of a packet, which is rarely linear, and says how many it copied.
#[inline(always)]
pub fn load<const ROOM: usize>(packet: *const c_void, offset: u32, into: &mut [u8; ROOM], len: usize) -> usize {
    // In this form every verifier can see that the length is not zero.
    let last = opaque(len.min(ROOM).wrapping_sub(1));
    if last >= ROOM {
        return 0;
    }
    // SAFETY: the length is within the buffer, and the helper checks it against the packet.
    let failed = unsafe { helper::bpf_skb_load_bytes(packet, offset, into.as_mut_ptr().cast(), last as u32 + 1) } != 0;
    if failed { 0 } else { last + 1 }
}

/// Zeros if the packet is too short.
#[inline(always)]
fn peek<const LEN: usize>(packet: *const c_void, offset: u32) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    // SAFETY: the length is the buffer's, and the helper checks it against the packet.
    unsafe { helper::bpf_skb_load_bytes(packet, offset, bytes.as_mut_ptr().cast(), LEN as u32) };
    bytes
}

impl Segment {
    #[inline(always)]
    fn of(context: &SkBuffContext) -> Option<Self> {
        const TCP: u8 = 6;
        const SYN: u8 = 2;
        let packet = context.skb.skb.cast_const().cast();
        let ip = peek::<8>(packet, 0);
        let tcp_offset = match ip[0] >> 4 {
            4 => u32::from(ip[0] & 0xf) * 4,
            6 if ip[6] == TCP => 40,
            _ => return None,
        };
        let tcp = peek::<16>(packet, tcp_offset);
        let offset = tcp_offset + u32::from(tcp[12] >> 4) * 4;
        // With TCP Fast Open, data rides on the SYN, which has a sequence number of its own.
        let sequence = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]).wrapping_add((tcp[13] & SYN != 0).into());
        let len = context.len().checked_sub(offset).filter(|&len| len > 0)?;
        Some(Self { packet, offset, len, sequence })
    }

    /// Drops the bytes that were sent before. None if that is all of them.
    #[inline(always)]
    fn skip_retransmitted(&mut self, connection: &mut Connection) -> Option<()> {
        let repeated = connection.sent_up_to.wrapping_sub(self.sequence) as i32;
        let end = self.sequence.wrapping_add(self.len);
        if connection.has_sent && repeated > 0 {
            self.len = self.len.checked_sub(repeated as u32).filter(|&len| len > 0)?;
            self.offset += repeated as u32;
        }
        (connection.has_sent, connection.sent_up_to) = (true, end);
        Some(())
    }

    /// A method, a space and the start of a target. Inline commands of other protocols have no slash there.
    #[inline(always)]
    fn starts_request(&self) -> bool {
        let start = u64::from_be_bytes(peek(self.packet, self.offset));
        let is = |prefix: &[u8; 8], len: u32| start >> (64 - 8 * len) == u64::from_be_bytes(*prefix) >> (64 - 8 * len);
        is(b"GET /...", 5)
            || is(b"POST /..", 6)
            || is(b"PUT /...", 5)
            || is(b"HEAD /..", 6)
            || is(b"PATCH /.", 7)
            || is(b"DELETE /", 8)
            || is(b"OPTIONS ", 8)
            // The forms that a proxy is sent.
            || is(b"CONNECT ", 8) && peek::<1>(self.packet, self.offset + 8) != *b"{"
            || is(b"GET http", 8)
            || is(b"POST htt", 8)
            || is(b"PUT http", 8)
            || is(b"HEAD htt", 8)
            || is(b"PATCH ht", 8)
            || is(b"DELETE h", 8)
    }

    /// The status in `HTTP/1.x NNN`, or zero.
    #[inline(always)]
    fn status(&self) -> u16 {
        match peek::<12>(self.packet, self.offset) {
            [b'H', b'T', b'T', b'P', b'/', b'1', b'.', _, b' ', a @ b'1'..=b'5', b @ b'0'..=b'9', c @ b'0'..=b'9'] => {
                u16::from(a - b'0') * 100 + u16::from(b - b'0') * 10 + u16::from(c - b'0')
            }
            _ => 0,
        }
    }

    #[inline(always)]
    fn append_to(&self, connection: &mut Connection) {
        let copied = opaque(connection.copied as usize);
        // The verifier bounds an offset and a length each by itself, so the two share the buffer's room.
        if copied > LONG_RANGE - LATER_SEGMENT || connection.copied != connection.request_bytes {
            return;
        }
        if let Some(room) = connection.request[copied..].first_chunk_mut::<LATER_SEGMENT>() {
            connection.copied += load(self.packet, self.offset, room, self.len as usize) as u32;
        }
    }

    #[inline(always)]
    fn hash_into(&self, connection: &mut Connection) {
        let len = self.len.min(HASH_LIMIT.saturating_sub(connection.request_bytes));
        let mut hashing = Hashing { packet: self.packet, hash: &mut connection.body, offset: self.offset, len };
        repeat(len.div_ceil(HASH_CHUNK as u32), &mut hashing);
    }
}

struct Hashing<'a> {
    packet: *const c_void,
    hash: &'a mut BodyHash,
    offset: u32,
    len: u32,
}

impl Step for Hashing<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let (mut chunk, done) = ([0; HASH_CHUNK], (round * HASH_CHUNK) as u32);
        let len = load(self.packet, self.offset + done, &mut chunk, self.len.saturating_sub(done) as usize);
        for (place, byte) in chunk.into_iter().enumerate() {
            // A loop that ends at `len` is one whose bound old verifiers lose.
            if place < opaque(len) {
                self.hash.push(byte);
            }
        }
        len > 0
    }
}
