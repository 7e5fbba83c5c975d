//! HTTP/2 (RFC 9113). Each stream is a request: its method, URL and body. It fails by its status, its gRPC trailers, a
//! reset, or a GOAWAY that leaves it out.

use super::conversation::SHORTEST_TIMEOUT;
use super::definition::{Definition, Order};
use super::exchanges::{Answer, Exchange, Exchanges, Role, unknown_request};
use super::hpack::{Headers, Table};
use super::{Fingerprinter, Grammar, Message, Side, grpc, http1, in_body, throttling, volatile};
use crate::model::Class;
use crate::model::{Body, Caller, Failure, Span};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PUSH_PROMISE: u8 = 5;
const GOAWAY: u8 = 7;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
const LONGEST_BLOCK: usize = 128 * 1024;
/// By error code. A GOAWAY with no error takes the place of that code.
const ERRORS: [&str; 14] = [
    "GOAWAY",
    "PROTOCOL_ERROR",
    "INTERNAL_ERROR",
    "FLOW_CONTROL_ERROR",
    "SETTINGS_TIMEOUT",
    "STREAM_CLOSED",
    "FRAME_SIZE_ERROR",
    "REFUSED_STREAM",
    "CANCEL",
    "COMPRESSION_ERROR",
    "CONNECT_ERROR",
    "ENHANCE_YOUR_CALM",
    "INADEQUATE_SECURITY",
    "HTTP_1_1_REQUIRED",
];

pub(super) static DEFINITION: Definition = Definition {
    name: "http2",
    number: 4,
    order: Order::ById,
    grammar: |fingerprinter| Box::new(Http2::new(fingerprinter)),
    errors: &[],
};

pub(crate) fn name(code: u8) -> Option<&'static str> {
    ERRORS.get(usize::from(code)).copied()
}

pub(crate) fn class(code: u8) -> Class {
    match name(code) {
        Some("REFUSED_STREAM" | "ENHANCE_YOUR_CALM") => Class::Shed,
        Some("INADEQUATE_SECURITY" | "HTTP_1_1_REQUIRED") => Class::Permanent,
        _ => Class::Fault,
    }
}

#[derive(Clone, Copy)]
struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
}

pub(super) struct Http2 {
    fingerprinter: Fingerprinter,
    /// By side: the compression state, and a header block that goes on.
    tables: [Table; 2],
    blocks: [Option<(Frame, Vec<u8>)>; 2],
    /// The last stream whose reply came with no request. On a Unix socket, one thread's read may be seen before
    /// another's write.
    answered_early: u32,
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Without its padding, and what else comes before the content.
fn content(frame: Frame, mut payload: &[u8]) -> Option<&[u8]> {
    if frame.flags & PADDED != 0 && frame.kind != CONTINUATION {
        let (&padding, rest) = payload.split_first()?;
        payload = &rest[..rest.len().checked_sub(padding.into())?];
    }
    match frame.kind {
        HEADERS if frame.flags & PRIORITY != 0 => payload.get(5..),
        PUSH_PROMISE => payload.get(4..),
        _ => Some(payload),
    }
}

impl Http2 {
    pub fn new(fingerprinter: Fingerprinter) -> Self {
        Self { fingerprinter, tables: [Table::new(), Table::new()], blocks: [None, None], answered_early: 0 }
    }

    fn fragment(&mut self, side: Side, frame: Frame, fragment: Option<&[u8]>, exchanges: &mut Exchanges) {
        let earlier = self.blocks[side as usize].take().filter(|_| frame.kind == CONTINUATION);
        let (first, mut block) = earlier.unwrap_or((frame, Vec::new()));
        let table = &mut self.tables[side as usize];
        let headers = match fragment.filter(|it| first.kind != CONTINUATION && block.len() + it.len() <= LONGEST_BLOCK)
        {
            Some(fragment) => {
                block.extend_from_slice(fragment);
                if frame.flags & END_HEADERS == 0 {
                    return self.blocks[side as usize] = Some((first, block));
                }
                table.decode(&block, &self.fingerprinter)
            }
            None => {
                *table = Table::unknown();
                None
            }
        };
        let headers = headers.unwrap_or(Headers { has_unknown: true, ..Headers::default() });
        match (first.kind, side, exchanges.find(first.stream.into())) {
            (HEADERS, Side::Client, None) => self.request(first, &headers, exchanges),
            (HEADERS, Side::Peer, Some(place)) if first.stream != 0 => response(first, &headers, place, exchanges),
            (HEADERS, Side::Peer, None) => self.answered_early = first.stream,
            _ => {}
        }
    }

