//! For `inject`: an event for each connect and for each turn that a client takes, healthy or not, so that runs of one
//! command can be compared.

use retry_ebpf::wire::{AttemptEvent, SHORT_RANGE, kind, object};

use crate::callers::NOBODY;
use crate::kernel::{VIEWPOINT, current_task, now, offset, setting};
use crate::ring;
use crate::segment::Segment;
use crate::stream::Stream;

/// Later turns of a connection are not told.
const MOST_TURNS: u32 = 4096;

/// Where a connection stands. A turn begins with an HTTP request, or else when the client sends after its peer has.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Turns {
    pub taken: u32,
    /// The sequence number of the peer's next byte, as the last one began.
    heard_to: u32,
}

#[inline(always)]
pub fn is_on() -> bool {
    setting(&VIEWPOINT.takes_census) != 0
}

#[inline(never)]
pub fn sent(stream: &mut Stream, len: u32, heard_to: u32) {
    let (connection, turns) = (&stream.connection, &mut stream.turns);
    let begins = if connection.exchange.http { connection.request_bytes == len } else { heard_to != turns.heard_to };
    if (begins || turns.taken == 0) && turns.taken < MOST_TURNS {
        *turns = Turns { taken: turns.taken + 1, heard_to };
        tell(stream);
    }
}

#[inline(never)]
pub fn tell(Stream { connection, turns, .. }: &Stream) {
    static BLANK: AttemptEvent = AttemptEvent::ZERO;
    ring::send_with_ranges::<SHORT_RANGE>(&BLANK, &NOBODY, |record| {
        let event = &mut record.event;
        (event.kind, event.object, event.pid, event.peer) =
            (kind::REACH, object::PEER, connection.flow.pid, connection.flow.peer);
        (event.end, event.site, event.detail, event.held) = (now(), connection.site, connection.id, turns.taken);
        let is_http = connection.exchange.http && turns.taken > 0;
        event.first_len =
            Segment::of(&connection.request, connection.copied * u32::from(is_http)).load(&mut record.first) as u16;
        let name: [u8; 16] = current_task().follow(offset!(task_group_leader)).address().get(offset!(task_comm));
        record.second[..16].copy_from_slice(&name);
        event.second_len = 16;
    });
}
