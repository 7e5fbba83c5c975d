//! Where the error codes lie in each version of each reply. A message may stop anywhere, which a decoder of whole messages
//! would refuse.

use bytes::Buf;

use self::Field::*;
use crate::protocols::exchanges::Role::{self, Blocking, Greeting, Optional, Request};

pub const PRODUCE: i16 = 0;
pub const FETCH: i16 = 1;
pub const API_VERSIONS: i16 = 18;
const NEVER: i16 = i16::MAX;
const MOST_FOUND: usize = 256;

pub enum Field {
    Skip(usize),
    Text,
    /// A topic's name, which is an id from this version on.
    Topic(i16),
    Partition,
    Error,
    Acks,
    Records,
    /// A list of 32-bit numbers.
    Numbers,
    List(&'static [Field]),
    Since(i16, &'static Field),
    Before(i16, &'static Field),
}

pub struct Api {
    pub key: i16,
    pub name: &'static str,
    pub role: Role,
    /// From this version on, lengths are compact and each structure ends with tagged fields.
    flexible: i16,
    /// Up to its last error code.
    pub reply: &'static [Field],
}

const THROTTLE: Field = Skip(4);
const PARTITION_ERRORS: Field = List(&[Topic(10), List(&[Partition, Error])]);
const OFFSETS: Field = List(&[Topic(10), List(&[Partition, Skip(8), Since(5, &Skip(4)), Text, Error])]);
const PRODUCED: &[Field] = &[
    Partition,
    Error,
    Skip(8),
    Since(2, &Skip(8)),
    Since(5, &Skip(8)),
    Since(8, &List(&[Skip(4), Text])),
    Since(8, &Text),
];
const FETCHED: &[Field] = &[
    Partition,
    Error,
    Skip(8),
    Since(4, &Skip(8)),
    Since(5, &Skip(8)),
    Since(4, &List(&[Skip(16)])),
    Since(11, &Skip(4)),
    Records,
];
/// A partition's own error here says only that a replica is missing, or will show when it is used.
const DESCRIBED: &[Field] = &[
    Error,
    Text,
    Since(10, &Skip(16)),
    Since(1, &Skip(1)),
    List(&[Skip(10), Since(7, &Skip(4)), Numbers, Numbers, Since(5, &Numbers)]),
    Since(8, &Skip(4)),
];
const BROKERS: Field = List(&[Skip(4), Text, Skip(4), Since(1, &Text)]);

pub const PRODUCE_REQUEST: &[Field] =
    &[Since(3, &Text), Acks, Skip(4), List(&[Topic(13), List(&[Partition, Records])])];

const fn of(key: i16, name: &'static str, role: Role, flexible: i16, reply: &'static [Field]) -> Api {
    Api { key, name, role, flexible, reply }
}

static APIS: [Api; 21] = [
    of(PRODUCE, "Produce", Request, 9, &[List(&[Topic(13), List(PRODUCED)])]),
    of(
        FETCH,
        "Fetch",
        Blocking,
        12,
        &[Since(1, &THROTTLE), Since(7, &Error), Since(7, &Skip(4)), List(&[Topic(13), List(FETCHED)])],
    ),
    of(
        2,
        "ListOffsets",
        Request,
        6,
        &[
            Since(2, &THROTTLE),
            List(&[
                Text,
                List(&[Partition, Error, Before(1, &List(&[Skip(8)])), Since(1, &Skip(16)), Since(4, &Skip(4))]),
            ]),
        ],
    ),
    of(
        3,
        "Metadata",
        Request,
        9,
        &[Since(3, &THROTTLE), BROKERS, Since(2, &Text), Since(1, &Skip(4)), List(DESCRIBED)],
    ),
    of(8, "OffsetCommit", Request, 8, &[Since(3, &THROTTLE), PARTITION_ERRORS]),
    of(
        9,
        "OffsetFetch",
        Request,
        6,
        &[
            Since(3, &THROTTLE),
            Before(8, &OFFSETS),
            Before(8, &Since(2, &Error)),
            Since(8, &List(&[Text, OFFSETS, Error])),
        ],
    ),
    of(
        10,
        "FindCoordinator",
        Request,
        3,
        &[Since(1, &THROTTLE), Before(4, &Error), Since(4, &List(&[Text, Skip(4), Text, Skip(4), Error, Text]))],
    ),
    of(11, "JoinGroup", Blocking, 6, &[Since(2, &THROTTLE), Error]),
    of(12, "Heartbeat", Optional, 4, &[Since(1, &THROTTLE), Error]),
    of(13, "LeaveGroup", Optional, 4, &[Since(1, &THROTTLE), Error]),
    of(14, "SyncGroup", Blocking, 4, &[Since(1, &THROTTLE), Error]),
    of(17, "SaslHandshake", Greeting, NEVER, &[Error]),
    of(API_VERSIONS, "ApiVersions", Greeting, 3, &[Error]),
    of(22, "InitProducerId", Request, 2, &[THROTTLE, Error]),
    of(24, "AddPartitionsToTxn", Request, 3, &[THROTTLE, Before(4, &PARTITION_ERRORS), Since(4, &Error)]),
    of(25, "AddOffsetsToTxn", Request, 3, &[THROTTLE, Error]),
    of(26, "EndTxn", Request, 3, &[THROTTLE, Error]),
    of(28, "TxnOffsetCommit", Request, 3, &[THROTTLE, PARTITION_ERRORS]),
    of(36, "login", Greeting, 2, &[Error]),
    of(68, "ConsumerGroupHeartbeat", Optional, 0, &[THROTTLE, Error]),
    of(-1, "request", Blocking, NEVER, &[]),
];

/// The last of the list stands for those whose replies are not read.
pub fn api(key: i16) -> &'static Api {
    APIS.iter().find(|api| api.key == key).unwrap_or(&APIS[APIS.len() - 1])
}

/// An error code or some records, and the partition that they are of.
#[derive(Clone, Copy, Default)]
pub struct Found<'a> {
    pub topic: &'a [u8],
    pub partition: i32,
    pub error: i16,
    pub records: &'a [u8],
}

pub struct Reader<'a> {
    rest: &'a [u8],
    version: i16,
    is_flexible: bool,
    place: Found<'a>,
    pub found: Vec<Found<'a>>,
    pub acks: i16,
}