    fn request(&self, frame: Frame, headers: &Headers, exchanges: &mut Exchanges) {
        let host = headers.authority.as_deref().unwrap_or_default();
        let body =
            if frame.flags & END_STREAM == 0 { Body::Unseen { length: 0 } } else { Body::Read { length: 0, hash: 0 } };
        let known = headers.method.as_ref().zip(headers.path.as_ref());
        let fingerprinter = self.fingerprinter.at(exchanges.origin.at);
        let request = known.and_then(|(method, path)| http1::request_of(method, host, path, body, &fingerprinter));
        // A call of gRPC is a POST whether it reads or writes.
        let is_write = !headers.is_grpc && known.is_some_and(|(method, path)| http1::is_write(method, path, &[]));
        let content = if frame.flags & END_STREAM == 0 { headers.length } else { Some(0) };
        let exchange = exchanges.exchange(Some(request.unwrap_or_else(unknown_request)), Role::Request);
        exchanges.add(Exchange {
            id: frame.stream.into(),
            has_trailers: headers.is_grpc || headers.has_unknown,
            length: headers.length,
            may_fail_in_body: headers.path.as_deref().is_some_and(in_body::is_watch),
            caller: Caller { headers: headers.of_call, is_write, content, ..exchange.caller },
            ..exchange
        });
        if frame.stream == self.answered_early {
            exchanges.close(exchanges.open.len() - 1, Answer::Unknown);
        }
    }

    /// The HTTP/1 request that asked for an upgrade is the first stream's.
    fn upgrade(&self, bytes: &[u8], exchanges: &mut Exchanges) {
        let mut request = http1::request(bytes, None, &self.fingerprinter).unwrap_or_else(unknown_request);
        request.body = match request.body {
            Body::Read { length: 0, .. } => Body::Read { length: 0, hash: 0 },
            Body::Read { hash, .. } => Body::Hashed { length: 0, hash },
            _ => Body::Unseen { length: 0 },
        };
        let exchange = exchanges.exchange(Some(request), Role::Request);
        let caller = Caller { headers: http1::headers(bytes, &self.fingerprinter), ..exchange.caller };
        exchanges.add(Exchange { id: 1, caller, ..exchange });
    }

