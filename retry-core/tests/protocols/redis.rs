use super::*;

pub(super) fn commands(lines: &[&str]) -> Step {
    let bulk = |word: &str| format!("${}\r\n{word}\r\n", word.len());
    let command =
        |line: &&str| format!("*{}\r\n{}", line.split(' ').count(), line.split(' ').map(bulk).collect::<String>());
    say(Client, lines.iter().map(command).collect::<String>())
}

pub(super) fn sample() -> Vec<Step> {
    vec![
        commands(&["HELLO 3", "GET a", "get b", "EVALSHA 1", "EVAL x"]),
        say(
            Peer,
            "-ERR unknown command\r\n%1\r\n+k\r\n*2\r\n_\r\n$2\r\n\r\n\r\n>1\r\n+push\r\n-LOADING wait\r\n-NOSCRIPT\r\n!7\r\nhunter2\r\n",
        ),
        commands(&["get b"]),
        say(Peer, "$-1\r\n"),
    ]
}

#[test]
fn redis_pairs_replies_with_pipelined_commands() {
    check(Protocol::Redis, &sample(), "a GET: redis LOADING, b EVAL: redis ERR, a GET: ok; 2 served");
}

#[test]
fn a_handshake_and_its_first_request_are_one_attempt() {
    let refused =
        [commands(&["AUTH secret", "GET a"]), say(Peer, "-WRONGPASS\r\n-NOAUTH\r\n"), Step::Close(Failure::Timeout)];
    check(Protocol::Redis, &refused, "a AUTH: redis WRONGPASS; 0 served");
    let carried_on = [
        commands(&["AUTH secret"]),
        say(Peer, "-ERR no password is set\r\n"),
        commands(&["GET a"]),
        say(Peer, "_\r\n"),
    ];
    check(Protocol::Redis, &carried_on, "; 1 served");
    check(Protocol::Redis, &[commands(&["AUTH a", "GET a"]), Step::Close(Failure::Closed)], "a GET: closed; 0 served");
    check(Protocol::Redis, &[commands(&["BLPOP a 0"]), Step::Close(Failure::Timeout)], "; 1 served");
}

#[test]
fn after_a_lost_piece_nothing_is_guessed() {
    check(Protocol::Redis, &[commands(&["GET a", "GET b"]), Step::Lose(Peer), say(Peer, "-LOADING\r\n")], "; 2 served");
}

#[test]
fn a_reply_ends_where_its_elements_do() {
    let replies = "|1\r\n+a\r\n+b\r\n:1\r\n%3\r\n+a\r\n:1\r\n+b\r\n:2\r\n+c\r\n:3\r\n|3\r\n_\r\n_\r\n_\r\n_\r\n_\r\n_\r\n-x\r\n!9\r\nOOM \nused\r\n";
    check(
        Protocol::Redis,
        &[commands(&["GET a", "GET b", "GET c", "SET d"]), say(Peer, replies)],
        "a SET: redis OOM; 3 served",
    );
    let subscribed = [commands(&["SUBSCRIBE a", "JSON.GET b", "1? c"]), say(Peer, ">1\r\n+ok\r\n-OOM\r\n-OOM\r\n")];
    check(Protocol::Redis, &subscribed, "a JSON.GET: redis OOM, b *: redis OOM; 1 served");
}

#[test]
fn a_command_is_its_arguments_but_a_login_is_not_its_password() {
    let twice = |first, second| {
        let once =
            |command| [commands(&[command]), say(Peer, "-DENIED\r\n"), Step::Close(Failure::Closed), Step::Reopen];
        [once(first), once(second)].concat()
    };
    check(Protocol::Redis, &twice("AUTH a", "AUTH b"), "a AUTH: redis DENIED, a AUTH: redis DENIED; 0 served");
    check(Protocol::Redis, &twice("CLIENT a", "CLIENT b"), "a CLIENT: redis DENIED, b CLIENT: redis DENIED; 0 served");
    check(Protocol::Redis, &twice("SET a 1", "SET a 2"), "a SET: redis DENIED, b SET: redis DENIED; 0 served");
}

#[test]
fn logins_on_one_connection_are_each_an_attempt() {
    let (login, refusal) = (commands(&["AUTH a"]), say(Peer, "-WRONGPASS\r\n"));
    let steps = [
        login.clone(),
        refusal.clone(),
        login.clone(),
        refusal.clone(),
        Step::Wait(250),
        login.clone(),
        say(Peer, "+OK\r\n"),
    ];
    let steps = [&steps[..], &[commands(&["GET a"]), say(Peer, "_\r\n")]].concat();
    check(Protocol::Redis, &steps, "a AUTH: redis WRONGPASS, a AUTH: redis WRONGPASS, a AUTH: ok; 1 served");
    let next = [login.clone(), refusal.clone(), commands(&["SELECT 1"]), say(Peer, "-NOAUTH\r\n")];
    check(Protocol::Redis, &next, "a AUTH: redis WRONGPASS; 0 served");
    check(
        Protocol::Redis,
        &[login.clone(), refusal, commands(&["GET a"]), say(Peer, "-NOAUTH\r\n")],
        "a AUTH: redis WRONGPASS; 0 served",
    );
    check(Protocol::Redis, &[login.clone(), Step::Close(Failure::Timeout)], "a AUTH: timeout; 0 served");
    let greeted =
        |wait| [login.clone(), say(Peer, "+OK\r\n"), Step::Wait(wait), commands(&["GET a"]), say(Peer, "_\r\n")];
    check(Protocol::Redis, &greeted(999), "; 1 served");
    check(Protocol::Redis, &greeted(1000), "; 2 served");
}

