use super::*;
use crate::arbitrary::named;

fn document(members: &[(&str, u8, &[u8])]) -> Vec<u8> {
    let members: Vec<_> =
        members.iter().flat_map(|&(name, kind, value)| [&[kind], name.as_bytes(), &[0], value].concat()).collect();
    [&(members.len() as u32 + 5).to_le_bytes(), &members[..], &[0]].concat()
}

fn numbers(members: &[(&str, i32)]) -> Vec<u8> {
    let values: Vec<_> = members.iter().map(|(_, value)| value.to_le_bytes()).collect();
    document(&members.iter().zip(&values).map(|((name, _), value)| (*name, 0x10, &value[..])).collect::<Vec<_>>())
}

fn message(side: Side, id: u32, body: &[u8]) -> Step {
    let header = [body.len() as u32 + 21, id, if side == Peer { id } else { 0 }, 2013, 0];
    say(side, [header.map(u32::to_le_bytes).as_flattened(), &[0], body].concat())
}

fn call(id: u32, command: &[(&str, i32)], reply: Vec<u8>) -> Vec<Step> {
    vec![message(Client, id, &numbers(command)), message(Peer, id, &reply)]
}

pub(super) fn sample() -> Vec<Step> {
    let ok = || numbers(&[("ok", 1)]);
    let errors = document(&[("0", 3, &numbers(&[("index", 0), ("code", 11000)]))]);
    [
        call(1, &[("hello", 1)], ok()),
        call(2, &[("update", 7), ("txnNumber", 1)], numbers(&[("ok", 0), ("code", 112)])),
        call(3, &[("update", 7), ("page", 2)], ok()),
        call(4, &[("update", 7), ("txnNumber", 2)], ok()),
        call(5, &[("insert", 7)], document(&[("writeErrors", 4, &errors), ("ok", 0x10, &[1, 0, 0, 0])])),
        vec![message(Client, 6, &numbers(&[("hello", 1)])), Step::Wait(500), Step::Close(Failure::Timeout)],
    ]
    .concat()
}

#[test]
fn a_command_is_compared_without_its_session_and_a_monitor_is_no_attempt() {
    let told = "a update: mongodb WriteConflict, a update: ok, b insert: mongodb DuplicateKey; 1 served";
    check(named("mongodb"), &sample(), told);
}

#[test]
fn the_steps_of_a_login_are_one_attempt() {
    let steps = [
        call(1, &[("hello", 1)], numbers(&[("ok", 1)])),
        call(2, &[("saslStart", 1)], numbers(&[("done", 0), ("ok", 1)])),
        call(3, &[("saslContinue", 1)], numbers(&[("ok", 0), ("code", 18)])),
        vec![Step::Close(Failure::Timeout)],
    ];
    check(named("mongodb"), &steps.concat(), "a login: mongodb AuthenticationFailed; 0 served");
}
