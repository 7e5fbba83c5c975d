//! `cgroup_skb`: the bytes of each client socket, in order and once each, and DNS datagrams.
//!
//! These hooks run only for sockets of the observed cgroup, whichever way the program sends and receives. A server's
//! packets leave after one member is read. A client's request costs a copy, and its reply a counter.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use retry_ebpf::dialogue::Side;
use retry_ebpf::wire::dialect;

use crate::kernel::{Typed, offset};
use crate::segment::{Packet, Segment};
use crate::stream::{self, Stream};
use crate::{accepted, census, datagrams};

/// Any other verdict would drop the packet.
const PASS: i32 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const UDP_HEADER: u32 = 8;

#[cgroup_skb]
pub fn packet_out(context: SkBuffContext) -> i32 {
    match payload(&context) {
        Payload::Datagram(datagram) => datagrams::sent(&datagram),
        Payload::Tcp(segment, sequence) if segment.len > 0 || census::is_on() => {
            _ = client_socket(&context).and_then(|socket| on_sent(&context, socket, segment, sequence))
        }
        _ => {}
    }
    PASS
}

#[cgroup_skb]
pub fn packet_in(context: SkBuffContext) -> i32 {
    match payload(&context) {
        Payload::Datagram(datagram) => datagrams::received(&datagram),
        Payload::Tcp(segment, sequence) if segment.len > 0 => {
            if let Some(socket) = client_socket(&context)
                && let Some(stream) = stream::find(socket)
            {
                on_received(stream, socket, segment, sequence);
                // A thread that holds the socket may be sending.
                if socket.get::<u32>(offset!(sock_lock_owned)) == 0 {
                    stream::rest(stream, socket);
                }
            }
        }
        _ => {}
    }
    PASS
}

#[inline(always)]
fn on_sent(context: &SkBuffContext, socket: Typed, mut segment: Segment<Packet>, sequence: u32) -> Option<()> {
    if census::is_on() {
        // SAFETY: the context is valid.
        crate::diversions::list(socket, unsafe { (*context.skb.skb).__bindgen_anon_2.sk });
    }
    if segment.len == 0 {
        return None;
    }
    // Only the caller holds a socket's lock. Without it, this is a timer or an interrupt on some other task.
    let in_caller = socket.get::<u32>(offset!(sock_lock_owned)) != 0;
    let stream = match stream::find(socket) {
        Some(stream) => stream,
        None if in_caller && !accepted::is_marked(socket.number()) => {
            let stream = stream::create(socket)?;
            stream.connection.exchange.adopt();
            stream
        }
        None => return None,
    };
    let expected = stream.passed[0].unwrap_or(sequence);
    skip_repeated(&mut segment, sequence, expected, &mut stream.passed[0])?;
    if stream.dialogue.records.is_in_doubt() {
        stream.dialogue.records.has_unread = stream.passed[1] != Some(socket.get(offset!(tcp_copied_seq)));
    }
    let len = segment.len;
    stream.sent(&mut segment, in_caller);
    if stream.connection.exchange.http && stream.connection.request_bytes == len {
        stream.connection.caller.sequence = sequence;
    }
    if census::is_on() {
        census::sent(stream, len, socket.get(offset!(tcp_rcv_nxt)));
    }
    Some(())
}

#[inline(always)]
fn on_received(stream: &mut Stream, socket: Typed, mut segment: Segment<Packet>, sequence: u32) -> Option<()> {
    let is_unframed = stream.dialogue.dialect == dialect::NONE;
    if !stream.is_listening() {
        stream.passed[1] = None;
        return None;
    }
    // The socket's own count lags while segments wait in its backlog.
    let taken: u32 = socket.get(offset!(tcp_rcv_nxt));
    let expected = stream.passed[1].filter(|passed| passed.wrapping_sub(taken) as i32 > 0).unwrap_or(taken);
    let missed = sequence.wrapping_sub(stream.passed[1].unwrap_or(taken)) as i32;
    if is_unframed {
        // One that has overtaken a status line must wait for it.
        if sequence.wrapping_sub(expected) as i32 > 0 && stream.connection.exchange.http {
            return None;
        }
    } else if missed > 0 && !stream.dialogue.cursors[Side::Peer as usize].skip(missed as u32) {
        stream.lose_track();
    }
    skip_repeated(&mut segment, sequence, expected, &mut stream.passed[1])?;
    stream.received(&mut segment);
    Some(())
}

/// Drops the bytes that have passed before. None if that is all of them.
#[inline(always)]
fn skip_repeated(segment: &mut Segment<Packet>, sequence: u32, expected: u32, passed: &mut Option<u32>) -> Option<()> {
    let (repeated, end) = ((expected.wrapping_sub(sequence) as i32).max(0) as u32, sequence.wrapping_add(segment.len));
    *segment = segment.part(repeated, segment.len.checked_sub(repeated).filter(|&len| len > 0)?);
    *passed = Some(end);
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
    Some(Typed(socket.cast_const().cast())).filter(|&socket| !socket.0.is_null() && stream::is_client(socket))
}

enum Payload {
    /// With its sequence number.
    Tcp(Segment<Packet>, u32),
    Datagram(Segment<Packet>),
    Other,
}

/// Headers, unlike what follows them, lie in one piece by the time of these hooks, so they are read in place.
#[inline(always)]
fn header<const LEN: usize>(context: &SkBuffContext, offset: u32) -> Option<&[u8; LEN]> {
    // SAFETY: the context is valid, and the bytes are read only if they lie before the end of the packet's first piece.
    unsafe {
        let start = core::ptr::read_volatile(&raw const (*context.skb.skb).data) as usize + offset as usize;
        let end = core::ptr::read_volatile(&raw const (*context.skb.skb).data_end) as usize;
        (start + LEN <= end).then(|| &*(start as *const [u8; LEN]))
    }
}

#[inline(always)]
fn payload(context: &SkBuffContext) -> Payload {
    const SYN: u8 = 2;
    let (protocol, offset) = match header::<10>(context, 0) {
        Some(ip) if ip[0] >> 4 == 4 => (ip[9], u32::from(ip[0] & 0xf) * 4),
        Some(ip) if ip[0] >> 4 == 6 => (ip[6], 40),
        _ => return Payload::Other,
    };
    let source = Packet(context.skb.skb.cast_const().cast());
    let from = |offset| Segment { source, offset, len: context.len().saturating_sub(offset) };
    if protocol == TCP
        && let Some(tcp) = header::<16>(context, offset)
    {
        // With TCP Fast Open, data rides on the SYN, which has a sequence number of its own.
        let sequence = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]).wrapping_add((tcp[13] & SYN != 0).into());
        return Payload::Tcp(from(offset + u32::from(tcp[12] >> 4) * 4), sequence);
    }
    let datagram = from(offset + UDP_HEADER);
    if protocol == UDP && datagram.len > 0 { Payload::Datagram(datagram) } else { Payload::Other }
}
