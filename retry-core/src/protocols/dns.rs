//! DNS (RFC 1035, and RFC 7766 over TCP). The target is the name, and a request is the type that is asked of it, so an A
//! and an AAAA query are different requests. An empty answer is no failure. No DNS error is permanent: names appear.

use std::net::IpAddr;

use simple_dns::rdata::RData;
use simple_dns::{Packet, QCLASS, QTYPE, TYPE};

use super::conversation::SHORTEST_TIMEOUT;
use super::definition::{Definition, Order};
use super::exchanges::{Answer, Exchange, Exchanges, Notice, Role};
use super::{Fingerprinter, Grammar, Message, Side};
use crate::model::Class;
use crate::model::{Address, Body, Failure, Request, Span, Target};

pub(super) const NXDOMAIN: Failure = Failure::Dns(3);
const CODES: [&str; 6] = ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"];
const MOST_ADDRESSES: usize = 32;
/// The same question under a new id is another caller's, unless the first has waited this long.
const ASKED_AGAIN_AFTER: Span = Span::millis(500);
/// Programs ask for these in case there is one.
const OPTIONAL: [&str; 4] = ["PTR", "TXT", "HTTPS", "SVCB"];

pub(super) static DEFINITION: Definition = Definition {
    name: "dns",
    number: 5,
    order: Order::Lossy,
    grammar: |fingerprinter| Box::new(Dns { fingerprinter, is_stream: true }),
    errors: &[],
};

pub(super) static DATAGRAMS: Definition = Definition {
    name: "dns_datagrams",
    number: 6,
    order: Order::Datagrams,
    grammar: |fingerprinter| Box::new(Dns { fingerprinter, is_stream: false }),
    errors: &[],
};

pub(crate) fn name(code: u8) -> Option<&'static str> {
    CODES.get(usize::from(code)).copied()
}

pub(crate) fn class(code: u8) -> Class {
    if matches!(name(code), Some("SERVFAIL" | "REFUSED")) { Class::Fault } else { Class::Rejected }
}

pub(super) struct Dns {
    pub fingerprinter: Fingerprinter,
    /// Over TCP each message follows its length.
    pub is_stream: bool,
}

impl Grammar for Dns {
    fn frame(&self, _: Side, bytes: &[u8]) -> Option<usize> {
        if self.is_stream {
            Some(usize::from(u16::from_be_bytes(*bytes.first_chunk()?)) + 2)
        } else {
            Some(bytes.len())
        }
    }

    fn read(&mut self, message: Message, exchanges: &mut Exchanges) {
        let bytes = message.bytes.get(2 * usize::from(self.is_stream)..).unwrap_or_default();
        match message.side {
            Side::Client => self.query(bytes, exchanges),
            Side::Peer => answer(bytes, exchanges),
        };
    }
}

impl Dns {
    fn query(&self, bytes: &[u8], exchanges: &mut Exchanges) -> Option<()> {
        let packet = Packet::parse(bytes).ok()?;
        let question = packet.questions.first().filter(|it| it.qclass == QCLASS::CLASS(simple_dns::CLASS::IN))?;
        let operation = match question.qtype {
            // Among these are NetBIOS broadcasts, which look like DNS and which nobody need answer.
            QTYPE::TYPE(TYPE::Unknown(_)) => return None,
            QTYPE::TYPE(known) => format!("{known:?}"),
            other => format!("{other:?}"),
        };
        let name = Some(question.qname.to_string().to_ascii_lowercase()).filter(|name| !name.is_empty());
        let head = self.fingerprinter.hash([operation.as_bytes()]);
        let request = Request { operation: operation.into(), head, body: Body::Read { length: 0, hash: 0 } };
        let mut exchange = Exchange { id: packet.id().into(), ..exchanges.exchange(Some(request), Role::Request) };
        exchange.origin.target = Target { address: Address::Dns(name.as_deref().unwrap_or(".").into()), scope: None };

        let waited = |earlier: &Exchange| exchange.origin.at - earlier.origin.at;
        let repeated = exchanges.open.iter().position(|earlier| {
            (earlier.id == exchange.id || waited(earlier) >= ASKED_AGAIN_AFTER)
                && (&earlier.origin.target, &earlier.request) == (&exchange.origin.target, &exchange.request)
        });
        match repeated {
            // Some resolvers ask all their servers at once.
            Some(place) if waited(&exchanges.open[place]) < SHORTEST_TIMEOUT => return None,
            Some(place) => exchanges.close(place, Answer::of(Some(Failure::Timeout))),
            None => {}
        }
        exchanges.notices.push(Notice::Question(exchange.clone()));
        exchanges.add(exchange);
        Some(())
    }
}

/// The header is enough for the verdict, so an answer that is cut off has one too.
fn answer(bytes: &[u8], exchanges: &mut Exchanges) -> Option<()> {
    let &[high, low, _, flags] = bytes.first_chunk()?;
    let place = exchanges.find(u16::from_be_bytes([high, low]).into())?;
    let exchange = &exchanges.open[place];
    let is_optional = exchange.request.as_ref().is_some_and(|request| OPTIONAL.contains(&&*request.operation));
    let failure =
        Some(Failure::Dns(flags & 0xf)).filter(|&it| it != Failure::Dns(0) && !(it == NXDOMAIN && is_optional));
    let records = Packet::parse(bytes).map(|packet| packet.answers).unwrap_or_default();
    let addresses = records.iter().filter_map(|record| match &record.rdata {
        RData::A(v4) => Some(IpAddr::V4(v4.address.into())),
        RData::AAAA(v6) => Some(IpAddr::V6(v6.address.into()).to_canonical()),
        _ => None,
    });
    let addresses: Vec<_> = addresses.take(MOST_ADDRESSES).collect();
    if let Address::Dns(name) = &exchange.origin.target.address
        && !addresses.is_empty()
    {
        exchanges.notices.push(Notice::Resolved { pid: exchange.origin.pid, name: name.clone(), addresses });
    }
    let is_empty = flags & 0xf == 0 && bytes.get(6..8) == Some(&[0, 0]);
    exchanges.close(place, if is_empty { Answer::Empty } else { Answer::of(failure) });
    Some(())
}
