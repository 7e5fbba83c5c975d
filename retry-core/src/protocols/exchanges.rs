//! The requests of one connection that have no answer yet.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use super::Fingerprinter;
use super::conversation::STREAM_WORKS_AFTER;
use crate::model::{
    Body, Caller, Descriptors, Failure, Pauses, Pid, QueueEvent, Request, SiteId, Span, Target, Tid, Time,
};

pub(super) const MOST_OPEN: usize = 1024;

/// Who sent some bytes, and when.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    /// The client's process.
    pub pid: Pid,
    /// The client's thread.
    pub tid: Tid,
    /// The peer of the connection.
    pub target: Target,
    /// When the client's latest attempt started.
    pub start: Time,
    /// When these bytes passed.
    pub at: Time,
    /// The thread's waiting so far, as that attempt started.
    pub pauses: Pauses,
    /// The process's open descriptors then.
    pub descriptors: Descriptors,
    /// The code that made that attempt.
    pub site: SiteId,
    /// The attempt is the one that made the connection.
    pub is_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Part of a handshake, which is no attempt of its own.
    Greeting,
    Request,
    /// The peer may hold its answer back, as for a blocking pop. A client that leaves has not given up on it.
    Blocking,
    /// The peer answers at once, but a client that is closing need not wait for that: a heartbeat, a goodbye.
    Optional,
    /// The peer has sent a message, and it is the client that owes the answer.
    Delivery,
}

#[derive(Clone, Debug)]
pub(super) struct Exchange {
    /// Where answers come in any order.
    pub id: u64,
    pub origin: Origin,
    pub caller: Caller,
    pub request: Option<Request>,
    pub role: Role,
    /// When part of its answer came.
    pub heard_at: Option<Time>,
    /// It has a verdict, and is only waiting for its answer to end.
    pub is_judged: bool,
    /// Its result comes after its answer, as in gRPC.
    pub has_trailers: bool,
    /// A 200 may yet be followed by an error in the body.
    pub may_fail_in_body: bool,
    /// The length of its body, where it has been declared.
    pub length: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    Success,
    /// A name exists, and has no record of the type that was asked for.
    Empty,
    Failure(Failure, Option<Span>),
    Unknown,
}

#[derive(Clone, Debug)]
pub(super) struct Verdict {
    pub exchange: Exchange,
    pub answer: Answer,
    pub end: Time,
}

pub(super) enum Notice {
    Judged(Verdict),
    /// A name is being looked up.
    Question(Exchange),
    Resolved {
        pid: Pid,
        name: Arc<str>,
        addresses: Vec<IpAddr>,
    },
    Queue(QueueEvent),
    Recounted(Time, Target),
}

pub(super) struct Exchanges {
    pub open: VecDeque<Exchange>,
    pub notices: Vec<Notice>,
    /// Of the piece that is being read.
    pub origin: Origin,
    pub caller: Caller,
    /// Requests still to come that were answered before the connection was tapped.
    pub answered: u32,
    /// Requests have been made that are not among `open`.
    pub is_incomplete: bool,
}

impl Answer {
    pub fn of(failure: Option<Failure>) -> Self {
        failure.map_or(Self::Success, |failure| Self::Failure(failure, None))
    }
}

/// One whose `parts` are all that there is to compare.
pub(super) fn request_of(fingerprinter: &Fingerprinter, operation: &str, parts: &[&[u8]]) -> Request {
    let body = Body::Read { length: 0, hash: fingerprinter.hash(parts.iter().copied()) };
    Request { operation: operation.into(), head: fingerprinter.hash([operation.as_bytes()]), body }
}

/// Stands for a request that was made, and not seen. It is like no request that was.
pub(super) fn unknown_request() -> Request {
    Request { operation: "unknown".into(), head: 0, body: Body::Unseen { length: 0 } }
}

impl Exchanges {
    pub fn new(origin: Origin) -> Self {
        Self {
            open: VecDeque::new(),
            notices: Vec::new(),
            origin,
            caller: Caller::default(),
            answered: 0,
            is_incomplete: false,
        }
    }

    pub fn exchange(&self, request: Option<Request>, role: Role) -> Exchange {
        let origin = self.origin.clone();
        Exchange {
            id: 0,
            origin,
            caller: self.caller,
            request,
            role,
            heard_at: None,
            is_judged: false,
            has_trailers: false,
            may_fail_in_body: false,
            length: None,
        }
    }

