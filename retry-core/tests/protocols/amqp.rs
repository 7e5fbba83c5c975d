use super::*;
use crate::arbitrary::named;

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, 1, 0, 0, 0, payload.len() as u8], payload, &[0xce]].concat()
}

fn method(side: Side, class: u8, method: u8, arguments: &[u8]) -> Step {
    say(side, frame(1, &[&[0, class, 0, method], arguments].concat()))
}

fn content(side: Side, headers: &[u8], body: &[u8]) -> Step {
    let header =
        [&[0, 60, 0, 0], &(body.len() as u64).to_be_bytes()[..], &[0x20, 0, 0, 0, 0, headers.len() as u8], headers];
    say(side, [frame(2, &header.concat()), frame(3, body)].concat())
}

fn deliver(tag: u8, is_redelivered: bool, headers: &[u8], body: &[u8]) -> Vec<Step> {
    let arguments = [&b"\x01c\0\0\0\0\0\0\0"[..], &[tag, is_redelivered.into(), 0, 0]].concat();
    vec![method(Peer, 60, 60, &arguments), content(Peer, headers, body)]
}

fn answer(side: Side, number: u8, tag: u8, bits: u8) -> Vec<Step> {
    vec![method(side, 60, number, &[0, 0, 0, 0, 0, 0, 0, tag, bits])]
}

fn consume() -> Vec<Step> {
    vec![
        say(Client, b"AMQP\0\0\x09\x01"),
        say(Peer, b"\x01\0\0\0\0\0\x05\0\x0a\0\x29\0\xce"),
        method(Client, 60, 20, b"\0\0\x0borders.4711\0\0"),
        method(Peer, 60, 21, b"\x01c"),
    ]
}

pub(super) fn sample() -> Vec<Step> {
    let (nack, ack) = (|tag| answer(Client, 120, tag, 2), |tag| answer(Client, 80, tag, 1));
    let (first, good, again) =
        (deliver(1, false, b"", b"bad"), deliver(2, false, b"", b"good"), deliver(3, true, b"", b"bad"));
    [
        consume(),
        first,
        good,
        nack(1),
        again,
        ack(3),
        deliver(4, false, b"", b"left"),
        vec![Step::Close(Failure::Closed)],
    ]
    .concat()
}

#[test]
fn a_delivery_is_an_attempt_that_fails_by_being_handed_back() {
    check(named("amqp"), &sample(), "a deliver: amqp requeue, a deliver: ok; 3 served");
    let told =
        ["orders.* a (false, 0, None, None)", "orders.* a (true, 0, None, None)", "orders.* b (false, 0, None, None)"];
    assert_eq!(deliveries("amqp", &sample()), told);
}

#[test]
fn two_that_are_held_at_once_are_two_messages_and_a_queue_tells_its_limit() {
    let declare = method(Client, 50, 10, b"\0\0\x01q\0\0\0\0\x13\x10x-delivery-limitb\x32");
    let counted = deliver(3, true, b"\x10x-delivery-countl\0\0\0\0\0\0\0\x07", b"z");
    let steps = [consume(), vec![declare], deliver(1, true, b"", b"x"), deliver(2, true, b"", b"x"), counted];
    assert_eq!(
        deliveries("amqp", &steps.concat()),
        [
            "q allows 50",
            "orders.* a (true, 0, None, None)",
            "orders.* b (true, 0, None, None)",
            "orders.* c (true, 7, None, Some(20))"
        ]
    );
}

#[test]
fn a_publish_fails_by_a_nack_and_a_method_by_a_close() {
    let publish = || vec![method(Client, 60, 40, b"\0\0\0\x01q\0"), content(Client, b"", b"order")];
    let confirm = vec![method(Client, 85, 10, &[0]), method(Peer, 85, 11, &[])];
    let missing =
        vec![method(Client, 50, 10, b"\0\0\x01q\x01\0\0\0\0"), method(Peer, 20, 40, b"\x01\x94\0\0\x32\0\x0a")];
    let steps = [consume(), confirm, publish(), answer(Peer, 120, 1, 0), publish(), answer(Peer, 80, 2, 0), missing];
    check(
        named("amqp"),
        &steps.concat(),
        "a publish: amqp nack, a publish: ok, b queue.declare: amqp NOT_FOUND; 2 served",
    );
}

#[test]
fn celerys_retries_are_redeliveries_but_for_its_poll_of_a_chord() {
    let told = |task: &str| {
        let headers = [b"\x07retriesb\x1e\x04taskS\0\0\0", &[task.len() as u8][..], task.as_bytes()].concat();
        deliveries("amqp", &[consume(), deliver(1, false, &headers, b"x")].concat()).concat()
    };
    assert_eq!(
        ["charge", "celery.chord_unlock"].map(told),
        [30, 0].map(|n| format!("orders.* a (false, {n}, None, None)"))
    );
}
