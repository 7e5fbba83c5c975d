//! Redis (RESP2 and RESP3). A request is a command with its arguments, and replies come in order. A failure is an error
//! reply. Only the error's first word is kept, and only if it is a known one, since a script may put anything there.

use super::definition::{Definition, Order};
use super::exchanges::{Answer, Exchange, Exchanges, Role};
use super::jobs::Jobs;
use super::{Fingerprinter, Grammar, Message, Side};
use crate::model::Class;
use crate::model::{Body, Failure, Request, Span, Time};

/// Stands for the null with which `EXEC` says that a watched key has changed. No error starts so.
const CONFLICT: &str = "\r";
/// What an error starts with, its name, and its class. Recordings store the place: add to the end.
const ERRORS: &[(&str, &str, Class)] = &[
    ("", "ERR", Class::Rejected),
    ("ERR max number of clients", "ERR", Class::Shed),
    ("ERR invalid password", "ERR", Class::Permanent),
    ("ERR invalid username-password", "ERR", Class::Permanent),
    ("LOADING", "LOADING", Class::Fault),
    ("MASTERDOWN", "MASTERDOWN", Class::Fault),
    ("CLUSTERDOWN", "CLUSTERDOWN", Class::Fault),
    ("TRYAGAIN", "TRYAGAIN", Class::Fault),
    ("READONLY", "READONLY", Class::Fault),
    ("MISCONF", "MISCONF", Class::Fault),
    ("NOREPLICAS", "NOREPLICAS", Class::Fault),
    ("IOERR", "IOERR", Class::Fault),
    ("BUSY ", "BUSY", Class::Shed),
    ("OOM", "OOM", Class::Shed),
    ("WRONGPASS", "WRONGPASS", Class::Permanent),
    ("NOAUTH", "NOAUTH", Class::Permanent),
    ("NOPERM", "NOPERM", Class::Permanent),
    ("DENIED", "DENIED", Class::Permanent),
    ("WRONGTYPE", "WRONGTYPE", Class::Permanent),
    ("CROSSSLOT", "CROSSSLOT", Class::Permanent),
    ("BUSYKEY", "BUSYKEY", Class::Rejected),
    ("NOGROUP", "NOGROUP", Class::Rejected),
    ("UNBLOCKED", "UNBLOCKED", Class::Fault),
    (CONFLICT, "WATCH", Class::Rejected),
];
/// Errors that deny nothing: a redirection, a call for the script, "it exists", and the echo of an earlier error.
const NOT_FAILURES: [&str; 5] = ["MOVED ", "ASK ", "NOSCRIPT", "BUSYGROUP", "EXECABORT"];
/// What an old server says to a greeting, which the client then does without.
const OLD_SERVER: [&str; 3] = ["ERR unknown", "NOPROTO", "ERR syntax error"];
const GREETINGS: [&str; 6] = ["HELLO", "AUTH", "SELECT", "CLIENT", "READONLY", "INFO"];
const GOODBYES: [&str; 2] = ["QUIT", "SHUTDOWN"];
const BLOCKING: [&str; 12] = [
    "BLPOP",
    "BRPOP",
    "BRPOPLPUSH",
    "BLMOVE",
    "BLMPOP",
    "BZPOPMIN",
    "BZPOPMAX",
    "BZMPOP",
    "XREAD",
    "XREADGROUP",
    "WAIT",
    "WAITAOF",
];
/// Commands that do their work again when they are sent again.
const ADDING: [&str; 11] =
    ["INCR", "INCRBY", "INCRBYFLOAT", "DECR", "DECRBY", "HINCRBY", "ZINCRBY", "APPEND", "LPUSH", "RPUSH", "XADD"];
const LONGEST_VERB: usize = 24;
/// The same command is another caller's, unless the first has waited this long.
const ASKED_AGAIN_AFTER: Span = Span::millis(100);

pub(super) static DEFINITION: Definition = Definition {
    name: "redis",
    number: 1,
    order: Order::InTurn,
    grammar: |fingerprinter| Box::new(Redis::new(fingerprinter)),
    errors: &[],
};

pub(crate) fn name(code: u8) -> Option<&'static str> {
    ERRORS.get(usize::from(code)).map(|error| error.1)
}