#[test]
fn a_command_that_is_cut_off_is_still_an_attempt() {
    let steps = [Step::Cut(Client, b"*3\r\n$3\r\nSET\r\n$1\r\na\r\n$9999\r\nxx".into()), say(Peer, "-OOM\r\n")];
    let served = [commands(&["SET a 1", "SET a 2", "SET b 1"]), say(Peer, "+OK\r\n+OK\r\n+OK\r\n")];
    check(Protocol::Redis, &[steps, served].concat(), "a SET: redis OOM, b SET: ok, c SET: ok; 1 served");
}

#[test]
fn the_successes_after_a_time_out_are_told_to_show_the_backlog() {
    let steps = [
        commands(&["GET a"]),
        Step::Close(Failure::Timeout),
        Step::Reopen,
        commands(&["GET b"; 5]),
        say(Peer, "_\r\n".repeat(5)),
    ];
    check(Protocol::Redis, &steps, "a GET: timeout, b GET: ok, b GET: ok, b GET: ok; 2 served");
}

#[test]
fn a_command_that_blocks_has_worked_and_its_end_is_a_new_failure() {
    let blocked = |wait, end| [commands(&["BLPOP a 0"]), Step::Wait(wait), end];
    check(Protocol::Redis, &blocked(1000, Step::Close(Failure::Closed)), "a BLPOP: closed; 0 served");
    check(Protocol::Redis, &blocked(2000, say(Peer, "_\r\n")), "; 1 served");
    let steps = blocked(2000, Step::Close(Failure::Closed));
    check(Protocol::Redis, &steps, "a BLPOP: closed; 1 served");
    let told = observe(Protocol::Redis, false, &steps, (9, 0));
    assert!(told.iter().any(|it| matches!(it, Observation::Attempt(it) if it.start == it.end)));
}

#[test]
fn a_turn_says_what_was_answered_before_it_was_tapped_and_what_it_does_not_show() {
    let told = |turn, replies: &str, expected| {
        check(Protocol::Redis, &[begin(turn, commands(&["GET a", "SET b", "DEL c"])), say(Peer, replies)], expected)
    };
    told(Turn { answered: 2, ..Turn::default() }, "-OOM\r\n", "a DEL: redis OOM; 0 served");
    told(Turn { is_incomplete: true, ..Turn::default() }, "_\r\n_\r\n_\r\n-OOM\r\n", "a unknown: redis OOM; 3 served");
    let next = [commands(&["GET a"]), begin(Turn::default(), commands(&["SET b"])), say(Peer, "-OOM\r\n")];
    check(Protocol::Redis, &next, "a SET: redis OOM; 0 served");
    let long = [
        begin(Turn::default(), commands(&["A"; 1026])),
        Step::Cut(Peer, format!("{}-OOM\r\n", "_\r\n".repeat(1024)).into()),
    ];
    check(Protocol::Redis, &long, "a unknown: redis OOM; 1024 served");
}

#[test]
fn how_a_connection_ends_decides_its_open_requests() {
    let told = |steps: &[Step], end, expected| {
        check(Protocol::Redis, &[steps, &[Step::End(End { is_last: true, ..end })]].concat(), expected)
    };
    let (timeout, closed) = (
        End { cause: Some(Failure::Timeout), ..End::default() },
        End { cause: Some(Failure::Closed), ..End::default() },
    );
    let (get, login, ok) = (commands(&["GET a"]), commands(&["AUTH a"]), say(Peer, "+OK\r\n"));
    told(std::slice::from_ref(&get), End { is_heard: true, ..timeout }, "; 1 served");
    told(std::slice::from_ref(&get), End { was_quiet: true, ..closed }, "; 0 served");
    let turned_away = End { is_turned_away: true, ..closed };
    told(&[login.clone(), ok], turned_away, "a connect: closed; 0 served");
    told(std::slice::from_ref(&login), turned_away, "a AUTH: closed; 0 served");
    told(&[get], turned_away, "a GET: closed; 0 served");
    told(&[login], End::default(), "; 0 served");
    told(
        &[commands(&["AUTH a", "SELECT 1"]), say(Peer, "-WRONGPASS\r\n")],
        turned_away,
        "a AUTH: redis WRONGPASS; 0 served",
    );
}
