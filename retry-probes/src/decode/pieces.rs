//! Turns the kernel's pieces of tapped connections into those that the protocol parsers take.

use retry_core::protocols::{Content, Definition, End, Origin, Side, Tapped, Turn};
use retry_core::{Failure, Pid, SiteId, Tid, Time};
use retry_ebpf::wire::{PieceEvent, outcome, piece};
use zerocopy::FromBytes;

use super::records::{Decoder, descriptors, pauses};

/// An attempt's thread and start.
type AttemptKey = (Pid, Tid, Time);

/// More of an HTTP/1 failure's reply.
pub fn rest_of_reply(record: &[u8]) -> Option<(AttemptKey, &[u8])> {
    let (event, bytes) = PieceEvent::read_from_prefix(record).ok()?;
    Some(((Pid(event.pid), Tid(event.tid), Time(event.start)), bytes.get(..event.len.into())?))
}

/// None for a record that makes no sense.
pub fn decode<'a>(record: &'a [u8], decoder: &Decoder) -> Option<Tapped<'a>> {
    let (event, bytes) = PieceEvent::read_from_prefix(record).ok()?;
    let has = |flag| event.flags & flag != 0;
    let end = |cause| {
        Content::End(End {
            cause,
            is_last: has(piece::LAST),
            was_quiet: has(piece::TURN),
            is_heard: has(piece::HEARD),
            is_turned_away: has(piece::TURNED_AWAY),
        })
    };
    let turn =
        Turn { answered: event.answered, is_incomplete: has(piece::INCOMPLETE), is_unbroken: has(piece::UNBROKEN) };
    let content = match event.outcome {
        0 => Content::Bytes {
            side: if has(piece::FROM_PEER) { Side::Peer } else { Side::Client },
            bytes: bytes.get(..event.len.into())?,
            is_cut: has(piece::CUT),
            is_aligned: has(piece::ALIGNED),
            turn: has(piece::TURN).then_some(turn),
        },
        outcome::ERRNO => end(Some(Failure::Errno(event.code.into()))),
        outcome::CLOSED => end(Some(Failure::Closed)),
        outcome::TIMEOUT => end(Some(Failure::Timeout)),
        outcome::UNKNOWN => end(None),
        _ => return None,
    };
    let origin = Origin {
        pid: Pid(event.pid),
        tid: Tid(event.tid),
        target: decoder.peer(&event.peer),
        start: Time(event.start),
        at: Time(event.at),
        pauses: pauses(&event.pauses),
        descriptors: descriptors(event.descriptors),
        site: SiteId(event.site),
        is_first: has(piece::FIRST),
    };
    Some(Tapped {
        connection: event.connection,
        protocol: Definition::numbered(event.dialect)?,
        origin,
        sequences: event.sequences,
        is_joined: has(piece::JOINED),
        content,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_probes_and_the_parsers_number_each_protocol_alike() {
        for &(number, name) in retry_ebpf::dialogue::dialects::ALL {
            let parsed = super::Definition::numbered(number).map_or("tls", |it| it.name);
            assert_eq!(parsed, name);
        }
    }
}