pub(crate) fn class(code: u8) -> Class {
    ERRORS.get(usize::from(code)).map_or(Class::Rejected, |error| error.2)
}

pub(super) struct Redis {
    fingerprinter: Fingerprinter,
    /// Since `MULTI`: the first command that was queued, once there is one. It tells one `EXEC` from another.
    transaction: Option<Option<u64>>,
    jobs: Jobs,
}

/// An element's type, its text, and what follows it.
fn element(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (&kind, rest) = bytes.split_first()?;
    let (line, rest) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
    match count(line).filter(|_| b"$=!".contains(&kind)) {
        Some(len) => Some((kind, rest.get(..len)?, rest.get(len + 2..)?)),
        None => Some((kind, line, rest)),
    }
}

/// A message's bulk strings, with what there is of one that is cut short.
fn strings(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while let Some((kind, text, rest)) = element(bytes) {
        found.extend((kind == b'$' && !bytes.starts_with(b"$-")).then_some(text));
        bytes = rest;
    }
    found.extend(memchr::memchr(b'\n', bytes).filter(|_| bytes[0] == b'$').map(|end| &bytes[end + 1..]));
    found
}

/// None for a null.
fn count(line: &[u8]) -> Option<usize> {
    str::from_utf8(line).ok()?.trim_ascii_end().parse::<u32>().ok().map(|count| count as usize)
}

impl Grammar for Redis {
    fn frame(&self, _: Side, bytes: &[u8]) -> Option<usize> {
        let (mut rest, mut elements) = (bytes, 1);
        while elements > 0 {
            let (kind, text, after) = element(rest)?;
            let inner = match kind {
                b'*' | b'~' | b'>' => count(text).unwrap_or(0),
                b'%' => count(text).unwrap_or(0) * 2,
                // Attributes come before the reply that they are about.
                b'|' => count(text).unwrap_or(0) * 2 + 1,
                _ => 0,
            };
            (rest, elements) = (after, elements - 1 + inner);
        }
        Some(bytes.len() - rest.len())
    }

    fn read(&mut self, message: Message, exchanges: &mut Exchanges) {
        match message.side {
            Side::Client => self.command(message, exchanges),
            Side::Peer => {
                if self.jobs.is_listening() {
                    self.jobs.reply(&strings(message.bytes), &self.fingerprinter, exchanges);
                }
                reply(message, exchanges);
            }
        }
    }

    fn lose_track(&mut self) {
        self.transaction = None;
    }
}

impl Redis {
    pub fn new(fingerprinter: Fingerprinter) -> Self {
        Self { fingerprinter, transaction: None, jobs: Jobs::default() }
    }

    fn command(&mut self, Message { bytes, is_whole, .. }: Message, exchanges: &mut Exchanges) {
        let mut words =
            std::iter::successors(element(bytes), |(.., rest)| element(rest)).skip(1).map(|(_, text, _)| text);
        let is_verb = |word: &&[u8]| {
            (1..=LONGEST_VERB).contains(&word.len())
                && word.iter().all(|byte| byte.is_ascii_alphabetic() || b"._".contains(byte))
        };
        let verb =
            words.next().filter(is_verb).map_or("*".into(), |verb| String::from_utf8_lossy(verb).to_ascii_uppercase());
        self.jobs.command(&verb, &words.clone().take(3).collect::<Vec<_>>(), &self.fingerprinter, exchanges);
        exchanges.caller.is_write = ADDING.contains(&&*verb) && self.transaction.is_none();
        let is_greeting = GREETINGS.contains(&&*verb);
        // A login is the same request once its password has been put right.
        let (key, all) = if is_greeting && verb != "CLIENT" { (None, &[][..]) } else { (words.next(), bytes) };
        if matches!(&*verb, "AUTH" | "HELLO") {
            exchanges.caller.headers.credential = self.fingerprinter.hash([bytes]);
        }
        let head = self.fingerprinter.hash([verb.as_bytes(), key.unwrap_or_default()]);
        let hash = match &*verb {
            "EXEC" => self.transaction.take().flatten(),
            _ => is_whole.then(|| self.fingerprinter.hash([all])),
        };
        self.transaction =
            if verb == "MULTI" { Some(None) } else { self.transaction.map(|first| first.or(Some(head))) };
        let body = hash.map_or(Body::Unseen { length: 0 }, |hash| Body::Hashed { length: 0, hash });
        let role = match () {
            () if is_greeting && exchanges.origin.is_first => Role::Greeting,
            () if BLOCKING.contains(&&*verb) => Role::Blocking,
            () if GOODBYES.contains(&&*verb) => Role::Optional,
            () => Role::Request,
        };
        let request = Some(Request { operation: verb.into(), head, body });
        // Some clients give up on a command and keep the connection. A timer then leads them to send it again.
        let now = &exchanges.origin;
        let is_given_up = |earlier: &Exchange| {
            (earlier.role, &earlier.request, earlier.is_judged) == (Role::Request, &request, false)
                && now.at - earlier.origin.at >= ASKED_AGAIN_AFTER
                && now.pauses.timer_at - earlier.origin.at >= ASKED_AGAIN_AFTER
        };
        if let Some(place) = exchanges.open.iter().position(is_given_up) {
            exchanges.judge(place, Answer::of(Some(Failure::Timeout)));
        }
        exchanges.ask(request, role);
    }
}

