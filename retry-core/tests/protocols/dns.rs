use super::*;

fn lookups(all: &[(&str, u8, u8)]) -> Vec<Step> {
    let exchange = |(id, &(name, kind, code)): (usize, &(&str, u8, u8))| {
        let labels: Vec<_> =
            name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).collect();
        let message = |flags: [u8; 2]| {
            [&[0, id as u8, flags[0], flags[1], 0, 1, 0, 0, 0, 0, 0, 0][..], &labels, &[0, 0, kind, 0, 1]].concat()
        };
        [say(Client, message([1, 0])), say(Peer, message([0x81, 0x80 | code]))]
    };
    all.iter().enumerate().flat_map(exchange).collect()
}

pub(super) fn sample() -> Vec<Step> {
    lookups(&[
        ("db.a.test", 1, 3),
        ("db.b.test", 1, 3),
        ("DB", 1, 3),
        ("x.arpa", 12, 3),
        ("api", 1, 2),
        ("api", 28, 2),
        ("db.a.test", 1, 0),
    ])
}

#[test]
fn a_search_through_domains_is_one_attempt_at_the_name_that_was_asked_for() {
    let expected = "a A: dns NXDOMAIN, b A: dns SERVFAIL, c AAAA: dns SERVFAIL, a A: ok; 1 served";
    check(Protocol::DnsDatagrams, &sample(), expected);
    let with_length = |step| match step {
        Step::Say(side, message) => say(side, [&[0, message.len() as u8], &message[..]].concat()),
        other => other,
    };
    check(Protocol::Dns, &sample().into_iter().map(with_length).collect::<Vec<_>>(), expected);
    check(Protocol::DnsDatagrams, &lookups(&[("db.a.test", 1, 3), ("db.test", 1, 0)]), "; 1 served");
}

#[test]
fn a_search_that_has_met_an_empty_answer_has_not_failed() {
    check(Protocol::DnsDatagrams, &lookups(&[("db.test", 28, 0), ("db.test.a", 28, 3)]), "; 1 served");
}

#[test]
fn a_search_waits_for_the_answer_of_the_other_type() {
    let steps = lookups(&[("db.a", 1, 3), ("db.a", 28, 3), ("db.b", 1, 0), ("db.b", 28, 0)]);
    // A resolver on the same host may answer the first question before the second has been sent.
    for opening in [[0, 2, 1], [0, 1, 2]] {
        let [first, rest] = [&opening[..], &[3, 4, 6, 5, 7]].map(|order| order.iter().map(|&at| steps[at].clone()));
        check(Protocol::DnsDatagrams, &first.chain([Step::Wait(300)]).chain(rest).collect::<Vec<_>>(), "; 2 served");
    }
}

#[test]
fn an_answer_gives_its_addresses() {
    let [question, Step::Say(_, mut answer)] = <[Step; 2]>::try_from(lookups(&[("db", 1, 0)])).ok().unwrap() else {
        panic!()
    };
    answer[7] = 2;
    let record = |kind, data: &[u8]| [&[0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 9, 0, data.len() as u8], data].concat();
    let answer = say(Peer, [answer, record(1, &[10, 0, 0, 1]), record(28, &1_u128.to_be_bytes())].concat());
    check(Protocol::DnsDatagrams, &[question, answer], "db is [10.0.0.1, ::1]; 1 served");
}

#[test]
fn a_question_has_timed_out_once_it_is_asked_again_or_is_old() {
    let steps = lookups(&[("db", 1, 0), ("db", 1, 0), ("db", 28, 0)]);
    let told = |steps: &[&Step], expected| {
        check(Protocol::DnsDatagrams, &steps.iter().copied().cloned().collect::<Vec<_>>(), expected)
    };
    told(&[&steps[0], &steps[0], &steps[1]], "a A: timeout, a A: ok; 0 served");
    told(&[&steps[0], &Step::Wait(479), &steps[2], &steps[3], &steps[1]], "; 2 served");
    told(&[&steps[0], &Step::Wait(480), &steps[2], &steps[3], &steps[1]], "a A: timeout, a A: ok; 0 served");
    told(&[&steps[0], &Step::Wait(480), &steps[4], &steps[5], &steps[1]], "; 2 served");
    told(&[&steps[0], &Step::Wait(30_000), &steps[1]], "a A: timeout; 0 served");
}

#[test]
fn a_search_goes_on_only_at_once_and_with_another_domain_of_the_same_question() {
    let told = |all, expected| check(Protocol::DnsDatagrams, &lookups(all), expected);
    told(&[("db.a", 1, 3), ("db.a", 1, 3)], "a A: dns NXDOMAIN, a A: dns NXDOMAIN; 0 served");
    told(&[("db.a", 1, 3), ("api.a", 1, 3)], "a A: dns NXDOMAIN, b A: dns NXDOMAIN; 0 served");
    told(&[("db.a", 1, 3), ("db.b", 28, 3)], "a A: dns NXDOMAIN, b AAAA: dns NXDOMAIN; 0 served");
    let mut late = lookups(&[("db.a", 1, 3), ("db.b", 1, 3)]);
    late.insert(2, Step::Wait(50));
    check(Protocol::DnsDatagrams, &late, "a A: dns NXDOMAIN, b A: dns NXDOMAIN; 0 served");
}

#[test]
fn a_question_to_all_servers_at_once_is_one() {
    let steps = lookups(&[("db", 1, 2)]);
    let Step::Say(_, question) = &steps[0] else { panic!() };
    let (mut listener, mut out) = (Listener::new(Fingerprinter::new([1; 16])), Vec::new());
    for millis in [0, 9, 10] {
        listener.take(&listener::piece(1, Protocol::DnsDatagrams, scene::millis(millis), Client, question), &mut out);
        assert_eq!(out.len(), usize::from(millis == 10));
    }
}
