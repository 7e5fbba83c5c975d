//! Kafka. A request is a call of an API, or one partition's batch in a `Produce`, which is known by its first record. A
//! failure is an error code anywhere in the part of the reply that is seen.

mod errors;
mod schema;

use std::collections::VecDeque;

use bytes::Buf;

use self::schema::{API_VERSIONS, Api, FETCH, Found, PRODUCE, PRODUCE_REQUEST, Reader};
use super::definition::{Definition, Order};
use super::exchanges::{Answer, Exchanges, MOST_OPEN, Role, request_of};
use super::{Fingerprinter, Grammar, Message, Side};
use crate::model::{Body, Request};

/// How much of a record tells it from others, with its length.
const START_OF_RECORD: usize = 512;

pub(super) static DEFINITION: Definition = Definition {
    name: "kafka",
    number: 12,
    order: Order::ById,
    grammar: |fingerprinter| Box::new(Kafka { fingerprinter, asked: VecDeque::new() }),
    errors: errors::ALL,
};

struct Kafka {
    fingerprinter: Fingerprinter,
    /// The correlation id, API and version of each request that has no reply yet, oldest first.
    asked: VecDeque<(u32, &'static Api, i16)>,
}

/// A batch's first record without its time stamp and headers, and whether the broker would drop it the second time.
fn first_record(batch: &[u8]) -> Option<(Vec<&[u8]>, bool)> {
    const COMPRESSED: u8 = 0x07;
    let (header, mut rest) = batch.split_at_checked(61).filter(|(header, _)| header[16] == 2)?;
    let has_producer_id = header[43] < 0x80;
    if header[22] & COMPRESSED != 0 {
        return Some((vec![&rest[..rest.len().min(START_OF_RECORD)]], has_producer_id));
    }
    // Its length, attributes, time and offset.
    (0..4).try_for_each(|_| schema::varint(&mut rest).map(drop))?;
    let mut field = || {
        let start = rest;
        let len = schema::varint(&mut rest)?;
        // The low bit is the sign, which only a null has.
        rest.advance(rest.len().min(if len % 2 == 0 { len as usize / 2 } else { 0 }));
        Some(&start[..(start.len() - rest.len()).min(START_OF_RECORD)])
    };
    Some(([field(), field()].into_iter().flatten().collect(), has_producer_id))
}

impl Kafka {
    /// An exchange's id is its correlation id, and above that its partition, if it has one.
    fn id(&self, correlation: u32, Found { topic, partition, .. }: &Found) -> u64 {
        (self.fingerprinter.hash([*topic, &partition.to_le_bytes()]) | 1) << 32 | u64::from(correlation)
    }

    fn request(&mut self, mut bytes: &[u8], exchanges: &mut Exchanges) -> Option<()> {
        let (key, version) = (bytes.try_get_i16().ok()?, bytes.try_get_i16().ok()?);
        let correlation = bytes.try_get_u32().ok()?;
        let api = schema::api(key);
        let name_len = bytes.try_get_i16().unwrap_or(0).max(0) as usize;
        let body = bytes.get(name_len..).unwrap_or_default();
        if key != PRODUCE {
            let is_comparable = api.role != Role::Greeting && key != FETCH;
            let request = request_of(&self.fingerprinter, api.name, &[if is_comparable { body } else { &[] }]);
            exchanges.begin(correlation.into(), Some(request), api.role);
        } else if !self.produce(correlation, Reader::new(body, api, version), exchanges) {
            return None;
        }
        if self.asked.len() == MOST_OPEN {
            self.asked.pop_front();
        }
        self.asked.push_back((correlation, api, version));
        Some(())
    }

    /// Says whether it will be answered.
    fn produce(&self, correlation: u32, mut reader: Reader, exchanges: &mut Exchanges) -> bool {
        reader.read_message(PRODUCE_REQUEST, true);
        if reader.found.is_empty() {
            exchanges.begin(correlation.into(), Some(self.batch(&Found::default()).0), Role::Request);
        }
        for found in &reader.found {
            let (request, is_write) = self.batch(found);
            exchanges.begin(self.id(correlation, found), Some(request), Role::Request).caller.is_write = is_write;
        }
        if reader.acks == 0 {
            exchanges.answer_each(|it| (it.id as u32 == correlation).then_some(Answer::Unknown));
        }
        reader.acks != 0
    }

    /// With whether a second copy would be stored.
    fn batch(&self, found: &Found) -> (Request, bool) {
        let record = first_record(found.records);
        let is_write = record.as_ref().is_some_and(|(_, has_producer_id)| !has_producer_id);
        let body = record.map_or(Body::Unseen { length: 0 }, |(parts, _)| Body::Read {
            length: 0,
            hash: self.fingerprinter.hash(parts),
        });
        (Request { operation: "Produce".into(), head: self.fingerprinter.hash([found.topic]), body }, is_write)
    }

    fn reply(&mut self, mut bytes: &[u8], exchanges: &mut Exchanges) -> Option<()> {
        let correlation = bytes.try_get_u32().ok()?;
        let (_, api, version) = self.asked.remove(self.asked.iter().position(|it| it.0 == correlation)?)?;
        let mut reader = Reader::new(bytes, api, version);
        let is_read = reader.read_message(api.reply, api.key != API_VERSIONS) && !api.reply.is_empty();
        let failure =
            |found: &Found| errors::is_failure(found.error, api).then(|| DEFINITION.failure(found.error.into()));
        // A consumer that gets records from one partition is not held up by another.
        let is_fed = reader.found.iter().any(|found| !found.records.is_empty());
        let first_failure = reader.found.iter().find_map(failure).filter(|_| !is_fed);
        let overall =
            if first_failure.is_some() || is_read || is_fed { Answer::of(first_failure) } else { Answer::Unknown };
        let (by_partition, mut is_told): (Vec<_>, _) =
            (reader.found.iter().map(|found| (self.id(correlation, found), failure(found))).collect(), false);
        exchanges.answer_each(|exchange| {
            let own = by_partition.iter().find(|(id, _)| *id == exchange.id).map(|(_, failure)| Answer::of(*failure));
            let answer = own.unwrap_or(if exchange.id >> 32 == 0 { overall } else { Answer::Unknown });
            let is_answered = exchange.id as u32 == correlation;
            is_told |= is_answered && matches!(answer, Answer::Failure(..));
            is_answered.then_some(answer)
        });
        // The batch that failed lay past the part of the request that was seen.
        if api.key == PRODUCE && !is_told {
            let failed = reader.found.iter().find(|found| failure(found).is_some())?;
            exchanges.settle(Some(self.batch(failed).0), overall);
        }
        Some(())
    }
}

impl Grammar for Kafka {
    fn frame(&self, _: Side, bytes: &[u8]) -> Option<usize> {
        Some(u32::from_be_bytes(*bytes.first_chunk()?) as usize + 4)
    }

    fn read(&mut self, Message { side, bytes, .. }: Message, exchanges: &mut Exchanges) {
        let bytes = bytes.get(4..).unwrap_or_default();
        match side {
            Side::Client => self.request(bytes, exchanges),
            Side::Peer => self.reply(bytes, exchanges),
        };
    }

    fn lose_track(&mut self) {
        self.asked.clear();
    }

    fn weight(&self) -> usize {
        self.asked.capacity() * size_of::<(u32, &Api, i16)>()
    }
}
