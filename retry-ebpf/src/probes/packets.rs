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
use crate::segment::{Bytes, Packet, Segment};
use crate::{accepted, census, datagrams, stream};

/// Any other verdict would drop the packet.
const PASS: i32 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const UDP_HEADER: u32 = 8;

#[cgroup_skb]
pub fn packet_out(context: SkBuffContext) -> i32 {
    match kind_of_socket(&context) {
        Socket::Client(socket) => {
            if census::is_on() {
                // SAFETY: the context is valid.
                crate::diversions::list(socket, unsafe { (*context.skb.skb).__bindgen_anon_2.sk });
            }
            on_sent(&context, socket);
        }
        Socket::Other => _ = datagram(&context).map(|datagram| datagrams::sent(&datagram)),
        Socket::Ignored => {}
    }
    PASS
}

#[cgroup_skb]
pub fn packet_in(context: SkBuffContext) -> i32 {
    match kind_of_socket(&context) {
        Socket::Client(socket) => _ = on_received(&context, socket),
        Socket::Other => _ = datagram(&context).map(|datagram| datagrams::received(&datagram)),
        Socket::Ignored => {}
    }
    PASS
}

#[inline(always)]
fn on_sent(context: &SkBuffContext, socket: Typed) -> Option<()> {
    let (mut segment, sequence) = tcp_payload(context)?;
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
fn on_received(context: &SkBuffContext, socket: Typed) -> Option<()> {
    let stream = stream::find(socket)?;
    let is_unframed = stream.dialogue.dialect == dialect::NONE;
    if !stream.is_listening() {
        stream.passed[1] = None;
        return None;
    }
    let (mut segment, sequence) = tcp_payload(context)?;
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

enum Socket {
    Client(Typed),
    /// It is not TCP.
    Other,
    Ignored,
}

#[inline(always)]
fn kind_of_socket(context: &SkBuffContext) -> Socket {
    // SAFETY: the context is valid, and the helper is given a socket that is not null.
    let socket = unsafe {
        let socket = (*context.skb.skb).__bindgen_anon_2.sk;
        if socket.is_null() {
            return Socket::Ignored;
        }
        helper::bpf_skc_to_tcp_sock(socket.cast())
    };
    let socket = Typed(socket.cast_const().cast());
    if socket.0.is_null() {
        Socket::Other
    } else if stream::is_client(socket) {
        Socket::Client(socket)
    } else {
        Socket::Ignored
    }
}

/// Zeros if the packet is too short.
#[inline(always)]
fn peek<const LEN: usize>(packet: Packet, offset: u32) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    // SAFETY: the length is the buffer's.
    unsafe { packet.copy(offset, bytes.as_mut_ptr(), LEN as u32) };
    bytes
}

/// The packet, and where the header of this protocol starts in it.
#[inline(always)]
fn transport(context: &SkBuffContext, protocol: u8) -> Option<(Packet, u32)> {
    let packet = Packet(context.skb.skb.cast_const().cast());
    let ip = peek::<10>(packet, 0);
    match ip[0] >> 4 {
        4 if ip[9] == protocol => Some((packet, u32::from(ip[0] & 0xf) * 4)),
        6 if ip[6] == protocol => Some((packet, 40)),
        _ => None,
    }
}

#[inline(always)]
fn payload(context: &SkBuffContext, source: Packet, offset: u32) -> Option<Segment<Packet>> {
    Some(Segment { source, offset, len: context.len().checked_sub(offset).filter(|&len| len > 0)? })
}

#[inline(always)]
fn datagram(context: &SkBuffContext) -> Option<Segment<Packet>> {
    let (packet, offset) = transport(context, UDP)?;
    payload(context, packet, offset + UDP_HEADER)
}

/// With its sequence number.
#[inline(always)]
fn tcp_payload(context: &SkBuffContext) -> Option<(Segment<Packet>, u32)> {
    const SYN: u8 = 2;
    let (packet, offset) = transport(context, TCP)?;
    let tcp = peek::<16>(packet, offset);
    // With TCP Fast Open, data rides on the SYN, which has a sequence number of its own.
    let sequence = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]).wrapping_add((tcp[13] & SYN != 0).into());
    Some((payload(context, packet, offset + u32::from(tcp[12] >> 4) * 4)?, sequence))
}