    /// Only a stream's first frame is seen. A body that goes on past it stays unseen.
    fn body(&self, frame: Frame, body: &[u8], exchange: &mut Exchange) {
        let is_all = frame.flags & END_STREAM != 0 || exchange.length == Some(body.len() as u64);
        let is_unseen =
            |request: &&mut crate::model::Request| request.head != 0 && matches!(request.body, Body::Unseen { .. });
        if in_body::is_json_rpc(body) {
            (exchange.may_fail_in_body, exchange.caller.is_write) = (true, false);
        }
        if exchange.length.replace(u64::MAX) != Some(u64::MAX)
            && let Some(request) = exchange.request.as_mut().filter(is_unseen)
            && (is_all || (exchange.has_trailers && grpc::holds_message(body)))
        {
            let fingerprinter = self.fingerprinter.at(exchange.origin.at);
            let hash = fingerprinter.hash(volatile::lasting_in_body(body, &fingerprinter));
            request.body = Body::Hashed { length: 0, hash };
            exchange.caller.content = (!exchange.has_trailers).then(|| http1::content_of(body));
        }
    }
}

fn response(frame: Frame, headers: &Headers, place: usize, exchanges: &mut Exchanges) {
    let (now, exchange) = (exchanges.origin.at, &mut exchanges.open[place]);
    let answer = match (headers.status, headers.grpc_status) {
        (_, Some(0)) => Answer::Success,
        (_, Some(status)) => Answer::Failure(Failure::Grpc(status.min(255) as u8), headers.grpc_pushback),
        (Some(status @ 400..600), _) => {
            let wait = headers.retry_after.as_deref().and_then(|wait| http1::wait(wait, headers.date.as_deref(), None));
            let is_throttled = headers.is_throttled && throttling::may_be_meant_by(status as u16);
            Answer::Failure(Failure::Http(status as u16), wait.or(is_throttled.then_some(Span::ZERO)))
        }
        (Some(100..200), _) => return,
        (Some(200), _) if exchange.may_fail_in_body && frame.flags & END_STREAM == 0 => {
            return exchange.heard_at = Some(now);
        }
        (Some(_), _) if !exchange.has_trailers => Answer::Success,
        _ if frame.flags & END_STREAM == 0 && exchange.has_trailers => return exchange.heard_at = Some(now),
        _ => Answer::Unknown,
    };
    exchanges.close(place, answer);
}

fn reset(side: Side, code: u32, place: usize, exchanges: &mut Exchanges) {
    let exchange = &exchanges.open[place];
    let has_waited = exchanges.origin.at - exchange.origin.at >= SHORTEST_TIMEOUT;
    let answer = match (side, exchange.heard_at) {
        (Side::Client, None) if has_waited => Answer::of(Some(Failure::Timeout)),
        (Side::Client, _) => Answer::Unknown,
        (Side::Peer, Some(_)) if code == 0 => Answer::Unknown,
        (Side::Peer, None) if code == 0 => Answer::of(Some(Failure::Closed)),
        (Side::Peer, _) => Answer::of(Some(Failure::Http2(code.min(255) as u8))),
    };
    exchanges.close(place, answer);
}

fn go_away(last_stream: u32, code: u32, exchanges: &mut Exchanges) {
    while let Some(place) = exchanges.open.iter().position(|exchange| exchange.id > last_stream.into()) {
        exchanges.close(place, Answer::of(Some(Failure::Http2(code.min(255) as u8))));
    }
}

impl Grammar for Http2 {
    fn frame(&self, _: Side, bytes: &[u8]) -> Option<usize> {
        Some((number(bytes, 0)? >> 8) as usize + 9)
    }

    fn read(&mut self, Message { side, bytes, is_whole }: Message, exchanges: &mut Exchanges) {
        const STREAM_BITS: u32 = u32::MAX >> 1;
        // No frame is so long that its first byte is a letter.
        if side == Side::Client && bytes[0].is_ascii_uppercase() && http1::operation(bytes).is_some() {
            return self.upgrade(bytes, exchanges);
        }
        let Some((&[_, _, _, kind, flags, a, b, c, d], payload)) = bytes.split_first_chunk() else { return };
        let frame = Frame { kind, flags, stream: u32::from_be_bytes([a, b, c, d]) & STREAM_BITS };
        let content = content(frame, payload).filter(|_| is_whole);
        match (kind, side, exchanges.find(frame.stream.into())) {
            (HEADERS | PUSH_PROMISE | CONTINUATION, ..) => self.fragment(side, frame, content, exchanges),
            (DATA, Side::Client, Some(place)) => {
                content.into_iter().for_each(|body| self.body(frame, body, &mut exchanges.open[place]))
            }
            (DATA, Side::Peer, Some(place)) if exchanges.open[place].may_fail_in_body => {
                exchanges.close(place, Answer::of(in_body::error(payload)))
            }
            (RST_STREAM, _, Some(place)) if frame.stream != 0 => {
                reset(side, number(payload, 0).unwrap_or(0), place, exchanges)
            }
            (SETTINGS, Side::Peer, Some(place)) if frame.stream == 0 => exchanges.close(place, Answer::Success),
            (GOAWAY, Side::Peer, _) => {
                number(payload, 0)
                    .zip(number(payload, 4))
                    .inspect(|(last, code)| go_away(last & STREAM_BITS, *code, exchanges));
            }
            _ => {}
        }
    }

    /// The preface asks for the peer's settings.
    fn begin(&mut self, exchanges: &mut Exchanges) {
        exchanges.ask(None, Role::Greeting);
    }

    fn lose_track(&mut self) {
        (self.tables, self.blocks) = ([Table::unknown(), Table::unknown()], [None, None]);
    }

    fn weight(&self) -> usize {
        let blocks: usize = self.blocks.iter().flatten().map(|(_, block)| block.capacity()).sum();
        blocks + self.tables.iter().map(Table::weight).sum::<usize>()
    }
}
