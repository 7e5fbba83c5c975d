//! MQTT 3.1.1 and 5. A request is a login, a subscription, or a message that is to be acknowledged. A failure is a
//! reason code from 128 up, or 3.1.1's refusal of a login.

use bytes::Buf;

use super::definition::{Definition, Order};
use super::exchanges::{Answer, Exchanges, Role, request_of};
use super::{Fingerprinter, Grammar, Message, Side};
use crate::model::Class::{Fault, Late, Permanent, Rejected, Shed};
use crate::model::Failure;

const CONNECT: u8 = 1;
const CONNACK: u8 = 2;
const PUBLISH: u8 = 3;
const PUBACK: u8 = 4;
const PUBREC: u8 = 5;
const SUBSCRIBE: u8 = 8;
const SUBACK: u8 = 9;
const DISCONNECT: u8 = 14;
/// No packet has this id.
const LOGIN: u64 = 0;
/// The reason codes for 3.1.1's return codes, from 1 up.
const OLD_REFUSALS: [u8; 5] = [0x84, 0x85, 0x88, 0x86, 0x87];

pub(super) static DEFINITION: Definition = Definition {
    name: "mqtt",
    number: 10,
    order: Order::ById,
    grammar: |fingerprinter| Box::new(Mqtt(fingerprinter)),
    errors: &[
        (0x80, "unspecified_error", Rejected),
        (0x81, "malformed_packet", Permanent),
        (0x82, "protocol_error", Permanent),
        (0x83, "implementation_specific_error", Fault),
        (0x84, "unsupported_protocol_version", Permanent),
        (0x85, "client_identifier_not_valid", Permanent),
        (0x86, "bad_user_name_or_password", Permanent),
        (0x87, "not_authorized", Permanent),
        (0x88, "server_unavailable", Fault),
        (0x89, "server_busy", Shed),
        (0x8a, "banned", Permanent),
        (0x8b, "server_shutting_down", Fault),
        (0x8c, "bad_authentication_method", Permanent),
        (0x8d, "keep_alive_timeout", Late),
        (0x8e, "session_taken_over", Rejected),
        (0x8f, "topic_filter_invalid", Permanent),
        (0x90, "topic_name_invalid", Permanent),
        (0x91, "packet_identifier_in_use", Rejected),
        (0x93, "receive_maximum_exceeded", Shed),
        (0x94, "topic_alias_invalid", Permanent),
        (0x95, "packet_too_large", Permanent),
        (0x96, "message_rate_too_high", Shed),
        (0x97, "quota_exceeded", Shed),
        (0x98, "administrative_action", Rejected),
        (0x99, "payload_format_invalid", Permanent),
        (0x9a, "retain_not_supported", Permanent),
        (0x9b, "qos_not_supported", Permanent),
        (0x9c, "use_another_server", Rejected),
        (0x9d, "server_moved", Permanent),
        (0x9e, "shared_subscriptions_not_supported", Permanent),
        (0x9f, "connection_rate_exceeded", Shed),
        (0xa0, "maximum_connect_time", Rejected),
        (0xa1, "subscription_identifiers_not_supported", Permanent),
        (0xa2, "wildcard_subscriptions_not_supported", Permanent),
    ],
};

struct Mqtt(Fingerprinter);

/// The lengths of the fixed header and of the rest.
fn lengths(bytes: &[u8]) -> Option<(usize, usize)> {
    let digits = bytes.iter().skip(1).take(4).position(|byte| byte & 0x80 == 0)? + 1;
    Some((1 + digits, bytes[1..=digits].iter().rfold(0, |len, byte| len << 7 | usize::from(byte & 0x7f))))
}

fn failure(reason: Option<&u8>) -> Option<Failure> {
    reason.filter(|&&reason| reason >= 0x80).map(|&reason| DEFINITION.failure(reason.into()))
}

impl Mqtt {
    fn take(&self, Message { side, bytes, is_whole }: Message, exchanges: &mut Exchanges) -> Option<()> {
        let (header, len) = lengths(bytes)?;
        let mut rest = &bytes[header..];
        match (side, bytes[0] >> 4) {
            (Side::Client, CONNECT) => {
                exchanges.begin(LOGIN, Some(request_of(&self.0, "login", &[])), Role::Greeting);
            }
            (Side::Client, PUBLISH) if bytes[0] & 6 != 0 => {
                let topic_len = rest.try_get_u16().ok()?.into();
                let (topic, id) = (rest.split_off(..topic_len)?, rest.try_get_u16().ok()?);
                let request = request_of(&self.0, "PUBLISH", &[topic, rest, &len.to_le_bytes()]);
                exchanges.begin(id.into(), Some(request), Role::Request);
            }
            (Side::Client, SUBSCRIBE) => {
                let id = rest.try_get_u16().ok()?;
                exchanges.begin(id.into(), Some(request_of(&self.0, "SUBSCRIBE", &[rest])), Role::Request);
            }
            (Side::Peer, CONNACK) => {
                let code = rest.get(1)?;
                let reason = OLD_REFUSALS.get(usize::from(*code).wrapping_sub(1)).unwrap_or(code);
                exchanges.answer(LOGIN, Answer::of(failure(Some(reason))));
            }
            (Side::Peer, kind @ (PUBACK | PUBREC | SUBACK)) => {
                let id = rest.try_get_u16().ok()?;
                // A subscription's codes come last, after properties that only version 5 has.
                let reason = if kind == SUBACK { rest.last().filter(|_| is_whole) } else { rest.first() };
                exchanges.answer(id.into(), Answer::of(failure(reason)));
            }
            (Side::Peer, DISCONNECT) => exchanges.fail_all(failure(rest.first())?),
            _ => {}
        }
        Some(())
    }
}

impl Grammar for Mqtt {
    fn frame(&self, _: Side, bytes: &[u8]) -> Option<usize> {
        lengths(bytes).map(|(header, rest)| header + rest)
    }

    fn read(&mut self, message: Message, exchanges: &mut Exchanges) {
        self.take(message, exchanges);
    }
}
