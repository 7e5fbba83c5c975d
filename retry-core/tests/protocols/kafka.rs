use super::*;
use crate::arbitrary::named;

fn framed(side: Side, parts: &[&[u8]]) -> Step {
    say(side, [&(parts.concat().len() as u32).to_be_bytes(), &parts.concat()[..]].concat())
}

fn call(key: u8, version: u8, id: u8, request: &[u8], reply: &[u8]) -> Vec<Step> {
    vec![
        framed(Client, &[&[0, key, 0, version, 0, 0, 0, id, 0, 1, b'c'], request]),
        framed(Peer, &[&[0, 0, 0, id], reply]),
    ]
}

/// One record, stamped with the time `id`, from a producer that has no id.
fn batch(id: u8, value: u8) -> Vec<u8> {
    let mut header = [0; 61];
    (header[16], header[34], header[43]) = (2, id, 0xff);
    [&header[..], &[14, 0, id, 0, 1, 2, value, 0]].concat()
}

/// Version 9, which is compact. Each partition is its record's value and its error.
fn produce(id: u8, partitions: &[(u8, u8)]) -> Vec<Step> {
    let count = partitions.len() as u8 + 1;
    let (mut request, mut reply) = (vec![0, 0, 0, 1, 0, 0, 0, 9, 2, 2, b't', count], vec![0, 2, 2, b't', count]);
    for (partition, &(value, error)) in (0..).zip(partitions) {
        request.extend([&[0, 0, 0, partition, 70], &batch(id, value)[..], &[0]].concat());
        reply.extend([&[0, 0, 0, partition, 0, error], &[0; 24][..], &[1, 0, 0]].concat());
    }
    call(0, 9, id, &[request, vec![0, 0]].concat(), &[reply, vec![0; 6]].concat())
}

/// Version 4, which is not. Each partition is its error and its records.
fn fetch(id: u8, partitions: &[(u8, &[u8])]) -> Vec<Step> {
    let partition = |&(error, records): &(u8, &[u8])| {
        [&[0, 0, 0, 0, 0, error], &[0; 23][..], &[records.len() as u8], records].concat()
    };
    let start = [0, 0, 0, 0, 0, 0, 0, 1, 0, 1, b't', 0, 0, 0, partitions.len() as u8];
    call(1, 4, id, &[id], &start.into_iter().chain(partitions.iter().flat_map(partition)).collect::<Vec<_>>())
}

pub(super) fn sample() -> Vec<Step> {
    let unsupported_version = call(18, 3, 1, &[], &[0, 35]);
    [unsupported_version, produce(2, &[(b'a', 0), (b'b', 19)]), produce(3, &[(b'c', 0)]), produce(4, &[(b'b', 0)])]
        .concat()
}

#[test]
fn a_batch_is_its_first_record_without_the_time() {
    check(named("kafka"), &sample(), "a Produce: kafka NOT_ENOUGH_REPLICAS, a Produce: ok; 2 served");
}

#[test]
fn a_fetch_fails_only_if_it_brings_nothing_and_may_be_left() {
    let steps = [
        fetch(1, &[(0, b""), (0, b"")]),
        fetch(2, &[(0, b"records"), (6, b"")]),
        fetch(3, &[(0, b""), (29, b"")]),
        vec![fetch(4, &[]).remove(0), Step::Wait(400), Step::Close(Failure::Timeout)],
    ];
    check(named("kafka"), &steps.concat(), "a Fetch: kafka TOPIC_AUTHORIZATION_FAILED; 3 served");
}

#[test]
fn a_call_to_join_again_is_no_failure_but_a_wrong_password_is() {
    let steps = [call(11, 1, 1, &[], &[0, 79]), call(12, 0, 2, &[], &[0, 27])];
    check(named("kafka"), &steps.concat(), "; 2 served");
    let steps = [call(17, 1, 1, &[], &[0, 0]), call(36, 1, 2, b"secret", &[0, 58]), vec![Step::Close(Failure::Closed)]];
    check(named("kafka"), &steps.concat(), "a login: kafka SASL_AUTHENTICATION_FAILED; 0 served");
}

#[test]
fn another_record_for_the_same_partition_is_another_request() {
    let steps = [produce(1, &[(b'a', 19)]), produce(2, &[(b'b', 19)]), produce(3, &[(b'a', 19)])];
    let failed = |letter| format!("{letter} Produce: kafka NOT_ENOUGH_REPLICAS");
    check(named("kafka"), &steps.concat(), &format!("{}; 0 served", ['a', 'b', 'a'].map(failed).join(", ")));
}

#[test]
fn a_heartbeat_may_be_left_at_once_but_a_long_silence_is_no_success() {
    let left_after = |millis| [call(12, 0, 1, &[], &[]).remove(0), Step::Wait(millis), Step::Close(Failure::Timeout)];
    check(named("kafka"), &left_after(400), "; 1 served");
    check(named("kafka"), &left_after(5000), "a Heartbeat: timeout; 0 served");
}