pub fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1)?;
    Some(digits.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], api: &Api, version: i16) -> Self {
        let is_flexible = version >= api.flexible;
        Self { rest: bytes, version, is_flexible, place: Found::default(), found: Vec::new(), acks: -1 }
    }

    /// Says whether all of `fields` were there.
    pub fn read_message(&mut self, fields: &[Field], has_tags_first: bool) -> bool {
        (!has_tags_first || self.tags().is_some()) && fields.iter().all(|field| self.read(field).is_some())
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    /// A null's is zero. `bytes` is its size where it is not compact.
    fn length(&mut self, bytes: usize) -> Option<usize> {
        match self.is_flexible {
            true => Some(varint(&mut self.rest)?.saturating_sub(1) as usize),
            false => Some(self.rest.try_get_int(bytes).ok()?.max(0) as usize),
        }
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        self.length(2).and_then(|len| self.take(len))
    }

    fn tags(&mut self) -> Option<()> {
        let count = if self.is_flexible { varint(&mut self.rest)? } else { 0 };
        (0..count).try_for_each(|_| {
            let (_, len) = (varint(&mut self.rest)?, varint(&mut self.rest)?);
            self.take(len as usize).map(drop)
        })
    }

    fn note(&mut self, found: Found<'a>) -> Option<()> {
        (self.found.len() < MOST_FOUND).then(|| self.found.push(found))
    }

    fn read(&mut self, field: &Field) -> Option<()> {
        match *field {
            Skip(len) => _ = self.take(len)?,
            Text => _ = self.text()?,
            Topic(since) => self.place.topic = if self.version >= since { self.take(16)? } else { self.text()? },
            Partition => self.place.partition = self.rest.try_get_i32().ok()?,
            Acks => self.acks = self.rest.try_get_i16().ok()?,
            Error => {
                let error = self.rest.try_get_i16().ok()?;
                self.note(Found { error, ..self.place })?;
            }
            Records => {
                let len = self.length(4)?;
                self.note(Found { records: &self.rest[..len.min(self.rest.len())], ..self.place })?;
                self.take(len)?;
            }
            Numbers => _ = self.length(4).and_then(|count| self.take(count.checked_mul(4)?))?,
            List(fields) => (0..self.length(4)?).try_for_each(|_| {
                fields.iter().try_for_each(|field| self.read(field))?;
                self.tags()
            })?,
            Since(version, field) if self.version >= version => self.read(field)?,
            Before(version, field) if self.version < version => self.read(field)?,
            Since(..) | Before(..) => {}
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_varint_has_its_lowest_seven_bits_first() {
        assert_eq!([&[0xac, 0x02][..], &[0x80]].map(|mut bytes| super::varint(&mut bytes)), [Some(300), None]);
    }
}
