//! What is kept of an idle socket once there are many. A stream takes 4 KiB, mostly for a request that such a socket does
//! not have, so it gives way to the few members that outlast an attempt. The socket's next bytes bring it back.

use core::mem::offset_of;

use aya_ebpf::btf_maps::SkStorage;
use aya_ebpf::macros::btf_map;
use retry_ebpf::context::CallerEvent;
use retry_ebpf::dialogue::Dialogue;
use retry_ebpf::exchange::Exchange;
use retry_ebpf::heads::Kind;
use retry_ebpf::wire::{Descriptors, FlowKey, Pauses, dialect};
use retry_ebpf::{MILLISECOND, add_shared};

use crate::census::{self, Turns};
use crate::handshakes::Handshake;
use crate::kernel::{Slots, Typed, now, socket_storage};
use crate::stream::Stream;
use crate::unframed::Brief;

/// Up to so many sockets keep their streams, whatever they do.
const MOST_STREAMS: i64 = 2048;
/// So does one that has been used again within this time, so many times in a row.
const BUSY: (u64, u8) = (100 * MILLISECOND, 32);

/// All of a dialogue that follows its cursors, which hold nothing between messages but their counts of pieces.
type DialogueTail = [u64; (size_of::<Dialogue>() - offset_of!(Dialogue, records)) / 8];

macro_rules! parked {
    ($($name:ident: $kind:ty = $($member:ident).+,)*) => {
        #[repr(C)]
        struct Parked {
            at: u64,
            dialogue: DialogueTail,
            sequences: [u16; 2],
            $($name: $kind,)*
        }

        impl Parked {
            #[inline(never)]
            fn save(&mut self, stream: &mut Stream) {
                (self.at, self.dialogue) = (now(), *tail_of(&mut stream.dialogue));
                self.sequences = [stream.dialogue.cursors[0].sequence, stream.dialogue.cursors[1].sequence];
                $(self.$name = stream.$($member).+;)*
            }

            #[inline(never)]
            fn restore(&self, stream: &mut Stream) {
                *tail_of(&mut stream.dialogue) = self.dialogue;
                [stream.dialogue.cursors[0].sequence, stream.dialogue.cursors[1].sequence] = self.sequences;
                $(stream.$($member).+ = self.$name;)*
                stream.quick_returns = (stream.quick_returns + 1) * u8::from(now() - self.at < BUSY.0);
                // The transcript of an unknown protocol has gone with the request.
                if self.request_bytes > 0 {
                    stream.connection.brief.end();
                }
            }
        }
    };
}

parked! {
    tid: u32 = connection.tid,
    id: u64 = connection.id,
    exchange: Exchange = connection.exchange,
    born: u64 = connection.born,
    opened_at: u64 = connection.opened_at,
    pauses: Pauses = connection.pauses,
    caller: CallerEvent = connection.caller,
    site: u64 = connection.site,
    plaintext: u64 = plaintext,
    passed: [Option<u32>; 2] = passed,
    descriptors: Descriptors = connection.descriptors,
    flow: FlowKey = connection.flow,
    request_bytes: u32 = connection.request_bytes,
    handshake: Handshake = handshake,
    turns: Turns = turns,
    brief: Brief = connection.brief,
    follows_failure: bool = connection.follows_failure,
    unread: u8 = connection.unread,
    cleartext_dialect: u8 = cleartext_dialect,
    is_socket: bool = is_socket,
    quick_returns: u8 = quick_returns,
}

// With the kernel's own header, this much fits into 512 bytes.
const _: () = assert!(size_of::<Parked>() <= 440);

#[btf_map]
static PARKED: SkStorage<[u64; size_of::<Parked>() / 8]> = SkStorage::new();
/// The sockets that have streams and are not closed, and whether any has been parked.
static COUNTS: Slots<[u64; 2], 1> = Slots::new([0; 2]);

#[inline(always)]
fn tail_of(dialogue: &mut Dialogue) -> &mut DialogueTail {
    // SAFETY: the words end with the dialogue, are aligned, and are only ever given those of another dialogue.
    unsafe { &mut *core::ptr::from_mut(dialogue).byte_add(offset_of!(Dialogue, records)).cast() }
}

impl Stream {
    #[inline(always)]
    pub fn set_resident(&mut self, is_resident: bool) {
        if core::mem::replace(&mut self.is_resident, is_resident) != is_resident {
            add_shared(&mut COUNTS.slot(0)[0], if is_resident { 1 } else { u64::MAX });
        }
    }

    /// Whether nothing that is to come needs the copy of a request, or a place within a message.
    #[inline(never)]
    fn is_at_rest(&self) -> bool {
        let (exchange, dialogue) = (&self.connection.exchange, &self.dialogue);
        match dialogue.dialect {
            dialect::OVER => true,
            dialect::NONE => {
                let is_plain = self.handshake.heads.kind == Kind::Plain && !self.handshake.is_websocket;
                is_plain & (!exchange.is_awaiting() | (exchange.is_between_requests() & !exchange.http))
            }
            dialect::TLS => dialogue.is_between_messages() & (!exchange.is_awaiting() | dialogue.records.is_in_doubt()),
            _ => dialogue.is_between_messages() & (dialogue.is_always_tapped() | dialogue.is_between_turns()),
        }
    }

    /// Says whether it has been parked. No other hook may be at work on the socket.
    #[inline(always)]
    pub fn park(&mut self, socket: Typed) -> bool {
        let [streams, has_parked] = COUNTS.slot(0);
        if *streams as i64 <= MOST_STREAMS || self.quick_returns >= BUSY.1 || census::is_on() || !self.is_at_rest() {
            return false;
        }
        // SAFETY: zeros are a valid `Parked`, which has the size of the map's values.
        let Some(parked) = (unsafe { socket_storage::<Parked, _>(&PARKED, socket, true) }) else { return false };
        *has_parked = 1;
        parked.save(self);
        self.set_resident(false);
        true
    }
}

/// Fills in the stream that `create` gives, if the socket is parked.
#[inline(always)]
pub fn restore(socket: Typed, create: impl FnOnce() -> Option<&'static mut Stream>) -> Option<&'static mut Stream> {
    if COUNTS.slot(0)[1] == 0 {
        return None;
    }
    // SAFETY: as in `park`.
    let parked = unsafe { socket_storage::<Parked, _>(&PARKED, socket, false) }?;
    let stream = create()?;
    parked.restore(stream);
    Some(stream)
}
