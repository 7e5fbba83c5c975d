//! HTTP/1 replies whose status does not say all. One is kept back while the rest of its start is on the way, and a login
//! challenge until it is seen whether the client answers it.

use std::collections::VecDeque;
use std::time::SystemTime;

use super::mentions::Mentions;
use super::{http1, in_body};
use crate::model::{Attempt, Caller, Event, Failure, Observation, Pid, Span, Tid, Time};

const MOST_HELD: usize = 1024;
const LONGEST_REPLY: usize = 20 * 1024;
const REST_COMES_WITHIN: Span = Span::millis(200);
/// A client that answers a challenge later than this is left to the engine, which forgives one.
const ANSWERED_WITHIN: Span = Span::millis(500);

struct Held {
    attempt: Attempt,
    caller: Caller,
    has_credentials: bool,
    /// Empty once it has turned out to be a challenge.
    reply: Vec<u8>,
}

/// Takes the attempts of HTTP/1, and gives them out once they are whole. Its memory is bounded.
#[derive(Default)]
pub struct HeldReplies {
    held: VecDeque<Held>,
    mentions: Mentions,
    /// Attempts that were answered with a 200 which might have held an error. They are for [`Listener::judged`](super::Listener::judged).
    pub inspected: Vec<(Attempt, Caller)>,
}

impl Held {
    fn is_challenge(&self) -> bool {
        self.reply.is_empty()
    }

    fn is_due(&self, now: Time) -> bool {
        now - self.attempt.end >= if self.is_challenge() { ANSWERED_WITHIN } else { REST_COMES_WITHIN }
    }
}

impl HeldReplies {
    /// Takes an attempt on a peer, with the first bytes of any HTTP/1 request and of a failure's reply. Gives it back unless it is kept.
    /// `today` is for a `Retry-After` that is a date.
    pub fn take(
        &mut self,
        mut attempt: Attempt,
        caller: &mut Caller,
        [request, reply]: [&[u8]; 2],
        today: SystemTime,
        out: &mut Vec<Event>,
    ) -> Option<Attempt> {
        caller.reports_failure = self.mentions.is_of_last_failure(&attempt, http1::body(request));
        let has_credentials = http1::has_credentials(request);
        let head = |attempt: &Attempt| attempt.request.as_ref().map(|request| request.head);
        let is_answered = |held: &Held| {
            let (first, next) = (&held.attempt, &attempt);
            held.is_challenge() && (first.pid, &first.target, head(first)) == (next.pid, &next.target, head(next))
        };
        let challenge = has_credentials.then(|| self.held.iter().position(is_answered)).flatten();
        if let Some(Held { attempt: first, .. }) = challenge.and_then(|place| self.held.remove(place)) {
            (attempt.start, attempt.pauses) = (first.start.min(attempt.start), first.pauses);
        }
        if attempt.failure.is_none() && !reply.is_empty() && !http1::may_fail_in_body(request) {
            self.inspected.push((attempt, *caller));
            return None;
        }
        if matches!(attempt.failure, None | Some(Failure::Http(_))) && !reply.is_empty() {
            self.judge(Held { attempt, caller: *caller, has_credentials, reply: reply.to_vec() }, today, out);
            return None;
        }
        // What goes through a tunnel is counted by itself.
        if attempt.failure.is_none() && request.starts_with(b"CONNECT ") {
            let (at, target) = (attempt.end + Span(1), attempt.target.clone());
            out.push(Observation::Recounted { at, target }.into());
        }
        Some(attempt)
    }

    /// Takes more of the reply to the attempt that this thread began at `start`.
    pub fn more(&mut self, owner: (Pid, Tid, Time), bytes: &[u8], today: SystemTime, out: &mut Vec<Event>) {
        let is_it = |held: &Held| {
            let Attempt { pid, tid, start, end, .. } = held.attempt;
            // One that answers a challenge has taken that one's start.
            (pid, tid) == (owner.0, owner.1) && (start..=end).contains(&owner.2) && !held.is_challenge()
        };
        let exact = self.held.iter().rposition(|held| is_it(held) && held.attempt.start == owner.2);
        if let Some(mut held) = exact.or_else(|| self.held.iter().rposition(is_it)).and_then(|it| self.held.remove(it))
        {
            held.reply.extend_from_slice(bytes);
            self.judge(held, today, out);
        }
    }

    fn judge(&mut self, mut held: Held, today: SystemTime, out: &mut Vec<Event>) {
        if http1::says_all(&held.reply) || held.reply.len() >= LONGEST_REPLY {
            if !http1::is_challenge(&held.reply, held.has_credentials) {
                return self.give(held, today, out);
            }
            held.attempt.retry_after = http1::retry_after(&std::mem::take(&mut held.reply), today);
        }
        if self.held.len() == MOST_HELD {
            self.held.pop_front().into_iter().for_each(|oldest| self.give(oldest, today, out));
        }
        self.held.push_back(held);
    }

