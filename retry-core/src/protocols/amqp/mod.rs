//! AMQP 0-9-1. A request is a login, a method that has a reply, or a message that is published. A message that is delivered
//! is an attempt too, which its consumer fails by handing it back. Of a message only a hash is kept.

mod fields;
mod messages;

use std::sync::Arc;

use bytes::Buf;
use foldhash::HashMap;

use self::fields::{long_string, short_string};
use self::messages::{Content, Delivered, acknowledge};
use super::definition::{Definition, Order};
use super::exchanges::{Answer, Exchanges, Notice, Role, request_of};
use super::operation::shown_name;
use super::{Fingerprinter, Grammar, Message, Side};
use crate::model::Class::{Fault, Permanent, Rejected, Shed};
use crate::model::{Past, QueueEvent, Request};

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const CONNECTION: u16 = 10;
const CHANNEL: u16 = 20;
const BASIC: u16 = 60;
const NORMAL_CLOSE: u16 = 200;
const MOST_CHANNELS: usize = 512;
const MOST_CONSUMERS: usize = 16;
/// These are not the protocol's own codes, which start at 200.
pub(super) const REQUEUE: i32 = 1;
pub(super) const REJECT: i32 = 2;
const NACK: i32 = 3;
/// Methods that have a reply, unless the client says that it wants none.
const REQUESTS: [(u16, u16, &str); 11] = [
    (40, 10, "exchange.declare"),
    (40, 20, "exchange.delete"),
    (50, 10, "queue.declare"),
    (50, 20, "queue.bind"),
    (50, 30, "queue.purge"),
    (50, 40, "queue.delete"),
    (BASIC, 10, "qos"),
    (BASIC, 20, "consume"),
    (BASIC, 70, "get"),
    (85, 10, "confirm.select"),
    (90, 20, "tx.commit"),
];

pub(super) static DEFINITION: Definition = Definition {
    name: "amqp",
    number: 9,
    order: Order::ById,
    grammar: |fingerprinter| Box::new(Amqp { fingerprinter, channels: HashMap::default() }),
    errors: &[
        (REQUEUE, "requeue", Rejected),
        (REJECT, "reject", Rejected),
        (NACK, "nack", Shed),
        (311, "CONTENT_TOO_LARGE", Rejected),
        (312, "NO_ROUTE", Rejected),
        (313, "NO_CONSUMERS", Rejected),
        (320, "CONNECTION_FORCED", Fault),
        (402, "INVALID_PATH", Permanent),
        (403, "ACCESS_REFUSED", Permanent),
        (404, "NOT_FOUND", Rejected),
        (405, "RESOURCE_LOCKED", Rejected),
        (406, "PRECONDITION_FAILED", Permanent),
        (501, "FRAME_ERROR", Permanent),
        (502, "SYNTAX_ERROR", Permanent),
        (503, "COMMAND_INVALID", Permanent),
        (504, "CHANNEL_ERROR", Permanent),
        (505, "UNEXPECTED_FRAME", Permanent),
        (506, "RESOURCE_ERROR", Shed),
        (530, "NOT_ALLOWED", Permanent),
        (540, "NOT_IMPLEMENTED", Permanent),
        (541, "INTERNAL_ERROR", Fault),
    ],
};

struct Amqp {
    fingerprinter: Fingerprinter,
    channels: HashMap<u16, Channel>,
}

#[derive(Default)]
struct Channel {
    number: u16,
    /// The latest is first. One for `get` has no tag.
    consumers: Vec<Consumer>,
    /// How many messages have been published, if the broker confirms them.
    published: Option<u64>,
    last_published: Option<Request>,
    /// By side.
    contents: [Option<Content>; 2],
}

struct Consumer {
    /// A hash, once it has one.
    tag: Option<u64>,
    queue: Arc<str>,
    needs_ack: bool,
}

/// What an exchange is. Its id also holds its channel and its tag.
#[derive(Clone, Copy)]
enum Id {
    Method,
    Publish,
    Delivery,
}

impl Id {
    const TAG_BITS: u32 = 46;

    fn of(self, channel: u16, tag: u64) -> u64 {
        (u64::from(channel) << 2 | self as u64) << Self::TAG_BITS | Self::tag(tag)
    }

    fn tag(id: u64) -> u64 {
        id % (1 << Self::TAG_BITS)
    }

    fn channel(id: u64) -> u16 {
        (id >> Self::TAG_BITS >> 2) as u16
    }
}

