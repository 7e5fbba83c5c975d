use super::*;
use crate::arbitrary::named;

fn packet(side: Side, first: u8, rest: &[u8]) -> Step {
    say(side, [&[first, rest.len() as u8], rest].concat())
}

fn login(code: u8) -> Vec<Step> {
    vec![packet(Client, 0x10, b"\0\x04MQTT\x05"), packet(Peer, 0x20, &[0, code])]
}

pub(super) fn sample() -> Vec<Step> {
    let publish = |id: u8, text: u8, reason: &[u8]| {
        vec![packet(Client, 0x32, &[0, 1, b't', 0, id, text]), packet(Peer, 0x40, &[&[0, id], reason].concat())]
    };
    let subscribe = vec![packet(Client, 0x82, b"\0\x09\0\x01t\x01"), packet(Peer, 0x90, b"\0\x09\0\x87")];
    [login(0), publish(1, b'a', &[0x97]), publish(2, b'b', &[0x10]), publish(3, b'a', &[]), subscribe].concat()
}

#[test]
fn a_message_is_its_topic_and_payload_and_fails_from_128_up() {
    let told = "a PUBLISH: mqtt quota_exceeded, a PUBLISH: ok, b SUBSCRIBE: mqtt not_authorized; 1 served";
    check(named("mqtt"), &sample(), told);
}

#[test]
fn both_versions_refuse_a_login_under_one_name() {
    for code in [5, 0x87] {
        let steps = [login(code), vec![Step::Close(Failure::Closed)]].concat();
        check(named("mqtt"), &steps, "a login: mqtt not_authorized; 0 served");
    }
    let taken_over = [login(0), vec![packet(Peer, 0xe0, &[0x8e]), Step::Close(Failure::Closed)]].concat();
    check(named("mqtt"), &taken_over, "a connect: mqtt session_taken_over; 0 served");
}
