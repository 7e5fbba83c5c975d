use super::state::*;
use super::*;

/// Plays one connection, in milliseconds, and collects how its attempts end.
struct Script {
    exchange: Exchange,
    socket: Transition,
    endings: Vec<(u8, u16, u64)>,
}

fn dial() -> Script {
    let mut exchange = Exchange::NONE;
    exchange.connect(0);
    let socket = Transition {
        now: 0,
        from: CLOSE,
        to: SYN_SENT,
        error: 0,
        soft_error: 0,
        bound: true,
        abandoned: false,
        read_to_end: false,
    };
    Script { exchange, socket, endings: Vec::new() }
}

fn http() -> Script {
    dial().to(ESTABLISHED, 1).send(2, true)
}

fn opaque() -> Script {
    dial().to(ESTABLISHED, 1).send(2, false)
}

impl Script {
    fn with(mut self, change: impl FnOnce(&mut Transition)) -> Self {
        change(&mut self.socket);
        self
    }

    fn to(mut self, state: u32, at: u64) -> Self {
        (self.socket.from, self.socket.to, self.socket.now) = (self.socket.to, state, at * MILLISECOND);
        let ended = self.exchange.changed(&self.socket);
        self.note(ended)
    }

    fn close(self, at: u64) -> Self {
        self.with(|socket| socket.abandoned = true).to(FIN_WAIT1, at).to(FIN_WAIT2, at).to(CLOSE, at)
    }

    fn send(mut self, at: u64, http: bool) -> Self {
        self.exchange.sent(at * MILLISECOND, http);
        self
    }

    fn reply(mut self, at: u64, status: u16) -> Self {
        let ended = self.exchange.received(at * MILLISECOND, status);
        self.note(ended)
    }

    fn note(mut self, ended: Option<Ending>) -> Self {
        self.endings.extend(ended.map(|ending| (ending.outcome, ending.code, ending.at / MILLISECOND)));
        self
    }
}

#[test]
fn a_connect_is_refused_unreachable_or_given_up() {
    let refused = dial().with(|socket| socket.error = errno::ECONNREFUSED).to(CLOSE, 1);
    assert_eq!(refused.endings, [(outcome::ERRNO, errno::ECONNREFUSED, 1)]);
    let unreachable = dial().with(|socket| socket.soft_error = errno::EHOSTUNREACH).to(CLOSE, 500);
    assert_eq!(unreachable.endings, [(outcome::ERRNO, errno::EHOSTUNREACH, 500)]);
    assert_eq!(dial().to(CLOSE, 500).endings, [(outcome::TIMEOUT, 0, 500)]);
}

#[test]
fn a_connect_that_never_left_the_host_is_left_to_the_system_call_probe() {
    assert_eq!(dial().with(|socket| socket.bound = false).to(CLOSE, 0).endings, []);
}

#[test]
fn each_request_on_a_kept_connection_is_an_attempt() {
    let script = http().reply(3, 503).reply(3, 0).send(100, true).reply(101, 200).close(200);
    assert_eq!(script.endings, [(outcome::STATUS, 503, 3), (outcome::SUCCESS, 0, 101)]);
    assert_eq!(script.exchange.start, 100 * MILLISECOND);
}

#[test]
fn a_spare_connections_attempt_starts_at_its_request() {
    assert_eq!(http().exchange.start, 0);
    assert_eq!(dial().to(ESTABLISHED, 1).send(50, true).exchange.start, 50 * MILLISECOND);
}

#[test]
fn an_unanswered_request_is_closed_reset_or_timed_out() {
    assert_eq!(http().to(CLOSE_WAIT, 5).to(LAST_ACK, 6).to(CLOSE, 6).endings, [(outcome::CLOSED, 0, 5)]);
    let reset = http().with(|socket| socket.error = errno::ECONNRESET).to(CLOSE, 5);
    assert_eq!(reset.endings, [(outcome::ERRNO, errno::ECONNRESET, 5)]);
    assert_eq!(http().close(300).endings, [(outcome::TIMEOUT, 0, 300)]);
}

#[test]
fn a_half_close_is_a_time_out_only_if_it_is_late_and_no_reply_follows() {
    assert_eq!(
        http().to(FIN_WAIT1, 2).to(FIN_WAIT2, 2).reply(900, 200).to(CLOSE, 900).endings,
        [(outcome::SUCCESS, 0, 900)]
    );
    assert_eq!(http().to(FIN_WAIT1, 700).to(FIN_WAIT2, 700).to(CLOSE, 701).endings, [(outcome::TIMEOUT, 0, 700)]);
    assert_eq!(http().to(FIN_WAIT1, 2).to(FIN_WAIT2, 2).to(CLOSE, 9).endings, [(outcome::CLOSED, 0, 9)]);
}

#[test]
fn interim_replies_end_nothing() {
    assert_eq!(http().reply(3, 100).send(4, false).reply(5, 503).endings, [(outcome::STATUS, 503, 5)]);
    assert_eq!(http().reply(3, 100).close(300).endings, [(outcome::TIMEOUT, 0, 300)]);
}

#[test]
fn an_upgraded_connection_has_no_more_attempts() {
    assert_eq!(http().reply(3, 101).send(9, false).close(900).endings, [(outcome::SUCCESS, 0, 3)]);
}

#[test]
fn one_way_traffic_does_not_fail() {
    assert_eq!(opaque().close(3).endings, [(outcome::SUCCESS, 0, 3)]);
    assert_eq!(opaque().send(5000, false).close(9000).endings, [(outcome::SUCCESS, 0, 9000)]);
    assert_eq!(opaque().to(CLOSE_WAIT, 3).to(LAST_ACK, 4).endings, [(outcome::SUCCESS, 0, 4)]);
}

#[test]
fn an_unknown_protocol_fails_if_the_client_wanted_an_answer() {
    assert_eq!(opaque().close(300).endings, [(outcome::TIMEOUT, 0, 300)]);
    let dropped = opaque().to(CLOSE_WAIT, 3).with(|socket| socket.read_to_end = true).to(LAST_ACK, 4);
    assert_eq!(dropped.endings, [(outcome::CLOSED, 0, 3)]);
}

#[test]
fn a_goodbye_in_an_unknown_protocol_is_no_attempt() {
    let script = opaque().reply(3, 0).send(9, false).with(|socket| socket.error = errno::ECONNRESET).to(CLOSE, 10);
    assert_eq!(script.endings, [(outcome::SUCCESS, 0, 3)]);
}

#[test]
fn an_unused_connection_fails_only_if_dropped_at_once_on_a_waiting_client() {
    let connected = || dial().to(ESTABLISHED, 1).with(|socket| socket.read_to_end = true);
    assert_eq!(connected().close(2).endings, [(outcome::SUCCESS, 0, 2)]);
    assert_eq!(connected().to(CLOSE_WAIT, 2).to(LAST_ACK, 3).endings, [(outcome::CLOSED, 0, 2)]);
    assert_eq!(connected().to(CLOSE_WAIT, 60_000).to(LAST_ACK, 60_000).endings, [(outcome::SUCCESS, 0, 60_000)]);
}