/// A method's class and number, and its arguments.
struct Method<'a>(u16, u16, &'a [u8]);

impl Channel {
    fn ask(&mut self, method: Method, fingerprinter: &Fingerprinter, exchanges: &mut Exchanges) -> Option<()> {
        let Method(class, number, mut rest) = method;
        if let Some(&(.., name)) = REQUESTS.iter().find(|it| (it.0, it.1) == (class, number)) {
            // What a consumer is called is new each time, and follows the name of its queue.
            let subject = rest.get(2..).and_then(|mut rest| short_string(&mut rest)).unwrap_or_default();
            let id = Id::Method.of(self.number, 0);
            exchanges.answer(id, Answer::Unknown);
            exchanges.begin(id, Some(request_of(fingerprinter, name, &[subject])), Role::Optional);
        }
        match (class, number) {
            (50, 10) => {
                let (_, queue, _) = (rest.split_off(..2)?, short_string(&mut rest)?, rest.split_off(..1)?);
                let limit = fields::count(long_string(&mut rest)?, "x-delivery-limit")?;
                let (at, target, queue) = (exchanges.origin.at, exchanges.origin.target.clone(), shown_name(queue));
                exchanges.notices.push(Notice::Queue(QueueEvent::Limited { at, target, queue, limit }));
            }
            (BASIC, 20 | 70) => {
                let (_, queue) = (rest.split_off(..2)?, shown_name(short_string(&mut rest)?));
                let (tag, no_ack) = if number == 20 { (short_string(&mut rest)?, 2) } else { (&[][..], 1) };
                let tag = (!tag.is_empty()).then(|| fingerprinter.hash([tag]));
                self.consumers.retain(|it| it.tag.is_some());
                self.consumers.truncate(MOST_CONSUMERS - 1);
                self.consumers.insert(0, Consumer { tag, queue, needs_ack: rest.first()? & no_ack == 0 });
            }
            (BASIC, 40) => {
                let content = Content { identity: fingerprinter.hash([rest]), past: Past::default(), delivered: None };
                self.contents[Side::Client as usize] = Some(content);
            }
            (BASIC, 80 | 90 | 120) => {
                let (id, bits) = (Id::Delivery.of(self.number, rest.try_get_u64().ok()?), rest.first()?);
                let is_requeued = bits & if number == 90 { 1 } else { 2 } != 0;
                let failure = (number != 80).then(|| DEFINITION.failure(if is_requeued { REQUEUE } else { REJECT }));
                acknowledge(id, number != 90 && bits & 1 != 0, failure, exchanges);
            }
            (85, 10) => self.published = self.published.or(Some(0)),
            _ => {}
        }
        Some(())
    }

    fn hear(&mut self, method: Method, fingerprinter: &Fingerprinter, exchanges: &mut Exchanges) -> Option<()> {
        let (Method(class, number, mut rest), asked) = (method, Id::Method.of(self.number, 0));
        match (class, number) {
            (BASIC, 60 | 71) => {
                let consumer = if number == 60 { Some(fingerprinter.hash([short_string(&mut rest)?])) } else { None };
                // The delivery is the attempt, and takes the place of a `get`.
                exchanges.open.retain(|it| number == 60 || it.id != asked);
                let (tag, is_redelivered) = (rest.try_get_u64().ok()?, rest.try_get_u8().ok()? & 1 != 0);
                let (_, routing_key) = (short_string(&mut rest)?, short_string(&mut rest)?);
                let consumer = self.consumers.iter().find(|it| it.tag == consumer);
                let queue = consumer.map_or_else(|| shown_name(routing_key), |it| it.queue.clone());
                self.contents[Side::Peer as usize] = Some(Content {
                    identity: fingerprinter.hash([queue.as_bytes()]),
                    past: Past { is_redelivered, ..Past::default() },
                    delivered: Some(Delivered { tag, queue, needs_ack: consumer.is_none_or(|it| it.needs_ack) }),
                });
            }
            (BASIC, 80 | 120) => {
                let id = Id::Publish.of(self.number, rest.try_get_u64().ok()?);
                acknowledge(id, rest.first()? & 1 != 0, (number == 120).then(|| DEFINITION.failure(NACK)), exchanges);
            }
            (BASIC, 50) => self.fail(rest.try_get_u16().ok()?, true, exchanges),
            (CHANNEL, 40) => {
                let (code, _) = (rest.try_get_u16().ok()?, short_string(&mut rest)?);
                self.fail(code, rest.starts_with(&[0, BASIC as u8, 0, 40]), exchanges);
            }
            // The broker may cancel a consumer unasked.
            (BASIC, 30) | (CHANNEL, _) => {}
            _ => {
                if let (BASIC, 21, Some(consumer)) = (class, number, self.consumers.first_mut()) {
                    consumer.tag = Some(fingerprinter.hash([short_string(&mut rest)?]));
                }
                exchanges.answer(asked, Answer::Success);
            }
        }
        Some(())
    }