    /// Adds a request whose answer comes in its turn.
    pub fn ask(&mut self, request: Option<Request>, role: Role) {
        if self.answered > 0 {
            self.answered -= 1;
        } else if self.open.len() < MOST_OPEN && !self.is_incomplete {
            self.open.push_back(self.exchange(request, role));
        } else {
            self.is_incomplete = true;
        }
    }

    /// Adds a request whose answer may come at any time.
    pub fn add(&mut self, exchange: Exchange) {
        if self.open.len() == MOST_OPEN {
            self.close(0, Answer::Unknown);
        }
        self.open.push_back(exchange);
    }

    /// Adds a request whose answer will name `id`.
    pub fn begin(&mut self, id: u64, request: Option<Request>, role: Role) -> &mut Exchange {
        self.add(Exchange { id, ..self.exchange(request, role) });
        let last = self.open.len() - 1;
        &mut self.open[last]
    }

    /// Says whether a request was waiting for it.
    pub fn answer(&mut self, id: u64, answer: Answer) -> bool {
        self.open.iter().position(|exchange| exchange.id == id).map(|place| self.close(place, answer)).is_some()
    }

    /// Closes each exchange that `answer` has an answer for, and says whether there was one.
    pub fn answer_each(&mut self, mut answer: impl FnMut(&Exchange) -> Option<Answer>) -> bool {
        let (before, mut place) = (self.open.len(), 0);
        while let Some(exchange) = self.open.get(place) {
            match answer(exchange) {
                Some(answer) => self.close(place, answer),
                None => place += 1,
            }
        }
        self.open.len() < before
    }

    /// Counts a request that gets no answer, or whose answer has come with none open.
    pub fn settle(&mut self, request: Option<Request>, answer: Answer) {
        let exchange = self.exchange(request, Role::Request);
        self.notices.push(Notice::Judged(Verdict { exchange, answer, end: self.origin.at }));
    }

    /// The same for one that has been counted already, and turns out to have failed.
    pub fn recount(&mut self, request: Option<Request>, answer: Answer) {
        self.settle(request, answer);
        self.notices.push(Notice::Recounted(self.origin.at, self.origin.target.clone()));
    }

    /// The peer ends the connection with an error, which fails what was asked, or else the connection itself.
    pub fn fail_all(&mut self, failure: Failure) {
        if !self.answer_each(|it| (it.role != Role::Delivery).then_some(Answer::of(Some(failure)))) {
            self.origin.start = if self.origin.is_first { self.origin.start } else { self.origin.at };
            self.turn_away(failure);
        }
    }

    /// The request that is next to be answered.
    pub fn oldest(&mut self) -> Option<&mut Exchange> {
        if self.open.is_empty() && self.is_incomplete {
            self.open.push_back(self.exchange(Some(unknown_request()), Role::Request));
        }
        self.open.front_mut()
    }

    pub fn find(&self, id: u64) -> Option<usize> {
        self.open.iter().rposition(|exchange| exchange.id == id)
    }

    /// Gives an exchange its verdict, unless it has one, and leaves it open.
    pub fn judge(&mut self, place: usize, answer: Answer) {
        if let Some(exchange) = self.open.get_mut(place).filter(|exchange| !exchange.is_judged) {
            self.notices.push(Notice::Judged(Verdict { exchange: exchange.clone(), answer, end: self.origin.at }));
            exchange.is_judged = true;
        }
    }

    pub fn close(&mut self, place: usize, answer: Answer) {
        let Some(mut exchange) = self.open.remove(place) else { return };
        let has_worked = match exchange.role {
            Role::Blocking => self.origin.at - exchange.origin.at >= STREAM_WORKS_AFTER,
            _ => exchange.is_judged && exchange.heard_at.is_some(),
        };
        // What has worked for a while and then breaks is a new failure, which its client will retry.
        if has_worked && matches!(answer, Answer::Failure(..)) {
            (exchange.is_judged, exchange.origin.start, exchange.origin.is_first) = (false, self.origin.at, false);
        }
        if !exchange.is_judged {
            self.notices.push(Notice::Judged(Verdict { exchange, answer, end: self.origin.at }));
        }
    }

    /// The peer refuses a connection on which nothing has been asked.
    pub fn turn_away(&mut self, failure: Failure) {
        self.open.push_front(self.exchange(None, Role::Greeting));
        self.close(0, Answer::of(Some(failure)));
    }
}