fn is_verb(exchange: &Exchange, verb: &str) -> bool {
    exchange.request.as_ref().is_some_and(|request| &*request.operation == verb)
}

/// What decides a transaction: its first error, or a null in place of its results. None if that is still to come, since
/// the probes forward the reply's first line by itself.
fn result_of_exec<'a>(reply: Message<'a>, exec: &mut Exchange, now: Time) -> Option<&'a [u8]> {
    let is_first_line = matches!(element(reply.bytes), Some((b'*', _, [])));
    if is_first_line && !reply.is_whole && exec.heard_at.is_none() {
        exec.heard_at = Some(now);
        return None;
    }
    if exec.heard_at.is_none() && matches!(reply.bytes, b"*-1\r\n" | b"_\r\n") {
        return Some(b"-\r");
    }
    let mut elements = std::iter::successors(Some(reply.bytes), |rest| Some(element(rest)?.2));
    Some(elements.find(|rest| matches!(rest, [b'-' | b'!', ..])).unwrap_or(reply.bytes))
}

fn reply(message: Message, exchanges: &mut Exchanges) {
    let now = exchanges.origin.at;
    let bytes = match exchanges.open.front_mut().filter(|oldest| is_verb(oldest, "EXEC")) {
        Some(exec) => result_of_exec(message, exec, now),
        None => Some(message.bytes),
    };
    let Some(bytes) = bytes else { return };
    let error = match bytes {
        [b'-', text @ ..] => Some(text),
        [b'!', rest @ ..] => Some(&rest[memchr::memchr(b'\n', rest).map_or(0, |end| end + 1)..]),
        _ => None,
    };
    let starts_with = |start: &str| {
        error.and_then(|text| text.get(..start.len())).is_some_and(|text| text.eq_ignore_ascii_case(start.as_bytes()))
    };
    let failure = ERRORS.iter().rposition(|(start, ..)| starts_with(start)).map(|place| Failure::Redis(place as u8));
    let is_first = exchanges.origin.is_first;
    let Some(exchange) = exchanges.oldest() else {
        return failure.filter(|_| is_first).into_iter().for_each(|failure| exchanges.turn_away(failure));
    };
    let is_subscription = exchange.request.as_ref().is_some_and(|request| request.operation.ends_with("SUBSCRIBE"));
    if bytes.starts_with(b">") && !is_subscription {
        return;
    }
    // A client names itself on each new connection, and does without if it may not.
    let is_optional = is_verb(exchange, "CLIENT") && failure.is_some_and(|it| !it.is_fault()) && !starts_with("DENIED");
    if exchange.role == Role::Greeting && (is_optional || OLD_SERVER.into_iter().any(starts_with)) {
        exchanges.open.pop_front();
    } else if NOT_FAILURES.into_iter().any(starts_with) {
        exchanges.close(0, Answer::Unknown);
    } else {
        exchanges.close(0, Answer::of(failure));
    }
}