    /// The broker returns a message, or closes the channel, and does not say which message is meant.
    fn fail(&mut self, code: u16, is_of_publish: bool, exchanges: &mut Exchanges) {
        let (answer, kind) =
            (Answer::of(Some(DEFINITION.failure(code.into()))), if is_of_publish { Id::Publish } else { Id::Method });
        match exchanges.open.iter().position(|it| it.id - Id::tag(it.id) == kind.of(self.number, 0)) {
            Some(place) => exchanges.close(place, answer),
            None if is_of_publish && self.last_published.is_some() => {
                exchanges.recount(self.last_published.take(), answer)
            }
            None => exchanges.settle(None, answer),
        }
    }
}

impl Amqp {
    fn take(&mut self, Message { side, bytes, is_whole }: Message, exchanges: &mut Exchanges) -> Option<()> {
        let (&[kind, high, low, ..], payload) = bytes.split_first_chunk::<7>()?;
        let (number, mut payload) =
            (u16::from_be_bytes([high, low]), &payload[..payload.len().checked_sub(is_whole.into())?]);
        if ![METHOD, HEADER, BODY].contains(&kind)
            || (self.channels.len() == MOST_CHANNELS && !self.channels.contains_key(&number))
        {
            return None;
        }
        let channel = self.channels.entry(number).or_insert_with(|| Channel { number, ..Channel::default() });
        let (fingerprinter, content) = (&self.fingerprinter, channel.contents[side as usize].take());
        if kind != METHOD {
            let mut content = content?;
            if kind == BODY {
                content.add(&[payload], fingerprinter);
            } else if content.add_header(payload, fingerprinter) {
                return channel.contents[side as usize].replace(content).map(drop);
            }
            content.finish(channel, fingerprinter, exchanges);
            return None;
        }
        let (class, method) = (payload.try_get_u16().ok()?, payload.try_get_u16().ok()?);
        match (side, class, method) {
            (Side::Peer, CONNECTION, 41) => _ = exchanges.answer(Id::Method.of(0, 0), Answer::Success),
            (Side::Peer, CONNECTION, 50) => {
                let code = payload.try_get_u16().ok().filter(|&code| code != NORMAL_CLOSE)?;
                exchanges.fail_all(DEFINITION.failure(code.into()));
            }
            (Side::Client, CONNECTION, 50) => _ = exchanges.answer_each(|_| Some(Answer::Unknown)),
            (_, CONNECTION, _) => {}
            (_, CHANNEL, 41) => {
                self.channels.remove(&number);
                exchanges.answer_each(|it| (Id::channel(it.id) == number).then_some(Answer::Unknown));
            }
            (Side::Client, ..) => channel.ask(Method(class, method, payload), fingerprinter, exchanges)?,
            (Side::Peer, ..) => channel.hear(Method(class, method, payload), fingerprinter, exchanges)?,
        }
        Some(())
    }
}

impl Grammar for Amqp {
    fn frame(&self, _: Side, bytes: &[u8]) -> Option<usize> {
        match *bytes.first_chunk::<7>()? {
            [b'A', ..] => Some(8),
            [_, _, _, a, b, c, d] => Some(u32::from_be_bytes([a, b, c, d]) as usize + 8),
        }
    }

    fn read(&mut self, message: Message, exchanges: &mut Exchanges) {
        self.take(message, exchanges);
    }

    fn begin(&mut self, exchanges: &mut Exchanges) {
        exchanges.begin(Id::Method.of(0, 0), Some(request_of(&self.fingerprinter, "login", &[])), Role::Greeting);
    }

    fn lose_track(&mut self) {
        self.channels.values_mut().for_each(|channel| (channel.published, channel.contents) = Default::default());
    }

    fn weight(&self) -> usize {
        self.channels.values().map(|it| size_of::<Channel>() + it.consumers.capacity() * size_of::<Consumer>()).sum()
    }
}