    fn give(&mut self, Held { mut attempt, caller, reply, .. }: Held, today: SystemTime, out: &mut Vec<Event>) {
        if attempt.failure.is_none() {
            attempt.failure = in_body::error(http1::body(&reply));
            return self.inspected.push((attempt, caller));
        }
        attempt.retry_after = attempt.retry_after.or_else(|| http1::retry_after(&reply, today));
        out.push(Event::Attempt(attempt, caller));
    }

    /// Gives out all that is due, and says up to when no failure is being kept back.
    pub fn flush(&mut self, now: Time, today: SystemTime, out: &mut Vec<Event>) -> Time {
        let (due, kept): (VecDeque<_>, _) = self.held.drain(..).partition(|held| held.is_due(now));
        due.into_iter().for_each(|held| self.give(held, today, out));
        self.held = kept;
        self.held.iter().map(|held| held.attempt.end).fold(now, Time::min)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Fingerprinter;
    use super::*;
    use crate::model::{Address, Target};

    const TODAY: SystemTime = SystemTime::UNIX_EPOCH;

    /// Each exchange is the request's headers and the reply's segments. Gives each attempt's start, status and wait.
    fn told(exchanges: &[(&str, &[&str])]) -> Vec<(u64, u16, Option<Span>)> {
        let (mut replies, mut out) = (HeldReplies::default(), Vec::new());
        for (at, (headers, reply)) in (1..).map(Time).zip(exchanges) {
            let (request, status) = (format!("GET /a HTTP/1.1\r\n{headers}\r\n"), reply[0][9..12].parse().unwrap());
            let target = Target { address: Address::Peer("10.0.0.1:80".parse().unwrap()), scope: None };
            let attempt = Attempt {
                request: http1::request(request.as_bytes(), None, &Fingerprinter::new([1; 16])),
                ..Attempt::bare(Pid(7), target, at, (status >= 400).then_some(Failure::Http(status)))
            };
            let kept = replies.take(
                attempt,
                &mut Caller::default(),
                [request.as_bytes(), reply[0].as_bytes()],
                TODAY,
                &mut out,
            );
            out.extend(kept.map(|attempt| Event::Attempt(attempt, Caller::default())));
            reply[1..].iter().for_each(|more| replies.more((Pid(7), Tid(7), at), more.as_bytes(), TODAY, &mut out));
        }
        assert_eq!(replies.flush(Time(u64::MAX), TODAY, &mut out), Time(u64::MAX));
        out.extend(replies.inspected.into_iter().map(|(attempt, caller)| Event::Attempt(attempt, caller)));
        let status = |it: &Attempt| if let Some(Failure::Http(status)) = it.failure { status } else { 200 };
        out.iter().filter_map(Event::attempt).map(|it| (it.start.0, status(it), it.retry_after)).collect()
    }

    #[test]
    fn a_wait_counts_wherever_it_lies_in_the_head() {
        let wait = |reply| told(&[("", reply)])[0].2;
        assert_eq!(wait(&["HTTP/1.1 429 No\r\n", "Retry-Af", "ter: 5\r\n\r\n"]), Some(Span::seconds(5)));
        assert_eq!(wait(&["HTTP/1.1 429 No\r\nRetry-After: 5\r\nCut"]), Some(Span::seconds(5)));
        assert_eq!(wait(&["HTTP/1.1 429 No\r\n", "\r\nRetry-After: 5\r\n"]), None);
    }

    #[test]
    fn a_rejection_that_throttles_asks_for_a_wait_of_no_stated_length() {
        let wait = |reply| told(&[("", reply)])[0].2;
        let head = "HTTP/1.1 400 No\r\nContent-Length: 52\r\n\r\n";
        let throttled = [head, r#"{"__type":"#, r#""x#ProvisionedThroughputExceededException"}"#];
        assert_eq!(wait(&throttled), Some(Span::ZERO));
        assert_eq!(wait(&["HTTP/1.1 403 No\r\nX-RateLimit-Remaining: 0\r\n\r\n"]), Some(Span::ZERO));
        assert_eq!(wait(&["HTTP/1.1 403 No\r\nX-RateLimit-Remaining: 10\r\n\r\n"]), None);
        let invalid = [head, r#"{"__type":"x#ValidationException"}"#];
        assert_eq!(wait(&invalid), None);
    }

    #[test]
    fn the_steps_of_a_login_are_one_attempt() {
        let offer: &[&str] = &["HTTP/1.1 401 No\r\nWWW-Authenticate: Basic\r\nWWW-Authenticate: NTLM\r\n\r\n"];
        let step: &[&str] = &["HTTP/1.1 401 No\r\n", "WWW-Authenticate: NTLM TlRMTVNTUAAC\r\n\r\n"];
        let (signed, served): (_, &[&str]) = ("Authorization: NTLM TlRM\r\n", &["HTTP/1.1 200 OK\r\n\r\n"]);
        assert_eq!(told(&[("", offer), (signed, step), (signed, served)]), [(1, 200, None)]);
        assert_eq!(told(&[("", offer), (signed, step), (signed, offer)]), [(1, 401, None)]);
        assert_eq!(told(&[("", offer), ("", offer)]), [(1, 401, None), (2, 401, None)]);
        assert_eq!(told(&[(signed, offer), (signed, offer)]), [(1, 401, None), (2, 401, None)]);
    }
}
