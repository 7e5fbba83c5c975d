use super::*;

fn packets(side: Side, first: u8, all: &[&[u8]]) -> Step {
    say(
        side,
        all.iter()
            .zip(first..)
            .flat_map(|(body, number)| [&[body.len() as u8, 0, 0, number], *body].concat())
            .collect::<Vec<_>>(),
    )
}

pub(super) fn sample() -> Vec<Step> {
    let (ok, end): (&[u8], &[u8]) = (b"\0\0\0\x02\0\0\0", b"\xfe\0\0\x02\0");
    let prepared = |id: u8| {
        [packets(Client, 0, &[b"\x16select ? for update"]), packets(Peer, 1, &[&[0, id, 0, 0, 0], b"\x03def", end])]
    };
    let run = |id: u8, last| {
        [
            packets(Client, 0, &[&[0x17, id, 0, 0, 0, 7]]),
            packets(Peer, 1, &[b"\xff\xff\xff\x01", b"\x01", b"\x03def", end, b"\0row", last]),
        ]
    };
    let login = [packets(Client, 1, &[&[&[0; 32][..], b"app\0\x01x"].concat()]), packets(Peer, 2, &[b"\x01\x03", ok])];
    [login, prepared(1), run(1, b"\xff\xbd\x04#40001deadlock"), prepared(2), run(2, end)].concat()
}

#[test]
fn a_mysql_error_may_come_amid_rows_or_in_place_of_the_greeting() {
    check(Protocol::Mysql, &sample(), "a SELECT: mysql 1213, a SELECT: ok; 2 served");
    check(
        Protocol::Mysql,
        &[packets(Peer, 0, &[b"\xff\x10\x04Too many"]), Step::Close(Failure::Closed)],
        "a connect: mysql 1040; 0 served",
    );
}

const DEADLOCK: &[u8] = b"\xff\xbd\x04";

#[test]
fn a_login_is_its_user_and_database_and_not_its_proof() {
    let login = |flags: u8, rest: &[u8]| {
        let hello = packets(Client, 1, &[&[&[flags][..], &[0; 31], rest].concat()]);
        [
            hello,
            packets(Peer, 2, &[b"\xfe\0\0\0\0\0"]),
            packets(Client, 3, &[&[7; 32]]),
            packets(Peer, 4, &[b"\xff\x15\x04"]),
            Step::Close(Failure::Closed),
            Step::Reopen,
        ]
    };
    let logins = [
        (8, &b"a\0\x02xydb\0"[..]),
        (8, b"a\0\x02zzdb\0"),
        (8, b"a\0\x02xyother\0"),
        (0, b"a\0\x02xydb\0"),
        (0, b"a\0\x02xyother\0"),
        (0, b"b\0\0"),
    ];
    let told = ["a", "a", "b", "c", "c", "d"].map(|letter| format!("{letter} login: mysql 1045")).join(", ");
    check(Protocol::Mysql, &logins.map(|(flags, rest)| login(flags, rest)).concat(), &format!("{told}; 0 served"));
}

#[test]
fn each_command_is_named_and_those_with_no_answer_are_passed_over() {
    let refused = |commands: &[&[u8]]| {
        commands.iter().map(|it| packets(Client, 0, &[it])).chain([packets(Peer, 1, &[DEADLOCK])]).collect::<Vec<_>>()
    };
    let steps = [
        refused(&[b"\x19\x01\0\0\0", b"\x03select 1"]),
        refused(&[b"\x03\0\x01select 1"]),
        refused(&[b"\x0e"]),
        refused(&[b"\x02shop"]),
        refused(&[b"\x16delete"]),
        refused(&[b"\x17\xff\xff\xff\xff"]),
        refused(&[b"\x16update"]),
        refused(&[b"\x17\xff\xff\xff\xff"]),
        refused(&[b"\x17\x09\0\0\0"]),
    ];
    let told =
        ["a SELECT", "a SELECT", "b ping", "c command", "d PREPARE", "e DELETE", "f PREPARE", "g UPDATE", "h EXECUTE"];
    check(
        Protocol::Mysql,
        &steps.concat(),
        &format!("{}; 0 served", told.map(|it| format!("{it}: mysql 1213")).join(", ")),
    );
}

#[test]
fn rows_end_with_one_marker_or_with_the_second() {
    let (query, classic): (_, &[u8]) = (packets(Client, 0, &[b"\x03select"]), b"\xfe\0\0\x02\0");
    let answered = |rows: &[&[u8]]| [query.clone(), packets(Peer, 1, rows), Step::Close(Failure::Closed)];
    check(Protocol::Mysql, &answered(&[b"\x01", b"\x03def", b"\xfe\0\0\x02\0\0\0"]), "; 1 served");
    check(Protocol::Mysql, &answered(&[b"\x01", b"\x04defs", classic, b"\0"]), "a SELECT: closed; 0 served");
    check(Protocol::Mysql, &answered(&[b"\x01", classic, b"\x01x", classic]), "; 1 served");
}

#[test]
fn a_statement_keeps_its_id_until_a_turn_goes_unseen() {
    let told = |is_unbroken, expected| {
        let prepare = |text| packets(Client, 0, &[text]);
        let steps = [
            prepare(b"\x16delete"),
            packets(Peer, 1, &[b"\0\x01\0\0\0"]),
            prepare(b"\x16update"),
            begin(Turn { is_unbroken, ..Turn::default() }, packets(Client, 0, &[b"\x17\x01\0\0\0"])),
            packets(Peer, 1, &[DEADLOCK]),
            packets(Client, 0, &[b"\x16insert"]),
            begin(Turn { is_unbroken, ..Turn::default() }, packets(Client, 0, &[b"\x17\x02\0\0\0"])),
            packets(Peer, 1, &[DEADLOCK]),
        ];
        check(Protocol::Mysql, &steps, expected);
    };
    told(true, "a DELETE: mysql 1213, b INSERT: mysql 1213; 1 served");
    told(false, "a EXECUTE: mysql 1213, b EXECUTE: mysql 1213; 1 served");
}
