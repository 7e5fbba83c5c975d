//! Messages on their way in either direction, and the answers that they are owed.

use std::sync::Arc;

use super::fields::Properties;
use super::{Channel, Id};
use crate::model::{CallId, Delivery, Failure, Past, QueueEvent};
use crate::protocols::Fingerprinter;
use crate::protocols::exchanges::{Answer, Exchange, Exchanges, Notice, Role, request_of};

/// A message whose method has come, and whose header and body follow.
pub struct Content {
    /// A hash of all that has come and that tells it from others.
    pub identity: u64,
    pub past: Past,
    /// None for one that the client publishes.
    pub delivered: Option<Delivered>,
}

pub struct Delivered {
    pub tag: u64,
    pub queue: Arc<str>,
    pub needs_ack: bool,
}

impl Content {
    /// Says whether a body follows.
    pub fn add_header(&mut self, header: &[u8], fingerprinter: &Fingerprinter) -> bool {
        let properties = Properties::of(header);
        self.past = properties.past(self.past.is_redelivered);
        self.add(&[&properties.size.to_le_bytes(), properties.ids[0], properties.ids[1]], fingerprinter);
        properties.size > 0
    }

    pub fn add(&mut self, parts: &[&[u8]], fingerprinter: &Fingerprinter) {
        self.identity = fingerprinter.hash(parts.iter().copied().chain([&self.identity.to_le_bytes()[..]]));
    }

    pub fn finish(self, channel: &mut Channel, fingerprinter: &Fingerprinter, exchanges: &mut Exchanges) {
        if let Some(delivered) = &self.delivered {
            return self.deliver(delivered, channel.number, fingerprinter, exchanges);
        }
        let request = request_of(fingerprinter, "publish", &[&self.identity.to_le_bytes()]);
        channel.last_published = Some(request.clone());
        match channel.published.as_mut() {
            Some(count) => {
                *count += 1;
                exchanges.begin(Id::Publish.of(channel.number, *count), Some(request), Role::Request);
            }
            None => exchanges.settle(Some(request), Answer::Unknown),
        }
    }

    fn deliver(&self, delivered: &Delivered, channel: u16, fingerprinter: &Fingerprinter, exchanges: &mut Exchanges) {
        let held = || exchanges.open.iter().filter_map(|it| it.caller.message);
        // Two that are held at once are two messages, however alike they are.
        let twins = (0..).find(|twins| held().all(|it| it.0 != self.identity.wrapping_add(*twins))).unwrap_or(0);
        let (message, first_held) = (CallId(self.identity.wrapping_add(twins)), held().next());
        let is_second = first_held.is_some() && held().nth(1).is_none();
        let origin = &mut exchanges.origin;
        (origin.start, origin.is_first) = (origin.at, false);
        let (at, pid, tid, is_only) = (origin.at, origin.pid, origin.tid, first_held.is_none() && delivered.needs_ack);
        if let Some(message) = first_held.filter(|_| is_second) {
            exchanges.notices.push(Notice::Queue(QueueEvent::Released { at, pid, message, is_done: false }));
        }
        if is_only || self.past.is_again() {
            let delivery = Delivery::new(at, pid, origin.target.clone(), delivered.queue.clone(), message);
            let delivery = Delivery { tid, is_only, past: self.past, ..delivery };
            exchanges.notices.push(Notice::Queue(QueueEvent::Delivered(delivery)));
        }
        let request = Some(request_of(fingerprinter, "deliver", &[&message.0.to_le_bytes()]));
        if !delivered.needs_ack {
            return exchanges.settle(request, Answer::Unknown);
        }
        let caller = &mut exchanges.begin(Id::Delivery.of(channel, delivered.tag), request, Role::Delivery).caller;
        (caller.message, caller.headers.is_retry) = (Some(message), self.past.is_again());
    }
}

/// An ack or a nack from either side, of the message with this id or with `is_multiple` of all up to it.
pub fn acknowledge(id: u64, is_multiple: bool, failure: Option<Failure>, exchanges: &mut Exchanges) {
    let tag = Id::tag(id);
    let is_meant =
        |it: &Exchange| it.id == id || (is_multiple && it.id - Id::tag(it.id) == id - tag && (tag == 0 || it.id < id));
    let (at, pid, is_only) = (exchanges.origin.at, exchanges.origin.pid, exchanges.open.len() == 1);
    let told = exchanges.open.iter().filter(|it| is_meant(it) && (is_only || it.caller.headers.is_retry));
    let released = |message| QueueEvent::Released { at, pid, message, is_done: failure.is_none() };
    let released: Vec<_> = told.filter_map(|it| it.caller.message).map(released).collect();
    exchanges.answer_each(|it| is_meant(it).then_some(Answer::of(failure)));
    exchanges.notices.extend(released.into_iter().map(Notice::Queue));
}
