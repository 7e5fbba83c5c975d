use super::*;

fn messages(side: Side, all: &[(u8, &str)]) -> Step {
    let one =
        |(kind, body): &(u8, &str)| [&[*kind][..], &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat();
    say(side, all.iter().flat_map(one).collect::<Vec<_>>())
}

pub(super) fn sample() -> Vec<Step> {
    let (ready, deadlock) = ((b'Z', "I"), (b'E', "SERROR\0VERROR\0C40P01\0Mdeadlock\0\0"));
    let run = |value| messages(Client, &[(b'B', value), (b'E', "\0"), (b'S', "")]);
    vec![
        say(Client, b"\0\0\0\x08\x04\xd2\x16\x2f"),
        say(Peer, "N"),
        say(Client, b"\0\0\0\x12\0\x03\0\0user\0app\0\0"),
        messages(Peer, &[(b'R', "\0\0\0\0"), ready]),
        messages(Client, &[(b'P', "s1\0/* trace 1 */ update t set n = $1\0\0\0")]),
        run("\0s1\0seven"),
        messages(Peer, &[(b'1', ""), (b'2', ""), deadlock, ready]),
        run("\0s1\0eight"),
        messages(Peer, &[(b'C', "UPDATE 1\0"), ready]),
        messages(Client, &[(b'P', "\0update t set n = $1 /* trace 2 */;\0\0\0")]),
        run("\0\0seven"),
        messages(Peer, &[(b'C', "UPDATE 1\0"), ready]),
    ]
}

#[test]
fn a_postgres_request_is_its_statement_and_parameters_whatever_it_is_named() {
    check(Protocol::Postgres, &sample(), "a UPDATE: postgres 40P01, a UPDATE: ok; 1 served");
}

#[test]
fn a_commit_takes_after_its_transaction() {
    let transaction = |query, answer: &[(u8, &str)]| {
        let ask = messages(Client, &[(b'Q', "BEGIN\0"), (b'Q', query), (b'Q', "COMMIT\0")]);
        [ask, messages(Peer, &[&[(b'Z', "T"); 2], answer, &[(b'Z', "I")]].concat())]
    };
    let conflict = [(b'E', "C40001\0\0")];
    let steps =
        [transaction("select 1\0", &conflict), transaction("select 2\0", &conflict), transaction("select 1\0", &[])];
    check(
        Protocol::Postgres,
        steps.as_flattened(),
        "a COMMIT: postgres 40001, b COMMIT: postgres 40001, a COMMIT: ok; 6 served",
    );
}

/// Each batch is refused with this error.
fn refused(batches: &[&[(u8, &str)]]) -> Vec<Step> {
    batches
        .iter()
        .flat_map(|batch| [messages(Client, batch), messages(Peer, &[(b'E', "C53300\0\0"), (b'Z', "I")])])
        .collect()
}

#[test]
fn a_batch_is_all_of_its_statements_but_a_begin() {
    let (begin, delete, bind, sync) = ((b'P', "\0begin\0"), (b'P', "\0delete\0"), |values| (b'B', values), (b'S', ""));
    let (one, two, three) = (bind("\0\0one"), bind("\0\0two"), bind("\0\0three"));
    let batches: [&[_]; 9] = [
        &[delete, one, sync],
        &[begin, one, delete, one, sync],
        &[delete, one, two, sync],
        &[delete, one, three, sync],
        &[delete, one, two, sync],
        &[delete, sync],
        &[sync],
        &[(b'F', "1")],
        &[bind("\0unseen\0"), sync],
    ];
    let told =
        ["a DELETE", "a DELETE", "b DELETE", "c DELETE", "b DELETE", "d PREPARE", "e sync", "f call", "g EXECUTE"];
    check(
        Protocol::Postgres,
        &refused(&batches),
        &format!("{}; 0 served", told.map(|it| format!("{it}: postgres 53300")).join(", ")),
    );
}

#[test]
fn a_batch_that_fails_before_its_sync_is_one_attempt() {
    let begun = messages(Client, &[(b'P', "\0delete\0"), (b'B', "\0\0")]);
    let (error, ready) = (messages(Peer, &[(b'E', "Cwords\0\0")]), messages(Peer, &[(b'Z', "I")]));
    check(
        Protocol::Postgres,
        &[begun.clone(), error, messages(Client, &[(b'S', "")]), ready],
        "a DELETE: postgres XX000; 0 served",
    );
    check(Protocol::Postgres, &[begun, Step::Close(Failure::Closed)], "a DELETE: closed; 0 served");
    check(
        Protocol::Postgres,
        &[messages(Client, &[(b'P', "\0delete\0")]), Step::Close(Failure::Closed)],
        "a PREPARE: closed; 0 served",
    );
}

#[test]
fn comments_and_settings_do_not_change_a_request() {
    let queries = ["-- 1\nselect 1\0", "/* 2 */ -- 3\n select 1; \0", "(select 1)\0"].map(|text| [(b'Q', text)]);
    let told = "a SELECT: postgres 53300, a SELECT: postgres 53300, b SELECT: postgres 53300; 0 served";
    check(Protocol::Postgres, &refused(&queries.each_ref().map(|batch| &batch[..])), told);
    let transaction = |first| {
        let ask = messages(Client, &["BEGIN\0", "SET x\0", first, "COMMIT\0"].map(|text| (b'Q', text)));
        [ask, messages(Peer, &[(b'Z', "T"), (b'Z', "T"), (b'Z', "T"), (b'E', "C40001\0\0"), (b'Z', "I")])]
    };
    let steps = [transaction("select 1\0"), transaction("select 2\0")].concat();
    check(Protocol::Postgres, &steps, "a COMMIT: postgres 40001, b COMMIT: postgres 40001; 6 served");
}

#[test]
fn a_login_may_be_refused_before_or_after_the_question_of_encryption() {
    let (sample, refusal) = (sample(), messages(Peer, &[(b'E', "C28P01\0\0")]));
    check(Protocol::Postgres, &[sample[0].clone(), refusal.clone()], "a connect: postgres 28P01; 0 served");
    check(Protocol::Postgres, &[&sample[..3], &[refusal]].concat(), "a login: postgres 28P01; 0 served");
}

#[test]
fn prepared_statements_are_forgotten_once_a_turn_has_gone_unseen() {
    let told = |is_unbroken, expected| {
        let prepare = messages(Client, &[(b'P', "s1\0delete\0"), (b'P', "s2\0update\0"), (b'B', "\0s2\0")]);
        let run = begin(Turn { is_unbroken, ..Turn::default() }, messages(Client, &[(b'B', "\0s1\0"), (b'S', "")]));
        check(Protocol::Postgres, &[prepare, run, messages(Peer, &[(b'E', "C53300\0\0")])], expected);
    };
    told(true, "a DELETE: postgres 53300; 0 served");
    told(false, "a EXECUTE: postgres 53300; 0 served");
}
